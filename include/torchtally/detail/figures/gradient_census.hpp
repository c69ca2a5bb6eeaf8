#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/scalar.hpp"
#include "torchtally/detail/face/deferred_number.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally::detail {

/// Which layers have ever had a gradient. A layer that has had one needs no further look.
class GradientCensus {
 public:
  [[nodiscard]] bool has_had_a_gradient(const std::string& layer) const { return reached_.contains(layer); }
  [[nodiscard]] std::size_t layers_reached() const { return reached_.size(); }

  /// The norms of the gradients that one step gave a layer's weights. There may be none.
  void add(const std::string& layer, std::vector<Scalar> norms) { unread_.push_back({layer, std::move(norms)}); }

  /// Takes in what has arrived from the device; with `waits`, all.
  void collect(bool waits) {
    const auto has_arrived = [](const Scalar& norm) { return !norm.deferred || norm.deferred->poll(); };
    std::erase_if(unread_, [&](const Look& look) {
      if (!waits && !std::ranges::all_of(look.norms, has_arrived)) return false;
      count(look);
      return true;
    });
  }

  /// Behind a weight that starts at zero, as in LoRA, the first step has no gradient. With a warm-up, nor has the
  /// second.
  [[nodiscard]] std::vector<std::string> layers_never_reached() const {
    constexpr std::int64_t least_steps = 3;
    std::vector<std::string> layers;
    for (const auto& [layer, steps] : steps_without_) {
      if (steps >= least_steps) layers.push_back(layer);
    }
    return layers;
  }

  /// Call collect() first. The names are values, as a key of JSON would have to be UTF-8.
  [[nodiscard]] nlohmann::json save_state() const {
    return {{"reached", reached_}, {"steps_without", Counts{steps_without_.begin(), steps_without_.end()}}};
  }
  void load_state(const nlohmann::json& state) {
    state.at("reached").get_to(reached_);
    const auto counts = state.at("steps_without").get<Counts>();
    steps_without_ = {counts.begin(), counts.end()};
  }

 private:
  using Counts = std::vector<std::pair<std::string, std::int64_t>>;

  struct Look {
    std::string layer;
    std::vector<Scalar> norms;
  };

  /// NaN tells nothing: it is also what a gradient of zero becomes in a step that overflows.
  void count(const Look& look) {
    double sum = 0;
    for (const Scalar& norm : look.norms) sum += norm.deferred ? norm.deferred->read() : norm.host;
    if (is_nan(sum) || has_had_a_gradient(look.layer)) return;
    if (is_above(sum, 0)) {
      reached_.insert(look.layer);
      steps_without_.erase(look.layer);
    } else {
      ++steps_without_[look.layer];
    }
  }

  std::set<std::string> reached_;
  std::map<std::string, std::int64_t> steps_without_;
  std::vector<Look> unread_;
};

}  // namespace torchtally::detail
