#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "torchtally/core/group.hpp"

namespace torchtally::detail {

/// A group that takes some devices' tensors where they are. All others go through the host's memory.
class TensorGroup : public Group {
 public:
  [[nodiscard]] virtual bool reaches(c10::Device device) const = 0;
  virtual std::unique_ptr<PendingSum> start_tensor_sum(const at::Tensor& tensor) = 0;
  virtual void broadcast_tensor(const at::Tensor& tensor) = 0;
};

}  // namespace torchtally::detail
