#pragma once

#include <cstdint>

#include "torchtally/core/logs.hpp"
#include "torchtally/detail/face/thread_notes.hpp"

namespace torchtally::detail {

/// Adds up the new shapes that cuDNN's attention meets in a run, and in how many steps it meets them.
class AttentionShapes {
 public:
  /// What this thread has run so far was not for this run.
  static void pass_over() { ThreadNotes::of_this_thread().attention = {}; }

  void end_step() {
    NewAttentionShapes& noted = ThreadNotes::of_this_thread().attention;
    if (noted.count == 0) return;
    ++steps_;
    all_.count += noted.count;
    all_.seconds += noted.seconds;
    noted = {};
  }

  void write(Logs& summary) const {
    if (steps_ == 0) return;
    summary["cudnn_attention_shapes"] = all_.count;
    summary["cudnn_attention_planning_steps"] = steps_;
    summary["cudnn_attention_planning_time"] = all_.seconds;
  }

 private:
  std::int64_t steps_ = 0;
  NewAttentionShapes all_;
};

}  // namespace torchtally::detail
