#pragma once

#include <torch/serialize/archive.h>

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/torch/detail/checkpoint/packed_tensor.hpp"
#include "torchtally/torch/detail/private_members.hpp"

// An optimizer that LibTorch does not ship can only describe itself to an archive, which is a pickle. These functions
// take an archive apart into JSON and named tensors, and put it together again, without ever pickling it.
namespace torchtally::detail::archive_tree {

/// Texts to be replaced, as keys and as values.
using Renames = std::map<std::string, std::string>;

inline std::string renamed(const std::string& text, const Renames& renames) {
  return renames.contains(text) ? renames.at(text) : text;
}

inline nlohmann::json describe_members(const c10::ivalue::Object& object, const std::string& name,
                                       TensorsByName& tensors, const Renames& renames);

inline nlohmann::json describe(const c10::IValue& value, const std::string& name, TensorsByName& tensors,
                               const Renames& renames) {
  const auto describe_each = [&](const auto& items) {
    nlohmann::json list = nlohmann::json::array();
    for (const c10::IValue& item : items)
      list.push_back(describe(item, fmt::format("{}.{}", name, list.size()), tensors, renames));
    return list;
  };
  if (value.isNone()) return nullptr;
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isString()) return renamed(value.toStringRef(), renames);
  if (value.isDouble()) return {{"real", number_to_json(value.toDouble())}};
  if (value.isTuple()) return {{"tuple", describe_each(value.toTupleRef().elements())}};
  if (value.isDoubleList()) return {{"reals", describe_each(value.toListRef())}};
  if (value.isIntList()) return {{"integers", describe_each(value.toListRef())}};
  if (value.isTensorList()) return {{"tensors", describe_each(value.toListRef())}};
  if (value.isObject()) return {{"archive", describe_members(value.toObjectRef(), name, tensors, renames)}};
  if (!value.isTensor())
    fail("Checkpoints", "cannot save '{}' of the optimizer: it is a {}", printable(name), value.tagKind());
  if (!value.toTensor().defined()) return {{"tensor", nullptr}};
  tensors[name] = value.toTensor();
  return {{"tensor", name}};
}

inline nlohmann::json describe_members(const c10::ivalue::Object& object, const std::string& name,
                                       TensorsByName& tensors, const Renames& renames) {
  nlohmann::json members = nlohmann::json::object();
  for (std::size_t slot = 0; slot < object.type()->numAttributes(); ++slot) {
    const std::string key = renamed(object.type()->getAttributeName(slot), renames);
    if (key == "training" || key == "_is_full_backward_hook") continue;  // Every archive has these.
    members[key] = describe(object.getSlot(slot), fmt::format("{}.{}", name, key), tensors, renames);
    if (object.type()->is_parameter(slot)) members[key]["parameter"] = true;
  }
  return members;
}

inline double real_from(const nlohmann::json& json) {
  const auto named = json.is_string() ? non_finite_named(json.get<std::string>()) : std::nullopt;
  return named ? *named : json.get<double>();
}

inline c10::IValue rebuild(const nlohmann::json& node, const TensorsByName& tensors, c10::Device device) {
  if (node.is_null()) return {};
  if (node.is_boolean()) return node.get<bool>();
  if (node.is_number_integer()) return node.get<std::int64_t>();
  if (node.is_string()) return node.get<std::string>();
  if (node.contains("real")) return real_from(node.at("real"));
  if (node.contains("tensor"))
    return node.at("tensor").is_null() ? at::Tensor{} : tensors.at(node.at("tensor")).to(device);
  std::vector<c10::IValue> items;
  for (const nlohmann::json& item : node.front()) items.push_back(rebuild(item, tensors, device));
  if (node.contains("tuple")) return c10::ivalue::Tuple::create(std::move(items));
  c10::TypePtr type = c10::TensorType::get();
  if (node.contains("reals")) type = c10::FloatType::get();
  if (node.contains("integers")) type = c10::IntType::get();
  c10::impl::GenericList list{type};
  for (c10::IValue& item : items) list.push_back(std::move(item));
  return list;
}

inline void rebuild_members(const nlohmann::json& members, const TensorsByName& tensors, c10::Device device,
                            torch::serialize::OutputArchive& archive) {
  for (const auto& [key, node] : members.items()) {
    if (node.contains("archive")) {
      torch::serialize::OutputArchive nested{archive.compilation_unit()};
      rebuild_members(node.at("archive"), tensors, device, nested);
      archive.write(key, nested);
    } else if (node.contains("tensor")) {
      archive.write(key, rebuild(node, tensors, device).toTensor(), /*is_buffer=*/!node.contains("parameter"));
    } else {
      archive.write(key, rebuild(node, tensors, device));
    }
  }
}

/// What `save` writes to an archive. Its tensors, not copied, join `tensors` under names that begin with `name`.
template <class Save>
nlohmann::json take_apart(const Save& save, const std::string& name, TensorsByName& tensors,
                          const Renames& renames = {}) {
  torch::serialize::OutputArchive archive;
  save(archive);
  return describe_members(*private_members::member<private_members::Written>(archive)._ivalue(), name, tensors,
                          renames);
}

inline torch::serialize::InputArchive put_together(const nlohmann::json& members, const TensorsByName& tensors,
                                                   c10::Device device) {
  using private_members::member;
  torch::serialize::OutputArchive archive;
  rebuild_members(members, tensors, device, archive);
  torch::serialize::InputArchive result;
  member<private_members::ToBeRead>(result) = member<private_members::Written>(archive);
  return result;
}

}  // namespace torchtally::detail::archive_tree
