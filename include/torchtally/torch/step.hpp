#pragma once

#include <ATen/core/Tensor.h>

#include <concepts>
#include <functional>
#include <optional>
#include <type_traits>

#include "torchtally/core/context.hpp"
#include "torchtally/core/counts.hpp"
#include "torchtally/detail/figures/counts.hpp"
#include "torchtally/torch/detail/face/tensor_scalar.hpp"
#include "torchtally/torch/mixed_precision.hpp"

namespace torchtally {

/// What a step function gives for a batch. A bare loss tensor will do too.
struct StepResult {
  /// The batch's mean loss, as a tensor of one element.
  at::Tensor loss{};
  Counts counts{};
};

namespace detail {

template <class Step, class Batch>
StepResult call_step(Step& step, Batch& batch, Context& ctx, c10::Device device) {
  std::optional<Autocast> autocast;
  if (ctx.args.bf16 || ctx.args.fp16) autocast.emplace(device, ctx.args.bf16 ? at::kBFloat16 : at::kHalf);
  const auto call = [&] {
    if constexpr (std::invocable<Step&, Batch&, Context&>) {
      return std::invoke(step, batch, ctx);
    } else {
      static_assert(std::invocable<Step&, Batch&>,
                    "the step function must take one batch of the data, and optionally torchtally::Context& second");
      return std::invoke(step, batch);
    }
  };
  using Returned = decltype(call());
  static_assert(std::same_as<Returned, StepResult> || std::same_as<Returned, at::Tensor>,
                "the step function must return a torchtally::StepResult or a loss tensor");
  StepResult result{call()};
  require_one_real_element(result.loss, "the step function's loss");
  check_counts(result.counts);
  return result;
}

}  // namespace detail
}  // namespace torchtally
