#pragma once

#include <string>
#include <utility>

#include "torchtally/core/state.hpp"

namespace torchtally::detail {

/// A stop that a resume does not undo. The first reason stands, unless it was only an interruption's.
inline void stop_for_good(Control& control, std::string reason) {
  if (!control.should_stop || control.killed) control.stop_reason = std::move(reason);
  control.should_stop = true;
  control.killed = false;
}

}  // namespace torchtally::detail
