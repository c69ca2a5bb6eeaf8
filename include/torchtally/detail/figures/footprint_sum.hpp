#pragma once

// How several footprints add up.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "torchtally/core/footprint.hpp"

namespace torchtally::detail {

/// What the models that are weighed together have in common.
struct Weighing {
  /// The memory that has been counted: where each piece begins, and its elements.
  std::set<std::pair<const void*, std::int64_t>> seen{};
  /// The index of the first accelerator that was met. Only that one counts.
  std::optional<int> accelerator{};
  /// An optimizer's state could not be read, so the sum of the states would be too low.
  bool lacks_a_state = false;
};

/// The functions that tt::footprint() puts into a ModelFootprint. A sum knows them by this type, and lets them share a
/// Weighing. It cannot look into a function of the user's.
struct Weigher {
  const void* model = nullptr;
  std::function<ModelBytes(Weighing&)> weigh{};

  ModelBytes operator()() const {
    Weighing alone;
    return weigh(alone);
  }
};

/// Null for a footprint of the user's making.
inline const void* model_of(const ModelFootprint& footprint) {
  const auto* weigher = footprint.total.target<Weigher>();
  return weigher != nullptr ? weigher->model : nullptr;
}

using Footprints = std::vector<std::shared_ptr<const ModelFootprint>>;

inline ModelBytes weigh_together(const Footprints& footprints, std::function<ModelBytes()> ModelFootprint::* place) {
  Weighing weighing;
  ModelBytes sum;
  for (const auto& footprint : footprints) {
    const std::function<ModelBytes()>& function = (*footprint).*place;
    if (!function) continue;
    const auto* weigher = function.target<Weigher>();
    const ModelBytes bytes = weigher != nullptr ? weigher->weigh(weighing) : function();
    sum.parameters += bytes.parameters;
    sum.buffers += bytes.buffers;
    sum.gradients += bytes.gradients;
    if (bytes.optimizer_state) sum.optimizer_state = sum.optimizer_state.value_or(0) + *bytes.optimizer_state;
  }
  if (weighing.lacks_a_state) sum.optimizer_state.reset();
  return sum;
}

/// A function that none of the footprints has stays empty.
inline ModelFootprint sum_of(const Footprints& footprints) {
  ModelFootprint sum;
  for (const auto place : {&ModelFootprint::total, &ModelFootprint::on_host, &ModelFootprint::on_accelerator}) {
    for (const auto& footprint : footprints) {
      if ((*footprint).*place) sum.*place = [footprints, place] { return weigh_together(footprints, place); };
    }
  }
  return sum;
}

}  // namespace torchtally::detail
