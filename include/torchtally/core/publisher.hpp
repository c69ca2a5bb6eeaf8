#pragma once

/// @file
/// Kept for programs written against 0.1, which found RecordFilter here.

#include "torchtally/core/output_folder.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/train_output.hpp"
