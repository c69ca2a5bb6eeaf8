#pragma once

#include <c10/core/GradMode.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/thread_notes.hpp"
#include "torchtally/torch/detail/recompute/segment.hpp"
#include "torchtally/torch/recompute.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE void run_segment(const std::vector<at::Tensor>& inputs, c10::function_ref<void()> first,
                                   std::function<void(const std::vector<at::Tensor>&)> again) {
  if (!c10::GradMode::is_enabled()) {
    first();
    return;
  }
  ThreadNotes::of_this_thread().recomputes = true;
  std::make_shared<recomputation::Segment>(inputs, std::move(again))->run_first(first);
}

}  // namespace torchtally::detail
