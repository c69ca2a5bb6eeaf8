#pragma once

#include <ATen/Context.h>

#include <optional>

#include "input/batches.hpp"

namespace finetune {

/// cuDNN has the fastest attention on recent GPUs, but builds a plan for each new shape, which takes far longer than a
/// step. So it gets one shape of batch, and other kernels get the rest. The choice follows from the data alone, so a
/// resumed run makes the same.
class AttentionChoice {
 public:
  AttentionChoice(const Batches& training, const std::optional<Batches>& validation)
      : in_training_(training.usual_shape(0.5)) {
    // Evaluation needs a plan of its own even for training's shape.
    if (validation && training.usual_shape(1)) in_evaluation_ = validation->usual_shape(1);
  }
  AttentionChoice(const AttentionChoice&) = delete;
  AttentionChoice& operator=(const AttentionChoice&) = delete;
  ~AttentionChoice() { at::globalContext().setSDPUseCuDNN(was_allowed_); }

  /// The choice holds until the next batch, as a backward pass may compute attention again.
  void choose_for(const Batch& batch, bool is_training) const {
    const bool is_usual = shape_of(batch) == (is_training ? in_training_ : in_evaluation_);
    at::globalContext().setSDPUseCuDNN(was_allowed_ && is_usual);
  }

 private:
  bool was_allowed_ = at::globalContext().userEnabledCuDNNSDP();
  std::optional<BatchShape> in_training_;
  std::optional<BatchShape> in_evaluation_;
};

}  // namespace finetune
