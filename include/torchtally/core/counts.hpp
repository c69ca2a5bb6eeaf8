#pragma once

#include <cstdint>
#include <optional>

#include "torchtally/core/error.hpp"

namespace torchtally {

/// What one micro-batch held. Leave out what you do not know, and the figures that need it are absent. Each count must
/// be at least 0, and its sum over the run must fit its type.
struct Counts {
  std::optional<std::int64_t> samples{};              ///< The rows of the micro-batch.
  std::optional<std::int64_t> tokens{};               ///< The tokens, without padding.
  std::optional<std::int64_t> tokens_with_padding{};  ///< The tokens and the padding together.
  std::optional<std::int64_t> loss_tokens{};          ///< The tokens that the loss is a mean over.
  std::optional<double> flops{};                      ///< The model's FLOPs, forward and backward.
};

/// The weight of a micro-batch's mean loss within its step: its loss tokens, or else its samples, or else 1.
constexpr double loss_weight(const Counts& counts) {
  return static_cast<double>(counts.loss_tokens.value_or(counts.samples.value_or(1)));
}

}  // namespace torchtally
