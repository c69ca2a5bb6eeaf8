#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "torchtally/core/logs.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/system/detail/sample.hpp"

namespace torchtally::detail {

/// The mean and the peak of each key. A sample weighs the time since the one before, as samples need not be even.
class SampleStatistics {
 public:
  void add(const Sample& sample) {
    const double seconds = sample.time - last_time_.value_or(sample.time);
    last_time_ = sample.time;
    for (const auto& [key, value] : sample.values) {
      auto series = std::ranges::find(series_, key, &Series::key);
      if (series == series_.end()) series = series_.insert(series, {.key = key, .peak = value});
      if (is_nan(value) || is_above(value, series->peak)) series->peak = value;
      if (seconds > 0) series->integral += value * seconds;
      series->seconds += seconds;
    }
  }

  void write(Logs& logs) const {
    for (const Series& series : series_) {
      if (series.is_running_total()) {
        logs[series.key] = series.peak;
        continue;
      }
      logs[series.key + "_mean"] = series.seconds > 0 ? series.integral / series.seconds : series.peak;
      logs[series.key + "_peak"] = series.peak;
    }
  }

  /// Adds the figures of another attempt at the same run.
  void merge(const SampleStatistics& other) {
    for (const Series& more : other.series_) {
      const auto series = std::ranges::find(series_, more.key, &Series::key);
      if (series == series_.end()) {
        series_.push_back(more);
        continue;
      }
      if (more.is_running_total()) {
        series->peak += more.peak;
      } else if (is_nan(more.peak) || is_above(more.peak, series->peak)) {
        series->peak = more.peak;
      }
      series->integral += more.integral;
      series->seconds += more.seconds;
    }
  }

  [[nodiscard]] nlohmann::json save() const {
    nlohmann::json saved = nlohmann::json::array();
    for (const Series& series : series_) saved.push_back({series.key, series.peak, series.integral, series.seconds});
    return saved;
  }

  [[nodiscard]] static SampleStatistics load(const nlohmann::json& saved) {
    SampleStatistics loaded;
    for (const nlohmann::json& series : saved) {
      loaded.series_.push_back({series.at(0).get<std::string>(), series.at(1).get<double>(), series.at(2).get<double>(),
                                series.at(3).get<double>()});
    }
    return loaded;
  }

 private:
  struct Series {
    std::string key;
    double peak = 0;
    double integral = 0;
    double seconds = 0;

    [[nodiscard]] bool is_running_total() const { return key.starts_with("gpu_") && key.ends_with("_energy_joules"); }
  };

  std::optional<double> last_time_;
  std::vector<Series> series_;
};

}  // namespace torchtally::detail
