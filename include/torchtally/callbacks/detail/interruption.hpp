#pragma once

#include <string>
#include <utility>

#include "torchtally/core/context.hpp"

namespace torchtally::detail {

/// Stops a run that is to be resumed, with a save if this step has none and there is a folder for it. A run that is
/// stopping already keeps its reason and its status.
inline void interrupt(Context& ctx, std::string reason) {
  if (!ctx.args.output_dir.empty() && ctx.state.last_checkpoint_step != ctx.state.global_step) {
    ctx.control.should_save = true;
  }
  if (ctx.control.should_stop) return;
  ctx.control.should_stop = true;
  ctx.control.killed = true;
  ctx.control.stop_reason = std::move(reason);
}

}  // namespace torchtally::detail
