#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "torchtally/detail/face/weights.hpp"

namespace torchtally::detail {

struct TensorLoad {
  /// In the file.
  std::int64_t bytes = 0;
  double seconds = 0;
  std::int64_t model_bytes = 0;
  /// The part of `seconds` that went into changing the type.
  double convert_seconds = 0;
  /// What the load shows of a plain read, from a file of the model's type: so many bytes would take so long.
  std::int64_t plain_bytes = 0;
  double plain_seconds = 0;
  /// The part of `bytes` that was in the page cache when the file was opened.
  std::optional<std::int64_t> cached_bytes{};
};

/// What the library's own loader did.
struct LoadNotes {
  std::vector<TensorLoad> tensors{};
  /// The weights that it was asked to fill, whether a file held them or not.
  std::vector<Weight> targets{};
  /// Reading headers and matching names, and the part of that which went into comparing copies of a tied weight.
  double opening_seconds = 0;
  double comparing_seconds = 0;
  /// All the data that it asked the system for, some of it twice.
  std::int64_t requested_bytes = 0;
};

/// While it lives, collects what the library's own loader does on this thread.
class LoadTrace {
 public:
  LoadTrace() : outer_(std::exchange(innermost(), this)) {}
  LoadTrace(const LoadTrace&) = delete;
  LoadTrace& operator=(const LoadTrace&) = delete;
  ~LoadTrace() { innermost() = outer_; }

  [[nodiscard]] static bool is_on() { return innermost() != nullptr; }

  /// Calls change(notes) for each trace on this thread.
  template <class Change>
  static void write(const Change& change) {
    for (LoadTrace* trace = innermost(); trace != nullptr; trace = trace->outer_) change(trace->notes_);
  }

  static void note(const TensorLoad& load) {
    write([&](LoadNotes& notes) { notes.tensors.push_back(load); });
  }

  /// Whether to time a plain read into the next piece of a converted weight. It picks a quarter of the bytes.
  [[nodiscard]] static bool wants_a_sample_of(std::int64_t bytes) {
    LoadTrace* const trace = innermost();
    if (trace == nullptr) return false;
    const bool is_due = 4 * trace->sampled_bytes_ <= trace->offered_bytes_;
    trace->offered_bytes_ += bytes;
    if (is_due) trace->sampled_bytes_ += bytes;
    return is_due;
  }

  [[nodiscard]] const LoadNotes& notes() const { return notes_; }
  [[nodiscard]] const std::vector<TensorLoad>& loads() const { return notes_.tensors; }

 private:
  static LoadTrace*& innermost() {
    thread_local LoadTrace* trace = nullptr;
    return trace;
  }

  LoadTrace* outer_;
  LoadNotes notes_;
  std::int64_t offered_bytes_ = 0;
  std::int64_t sampled_bytes_ = 0;
};

}  // namespace torchtally::detail
