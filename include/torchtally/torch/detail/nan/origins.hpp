#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "torchtally/detail/figures/nonfinite_origin.hpp"
#include "torchtally/torch/detail/nan/faults.hpp"
#include "torchtally/torch/detail/profile/model_map.hpp"
#include "torchtally/torch/detail/profile/operator_values.hpp"

namespace torchtally::detail::nan_trace {

using profile::none;
using profile::storage_of;

/// The first appearance in a step of some values that are not finite. Most do no harm, and are never reported.
struct Origin {
  /// One of nonfinite_source.
  std::string_view source{};
  Fault fault = undefined;
  /// The call that made the values, or else the first that read them; and the name of its kernel.
  int call = none;
  int kernel = none;
  /// In a backward pass, the innermost node that was running.
  std::string node{};
  std::vector<std::int64_t> shapes{};
  /// For values that were there before the step.
  std::string tensor{};
  const c10::StorageImpl* storage = nullptr;
  /// Whether they are a number that the program gave, have served as a mask, or are an operator's own business.
  bool is_intended = false;
  /// The intended infinity that these values were made from.
  std::shared_ptr<const Origin> from{};
  int micro_batch = 0;
  std::int64_t serial = 0;

  /// Lower for a likelier culprit.
  [[nodiscard]] int innocence() const {
    if (is_intended) return 2;
    return storage != nullptr ? 1 : 0;
  }
};

using OriginPtr = std::shared_ptr<Origin>;

/// Either may be null.
inline OriginPtr likelier(const OriginPtr& first, const OriginPtr& second) {
  if (!first || !second) return first ? first : second;
  const auto order = [](const Origin& origin) { return std::pair{origin.innocence(), origin.serial}; };
  return order(*second) < order(*first) ? second : first;
}

/// The origin of each Fault that some tensors hold. Null for those that they do not hold.
struct Taint {
  std::array<OriginPtr, all_faults.size()> of{};

  void merge(const Taint& other) {
    for (const Fault fault : all_faults) of.at(fault) = likelier(of.at(fault), other.of.at(fault));
  }

  /// NaN goes first. Minus infinity, which may yet turn out to be a mask, goes last but for what is intended.
  [[nodiscard]] OriginPtr culprit() const {
    OriginPtr found;
    for (const OriginPtr& origin : of) {
      if (origin && (!found || (found->is_intended && !origin->is_intended))) found = origin;
    }
    return found;
  }
};

/// A tensor that was there before the step.
struct KnownTensor {
  /// One of nonfinite_source.
  std::string_view source;
  std::string name;
  at::Tensor tensor;
};

/// Remembers for each storage of a step whether the step made it, and where its faults came from. It keeps no memory
/// of those tensors alive.
class Origins {
 public:
  /// `stranger` is the source of a tensor that is not among the `known`, and that the step has not made.
  Origins(std::vector<KnownTensor> known, std::string_view stranger) : known_(std::move(known)), stranger_(stranger) {}

  /// The faults that the program has last read out of a tensor, as by item(). It may hand them back as numbers.
  Taint read_out;

  [[nodiscard]] const std::vector<KnownTensor>& known() const { return known_; }
  void end_micro_batch() { ++micro_batch_; }

  OriginPtr add(Origin origin) {
    origin.micro_batch = micro_batch_;
    origin.serial = ++serial_;
    return std::make_shared<Origin>(std::move(origin));
  }

  [[nodiscard]] bool is_new(const at::Tensor& tensor) const {
    const auto found = entries_.find(storage_of(tensor));
    return found != entries_.end() && found->second.is_new;
  }

  void note_new(const at::Tensor& tensor, int call) {
    if (storage_of(tensor) == nullptr) return;
    Entry& entry = entry_of(tensor);
    entry.is_new = true;
    entry.call = call;
    if (latest_.origin && !latest_.storage.expired()) entry.at_hand = latest_.origin;
  }

