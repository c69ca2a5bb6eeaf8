#pragma once

// The lists of a file's weights and constants.

#include <fmt/format.h>

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "torchtally/detail/exported/fields.hpp"
#include "torchtally/detail/exported/program_reader.hpp"

namespace torchtally::detail::exported {

/// Tied weights have equal ones.
struct StoredTensor {
  /// The record of the archive that holds its storage.
  std::string record{};
  ScalarTypeCode type{};
  std::vector<std::int64_t> sizes{};
  std::vector<std::int64_t> strides{};
  std::int64_t offset = 0;
  /// How many elements the storage must have.
  std::int64_t reach = 0;
  bool is_a_parameter = false;
  bool requires_grad = false;
  std::string device_type{};

  auto operator<=>(const StoredTensor&) const = default;
};

using StoredTensors = std::map<std::string, StoredTensor>;

inline std::int64_t reach_of(const StoredTensor& tensor, const Field& field) {
  std::int64_t last = tensor.offset;
  for (std::size_t i = 0; i < tensor.sizes.size(); ++i) {
    if (tensor.sizes[i] == 0) return 0;
    const bool fits = tensor.strides[i] == 0 || tensor.sizes[i] - 1 <= (largest_count - last) / tensor.strides[i];
    field.require(fits, "a tensor of at most 2^61 elements");
    last += (tensor.sizes[i] - 1) * tensor.strides[i];
  }
  return last + 1;
}

/// Adds those of one list, whose records are in `folder`. Throws a DamagedField or an Unsupported.
inline void read_stored_tensors(const nlohmann::json& list, const std::string& folder, StoredTensors& tensors) {
  constexpr LayoutCode strided{7};
  for (const auto& [name, entry] : Field{list}["config"].members()) {
    if (entry["use_pickle"].as<bool>()) {
      throw Unsupported{
          fmt::format("'{}' is pickled, as tensor subclasses are, and nothing is unpickled; make it a plain tensor",
                      excerpt(name))};
    }
    const Field form = entry["tensor_meta"];
    form["layout"].require(code_in<LayoutCode>(form["layout"]) == strided, "the layout of a dense tensor");
    StoredTensor tensor{.record = folder + entry["path_name"].as<std::string>(),
                        .type = code_in<ScalarTypeCode>(form["dtype"]),
                        .offset = form["storage_offset/as_int"].as<std::int64_t>(),
                        .is_a_parameter = entry["is_param"].as<bool>(),
                        .requires_grad = form["requires_grad"].as<bool>(),
                        .device_type = form["device/type"].as<std::string>()};
    for (const Field& size : form["sizes"].items()) tensor.sizes.push_back(size["as_int"].as<std::int64_t>());
    for (const Field& stride : form["strides"].items()) tensor.strides.push_back(stride["as_int"].as<std::int64_t>());
    form["strides"].require(tensor.strides.size() == tensor.sizes.size(), "one for each size");
    tensor.reach = reach_of(tensor, form);
    tensors.insert_or_assign(name, std::move(tensor));
  }
}

}  // namespace torchtally::detail::exported
