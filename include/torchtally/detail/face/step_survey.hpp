#pragma once

#include <cstdint>
#include <string_view>

namespace torchtally::detail {

/// A sign that a count of FLOPs misses some of the model's work.
struct Doubt {
  enum class Level : std::uint8_t {
    none,
    possible,  // No rate is logged for now. If the run ends here, the count stands.
    likely,    // The same, but if the run ends here, the count is withheld.
    certain
  };

  Level level = Level::none;
  /// What was missed, and what to do. The text lasts as long as the process.
  std::string_view why{};
};

inline Doubt stronger(const Doubt& first, const Doubt& second) { return second.level > first.level ? second : first; }

/// What an OperatorCounter knows about a step, beside its FLOPs.
struct StepSurvey {
  /// The operators that were counted in the step, or 0 if the counter does not say.
  std::int64_t products = 0;
  /// About the whole run so far.
  Doubt doubt{};
  /// The forward work that was run again in the whole run so far, which OperatorCounter::flops() leaves out.
  double recomputed_flops = 0;
};

}  // namespace torchtally::detail
