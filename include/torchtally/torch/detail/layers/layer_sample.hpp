#pragma once

#include <ATen/ATen.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "torchtally/core/logs.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/torch/detail/layers/norms.hpp"
#include "torchtally/torch/detail/layers/weight_list.hpp"

namespace torchtally::detail::layers {

/// The gradients of one step, with a place for each of a list of weights.
struct StepGradients {
  /// A gradient, or its norm. Undefined where there was none.
  std::vector<at::Tensor> tensors{};
  /// Whether the weight was to get one.
  std::vector<bool> are_due{};
  /// The true gradients are these times the factor, over the loss scale if there is one.
  double factor = 1;
  at::Tensor loss_scale{};
};

/// A step may grow or move a weight.
inline bool can_be_compared(const at::Tensor& copy, const at::Tensor& weight) {
  return copy.defined() && copy.sizes() == weight.sizes() && copy.device() == weight.device();
}

/// The norms of one step. Only read() waits for the device. Use it without gradients.
class LayerSample {
 public:
  /// Before the update. It copies the weights that are not frozen.
  LayerSample(const std::vector<Weight>& weights, std::int64_t step, std::optional<std::int64_t> depth) : step_(step) {
    std::vector<at::Tensor> all;
    for (const Weight& weight : weights) {
      layers_.push_back(cut_to_depth(weight.layer, depth));
      all.push_back(weight.tensor);
      trained_.push_back(weight.is_frozen() ? at::Tensor{} : weight.tensor);
    }
    weights_ = Norms{all};
    copies_.resize(trained_.size());
    for (const Alike& kind : sort_by_kind(trained_)) {
      const std::vector<at::Tensor> copies = at::_foreach_mul(kind.tensors, 1);  // No kernel clones many at once.
      for (std::size_t i = 0; i < copies.size(); ++i) copies_[kind.places[i]] = copies[i];
    }
  }

  /// One for each weight, as it was before the update. Undefined for a frozen one.
  [[nodiscard]] const std::vector<at::Tensor>& copies() const { return copies_; }

  void add_gradients(const StepGradients& gradients) {
    gradients_ = Norms{gradients.tensors};
    are_due_ = gradients.are_due;
    factor_ = gradients.factor;
    loss_scale_ = gradients.loss_scale;
  }

  /// After the update. It frees the copies.
  void add_changes() {
    for (std::size_t place = 0; place < copies_.size(); ++place) {
      if (!can_be_compared(copies_[place], trained_[place])) copies_[place].reset();
    }
    for (const Alike& kind : sort_by_kind(copies_)) {
      std::vector<at::Tensor> updated;
      updated.reserve(kind.places.size());
      for (const std::size_t place : kind.places) updated.push_back(trained_[place]);
      at::_foreach_sub_(kind.tensors, updated);
    }
    changes_ = Norms{copies_};
    copies_.clear();
    trained_.clear();
  }

  [[nodiscard]] Logs read() const {
    const double factor = loss_scale_.defined() ? factor_ / loss_scale_.item<double>() : factor_;
    Logs logs;
    logs["layer_stats_step"] = step_;
    for (const Squares& layer : squares_by_layer()) {
      if (layer.gradient) logs["grad_norm." + layer.name] = std::sqrt(*layer.gradient) * factor;
      logs["weight_norm." + layer.name] = std::sqrt(layer.weight);
      if (layer.change && is_above(layer.weight, 0)) {
        logs["update_ratio." + layer.name] = std::sqrt(*layer.change / layer.weight);
      }
    }
    return logs;
  }

 private:
  struct Squares {
    std::string name;
    double weight = 0;
    std::optional<double> gradient{};
    std::optional<double> change{};
  };

  [[nodiscard]] std::vector<Squares> squares_by_layer() const {
    const std::vector<std::optional<double>> weights = weights_.read();
    const std::vector<std::optional<double>> gradients = gradients_.read();
    const std::vector<std::optional<double>> changes = changes_.read();
    const auto square = [](std::optional<double> norm) { return norm.value_or(0) * norm.value_or(0); };
    std::vector<Squares> layers;
    std::unordered_map<std::string, std::size_t> places;
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const auto [found, is_new] = places.try_emplace(layers_[i], layers.size());
      if (is_new) layers.push_back({layers_[i]});
      Squares& layer = layers[found->second];
      layer.weight += square(weights[i]);
      if (!are_due_.empty() && are_due_[i]) layer.gradient = layer.gradient.value_or(0) + square(gradients[i]);
      if (changes[i]) layer.change = layer.change.value_or(0) + square(changes[i]);
    }
    return layers;
  }

  std::int64_t step_;
  std::vector<std::string> layers_;  // For each weight.
  std::vector<at::Tensor> trained_;
  std::vector<at::Tensor> copies_;
  Norms weights_;
  Norms gradients_;
  Norms changes_;
  std::vector<bool> are_due_;  // Empty if the step's gradients were not seen.
  double factor_ = 1;
  at::Tensor loss_scale_;
};

}  // namespace torchtally::detail::layers
