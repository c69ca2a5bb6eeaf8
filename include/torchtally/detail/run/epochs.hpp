#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally::detail {

/// Where a run stands among its epochs, as it is saved.
struct EpochPosition {
  bool counted = false;  // A loop without epochs logs none.
  bool open = false;
  std::int64_t done = 0;
  std::int64_t steps_into = 0;
};

/// Works out how many epochs are done, from what the loop tells.
class Epochs {
 public:
  explicit Epochs(std::optional<std::int64_t> steps_per_epoch)
      : steps_per_epoch_(steps_per_epoch), position_{.counted = steps_per_epoch.has_value()} {}

  void restore(const EpochPosition& position, double value) {
    position_ = position;
    value_ = value;
    resumed_inside_ = position.open || position.steps_into > 0;
  }

  /// The loop's own figure, for after the next step or the end of the epoch.
  void announce(double epoch) {
    if (!is_finite(epoch) || epoch < 0) fail("Run", "set_epoch() needs a finite number of at least 0, got {}", epoch);
    announced_ = epoch;
  }

  /// False if a resumed run only goes on with the epoch that it was in.
  bool begin() {
    if (resumed_inside_) {
      resumed_inside_ = false;
      position_.open = true;
      return false;
    }
    if (position_.open) ++position_.done;  // The loop does not call epoch_end().
    position_ = {.counted = true, .open = true, .done = position_.done};
    value_ = static_cast<double>(position_.done);
    return true;
  }

  /// An epoch that a stop cuts short keeps its fraction, and its place for a run that goes on from here.
  void end(bool is_stopping) {
    const auto whole = static_cast<double>(position_.done + 1);
    value_ = announced_.value_or(is_stopping ? value_ : whole);
    announced_.reset();
    position_.counted = true;
    position_.open = false;
    resumed_inside_ = false;
    if (is_stopping && value_ < whole) return;
    ++position_.done;
    position_.steps_into = 0;
  }

  void begin_step() { resumed_inside_ = false; }

  void end_step() {
    ++position_.steps_into;
    if (announced_) {
      value_ = *announced_;
      announced_.reset();
      position_.counted = true;
    } else if (steps_per_epoch_) {
      const double fraction = static_cast<double>(position_.steps_into) / static_cast<double>(*steps_per_epoch_);
      value_ = static_cast<double>(position_.done) + (position_.open ? std::min(fraction, 1.0) : fraction);
    }
  }

  [[nodiscard]] const EpochPosition& position() const { return position_; }
  [[nodiscard]] double value() const { return value_; }
  [[nodiscard]] std::optional<double> to_log() const {
    return position_.counted ? std::optional{value_} : std::nullopt;
  }

 private:
  std::optional<std::int64_t> steps_per_epoch_;
  EpochPosition position_;
  double value_ = 0;
  std::optional<double> announced_;
  bool resumed_inside_ = false;
};

}  // namespace torchtally::detail
