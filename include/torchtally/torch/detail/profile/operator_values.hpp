#pragma once

// What an operator's inputs and results tell about its work.

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "torchtally/detail/profile/step_events.hpp"
#include "torchtally/torch/detail/profile/operator_kinds.hpp"

namespace torchtally::detail::profile {

using Values = c10::ArrayRef<c10::IValue>;

/// Calls `visit` with each defined tensor, also those in lists.
template <class Visit>
void for_each_tensor(Values values, const Visit& visit) {
  for (const c10::IValue& value : values) {
    if (value.isTensor()) {
      if (value.toTensor().defined()) visit(value.toTensor());
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
      for_each_tensor(value.toListRef(), visit);
    }
  }
}

inline bool is_plain(const at::Tensor& tensor) { return tensor.layout() == at::kStrided && !tensor.is_nested(); }

/// A dimension that is only broadcast does not count.
inline double bytes_of(const at::Tensor& tensor) {
  if (!is_plain(tensor)) return 0;
  auto bytes = static_cast<double>(tensor.element_size());
  for (std::size_t dim = 0; dim < tensor.sizes().size(); ++dim) {
    if (tensor.strides()[dim] != 0) bytes *= static_cast<double>(tensor.sizes()[dim]);
  }
  return bytes;
}

inline double bytes_of(Values values) {
  double bytes = 0;
  for_each_tensor(values, [&](const at::Tensor& tensor) { bytes += bytes_of(tensor); });
  return bytes;
}

/// The bytes that an operator moves, as far as its inputs tell. Its results are added to that.
inline double bytes_moved_for(const OperatorKind& kind, Values inputs) {
  const std::string_view name = without_namespace(kind.text);
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  // These overwrite their first input, take only its shape, or read no more of it than they write.
  if (name.ends_with("_like") || name.starts_with("new_") ||
      is_one_of({"copy_", "fill_", "zero_", "bernoulli_", "uniform_", "normal_", "embedding", "index", "index_select",
                 "gather", "nll_loss_forward", "_local_scalar_dense"})) {
    return bytes_of(inputs.slice(std::min<std::size_t>(1, inputs.size())));
  }
  // These write without giving a result. An optimizer writes all but the gradients.
  if (kind.writes_first_input && name.starts_with("_foreach_")) return bytes_of(inputs) + bytes_of(inputs.front());
  if (kind.writes_first_input && name.starts_with("_fused_") && inputs.size() > 1) {
    return (2 * bytes_of(inputs)) - bytes_of(inputs[1]);
  }
  return bytes_of(inputs);
}

inline std::vector<std::int64_t> shapes_of(Values inputs) {
  constexpr int most_tensors = 3;
  std::vector<std::int64_t> shapes;
  int tensors = 0;
  for_each_tensor(inputs, [&](const at::Tensor& tensor) {
    if (tensor.is_nested() || ++tensors > most_tensors) return;
    if (shapes.empty()) shapes.reserve(12);
    shapes.insert(shapes.end(), tensor.sizes().begin(), tensor.sizes().end());
    shapes.push_back(end_of_shape);
  });
  return shapes;
}

/// Whether the operator has a tensor on that kind of device, or is to make one there.
inline bool involves(c10::Device device, Values inputs) {
  bool found = std::ranges::any_of(
      inputs, [&](const c10::IValue& value) { return value.isDevice() && value.toDevice().type() == device.type(); });
  for_each_tensor(inputs, [&](const at::Tensor& tensor) { found = found || tensor.device().type() == device.type(); });
  return found;
}

inline bool is_blocking_copy_to_host(std::string_view name, Values inputs) {
  const auto is_on_host = [](const c10::IValue& value) {
    return (value.isTensor() && value.toTensor().is_cpu()) || (value.isDevice() && value.toDevice().is_cpu());
  };
  if (name == "aten::copy_" && inputs.size() == 3) {
    return is_on_host(inputs[0]) && inputs[1].isTensor() && !is_on_host(inputs[1]) && !inputs[2].toBool();
  }
  if (name == "aten::_to_copy" && inputs.size() == 7) {
    return !is_on_host(inputs[0]) && is_on_host(inputs[3]) && !inputs[5].toBool();
  }
  return false;
}

/// Whether the host must wait for `device` in this call; for a CPU, whether it would on an accelerator.
inline bool waits_for(c10::Device device, const OperatorKind& kind, Values inputs) {
  if (!kind.reads_values) return !device.is_cpu() && is_blocking_copy_to_host(kind.text, inputs);
  if (!involves(device, inputs)) return false;
  if (kind.text != "aten::index") return true;
  bool has_a_mask = false;
  for_each_tensor(inputs.slice(1), [&](const at::Tensor& index) {
    has_a_mask = has_a_mask || index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
  });
  return has_a_mask;
}

}  // namespace torchtally::detail::profile
