#pragma once

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/face/batches.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE void fail_on_short_data(std::int64_t missing_batches) {
  fail("Trainer", "cannot resume: the data ends {} batches before the checkpoint's place", missing_batches);
}

}  // namespace torchtally::detail
