#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>

#include "torchtally/core/callback.hpp"

namespace torchtally {

/// A callback that keeps tensors, such as an average of the weights. They go into the same checkpoint as the model,
/// with the Trainer and with Checkpoints. Numbers and texts still belong in save_state().
class TensorCallback : public Callback {
 public:
  /// The tensors that a resumed run needs, by any names. Give the tensors themselves; the checkpoint copies them.
  [[nodiscard]] virtual std::map<std::string, at::Tensor> save_tensors() const = 0;
  /// Gets what save_tensors() gave, on the CPU, after load_state() and before on_train_begin.
  virtual void load_tensors(const std::map<std::string, at::Tensor>& tensors) = 0;
};

}  // namespace torchtally
