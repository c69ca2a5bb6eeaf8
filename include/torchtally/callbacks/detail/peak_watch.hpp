#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace torchtally::detail {

struct MemoryReading {
  std::int64_t current = 0;
  std::int64_t peak = 0;
  /// Whether the gauge's peak was then set back to the current value.
  bool restarted = false;
};

/// A process has one high-water mark a gauge, and many runs may read and restart it. Each watch is told what the others
/// saw, so none loses a peak.
class PeakWatch {
 public:
  /// Watches with the same `gauge` share a high-water mark.
  explicit PeakWatch(const void* gauge = nullptr) : seen_(std::make_shared<Seen>(Seen{.gauge = gauge})) {
    const std::scoped_lock lock{registry().mutex};
    std::erase_if(registry().watches, [](const auto& watch) { return watch.expired(); });
    registry().watches.push_back(seen_);
  }

  struct Window {
    std::int64_t current = 0;
    /// Absent where the mark cannot be restarted and was not exceeded.
    std::optional<std::int64_t> peak{};
  };

  /// What happened since the last call. `read_and_restart` gives an optional MemoryReading.
  template <class Read>
  std::optional<Window> take(const Read& read_and_restart) {
    const std::scoped_lock lock{registry().mutex};
    const std::optional<MemoryReading> reading = read_and_restart();
    if (!reading) return std::nullopt;
    for (const auto& watch : registry().watches) {
      const auto seen = watch.lock();
      if (!seen || seen->gauge != seen_->gauge) continue;
      if (reading->peak > seen->stale_mark)
        seen->peak = std::max({seen->peak.value_or(0), reading->peak, reading->current});
      seen->stale_mark = reading->restarted ? -1 : reading->peak;
    }
    return Window{reading->current, std::exchange(seen_->peak, std::nullopt)};
  }

 private:
  struct Seen {
    const void* gauge = nullptr;
    std::optional<std::int64_t> peak{};
    std::int64_t stale_mark = -1;
  };
  struct Registry {
    std::mutex mutex;
    std::vector<std::weak_ptr<Seen>> watches;
  };

  static Registry& registry() {
    static Registry instance;
    return instance;
  }

  std::shared_ptr<Seen> seen_;
};

}  // namespace torchtally::detail
