#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "torchtally/torch/detail/profile/model_map.hpp"
#include "torchtally/torch/detail/profile/operator_values.hpp"

namespace torchtally::detail::profile {

/// TorchScript differentiates a stretch of several modules as one node.
inline bool is_a_script_graph(std::string_view node) { return node.ends_with("DifferentiableGraphBackward"); }

/// Traces an operator inside such a node back to a forward call, by the tensors of the forward pass that it reads.
class SavedTensors {
 public:
  void note_inputs(int call, const OperatorKind& kind, Values inputs) {
    if (kind.role == OperatorKind::Role::view) return;
    for_each_tensor(inputs, [&](const at::Tensor& tensor) {
      Users* users = users_of(tensor);
      if (users == nullptr) return;
      if (multiplies(kind)) users->products.push_back(call);
      if (!multiplies(kind) && users->other == none) users->other = call;
    });
  }

  /// An operator saves its result or its input. The maker is the better guess, unless it is a product.
  void note_results(int call, const OperatorKind& kind, Values results) {
    if (kind.role == OperatorKind::Role::view || multiplies(kind)) return;
    for_each_tensor(results, [&](const at::Tensor& tensor) {
      Users* users = users_of(tensor);
      if (users != nullptr && users->other == none) users->other = call;
    });
  }

  /// `none` if it reads no such tensor. Products that shared an input come back in the reverse order.
  int origin_of(const OperatorKind& kind, Values inputs) {
    int origin = none;
    if (kind.role == OperatorKind::Role::view) return origin;
    for_each_tensor(inputs, [&](const at::Tensor& tensor) {
      const auto found = users_.find(storage_of(tensor));
      if (origin != none || found == users_.end()) return;
      std::vector<int>& products = found->second.products;
      origin = multiplies(kind) && !products.empty() ? products.back() : found->second.other;
      if (multiplies(kind) && products.size() > 1) products.pop_back();
    });
    return origin;
  }

 private:
  static constexpr std::size_t most_notes = 200'000;

  struct Users {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // So that no other storage can get its address.
    std::vector<int> products{};
    int other = none;
  };

  static bool multiplies(const OperatorKind& kind) {
    return kind.formula != nullptr || kind.text == "aten::linear" || kind.text == "aten::matmul" ||
           kind.text.starts_with("aten::conv");
  }

  Users* users_of(const at::Tensor& tensor) {
    if (storage_of(tensor) == nullptr || ++notes_ > most_notes) return nullptr;
    return &users_.try_emplace(storage_of(tensor), Users{tensor.storage().getWeakStorageImpl()}).first->second;
  }

  std::unordered_map<const c10::StorageImpl*, Users> users_;
  std::size_t notes_ = 0;
};

}  // namespace torchtally::detail::profile
