#pragma once

#include <torch/optim/optimizer.h>

#include <concepts>
#include <type_traits>
#include <utility>

#include "torchtally/core/run_setup.hpp"
#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally::detail {

template <class T>
concept OptimizerLike = std::derived_from<std::remove_reference_t<T>, torch::optim::Optimizer> || requires(T& pointer) {
  { *pointer } -> std::convertible_to<torch::optim::Optimizer&>;
};

template <class Optimizer>
auto& optimizer_of(Optimizer& optimizer) {
  if constexpr (std::derived_from<Optimizer, torch::optim::Optimizer>) {
    return optimizer;
  } else {
    return pointee(optimizer, "the optimizer");
  }
}

/// A Trainer's model and optimizer. Each call follows their pointers anew, and throws an InputError for a null pointer.
class Trainee {
 public:
  virtual ~Trainee() = default;

  virtual ModelHandle model() = 0;
  virtual torch::optim::Optimizer& optimizer() = 0;
  /// Attaches the model and the optimizer under the types that the user gave them.
  virtual void attach_to(RunSetup& setup) = 0;
};

/// Borrows where Model or Optimizer is a reference, and else owns.
template <class Model, class Optimizer>
class TraineeOf final : public Trainee {
 public:
  TraineeOf(Model&& given_model, Optimizer&& given_optimizer)
      : model_(std::forward<Model>(given_model)), optimizer_(std::forward<Optimizer>(given_optimizer)) {}

  ModelHandle model() override { return ModelHandle{module_of(model_)}; }
  torch::optim::Optimizer& optimizer() override { return optimizer_of(optimizer_); }

  void attach_to(RunSetup& setup) override {
    setup.attach(model_);
    setup.attach(module_of(model_));
    setup.attach(optimizer_of(optimizer_));
  }

 private:
  Model model_;
  Optimizer optimizer_;
};

}  // namespace torchtally::detail
