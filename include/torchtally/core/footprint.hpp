#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

namespace torchtally {

/// The bytes that a model and its optimizer hold. Memory that tensors share counts once.
struct ModelBytes {
  std::int64_t parameters = 0;
  std::int64_t buffers = 0;
  std::int64_t gradients = 0;
  /// Absent for an optimizer whose state cannot be read.
  std::optional<std::int64_t> optimizer_state{};
};

/// Lets callbacks weigh the model. The Trainer attaches one; your own loop attaches tt::footprint(model, optimizer).
struct ModelFootprint {
  /// Everything, wherever it lives.
  std::function<ModelBytes()> total{};
  /// What is in the host's memory.
  std::function<ModelBytes()> on_host{};
  /// What is on the accelerator that holds the first of the model's tensors.
  std::function<ModelBytes()> on_accelerator{};
};

}  // namespace torchtally
