#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "torchtally/torch/detail/face/batches.hpp"

namespace torchtally::detail {

/// One pass of a Shard. It goes a whole round at a time, so the source stands at the same place on every rank.
template <class Source>
class ShardWalk {
 public:
  using Batch = std::remove_cvref_t<typename Walk<Source>::Reference>;

  /// With no source, it is empty.
  ShardWalk(Source* source, int rank, int ranks) : rank_(rank), ranks_(ranks) {
    if (source != nullptr) walk_.emplace(*source);
  }

  /// Empty at the end.
  std::optional<Batch>& current() {
    if (!is_dealt_) {
      is_dealt_ = true;
      deal(rank_);
    }
    return batch_;
  }

  void advance() {
    current();
    is_dealt_ = false;
  }

  void skip(std::int64_t rounds) {
    for (; rounds > 0; --rounds) deal(-1);
  }

  /// Whether the source has told of its end, and this walk has not yet.
  [[nodiscard]] bool is_past_the_source() const { return !walk_ && (batch_ || !is_dealt_); }

 private:
  void deal(int wanted) {
    batch_.reset();
    for (int turn = 0; turn < ranks_ && walk_; ++turn) {
      if (!walk_->advance()) {
        walk_.reset();
      } else if (turn == wanted) {
        batch_.emplace(walk_->batch());
      } else {
        walk_->pass();
      }
    }
  }

  std::optional<Walk<Source>> walk_;  // Absent: the source has ended.
  int rank_;
  int ranks_;
  std::optional<Batch> batch_;
  bool is_dealt_ = false;
};

}  // namespace torchtally::detail
