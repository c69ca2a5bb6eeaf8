#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/logs.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally::detail {

/// One key's values in one record, or in several in a row. The extremes are kept, so merging loses no spike.
struct CurvePoint {
  std::int64_t first_step = 0;
  /// These two are the last record's.
  std::int64_t step = 0;
  double time = 0;
  std::int64_t records = 0;
  /// The mean and the extremes are of so many finite values.
  std::int64_t finite = 0;
  double mean = 0;
  double min = 0;
  double max = 0;
  std::int64_t min_step = 0;
  std::int64_t max_step = 0;
  /// The last value that was not finite, where there was one.
  double nonfinite = 0;

  static CurvePoint of(std::int64_t step, double time, double value) {
    return {step, step, time, 1, is_finite(value) ? 1 : 0, value, value, value, step, step, value};
  }

  [[nodiscard]] bool has_nonfinite() const { return finite < records; }

  void merge(const CurvePoint& later) {
    step = later.step;
    time = later.time;
    records += later.records;
    if (later.has_nonfinite()) nonfinite = later.nonfinite;
    if (later.finite == 0) return;
    if (finite == 0 || later.min < min) {
      min = later.min;
      min_step = later.min_step;
    }
    if (finite == 0 || later.max > max) {
      max = later.max;
      max_step = later.max_step;
    }
    const double share = static_cast<double>(later.finite) / static_cast<double>(finite + later.finite);
    mean = finite == 0 ? later.mean : std::clamp(mean * (1 - share) + later.mean * share, min, max);
    finite += later.finite;
  }
};

/// One key over a run of any length, in a bounded number of points.
struct Curve {
  std::string key;
  RecordKind kind = RecordKind::train;
  std::vector<CurvePoint> points{};
  double last = 0;
  std::int64_t records_per_point = 1;

  void add(std::int64_t step, double time, double value, std::size_t most_points) {
    last = value;
    const CurvePoint point = CurvePoint::of(step, time, value);
    if (!points.empty() && points.back().records < records_per_point) {
      points.back().merge(point);
    } else {
      points.push_back(point);
      thin_to(most_points);
    }
  }

  /// Merges neighbours until no more than `most_points`, which is at least 1, are left.
  void thin_to(std::size_t most_points) {
    for (; points.size() > most_points; records_per_point *= 2) {
      for (std::size_t i = 0; i < points.size(); i += 2) {
        points[i / 2] = points[i];
        if (i + 1 < points.size()) points[i / 2].merge(points[i + 1]);
      }
      points.resize((points.size() + 1) / 2);
    }
  }

  [[nodiscard]] CurvePoint whole() const {
    CurvePoint all = points.front();
    for (std::size_t i = 1; i < points.size(); ++i) all.merge(points[i]);
    return all;
  }
};

/// Every key of a run's records, in the order in which they first appear.
class Curves {
 public:
  static constexpr std::size_t most_keys = 10'000;
  static constexpr std::size_t most_points = 2048;

  void add(const Record& record) {
    // With thousands of keys, each gets fewer points: memory stays under 200 MB.
    const std::size_t room = std::min(most_points, (std::size_t{1} << 20U) / (all_.size() + 1));
    std::vector<std::size_t>& guesses = last_places_.at(static_cast<std::size_t>(record.kind));
    if (guesses.size() < record.logs.size()) guesses.resize(record.logs.size(), most_keys);
    auto guess = guesses.begin();
    for (const auto& [key, value] : record.logs) {
      std::size_t& place = *guess;
      ++guess;
      if (const auto text = value.text()) {
        keep_text(key, *text);
        continue;
      }
      if (place == most_keys || all_[place].key != key) place = place_for(record.kind, key);
      if (place != most_keys) all_[place].add(record.step, record.time, value.number().value_or(0), room);
    }
  }

  [[nodiscard]] const std::vector<Curve>& all() const { return all_; }
  /// The last value of each key that holds text.
  [[nodiscard]] const Logs& texts() const { return texts_; }
  /// Whether there were more than most_keys.
  [[nodiscard]] bool lacks_keys() const { return lacks_keys_; }

  [[nodiscard]] const Curve* find(RecordKind kind, std::string_view key) const {
    const auto& places = places_.at(static_cast<std::size_t>(kind));
    const auto found = places.find(key);
    return found != places.end() ? &all_[found->second] : nullptr;
  }

 private:
  bool has_room() {
    lacks_keys_ = all_.size() + texts_.size() >= most_keys;
    return !lacks_keys_;
  }

  void keep_text(std::string_view key, std::string_view text) {
    if (texts_.contains(key) || has_room()) texts_[key] = text;
  }

  /// most_keys where there is no room for it.
  std::size_t place_for(RecordKind kind, std::string_view key) {
    auto& places = places_.at(static_cast<std::size_t>(kind));
    if (const auto found = places.find(key); found != places.end()) return found->second;
    if (!has_room()) return most_keys;
    all_.push_back({std::string{key}, kind});
    return places[std::string{key}] = all_.size() - 1;
  }

  std::vector<Curve> all_;
  Logs texts_;
  std::array<std::map<std::string, std::size_t, std::less<>>, record_kind_names.size()> places_;
  /// Records of one kind mostly have the same keys in the same order.
  std::array<std::vector<std::size_t>, record_kind_names.size()> last_places_;
  bool lacks_keys_ = false;
};

}  // namespace torchtally::detail
