#pragma once

#include <torch/optim.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <typeinfo>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/profile/memory_advice.hpp"
#include "torchtally/system/detail/memory_limit.hpp"
#include "torchtally/torch/detail/update/optimizer_fields.hpp"

namespace torchtally::detail::profile {

/// By the options of the first group.
inline OptimizerNeeds needs_of(const torch::optim::Optimizer* optimizer) {
  namespace optim = torch::optim;
  if (optimizer == nullptr || !stock_name(*optimizer) || optimizer->param_groups().empty()) return {};
  const optim::OptimizerOptions* options = &optimizer->param_groups().front().options();
  OptimizerNeeds needs{.state = 1, .is_known = true};
  if (const auto* adamw = dynamic_cast<const optim::AdamWOptions*>(options)) {
    needs.state = adamw->amsgrad() ? 3 : 2;
  } else if (const auto* adam = dynamic_cast<const optim::AdamOptions*>(options)) {
    needs.state = adam->amsgrad() ? 3 : 2;
  } else if (const auto* rmsprop = dynamic_cast<const optim::RMSpropOptions*>(options)) {
    needs.state = 1 + (rmsprop->momentum() > 0 ? 1 : 0) + (rmsprop->centered() ? 1 : 0);
  } else if (const auto* sgd = dynamic_cast<const optim::SGDOptions*>(options)) {
    needs.state = sgd->momentum() != 0 ? 1 : 0;
    needs.temporaries = (sgd->weight_decay() != 0 ? 1 : 0) + (sgd->nesterov() ? 1 : 0);
  }
  if (typeid(*optimizer) == typeid(AdamW)) needs.temporaries = 0;
  return needs;
}

/// `cause` is the allocator's error.
inline Shortage shortage_of(const Context& ctx, std::string_view cause, std::optional<std::int64_t> samples) {
  Shortage shortage{.asked = bytes_asked_in(cause),
                    .samples = samples,
                    .optimizer = needs_of(ctx.find<const torch::optim::Optimizer>())};
  if (ctx.device.is_accelerator()) {
    const DeviceMemory memory = ctx.device.memory().value_or(DeviceMemory{});
    const double ratio =
        static_cast<double>(memory.reserved) / static_cast<double>(std::max<std::int64_t>(memory.peak, 1));
    shortage.overhead = std::clamp(ratio, 1.2, 2.0);
    return shortage;
  }
  const ResidentMemory now = read_resident_memory().value_or(ResidentMemory{});
  if (const auto limit = tightest_memory_limit({.unreclaimable_peak = now.current_bytes - now.file_bytes})) {
    shortage.limit = static_cast<double>(limit->bytes);
    shortage.room = static_cast<double>(limit->bytes - limit->used);
  }
  return shortage;
}

/// The host may run out while the model is on an accelerator, whose tensors then have nothing to do with it.
inline bool is_about_the_models_device(const Context& ctx, std::string_view cause) {
  const bool is_the_hosts = cause.find("DefaultCPUAllocator") != std::string_view::npos || cause == "std::bad_alloc";
  return !ctx.device.is_accelerator() || !is_the_hosts;
}

}  // namespace torchtally::detail::profile
