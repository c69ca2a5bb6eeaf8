#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/core/tracker.hpp"

namespace torchtally::detail {

/// A tracker that sends a batch at a time, and keeps a batch for as long as its destination is unavailable.
class BatchTracker : public Tracker {
 public:
  void begin(const RunInfo& run) final {
    run_ = run;
    batch_.clear();
    stalled_ = false;
    open();
  }

  void write(const Record& record) final { batch_.push_back(record); }

  void flush() final {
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

  void end(RunStatus status) final {
    if (!batch_.empty() && !stalled_) flush();
    close(status);
  }

 protected:
  [[nodiscard]] const RunInfo& run() const { return run_; }

 private:
  // After TrackerUnavailable each is called again, and must then do nothing twice.
  virtual void open() = 0;
  virtual void send(std::span<const Record> records) = 0;
  virtual void close(RunStatus /*status*/) {}

  RunInfo run_;
  std::vector<Record> batch_;
  bool stalled_ = false;
};

}  // namespace torchtally::detail
