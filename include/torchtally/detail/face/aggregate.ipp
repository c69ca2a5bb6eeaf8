#pragma once

#include <utility>

#include "torchtally/detail/face/aggregate.hpp"
#include "torchtally/detail/face/deferred_number.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE Aggregate::Aggregate(Kind kind) : Aggregate(kind, kind == Kind::max ? -infinity() : 0, 0) {}

TORCHTALLY_INLINE Aggregate::Aggregate(Kind kind, double total, double weight)
    : kind_(kind), weight_(weight), total_(total) {}

TORCHTALLY_INLINE void Aggregate::add(Scalar value, double weight) {
  if (weight == 0 || value.is_absent) return;
  weight_ += weight;
  if (!value.deferred) {
    fold(value.host, weight);
    return;
  }
  unread_.push_back({std::move(value.deferred), weight});
  if (unread_.size() % poll_interval == 0) poll();
}

TORCHTALLY_INLINE void Aggregate::merge(const Aggregate& other) {
  weight_ += other.weight_;
  fold(other.total(), 1);
}

TORCHTALLY_INLINE bool Aggregate::poll() {
  std::erase_if(unread_, [this](const Unread& unread) {
    if (!unread.number->poll()) return false;
    fold(unread.number->read(), unread.weight);
    return true;
  });
  return unread_.empty();
}

TORCHTALLY_INLINE double Aggregate::total() const {
  for (const Unread& unread : std::exchange(unread_, {})) fold(unread.number->read(), unread.weight);
  return total_;
}

TORCHTALLY_INLINE std::optional<double> Aggregate::result(double seconds) const {
  if (weight_ == 0) return std::nullopt;
  if (kind_ == Kind::mean) return total() / weight_;
  if (kind_ != Kind::rate) return total();
  return seconds > 0 ? std::optional{total() / seconds} : std::nullopt;
}

TORCHTALLY_INLINE void Aggregate::fold(double value, double weight) const {
  if (kind_ != Kind::max) {
    total_ += value * weight;
  } else if (is_above(value, total_) || is_nan(value)) {
    total_ = value;
  }
}

}  // namespace torchtally::detail
