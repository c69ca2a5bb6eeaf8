#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally::detail::layers {

struct Weight {
  /// The dotted name of the module that owns it. A weight of the model itself is a layer of its own.
  std::string layer;
  at::Tensor tensor;

  [[nodiscard]] bool is_frozen() const { return !tensor.requires_grad() || !tensor.is_leaf(); }
};

/// Quantized weights have no norm without their scales.
inline bool has_a_norm(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.numel() == 0) return false;
  return (tensor.is_floating_point() || tensor.is_complex()) && tensor.element_size() > 1;
}

/// A tied weight is listed once, under its first name.
inline std::vector<Weight> list_weights(const ModelHandle& model) {
  std::vector<safetensors::NamedTensor> named;
  model.visit([&](const auto& module) { safetensors::append_tensors(module.named_parameters(), named); });
  std::unordered_set<const void*> seen;
  std::vector<Weight> weights;
  for (const auto& [name, tensor] : named) {
    if (!has_a_norm(tensor) || !seen.insert(tensor.unsafeGetTensorImpl()).second) continue;
    weights.push_back({name.substr(0, name.rfind('.')), tensor});
  }
  return weights;
}

/// The first `depth` parts of a dotted name.
inline std::string cut_to_depth(const std::string& name, std::optional<std::int64_t> depth) {
  std::int64_t parts = 0;
  for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    ++parts;
    if (parts == depth) return name.substr(0, dot);
  }
  return name;
}

}  // namespace torchtally::detail::layers
