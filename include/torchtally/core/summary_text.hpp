#pragma once

#include "torchtally/core/train_output.hpp"

/// fmt prints a TrainOutput as plain text of 80 columns: the main figures, the ledger and the findings. Print its
/// `metrics` to see every key.
template <>
struct fmt::formatter<torchtally::TrainOutput> : torchtally::detail::DisplayFormatter<torchtally::TrainOutput> {};

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/summary_text.ipp"
#endif
