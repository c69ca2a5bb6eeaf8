#pragma once

#include <cstdint>
#include <limits>

#include "torchtally/core/record.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally {

/// Where among the records of its step a state was saved. An evaluation or the end of an epoch may come after a save,
/// and a resumed run then makes those records again. The default keeps every record of the step.
struct ResumePoint {
  /// The runtime at the save, in seconds.
  double time = detail::stored_infinity;
  /// How many train records and eval records the step had at the save.
  std::int64_t train_records = std::numeric_limits<std::int32_t>::max();
  std::int64_t eval_records = std::numeric_limits<std::int32_t>::max();
};

}  // namespace torchtally
