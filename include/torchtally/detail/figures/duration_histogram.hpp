#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "torchtally/detail/figures/statistics.hpp"

namespace torchtally::detail {

/// Any number of durations in 90 kB. A quantile between 60 ns and 12 days is right to 0.8%.
class DurationHistogram {
 public:
  /// So that add() never allocates. Memory that is only reserved costs a short run nothing.
  DurationHistogram() { bins_.reserve(octaves * bins_in_an_octave); }

  void add(double seconds) {
    if (bins_.empty()) bins_.resize(octaves * bins_in_an_octave);
    Bin& bin = bins_[bin_of(seconds)];
    ++bin.count;
    bin.seconds += seconds;
    ++count_;
    longest_ = std::max(longest_, seconds);
  }

  /// It needs at least one duration.
  [[nodiscard]] double quantile(double share) const {
    std::size_t left = rank_of_quantile(count_, share);
    for (const Bin& bin : bins_) {
      if (left < bin.count) return std::min(bin.seconds / static_cast<double>(bin.count), longest_);
      left -= bin.count;
    }
    return longest_;
  }

  [[nodiscard]] double longest() const { return longest_; }

 private:
  struct Bin {
    std::size_t count = 0;
    double seconds = 0;
  };

  static constexpr std::size_t octaves = 44;
  static constexpr std::size_t bins_in_an_octave = 128;

  static std::size_t bin_of(double seconds) {
    const double scaled = seconds * 0x1p24;
    if (!(scaled >= 1)) return 0;
    int exponent = 0;
    const double half_to_one = std::frexp(std::min(scaled, 0x1p43), &exponent);
    const auto within = static_cast<std::size_t>(((2 * half_to_one) - 1) * bins_in_an_octave);
    return (static_cast<std::size_t>(exponent - 1) * bins_in_an_octave) + within;
  }

  std::vector<Bin> bins_;
  std::size_t count_ = 0;
  double longest_ = 0;
};

}  // namespace torchtally::detail
