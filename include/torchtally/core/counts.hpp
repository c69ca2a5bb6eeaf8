#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "torchtally/core/error.hpp"

namespace torchtally {

/// What a micro-batch held, as numbers on the host. Leave out what you do not know.
struct Counts {
  std::optional<std::int64_t> samples{};
  /// Real tokens, without padding.
  std::optional<std::int64_t> tokens{};
  std::optional<std::int64_t> tokens_with_padding{};
  /// The tokens that the loss is a mean over.
  std::optional<std::int64_t> loss_tokens{};
  /// Model FLOPs of forward and backward.
  std::optional<double> flops{};
};

/// What a micro-batch's mean loss weighs among the others of its step.
constexpr double loss_weight(const Counts& counts) {
  return static_cast<double>(counts.loss_tokens.value_or(counts.samples.value_or(1)));
}

}  // namespace torchtally
