#pragma once

#include <ATen/record_function.h>

namespace torchtally::detail {

/// For a small read that the library makes only of tensors on the host. A profile of a CPU run would else list it as a
/// wait that an accelerator would have.
template <class Read>
auto on_the_host(const Read& read) {
  const at::DisableRecordFunctionGuard unrecorded;
  return read();
}

}  // namespace torchtally::detail
