#pragma once

#include <algorithm>

#include "torchtally/core/logs.hpp"
#include "torchtally/detail/face/thread_notes.hpp"

namespace torchtally::detail {

/// Learns whether a run's training batches come through a Prefetch or LengthBatches, however those are wrapped.
class DataPathWatch {
 public:
  /// What this thread has read so far was not for a step.
  static void pass_over() { ThreadNotes::of_this_thread().data = {}; }

  void begin_step() {
    DataPath& noted = ThreadNotes::of_this_thread().data;
    seen_.read_ahead = std::max(seen_.read_ahead, noted.read_ahead);
    seen_.by_length = seen_.by_length || noted.by_length;
    noted = {};
  }

  void write(Logs& summary) const {
    if (seen_.read_ahead > 0) summary["prefetch_batches"] = seen_.read_ahead;
    if (seen_.by_length) summary["length_batches"] = 1;
  }

 private:
  DataPath seen_;
};

}  // namespace torchtally::detail
