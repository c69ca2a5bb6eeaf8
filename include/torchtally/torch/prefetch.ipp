#pragma once

#include <stdexcept>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/prefetch.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE void check_prefetch_options(const PrefetchOptions& options, bool batch_holds_tensors) {
  if (options.batches < 0) fail("Prefetch", "batches must be at least 0, got {}", options.batches);
  if (options.device && !batch_holds_tensors) {
    fail("Prefetch",
         "a device is set, but the batch's tensors cannot be found; give its type a member such as "
         "`auto tensors() {{ return std::tie(input, target); }}`");
  }
}

TORCHTALLY_INLINE void fail_on_moved_prefetch() {
  fail<std::logic_error>("Prefetch", "this Prefetch was moved from; use the Prefetch that it was moved to");
}

}  // namespace torchtally::detail
