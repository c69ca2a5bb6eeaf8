#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace torchtally::detail {

/// What the system's readers found at one moment, and what they could not find.
struct Sample {
  struct Gap {
    std::string metrics;
    std::string reason;
  };

  double time = 0;  ///< Seconds on a monotonic clock.
  std::vector<std::pair<std::string, double>> values{};
  std::vector<Gap> gaps{};

  void set(std::string key, double value) { values.emplace_back(std::move(key), value); }

  void set_gib(std::string key, double bytes) { set(std::move(key), bytes / (1 << 30)); }

  /// A share of nothing is no figure.
  void set_percent(std::string key, double part, double whole) {
    if (whole > 0) set(std::move(key), 100 * part / whole);
  }

  void lack(std::string metrics, std::string reason) { gaps.push_back({std::move(metrics), std::move(reason)}); }
};

/// Turns readings of a growing count into its growth per unit of another, such as time.
class Rate {
 public:
  /// Since the last rate given. There is none at first, after a count was reset, or over a span too short to trust.
  std::optional<double> update(double count, double base, double shortest_span) {
    const bool continues = last_ && count >= last_->count && base >= last_->base;
    if (continues && base - last_->base < shortest_span) return std::nullopt;
    const auto before = std::exchange(last_, Reading{.count = count, .base = base});
    if (!continues || base == before->base) return std::nullopt;
    return (count - before->count) / (base - before->base);
  }

 private:
  struct Reading {
    double count;
    double base;
  };

  std::optional<Reading> last_;
};

}  // namespace torchtally::detail
