#pragma once

#include <pthread.h>

namespace torchtally::detail::platform {

/// From now on, each fork() calls `before`, and then `after` in both processes.
inline void around_each_fork(void (*before)(), void (*after)()) { ::pthread_atfork(before, after, after); }

}  // namespace torchtally::detail::platform
