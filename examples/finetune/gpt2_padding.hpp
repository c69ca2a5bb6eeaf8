#pragma once

#include <cstddef>
#include <exception>
#include <torchtally/core/context.hpp>
#include <torchtally/core/run_setup.hpp>

#include "gpt2_config.hpp"
#include "input/dataset.hpp"

namespace finetune {

/// About what share of the model's FLOPs goes into padding, which only attention computes. `length` is a row's mean.
inline double padding_flops_fraction(const Gpt2Config& config, double length, double padding_fraction) {
  const auto width = static_cast<double>(config.n_embd);
  const auto inner = static_cast<double>(config.n_inner.value_or(4 * config.n_embd));
  const auto layers = static_cast<double>(config.n_layer);
  const double weights =
      (layers * width * ((4 * width) + (2 * inner))) + (width * static_cast<double>(config.vocab_size));
  // Multiply-adds of one row's forward pass.
  const auto attention = [&](double positions) { return 2 * layers * width * positions * positions; };
  const double padded = attention(length / (1 - padding_fraction));
  return (padded - attention(length)) / (padded + (weights * length));
}

/// Tells the diagnosis what padding costs this model. Mfu can find that out too, but only where it counts operators
/// and the batches differ.
inline void report_padding_cost(torchtally::RunSetup& setup, const Gpt2Config& config, const Dataset& rows) {
  double tokens = 0;
  for (std::size_t row = 0; row < rows.size(); ++row) tokens += static_cast<double>(rows[row].input_ids.size());
  const auto report = [config, length = tokens / static_cast<double>(rows.size())](torchtally::Context& ctx,
                                                                                   double padding) {
    ctx.logs["padding_flops_fraction"] = padding_flops_fraction(config, length, padding);
  };
  setup.on_train_end([report](torchtally::Context& ctx) {
    if (const auto padding = ctx.logs.number("padding_fraction")) report(ctx, *padding);
  });
  // A failed run's hook does not get the totals, so its last step stands for all.
  setup.on_exception([report](torchtally::Context& ctx, const std::exception_ptr& /*error*/) {
    const torchtally::Counts& last = ctx.state.counts;
    if (!last.tokens || !last.tokens_with_padding) return;
    report(ctx, 1 - (static_cast<double>(*last.tokens) / static_cast<double>(*last.tokens_with_padding)));
  });
}

}  // namespace finetune
