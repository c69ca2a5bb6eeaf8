#pragma once

/// @file
/// Kept for programs written against 0.1, which found the formatter of TrainOutput here.

#include "torchtally/core/train_output.hpp"
