#pragma once

#include <optional>

#include "torchtally/core/counts.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/core/precision.hpp"

namespace torchtally {

/// Where Mfu gets its FLOPs and its peak. With nothing set, Mfu counts operators and finds the peak by itself.
///
/// Every number that is set must be finite and above 0. Set at most one of `num_params`, `flops_per_token` and
/// `flops_per_sample`. A step that reports Counts::flops overrides all three.
struct MfuOptions {
  /// The precision whose peak rate applies. If unset, it is the precision that the matrix products really run in.
  std::optional<Precision> dtype{};

  /// The number of parameters that take part in matrix products. PaLM's formula counts 6 FLOPs for each parameter and
  /// token.
  std::optional<double> num_params{};
  /// The tokens of one sample. The formula's attention term needs it, and so does a step that reports only samples.
  std::optional<double> sequence_length{};
  /// The number of attention layers. The attention term is 12 x layers x heads x head size x sequence length FLOPs a
  /// token, and is left out unless all four are set.
  std::optional<double> num_layers{};
  /// The heads of one attention layer.
  std::optional<double> num_attention_heads{};
  /// The width of one head, in elements.
  std::optional<double> attention_head_size{};
  /// Adds the forward work that PaLM repeats in backward, so that the figure measures hardware utilization. It needs
  /// `num_params`.
  bool add_rematerialization = false;

  /// The FLOPs of forward and backward for one token, padding included.
  std::optional<double> flops_per_token{};
  /// The FLOPs of forward and backward for one sample. Every step must then report Counts::samples.
  std::optional<double> flops_per_sample{};

  /// The peak FLOP/s of one device. If unset, it comes from listed_peak_flops(), or else is measured.
  std::optional<double> peak_flops{};
};

}  // namespace torchtally
