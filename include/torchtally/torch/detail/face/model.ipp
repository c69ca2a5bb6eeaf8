#pragma once

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE void fail_on_empty_holder(const char* what) { fail("torchtally", "{} is an empty holder", what); }

TORCHTALLY_INLINE void fail_on_null_pointer(const char* what) { fail("torchtally", "{} is a null pointer", what); }

TORCHTALLY_INLINE std::vector<at::Tensor> parameters_of(const torch::nn::Module& module) { return module.parameters(); }

TORCHTALLY_INLINE std::vector<at::Tensor> parameters_of(const torch::jit::Module& module) {
  std::vector<at::Tensor> tensors;
  for (const at::Tensor& tensor : module.parameters()) tensors.push_back(tensor);
  return tensors;
}

TORCHTALLY_INLINE std::vector<at::Tensor> buffers_of(const torch::nn::Module& module) { return module.buffers(); }

TORCHTALLY_INLINE std::vector<at::Tensor> buffers_of(const torch::jit::Module& module) {
  std::vector<at::Tensor> tensors;
  for (const at::Tensor& tensor : module.buffers()) tensors.push_back(tensor);
  return tensors;
}

TORCHTALLY_INLINE std::vector<at::Tensor> ModelHandle::parameters() const {
  return visit([](const auto& module) { return parameters_of(module); });
}

TORCHTALLY_INLINE std::vector<at::Tensor> ModelHandle::buffers() const {
  return visit([](const auto& module) { return buffers_of(module); });
}

TORCHTALLY_INLINE bool ModelHandle::is_training() const {
  return visit([](const auto& module) { return module.is_training(); });
}

TORCHTALLY_INLINE void ModelHandle::train() const {
  visit([](auto& module) { module.train(); });
}

}  // namespace torchtally::detail
