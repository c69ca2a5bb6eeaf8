#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "torchtally/torch/detail/profile/model_map.hpp"
#include "torchtally/torch/detail/profile/operator_values.hpp"

namespace torchtally::detail::profile {

/// Tells which weights a call uses, also through a cast, a mask or a norm that was computed from weights alone.
class WeightTracker {
 public:
  explicit WeightTracker(const ModelMap& model) : model_(&model) {}

  void read_inputs(Call& call, const OperatorKind& kind, Values inputs) const {
    bool has_others = false;
    for_each_tensor(inputs, [&](const at::Tensor& tensor) {
      const auto [first, last] = weights_in(tensor);
      has_others = has_others || (first == none && tensor.dim() > 0);
      if (first == none) return;
      if (call.weight == none) {
        call.weight = first;
        call.weight_is_transposed = is_plain(tensor) && tensor.dim() == 2 && tensor.stride(0) < tensor.stride(1);
      }
      call.last_weight = last;
    });
    // Rows that are looked up by a buffer of positions are an activation.
    call.has_only_weights = call.weight != none && !has_others && !kind.text.starts_with("aten::embedding");
    if (!kind.writes_first_input || inputs.empty()) return;
    for_each_tensor(inputs.front(), [&](const at::Tensor& tensor) {
      call.updates_a_weight = call.updates_a_weight || is_trained(tensor);
    });
  }

  void read_results(const Call& call, Values results) {
    if (derived_.empty() && !call.has_only_weights) return;
    for_each_tensor(results, [&](const at::Tensor& tensor) {
      const c10::StorageImpl* storage = storage_of(tensor);
      if (storage == nullptr) return;
      derived_.erase(storage);
      if (!call.has_only_weights || model_->weight_of(tensor) != none || derived_.size() >= most_derived) return;
      derived_.try_emplace(storage, Derived{tensor.storage().getWeakStorageImpl(), {call.weight, call.last_weight}});
    });
  }

  /// It has got a gradient. Without a model, only that tells an optimizer's write through data() from others.
  void note_trained(const at::Tensor& variable) {
    if (storage_of(variable) != nullptr && trained_.size() < most_derived) trained_.insert(storage_of(variable));
  }

 private:
  static constexpr std::size_t most_derived = 65536;

  struct Derived {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // So that no other storage can get its address.
    std::pair<int, int> weights;
  };

  [[nodiscard]] std::pair<int, int> weights_in(const at::Tensor& tensor) const {
    const int weight = model_->weight_of(tensor);
    if (weight != none) return {weight, weight};
    const auto found = derived_.find(storage_of(tensor));
    return found != derived_.end() ? found->second.weights : std::pair{none, none};
  }

  [[nodiscard]] bool is_trained(const at::Tensor& tensor) const {
    const int weight = model_->weight_of(tensor);
    if (weight != none) return row(model_->tree().weights, weight).is_trained;
    return trained_.contains(storage_of(tensor));
  }

  const ModelMap* model_;
  std::unordered_map<const c10::StorageImpl*, Derived> derived_;
  std::unordered_set<const c10::StorageImpl*> trained_;
};

}  // namespace torchtally::detail::profile
