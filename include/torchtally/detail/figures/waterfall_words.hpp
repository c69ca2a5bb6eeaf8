#pragma once

// The rows of a profile's waterfall, as people read them.

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

namespace torchtally::detail {

struct WaterfallWords {
  std::string_view name;
  /// At most 22 characters, and the meaning at most 34, for the summary's columns.
  std::string_view label;
  std::string_view meaning{};
  /// Whether the row is only a way to split the time of the model's operators.
  bool splits_operators = false;
};

inline constexpr std::array waterfall_words{
    WaterfallWords{"products_at_peak", "products at the peak", "the MFU", true},
    WaterfallWords{"products_below_peak", "products below peak", "what products lose to the peak", true},
    WaterfallWords{"products", "products", "of matrices, and convolutions", true},
    WaterfallWords{"memory_bound_operators", "memory-bound operators", "all that is not a product", true},
    WaterfallWords{"recomputation", "recomputation", "forward passes that are run again"},
    WaterfallWords{"optimizer", "optimizer"},
    WaterfallWords{"page_faults", "page faults", "getting fresh memory"},
    WaterfallWords{"framework", "framework", "the time between operators"},
    WaterfallWords{"communication", "communication", "with the other ranks"},
    WaterfallWords{"data", "data", "waiting for batches"},
    WaterfallWords{"other_work", "other work", "named work between steps"},
    WaterfallWords{"stalls", "stalls", "in steps that were not recorded"}};

/// A row that only a later version knows goes by its name, which must then outlive the result.
inline WaterfallWords words_for_row(std::string_view name) {
  const auto* known = std::ranges::find(waterfall_words, name, &WaterfallWords::name);
  return known != waterfall_words.end() ? *known : WaterfallWords{name, name};
}

/// A module of a profile, to stand in a sentence. The children of a Sequential have only numbers.
inline std::string module_in_words(const std::string& module) {
  if (module == "(optimizer)") return "the optimizer";
  if (module == "(model)") return "the model itself";
  return module.find_first_not_of("0123456789") == std::string::npos ? "module " + module : module;
}

/// A sentence to follow one that names an operator, with a space before it. Empty without a line.
inline std::string line_in_words(const std::string& line) {
  return line.empty() ? "" : " The operator's line in Python is `" + line + "`.";
}

}  // namespace torchtally::detail
