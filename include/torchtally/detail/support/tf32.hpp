#pragma once

#include <fmt/format.h>

#include <memory>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/tf32_switch.hpp"

namespace torchtally::detail {

/// Applies the argument tf32 for as long as the result lives.
[[nodiscard]] inline std::shared_ptr<void> apply_tf32(const Context& ctx) {
  if (!ctx.args.tf32) return nullptr;
  const bool on = *ctx.args.tf32;
  const auto switcher = tf32_switcher.load();
  if (switcher == nullptr) {
    if (on) ctx.warn("[Run] tf32 has no effect, as the program does not include <torchtally/torch/device.hpp>");
    return nullptr;
  }
  const Tf32Hold hold = switcher(on, ctx.device);
  if (on && hold.has_no_effect) {
    ctx.warn(fmt::format("[Run] tf32 has no effect on '{}', which has no TF32 units", ctx.device.name()));
  }
  return hold.setting;
}

}  // namespace torchtally::detail
