#pragma once

#include <cmath>
#include <optional>
#include <string_view>

#include "torchtally/callbacks/mfu_options.hpp"
#include "torchtally/core/counts.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally::detail {

inline bool has_formula(const MfuOptions& options) {
  return options.num_params || options.flops_per_token || options.flops_per_sample;
}

inline void validate(const MfuOptions& options) {
  const auto require_positive = [](std::string_view name, const std::optional<double>& value) {
    if (value && !(is_finite(*value) && *value > 0)) fail("Mfu", "{} must be finite and above 0, got {}", name, *value);
  };
  require_positive("num_params", options.num_params);
  require_positive("sequence_length", options.sequence_length);
  require_positive("num_layers", options.num_layers);
  require_positive("num_attention_heads", options.num_attention_heads);
  require_positive("attention_head_size", options.attention_head_size);
  require_positive("flops_per_token", options.flops_per_token);
  require_positive("flops_per_sample", options.flops_per_sample);
  require_positive("peak_flops", options.peak_flops);
  if ((options.num_params ? 1 : 0) + (options.flops_per_token ? 1 : 0) + (options.flops_per_sample ? 1 : 0) > 1) {
    fail("Mfu", "give one of num_params, flops_per_token and flops_per_sample, not several");
  }
  if (options.add_rematerialization && !options.num_params) fail("Mfu", "add_rematerialization needs num_params");
}

inline std::optional<double> attention_flops_per_token(const MfuOptions& options) {
  if (!options.num_layers || !options.num_attention_heads || !options.attention_head_size || !options.sequence_length) {
    return std::nullopt;
  }
  return 12 * *options.num_layers * *options.num_attention_heads * *options.attention_head_size *
         *options.sequence_length;
}

/// PaLM's formula (arXiv 2204.02311, appendix B), unless the options give the figure.
inline std::optional<double> flops_per_token(const MfuOptions& options) {
  if (!options.num_params) return options.flops_per_token;
  constexpr double repeated_share = 0.73;
  const double attention = attention_flops_per_token(options).value_or(0);
  const double repeated = std::trunc((repeated_share * 2 * *options.num_params) + attention);
  return (6 * *options.num_params) + attention + (options.add_rematerialization ? repeated : 0);
}

/// Absent where the counts lack what the formula needs.
inline std::optional<double> formula_flops(const MfuOptions& options, const Counts& counts) {
  const auto times = [](const auto& count, const std::optional<double>& each) {
    return count && each ? std::optional{static_cast<double>(*count) * *each} : std::nullopt;
  };
  if (options.flops_per_sample) return times(counts.samples, options.flops_per_sample);
  // The device works on padding too.
  if (counts.tokens_with_padding) return times(counts.tokens_with_padding, flops_per_token(options));
  if (counts.tokens) return times(counts.tokens, flops_per_token(options));
  return times(times(counts.samples, options.sequence_length), flops_per_token(options));
}

}  // namespace torchtally::detail
