#pragma once

#include <ATen/core/Tensor.h>

#include "torchtally/core/context.hpp"
#include "torchtally/core/counts.hpp"
#include "torchtally/torch/detail/face/tensor_scalar.hpp"
#include "torchtally/torch/mixed_precision.hpp"

namespace torchtally {

/// What a Trainer's step function gives for a batch. A step function with nothing to count may give the bare loss.
///
///     return tt::StepResult{loss, {.samples = x.size(0)}};
struct StepResult {
  /// The batch's mean loss, as a real tensor of one element. The Trainer throws an InputError for any other tensor.
  at::Tensor loss{};
  /// What the batch held. Rates are made from these counts, and the loss is weighted by loss_weight(counts).
  Counts counts{};
};

}  // namespace torchtally
