#pragma once

#include <cstddef>
#include <optional>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/figures/counts.hpp"
#include "torchtally/torch/detail/face/batch_source.hpp"
#include "torchtally/torch/detail/face/tensor_scalar.hpp"
#include "torchtally/torch/mixed_precision.hpp"
#include "torchtally/torch/step.hpp"

namespace torchtally::detail {

/// Calls the source's function on a batch that the source holds, in the run's precision.
inline StepResult call_on_batch(BatchSource& source, std::size_t position, Context& ctx, c10::Device device) {
  if (ctx.args.move_batches_to_device) source.move_to(position, device);
  std::optional<Autocast> autocast;
  if (ctx.args.bf16 || ctx.args.fp16) autocast.emplace(device, ctx.args.bf16 ? at::kBFloat16 : at::kHalf);
  return source.call_step(position, ctx);
}

/// The same for a step function, whose result it checks.
inline StepResult run_forward(BatchSource& source, std::size_t position, Context& ctx, c10::Device device) {
  StepResult result = call_on_batch(source, position, ctx, device);
  require_one_real_element(result.loss, "the step function's loss");
  check_counts(result.counts);
  return result;
}

}  // namespace torchtally::detail
