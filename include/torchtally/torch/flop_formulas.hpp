#pragma once

/// @file
/// Kept for programs written against 0.1.
#include "torchtally/torch/operator_arguments.hpp"  // IWYU pragma: export
