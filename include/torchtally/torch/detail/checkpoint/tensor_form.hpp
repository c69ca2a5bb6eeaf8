#pragma once

// Changes a tensor under all who hold it: a module, an optimizer and the user's variables share one TensorImpl.

#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <vector>

#include "torchtally/torch/detail/checkpoint/packed_tensor.hpp"

namespace torchtally::detail {

/// All of a storable tensor but its values. The strides decide which kernels run, and so how results are rounded.
inline nlohmann::json form_of(const at::Tensor& tensor) {
  if (!is_storable(tensor)) return nullptr;
  nlohmann::json form{{"shape", tensor.sizes().vec()}, {"type", c10::toString(tensor.scalar_type())}};
  if (!tensor.is_contiguous() && tensor.is_non_overlapping_and_dense()) form["strides"] = tensor.strides().vec();
  return form;
}

inline at::Tensor empty_of_form(const nlohmann::json& form, c10::Device device) {
  const auto shape = form.at("shape").get<std::vector<std::int64_t>>();
  const auto options = at::dtype(scalar_type_named(form.at("type"))).device(device);
  if (!form.contains("strides")) return at::empty(shape, options);
  return at::empty_strided(shape, form.at("strides").get<std::vector<std::int64_t>>(), options);
}

inline void replace_data(const at::Tensor& target, const at::Tensor& data) {
  const c10::InferenceMode as_it_was_made{target.is_inference()};
  const at::NoGradGuard no_grad;
  if (std::ranges::count(packed_tensor::compressed_layouts, target.layout()) > 0) {  // set_data() skips their values.
    target.resize_as_sparse_(data).copy_(data);
  } else {
    target.set_data(data.is_inference() == target.is_inference() ? data : data.clone());
  }
  if (target.requires_grad()) target.mutable_grad().reset();
}

/// Without the repeats of an expanded tensor `like`.
inline at::Tensor without_repeats(at::Tensor tensor, const at::Tensor& like) {
  for (std::int64_t dim = 0; dim < like.dim(); ++dim) {
    if (like.stride(dim) == 0 && like.size(dim) > 1) tensor = tensor.narrow(dim, 0, 1);
  }
  return tensor;
}

inline bool is_expanded(const at::Tensor& tensor) { return without_repeats(tensor, tensor).numel() < tensor.numel(); }

/// Gives `target` the value. Its memory stays the same where the value fits there, so that views of it follow.
inline void assign(const at::Tensor& target, const at::Tensor& value) {
  const at::Tensor moved = value.device() == target.device() ? value : value.to(target.device());
  const bool fits =
      is_storable(target) && is_storable(value) && target.sizes() == value.sizes() && target.dtype() == value.dtype();
  if (fits) {
    const c10::InferenceMode as_it_was_made{target.is_inference()};
    const at::NoGradGuard no_grad;
    const at::Tensor once = without_repeats(moved, target);
    if (!is_expanded(target) || at::equal(once.expand_as(moved), moved)) {
      without_repeats(target, target).copy_(once);
      return;
    }
  }
  replace_data(target, moved);
}

}  // namespace torchtally::detail
