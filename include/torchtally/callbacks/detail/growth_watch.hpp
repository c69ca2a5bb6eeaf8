#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace torchtally::detail {

/// Tells a leak from warm-up and noise: a leak adds about the same each step, interval after interval. The intervals
/// grow with the run, so that few samples are taken and even a slow leak adds up.
class GrowthWatch {
 public:
  /// Call once a step.
  bool wants_sample() { return ++steps_ == next_sample_; }

  /// Bytes a step, the one time that steady growth is found.
  std::optional<double> add_sample(std::int64_t bytes) {
    next_sample_ += std::max<std::int64_t>(2, next_sample_ / 4);
    std::copy(samples_.begin() + 1, samples_.end(), samples_.begin());
    samples_.back() = {steps_, bytes};
    if (samples_.front().step == 0 || bytes - samples_.front().bytes < least_growth) return std::nullopt;
    const double overall = slope(samples_.front(), samples_.back());
    for (std::size_t i = 0; i < intervals; ++i) {
      const double part = slope(samples_[i], samples_[i + 1]);
      if (part < overall / 2 || part > overall * 2) return std::nullopt;
    }
    next_sample_ = 0;
    return overall;
  }

 private:
  static constexpr std::size_t intervals = 6;
  static constexpr std::int64_t least_growth = std::int64_t{16} << 20U;

  struct Sample {
    std::int64_t step;
    std::int64_t bytes;
  };

  static double slope(const Sample& from, const Sample& to) {
    return static_cast<double>(to.bytes - from.bytes) / static_cast<double>(to.step - from.step);
  }

  std::int64_t steps_ = 0;
  std::int64_t next_sample_ = 4;
  std::array<Sample, intervals + 1> samples_{};  // The newest is last.
};

}  // namespace torchtally::detail
