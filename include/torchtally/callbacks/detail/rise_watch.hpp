#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "torchtally/callbacks/detail/peak_watch.hpp"

namespace torchtally::detail {

/// In bytes.
struct MemoryRise {
  std::int64_t start = 0;
  std::int64_t rise = 0;
};

/// How far one attempt at a run has raised the memory that cannot be reclaimed. The pages of mapped files are left
/// out, as a data set would fill any limit with them, and only a process's first run pages in the libraries' code.
class RiseWatch {
 public:
  explicit RiseWatch(const MemoryReading& start)
      : start_(start), peak_(start.unreclaimable()), most_reclaimable_(start.reclaimable) {}

  /// Any reading within a window.
  void see(const MemoryReading& reading) {
    peak_ = std::max(peak_, reading.unreclaimable());
    most_reclaimable_ = std::max(most_reclaimable_, reading.reclaimable);
  }

  /// The high-water mark does not tell how much of it was files, so the most that the window has seen is taken off.
  void end_window(const MemoryReading& reading, std::optional<std::int64_t> window_peak) {
    see(reading);
    peak_ = std::max(peak_, window_peak.value_or(0) - most_reclaimable_);
    most_reclaimable_ = reading.reclaimable;
  }

  [[nodiscard]] std::int64_t unreclaimable_peak() const { return peak_; }

  /// That of this attempt, or of an earlier one that rose further. A resume starts with the optimizer's state loaded.
  [[nodiscard]] MemoryRise highest(const std::optional<MemoryRise>& earlier) const {
    const MemoryRise own{.start = start_.current, .rise = peak_ - start_.unreclaimable()};
    return earlier && earlier->rise >= own.rise ? *earlier : own;
  }

 private:
  MemoryReading start_;
  std::int64_t peak_;
  std::int64_t most_reclaimable_;
};

}  // namespace torchtally::detail
