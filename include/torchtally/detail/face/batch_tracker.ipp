#pragma once

#include "torchtally/detail/face/batch_tracker.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE void BatchTracker::begin(const RunInfo& run) {
  run_ = run;
  batch_.clear();
  stalled_ = false;
  open();
}

TORCHTALLY_INLINE void BatchTracker::write(const Record& record) { batch_.push_back(record); }

TORCHTALLY_INLINE void BatchTracker::flush() {
  stalled_ = false;
  try {
    send(batch_);
  } catch (const TrackerUnavailable&) {
    stalled_ = true;
    throw;
  } catch (...) {
    batch_.clear();
    throw;
  }
  batch_.clear();
}

TORCHTALLY_INLINE void BatchTracker::end(RunStatus status) {
  if (!batch_.empty() && !stalled_) flush();
  close(status);
}

}  // namespace torchtally::detail
