#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "torchtally/detail/face/weights.hpp"

namespace torchtally::detail {

/// The weak reference keeps the tensor's address from being used again, but does not keep its data.
inline Weight weight_of(const at::Tensor& tensor, std::int64_t bytes) {
  const c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> weak{tensor.getIntrusivePtr()};
  return {.identity = tensor.unsafeGetTensorImpl(), .bytes = bytes, .is_alive = [weak] { return !weak.expired(); }};
}

}  // namespace torchtally::detail
