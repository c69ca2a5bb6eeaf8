#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "torchtally/callbacks/detail/load_estimate.hpp"
#include "torchtally/callbacks/detail/model_load.hpp"
#include "torchtally/detail/face/weights.hpp"

namespace torchtally::detail {

/// Sorts the calls of measure() by model. Building a model, loading its base and loading an adapter are one load,
/// because they have weights in common.
class ModelLoads {
 public:
  /// `targets` are the weights that our loader was to fill, and `returned` those of the model that the loader returned.
  void add(ModelLoad load, std::span<const Weight> targets, std::span<const Weight> returned) {
    Entry entry{.load = load};
    std::vector<Entry> others;
    for (Entry& earlier : entries_) {
      const bool is_last = &earlier == &entries_.back();
      if (earlier.has_any(targets) || earlier.has_any(returned) || (is_last && belong_together(earlier.load, load))) {
        entry.load.add(earlier.load);
        entry.weights.merge(earlier.weights);
      } else {
        others.push_back(std::move(earlier));
      }
    }
    // Targets that are no part of the returned model may be a stage on the way to it, so the two do not add up.
    const Weights in_targets = entry.new_among(targets);
    const Weights in_returned = entry.new_among(returned);
    entry.load.weight_bytes += std::max(bytes_of(in_targets, in_returned), bytes_of(in_returned, in_returned));
    entry.weights.insert(in_targets.begin(), in_targets.end());
    entry.weights.insert(in_returned.begin(), in_returned.end());
    entries_ = std::move(others);
    entries_.push_back(std::move(entry));
    for (Entry& each : entries_) std::erase_if(each.weights, [](const auto& item) { return !item.second.is_alive(); });
  }

  /// The cost of building a model and loading weights of its own type, by the bytes of that model.
  [[nodiscard]] std::optional<LoadCost> cost_of_saved_weights() const {
    std::vector<MeasuredLoad> loads;
    loads.reserve(entries_.size());
    for (const Entry& entry : entries_) loads.push_back(entry.load.from_saved_weights());
    return estimate_cost(loads);
  }

  /// Absent unless every load's parts are known.
  [[nodiscard]] std::optional<LoadParts> parts() const {
    if (entries_.empty()) return std::nullopt;
    LoadParts sum;
    for (const Entry& entry : entries_) {
      const auto parts = entry.load.parts();
      if (!parts) return std::nullopt;
      sum.read += parts->read;
      sum.convert += parts->convert;
      sum.build += parts->build;
    }
    return sum;
  }

  /// Absent unless every load's sources are known.
  [[nodiscard]] std::optional<LoadSources> sources() const {
    if (entries_.empty()) return std::nullopt;
    LoadSources sum;
    for (const Entry& entry : entries_) {
      const auto sources = entry.load.sources();
      if (!sources) return std::nullopt;
      sum.storage += sources->storage;
      sum.page_cache += sources->page_cache;
    }
    return sum;
  }

 private:
  using Weights = std::map<const void*, Weight>;

  struct Entry {
    ModelLoad load;
    Weights weights{};

    [[nodiscard]] bool has_any(std::span<const Weight> others) const {
      return std::ranges::any_of(others, [&](const Weight& weight) { return weights.contains(weight.identity); });
    }

    [[nodiscard]] Weights new_among(std::span<const Weight> others) const {
      Weights found;
      for (const Weight& weight : others) {
        if (!weights.contains(weight.identity)) found.emplace(weight.identity, weight);
      }
      return found;
    }
  };

  /// A load of no known size, next to one through our loader, is taken for a part of building that model.
  static bool belong_together(const ModelLoad& first, const ModelLoad& second) {
    return (!first.model_bytes() && second.own.tensors > 0) || (!second.model_bytes() && first.own.tensors > 0);
  }

  /// A weight may have changed its type after it was filled, so its size is taken from `latest` where that has it.
  static std::int64_t bytes_of(const Weights& weights, const Weights& latest) {
    std::int64_t bytes = 0;
    for (const auto& [identity, weight] : weights) {
      const auto found = latest.find(identity);
      bytes += found != latest.end() ? found->second.bytes : weight.bytes;
    }
    return bytes;
  }

  std::vector<Entry> entries_;
};

}  // namespace torchtally::detail
