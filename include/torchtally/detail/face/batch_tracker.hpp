#pragma once

#include <span>
#include <vector>

#include "torchtally/core/record.hpp"
#include "torchtally/core/tracker.hpp"

namespace torchtally::detail {

/// A tracker that sends a batch at a time, and keeps a batch for as long as its destination is unavailable.
class BatchTracker : public Tracker {
 public:
  /// Keeps `run` and opens the destination.
  void begin(const RunInfo& run) final;
  /// Adds the record to the batch.
  void write(const Record& record) final;
  /// Sends the batch. After TrackerUnavailable the batch is kept for the next call; after any other error it is
  /// dropped.
  void flush() final;
  /// Sends what is left of the batch, unless the destination is unavailable, and then the final status.
  void end(RunStatus status) final;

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

#ifndef TORCHTALLY_COMPILED
#include "torchtally/detail/face/batch_tracker.ipp"
#endif
