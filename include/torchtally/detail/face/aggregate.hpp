#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "torchtally/core/scalar.hpp"

namespace torchtally::detail {

/// Combines scalars without waiting for the device until the result is asked for.
class Aggregate {
 public:
  enum class Kind : std::uint8_t { mean, sum, max, rate };

  explicit Aggregate(Kind kind = Kind::mean);
  Aggregate(Kind kind, double total, double weight);

  /// Weight 0 adds nothing, even a NaN.
  void add(Scalar value, double weight = 1);
  /// Adds what another of the same kind holds.
  void merge(const Aggregate& other);
  /// Collects what the device has finished. True if that was all.
  bool poll();

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] double weight() const { return weight_; }
  [[nodiscard]] bool on_host() const { return unread_.empty(); }
  [[nodiscard]] double total() const;
  /// A rate needs the seconds that it covers.
  [[nodiscard]] std::optional<double> result(double seconds = 0) const;

  /// Whether it already holds what all ranks have added.
  bool is_combined = false;

 private:
  struct Unread {
    std::shared_ptr<DeferredNumber> number;
    double weight;
  };

  void fold(double value, double weight) const;

  Kind kind_;
  double weight_;
  mutable double total_;
  mutable std::vector<Unread> unread_;
};

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/detail/face/aggregate.ipp"
#endif