  /// `elements` may be only a part of their storage.
  void note_written(const at::Tensor& elements, const Taint& taint) {
    Entry& entry = entry_of(elements);
    if (elements.nbytes() >= elements.storage().nbytes()) entry.taint = {};
    entry.taint.merge(taint);
    note_latest(elements, taint);
  }

  /// An operator has turned these faults into finite numbers.
  void note_absorbed(const Taint& taint) {
    if (std::ranges::count(taint.of, latest_.origin) > 0) latest_.origin = nullptr;
  }

  /// Looks at the tensor as it is now. `call` is the one that is about to read it, or `none`.
  Taint trace(const at::Tensor& tensor, int call) {
    const Faults faults = faults_in(tensor);
    if (faults.none()) return {};
    const at::Tensor elements = elements_of(tensor);
    Entry& entry = entry_of(elements);
    Taint taint;
    for (const Fault fault : all_faults) {
      if (!faults[fault]) continue;
      OriginPtr& origin = entry.taint.of.at(fault);
      if (!origin) origin = entry.is_new ? written_unseen(entry, fault) : found_in(elements, fault);
      if (origin->call == none) origin->call = call;
      taint.of.at(fault) = origin;
    }
    note_latest(elements, taint);
    return taint;
  }

 private:
  using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
  static constexpr std::size_t first_purge = 1024;

  struct Entry {
    WeakStorage storage;  // So that no other storage can get its address.
    bool is_new = false;
    int call = none;
    Taint taint{};
    OriginPtr at_hand{};  // The latest fault when it was made.
  };
  struct Latest {
    WeakStorage storage{c10::intrusive_ptr<c10::StorageImpl>{}};
    OriginPtr origin{};
  };

  Entry& entry_of(const at::Tensor& tensor) {
    if (entries_.size() >= next_purge_) {
      std::erase_if(entries_, [](const auto& each) { return each.second.storage.expired(); });
      next_purge_ = std::max(first_purge, 2 * entries_.size());
    }
    return entries_.try_emplace(storage_of(tensor), Entry{tensor.storage().getWeakStorageImpl()}).first->second;
  }

  void note_latest(const at::Tensor& elements, const Taint& taint) {
    const OriginPtr origin = taint.culprit();
    if (origin && !origin->is_intended) latest_ = {elements.storage().getWeakStorageImpl(), origin};
  }

  /// Nothing shows what code without operators reads. If a fault was at hand, that code has most likely passed it on.
  OriginPtr written_unseen(const Entry& entry, Fault fault) {
    if (entry.at_hand && !entry.at_hand->is_intended) return entry.at_hand;
    return add({.source = nonfinite_source::own_code, .fault = fault, .call = entry.call});
  }

  OriginPtr found_in(const at::Tensor& elements, Fault fault) {
    Origin origin{.source = stranger_, .fault = fault, .storage = storage_of(elements)};
    at::Tensor whole = elements;
    // Weights may lie side by side in one storage.
    const auto is_it = [&](const KnownTensor& known) {
      return storage_of(elements_of(known.tensor)) == origin.storage && faults_in(known.tensor)[fault];
    };
    if (const auto known = std::ranges::find_if(known_, is_it); known != known_.end()) {
      origin.source = known->source;
      origin.tensor = known->name;
      whole = known->tensor;
    } else if (has_a_graph(elements)) {
      origin.source = nonfinite_source::unknown;
    }
    origin.shapes = profile::shapes_of({whole});
    return add(std::move(origin));
  }

  /// Asking a view for its node could make one.
  static bool has_a_graph(const at::Tensor& tensor) { return !(tensor.is_view() ? tensor._base() : tensor).is_leaf(); }

  std::vector<KnownTensor> known_;
  std::string_view stranger_;
  std::unordered_map<const c10::StorageImpl*, Entry> entries_;
  std::size_t next_purge_ = first_purge;
  Latest latest_;
  int micro_batch_ = 0;
  std::int64_t serial_ = 0;
};

}  // namespace torchtally::detail::nan_trace
