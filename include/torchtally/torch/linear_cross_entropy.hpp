#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "torchtally/core/error.hpp"

namespace torchtally {

/// The optional inputs of linear_cross_entropy.
struct LinearCrossEntropyOptions {
  /// Added to the logits. Its shape is [classes]. An undefined tensor means no bias.
  at::Tensor bias{};
  /// The target that marks a row as having no loss.
  std::int64_t ignore_index = -100;
};

/// The mean of `cross_entropy(linear(input, weight), targets)` in at least float32, as a language model's head needs
/// it. `input` is [..., width], `weight` is [classes, width], and `targets` is [...] of type Long. The result is NaN if
/// no row has a target.
///
/// With targets on the host, only the rows that have a target are multiplied, whichever device the other tensors are
/// on. Targets on an accelerator are not read, as that would wait for the accelerator.
///
/// It works in chunks of 2,048 rows or more, and keeps the logits of one chunk. So with several chunks, it computes
/// the gradients in the forward pass: evaluate under a NoGradGuard. In float16 it keeps one copy of all logits instead.
/// On an accelerator, it pads the classes to a size that has fast kernels. The padding is not counted as FLOPs.
///
/// Throws an InputError for shapes that do not fit, for targets of another type, and for a target on the host that is
/// neither a class nor `ignore_index`.
at::Tensor linear_cross_entropy(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& targets,
                                const LinearCrossEntropyOptions& options = {});

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/linear_cross_entropy.ipp"
#endif
