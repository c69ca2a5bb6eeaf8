#pragma once

#include "torchtally/core/summary_text.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/figures/summary_text.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE std::string to_display(const TrainOutput& output) { return summary_text(output); }

}  // namespace torchtally::detail
