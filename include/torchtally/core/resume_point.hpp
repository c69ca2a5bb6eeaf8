#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "torchtally/core/record.hpp"

namespace torchtally {

/// Where among the records of its step a state was saved. An evaluation or the end of an epoch may come after a save,
/// and a resumed run then makes those records again. The default keeps every record of the step.
struct ResumePoint {
  /// The runtime at the save, in seconds. The default is infinity, spelt so that -ffast-math keeps it.
  double time = std::bit_cast<double>(std::uint64_t{0x7FF} << 52U);
  std::int64_t train_records = std::numeric_limits<std::int32_t>::max();  ///< The step's train records at the save.
  std::int64_t eval_records = std::numeric_limits<std::int32_t>::max();   ///< The step's eval records at the save.
};

}  // namespace torchtally
