#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "torchtally/core/scalar.hpp"

namespace torchtally::detail {

/// After so many unread results, those that the device has finished are collected, so that a run which seldom logs
/// does not grow.
inline constexpr std::size_t poll_interval = 1024;

/// Combines scalars without waiting for the device until the result is asked for.
class Aggregate {
 public:
  enum class Kind : std::uint8_t { mean, sum, max, rate };

  explicit Aggregate(Kind kind = Kind::mean)
      : Aggregate(kind, kind == Kind::max ? -std::numeric_limits<double>::infinity() : 0, 0) {}
  Aggregate(Kind kind, double total, double weight) : kind_(kind), weight_(weight), total_(total) {}

  /// Weight 0 adds nothing, even a NaN.
  void add(Scalar value, double weight = 1) {
    if (weight == 0) return;
    weight_ += weight;
    if (!value.deferred) {
      fold(value.host, weight);
      return;
    }
    unread_.push_back({std::move(value.deferred), weight});
    if (unread_.size() % poll_interval == 0) poll();
  }

  /// Adds what another of the same kind holds.
  void merge(const Aggregate& other) {
    weight_ += other.weight_;
    fold(other.total(), 1);
  }

  /// Collects what the device has finished. True if that was all.
  bool poll() {
    std::erase_if(unread_, [this](const Unread& unread) {
      if (!unread.number->poll()) return false;
      fold(unread.number->read(), unread.weight);
      return true;
    });
    return unread_.empty();
  }

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] double weight() const { return weight_; }
  [[nodiscard]] bool on_host() const { return unread_.empty(); }

  [[nodiscard]] double total() const {
    for (const Unread& unread : std::exchange(unread_, {})) fold(unread.number->read(), unread.weight);
    return total_;
  }

  /// A rate needs the seconds that it covers.
  [[nodiscard]] std::optional<double> result(double seconds = 0) const {
    if (weight_ == 0) return std::nullopt;
    if (kind_ == Kind::mean) return total() / weight_;
    if (kind_ != Kind::rate) return total();
    return seconds > 0 ? std::optional{total() / seconds} : std::nullopt;
  }

  /// Whether it already holds what all ranks have added.
  bool is_combined = false;

 private:
  struct Unread {
    std::shared_ptr<DeferredNumber> number;
    double weight;
  };

  void fold(double value, double weight) const {
    if (kind_ != Kind::max) {
      total_ += value * weight;
    } else if (value > total_ || std::isnan(value)) {
      total_ = value;
    }
  }

  Kind kind_;
  double weight_;
  mutable double total_;
  mutable std::vector<Unread> unread_;
};

}  // namespace torchtally::detail
