#pragma once

// safetensors holds only dense tensors of some types. Any other is taken apart into such tensors and a description.

#include <ATen/ATen.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/torch/detail/checkpoint/safetensors_tensors.hpp"

namespace torchtally::detail {

using TensorsByName = std::map<std::string, at::Tensor>;

inline bool is_storable(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.is_meta() && !tensor.is_nested() && tensor.layout() == at::kStrided &&
         safetensors::dtype_of(tensor.scalar_type());
}

inline at::ScalarType scalar_type_named(const nlohmann::json& name) {
  for (int number = 0; number < static_cast<int>(at::ScalarType::Undefined); ++number) {
    if (name == c10::toString(static_cast<at::ScalarType>(number))) return static_cast<at::ScalarType>(number);
  }
  fail("Checkpoints", "this LibTorch has no type {}", printable(dump(name)));
}

namespace packed_tensor {

inline constexpr std::array compressed_layouts{at::kSparseCsr, at::kSparseCsc, at::kSparseBsr, at::kSparseBsc};

/// The kind of a tensor that is not storable, and the tensors that it is made of.
inline std::pair<std::string, std::vector<at::Tensor>> parts_of(const at::Tensor& tensor) {
  const at::Layout layout = tensor.layout();
  if (tensor.is_nested()) return {"nested", tensor.unbind()};
  if (tensor.is_mkldnn()) return {"mkldnn", {tensor.to_dense()}};
  if (tensor.is_sparse())
    return {tensor.is_coalesced() ? "coalesced" : "sparse", {tensor._indices(), tensor._values()}};
  if (layout == at::kSparseCsr || layout == at::kSparseBsr) {
    return {c10::str(layout), {tensor.crow_indices(), tensor.col_indices(), tensor.values()}};
  }
  if (layout == at::kSparseCsc || layout == at::kSparseBsc) {
    return {c10::str(layout), {tensor.ccol_indices(), tensor.row_indices(), tensor.values()}};
  }
  if (!tensor.is_quantized()) {
    return {"bytes",
            {tensor.resolve_conj().resolve_neg().clone(at::MemoryFormat::Contiguous).view(-1).view(at::kByte)}};
  }
  if (tensor.qscheme() == at::kPerTensorAffine) {
    return {"quantized",
            {tensor.int_repr(), at::scalar_tensor(tensor.q_scale(), at::kDouble),
             at::scalar_tensor(tensor.q_zero_point(), at::kLong)}};
  }
  return {"quantized by channel",
          {tensor.int_repr(), tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points(),
           at::scalar_tensor(tensor.q_per_channel_axis(), at::kLong)}};
}

inline at::Tensor from_parts(const nlohmann::json& description, const std::vector<at::Tensor>& parts) {
  const auto kind = description.at("kind").get<std::string>();
  const auto shape = description.value("shape", std::vector<std::int64_t>{});
  const at::ScalarType type = scalar_type_named(description.at("type"));
  if (kind == "nested") return at::_nested_tensor_from_tensor_list(parts, type);
  if (kind == "mkldnn") return parts.at(0).to_mkldnn();
  if (kind == "bytes") return parts.at(0).view(type).view(shape);
  if (kind == "sparse" || kind == "coalesced") {
    return at::sparse_coo_tensor(parts.at(0), parts.at(1), shape, at::dtype(type))._coalesced_(kind == "coalesced");
  }
  if (kind == "quantized") {
    return at::_make_per_tensor_quantized_tensor(parts.at(0), parts.at(1).item<double>(),
                                                 parts.at(2).item<std::int64_t>());
  }
  if (kind == "quantized by channel") {
    return at::_make_per_channel_quantized_tensor(parts.at(0), parts.at(1), parts.at(2),
                                                  parts.at(3).item<std::int64_t>());
  }
  for (const at::Layout layout : compressed_layouts) {
    if (kind != c10::str(layout)) continue;
    return at::sparse_compressed_tensor(parts.at(0), parts.at(1), parts.at(2), shape, at::dtype(type).layout(layout));
  }
  fail("Checkpoints", "unknown kind of tensor '{}'", printable(kind));
}

/// Adds what stands for `tensor` to `stored`, under names that begin with `name`. Gives the name of a storable tensor,
/// null for a tensor without data, and else an object.
// NOLINTNEXTLINE(misc-no-recursion)
inline nlohmann::json pack(const at::Tensor& tensor, const std::string& name, TensorsByName& stored) {
  if (!tensor.defined() || tensor.is_meta()) return nullptr;
  if (is_storable(tensor)) {
    stored[name] = tensor;
    return name;
  }
  const auto [kind, parts] = parts_of(tensor.detach());
  nlohmann::json description{
      {"kind", kind}, {"type", c10::toString(tensor.scalar_type())}, {"parts", nlohmann::json::array()}};
  if (!tensor.is_nested()) description["shape"] = tensor.sizes().vec();
  for (const at::Tensor& part : parts) {
    description["parts"].push_back(pack(part, fmt::format("{}#{}", name, description["parts"].size()), stored));
  }
  return description;
}

/// `read` gives the stored tensor of a name.
// NOLINTNEXTLINE(misc-no-recursion)
inline at::Tensor unpack(const nlohmann::json& description, const std::function<at::Tensor(const std::string&)>& read) {
  if (description.is_null()) return {};
  if (description.is_string()) return read(description.get<std::string>());
  std::vector<at::Tensor> parts;
  for (const nlohmann::json& part : description.at("parts")) parts.push_back(unpack(part, read));
  return from_parts(description, parts);
}

}  // namespace packed_tensor
}  // namespace torchtally::detail
