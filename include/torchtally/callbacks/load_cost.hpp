#pragma once

namespace torchtally {

/// How the time to load a model depends on its size: a load takes `fixed_seconds + seconds_per_byte * bytes`.
/// ModelLoadTimer::cost() gives one.
struct LoadCost {
  /// The part of a load's time that does not grow with the model.
  double fixed_seconds = 0;
  /// What each byte of weights adds.
  double seconds_per_byte = 0;
};

}  // namespace torchtally
