#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/figures/exact_json.hpp"
#include "torchtally/detail/figures/gradient_census.hpp"
#include "torchtally/detail/figures/summary.hpp"
#include "torchtally/torch/detail/layers/layer_sample.hpp"

namespace torchtally::detail::layers {

/// What LayerStats has seen and not yet written. It is all that a checkpoint needs.
class LayerNotes {
 public:
  GradientCensus census;

  [[nodiscard]] bool has_a_sample() const { return unread_ || !figures_.empty(); }
  /// It takes the place of an earlier one.
  void keep(std::unique_ptr<LayerSample> sample) { unread_ = std::move(sample); }

  void move_the_sample_to(Logs& logs) {
    read();
    add_all(logs, figures_);
    figures_ = {};
  }

  void write_the_census(Logs& logs) {
    constexpr std::size_t most_names = 8;
    census.collect(/*waits=*/true);
    std::vector<std::string> layers = census.layers_never_reached();
    const std::size_t count = layers.size();
    if (count > 0 || census.layers_reached() > 0) logs["no_gradient_layers"] = count;
    if (count == 0) return;
    layers.resize(std::min(count, most_names));
    const std::string rest = count > most_names ? fmt::format(" and {} more", count - most_names) : "";
    logs["no_gradient_names"] = fmt::format("{}{}", fmt::join(layers, ", "), rest);
  }

  [[nodiscard]] nlohmann::json save_state() {
    read();
    return {{"census", census.save_state()}, {"figures", logs_to_json(figures_)}};
  }
  void load_state(const nlohmann::json& state) {
    census.load_state(state.at("census"));
    figures_ = logs_from_json(state.at("figures"));
  }

 private:
  void read() {
    census.collect(/*waits=*/true);
    const std::unique_ptr<LayerSample> sample = std::move(unread_);
    if (sample) figures_ = sample->read();
  }

  std::unique_ptr<LayerSample> unread_;
  Logs figures_;
};

}  // namespace torchtally::detail::layers
