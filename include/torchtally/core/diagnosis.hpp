#pragma once

#include <vector>

#include "torchtally/core/train_output.hpp"

namespace torchtally {

/// What a run's numbers show to be wrong with it, the largest gain first. A run calls this when it ends; call it
/// yourself on output() to look earlier. docs/diagnosis.md has the thresholds.
std::vector<Finding> diagnose(const TrainOutput& output);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/diagnosis.ipp"
#endif
