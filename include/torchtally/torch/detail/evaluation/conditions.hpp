#pragma once

// What holds while a model is evaluated. All of it is undone afterwards: how often a run evaluates must not change its
// training.

#include <ATen/ATen.h>

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/run_access.hpp"
#include "torchtally/torch/detail/checkpoint/random_state.hpp"
#include "torchtally/torch/detail/face/model.hpp"
#include "torchtally/torch/ema.hpp"
#include "torchtally/torch/footprint.hpp"

namespace torchtally::detail {

/// Eval mode for a scope. Each part then gets its own mode back, so a batch norm that was frozen stays frozen.
class EvalMode {
 public:
  explicit EvalMode(ModelHandle model) : model_(model) {
    model.visit([this](auto& module) {
      for_each_module(module, [this](auto& part) { were_training_.push_back(part.is_training()); });
    });
    model.eval();
  }
  EvalMode(const EvalMode&) = delete;
  EvalMode& operator=(const EvalMode&) = delete;

  ~EvalMode() {
    std::size_t next = 0;
    const auto restore = [&](auto& part) {
      if (next < were_training_.size() && part.is_training() != were_training_[next]) part.train(were_training_[next]);
      ++next;
    };
    model_.visit([&](auto& module) { for_each_module(module, restore); });
  }

 private:
  ModelHandle model_;
  std::vector<bool> were_training_;
};

/// For a scope in which a backward pass may run.
class GradientsSetAside {
 public:
  explicit GradientsSetAside(std::vector<at::Tensor> parameters) : parameters_(std::move(parameters)) {
    std::erase_if(parameters_, [](const at::Tensor& parameter) { return !parameter.defined(); });
    gradients_.reserve(parameters_.size());
    for (const at::Tensor& parameter : parameters_) gradients_.push_back(parameter.mutable_grad());
    for (const at::Tensor& parameter : parameters_) parameter.mutable_grad().reset();
  }
  GradientsSetAside(const GradientsSetAside&) = delete;
  GradientsSetAside& operator=(const GradientsSetAside&) = delete;

  ~GradientsSetAside() {
    for (std::size_t i = 0; i < parameters_.size(); ++i) parameters_[i].mutable_grad() = gradients_[i];
  }

 private:
  std::vector<at::Tensor> parameters_;
  std::vector<at::Tensor> gradients_;
};

class EvaluationConditions {
 public:
  EvaluationConditions(Run& run, ModelHandle model)
      : eval_mode_(model),
        device_(training_device(model.parameters())),
        random_state_(RandomState::now(device_)),
        grad_mode_(run.args().eval_with_grad),
        gradients_(run.args().eval_with_grad ? model.parameters() : std::vector<at::Tensor>{}) {
    for (const Ema* ema : callbacks_of_type<Ema>(run)) {
      if (ema->options().evaluate) averages_.push_back(ema->use());
    }
  }
  EvaluationConditions(const EvaluationConditions&) = delete;
  EvaluationConditions& operator=(const EvaluationConditions&) = delete;

  ~EvaluationConditions() {
    while (!averages_.empty()) averages_.pop_back();  // Two averages may be of one parameter.
    random_state_.restore();
  }

  [[nodiscard]] c10::Device device() const { return device_; }

 private:
  EvalMode eval_mode_;
  c10::Device device_;
  RandomState random_state_;
  at::AutoGradMode grad_mode_;
  GradientsSetAside gradients_;
  std::vector<std::shared_ptr<void>> averages_;
};

}  // namespace torchtally::detail
