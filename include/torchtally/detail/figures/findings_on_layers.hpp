#pragma once

// The finding on what LayerStats has seen.

#include <optional>
#include <string>

#include "torchtally/detail/figures/findings_on_time.hpp"

namespace torchtally::detail::findings {

inline void no_gradient(const TrainOutput& output, Findings& found) {
  const std::optional<std::string> names = output.metrics.text("no_gradient_names");
  if (!names) return;
  const double layers = output.metrics.number("no_gradient_layers").value_or(1);
  const std::string subject = is_above(layers, 1) ? format_number(layers) + " layers get" : *names + " gets";
  found.push_back(
      {"no_gradient", subject + " no gradient",
       fmt::format("In every step, the gradient was missing or all zero in {}.", *names), std::nullopt,
       "Check that the forward pass uses the layer, that nothing detaches its result, and that no dead ReLU "
       "or weight of zeros lies next to it. If it is not meant to learn, freeze it."});
}

}  // namespace torchtally::detail::findings
