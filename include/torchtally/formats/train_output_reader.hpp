#pragma once

/// @file
/// Kept for programs written against 0.1: read_train_output() is in core/read_train_output.hpp.

#include "torchtally/core/environment.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/core/read_train_output.hpp"
