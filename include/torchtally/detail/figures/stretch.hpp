#pragma once

#include <span>

namespace torchtally::detail {

/// One step, or several in a row.
struct Stretch {
  double steps = 0;
  /// Working time.
  double seconds = 0;
  /// Wall time, without torchtally's measuring of the peak.
  double wall = 0;
  double tokens = 0;
  double samples = 0;

  void add(const Stretch& more) {
    steps += more.steps;
    seconds += more.seconds;
    wall += more.wall;
    tokens += more.tokens;
    samples += more.samples;
  }
};

inline Stretch sum_of(std::span<const Stretch> stretches) {
  Stretch sum;
  for (const Stretch& stretch : stretches) sum.add(stretch);
  return sum;
}

using WorkUnit = double Stretch::*;

/// Tokens where the steps report them, else samples, else steps.
inline WorkUnit finest_unit_of(const Stretch& total) {
  if (total.tokens > 0) return &Stretch::tokens;
  return total.samples > 0 ? &Stretch::samples : &Stretch::steps;
}

}  // namespace torchtally::detail
