#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "torchtally/core/scalar.hpp"

namespace torchtally::detail {

/// Throws an InputError that names `what`: the key, or what else the tensor stands for.
void require_one_real_element(const at::Tensor& tensor, std::string_view what);

template <>
struct ScalarTraits<at::Tensor> {
  /// Does not wait for an accelerator.
  static Scalar convert(const at::Tensor& tensor, std::string_view what);
};

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/detail/face/tensor_scalar.ipp"
#endif
