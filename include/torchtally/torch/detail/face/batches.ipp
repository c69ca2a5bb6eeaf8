#pragma once

#include <c10/util/Type.h>

#include <string>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/face/batches.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE void fail_on_short_data(std::int64_t missing_batches) {
  fail("Trainer", "cannot resume: the data ends {} batches before the checkpoint's place", missing_batches);
}

TORCHTALLY_INLINE void fail_on_immovable_batch(const std::type_info& batch, bool holds_tensors) {
  const std::string type = printable(c10::demangle(batch.name()));
  if (holds_tensors) {
    fail("Trainer",
         "move_batches_to_device would change your own data, as a batch of type {} cannot be copied or holds "
         "references; move its tensors in the step function",
         type);
  }
  fail("Trainer",
       "move_batches_to_device finds no tensor in a batch of type {}; give that type a member such as "
       "`auto tensors() {{ return std::tie(input, target); }}`, or move its tensors in the step function",
       type);
}

}  // namespace torchtally::detail
