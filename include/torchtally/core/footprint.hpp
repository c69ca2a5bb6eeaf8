#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace torchtally {

/// The bytes that a model and its optimizer hold. Memory that tensors share counts once.
struct ModelBytes {
  /// The model's parameters, frozen or not.
  std::int64_t parameters = 0;
  /// The model's buffers, such as a batch norm's statistics.
  std::int64_t buffers = 0;
  /// The gradients that exist at the moment of the call.
  std::int64_t gradients = 0;
  /// What the optimizer keeps, such as Adam's moments. Absent for an optimizer whose state cannot be read.
  std::optional<std::int64_t> optimizer_state{};
};

/// Lets callbacks weigh the model. The Trainer attaches one; your own loop attaches tt::footprint(model, optimizer).
/// Several that are attached add up, and hooks find their sum. One that you fill in yourself is added as it is.
struct ModelFootprint {
  /// Weighs the tensors on every device.
  std::function<ModelBytes()> total{};
  /// Weighs the tensors in the host's memory.
  std::function<ModelBytes()> on_host{};
  /// Weighs the tensors on the accelerator that holds the first of the model's tensors.
  std::function<ModelBytes()> on_accelerator{};
};

}  // namespace torchtally
