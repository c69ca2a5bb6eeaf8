#pragma once

#include <ATen/core/Tensor.h>

#include "torchtally/core/error.hpp"

namespace torchtally {

/// Zeroes each element with probability `p` and divides the rest by 1 - p, as torch::dropout does. If `train` is false,
/// nothing is dropped. Throws an InputError unless `p` is from 0 to 1.
///
/// For float32 on a CPU this function is several times as fast as torch::dropout, and stores no mask. It draws one
/// number from the default generator there, so a seed or a checkpoint decides the result, but the result differs from
/// that of torch::dropout. Any other input goes to torch::dropout.
at::Tensor dropout(const at::Tensor& input, double p, bool train);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/dropout.ipp"
#endif
