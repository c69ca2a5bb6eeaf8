#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace torchtally::detail {

/// In bytes.
struct MemoryReading {
  std::int64_t current = 0;
  /// The gauge's high-water mark.
  std::int64_t peak = 0;
  /// What an allocator holds, whether in use or not.
  std::int64_t reserved = 0;
  /// The part of `current` that the system can take back: the pages of mapped files.
  std::int64_t reclaimable = 0;

  [[nodiscard]] std::int64_t unreclaimable() const { return current - reclaimable; }
};

/// A gauge has one high-water mark in a process, and many runs may read and restart it. Each watch is told what the
/// others saw before they restart the mark, so none loses a peak. A gauge may be the user's Device, so it is never read
/// or restarted under the lock.
class PeakWatch {
 public:
  /// Watches with the same `gauge` share a high-water mark.
  explicit PeakWatch(const void* gauge = nullptr) : seen_(std::make_shared<Seen>(Seen{.gauge = gauge})) {
    const std::scoped_lock lock{registry().mutex};
    std::erase_if(registry().watches, [](const auto& watch) { return watch.expired(); });
    registry().watches.push_back(seen_);
  }

  struct Window {
    MemoryReading reading{};
    /// Absent where the mark cannot be restarted and was not exceeded.
    std::optional<std::int64_t> peak{};
  };

  /// What happened since the last call. `read` gives an optional MemoryReading. `restart` sets the mark back to the
  /// current value, and gives false if it cannot.
  template <class Read, class Restart>
  std::optional<Window> take(const Read& read, const Restart& restart) {
    std::optional<Window> window;
    while (!window) {
      const std::uint64_t restarts_before = restarts();
      const std::optional<MemoryReading> reading = read();
      if (!reading) return std::nullopt;
      window = share(*reading, restarts_before);
    }
    if (restart()) note_restart();
    return window;
  }

  /// The peak that take() would give for this reading.
  [[nodiscard]] std::optional<std::int64_t> peek(const MemoryReading& reading) const {
    const std::scoped_lock lock{registry().mutex};
    return seen_->peak_with(reading);
  }

 private:
  struct Seen {
    const void* gauge = nullptr;
    std::optional<std::int64_t> peak{};
    std::int64_t stale_mark = -1;
    std::uint64_t restarts = 0;

    [[nodiscard]] std::optional<std::int64_t> peak_with(const MemoryReading& reading) const {
      if (reading.peak <= stale_mark) return peak;
      return std::max({peak.value_or(0), reading.peak, reading.current});
    }
  };
  struct Registry {
    std::mutex mutex;
    std::vector<std::weak_ptr<Seen>> watches;
  };

  static Registry& registry() {
    static Registry instance;
    return instance;
  }

  [[nodiscard]] std::uint64_t restarts() const {
    const std::scoped_lock lock{registry().mutex};
    return seen_->restarts;
  }

  /// Absent if another watch restarted the mark meanwhile, as the reading may then hold a peak that is counted already.
  std::optional<Window> share(const MemoryReading& reading, std::uint64_t restarts_before) {
    const std::scoped_lock lock{registry().mutex};
    if (seen_->restarts != restarts_before) return std::nullopt;
    for (const auto& watch : registry().watches) {
      const auto seen = watch.lock();
      if (!seen || seen->gauge != seen_->gauge) continue;
      seen->peak = seen->peak_with(reading);
      seen->stale_mark = reading.peak;
    }
    return Window{reading, std::exchange(seen_->peak, std::nullopt)};
  }

  void note_restart() {
    const std::scoped_lock lock{registry().mutex};
    for (const auto& watch : registry().watches) {
      const auto seen = watch.lock();
      if (!seen || seen->gauge != seen_->gauge) continue;
      seen->stale_mark = -1;
      ++seen->restarts;
    }
  }

  std::shared_ptr<Seen> seen_;
};

}  // namespace torchtally::detail
