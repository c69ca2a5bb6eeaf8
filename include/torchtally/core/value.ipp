#pragma once

#include <utility>

#include "torchtally/core/value.hpp"
#include "torchtally/detail/face/deferred_number.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally {

TORCHTALLY_INLINE Value::Value(std::string_view text) : content_(std::string{text}) {}

TORCHTALLY_INLINE Value::Value(detail::Aggregate aggregate) : content_(std::move(aggregate)) {}

TORCHTALLY_INLINE std::optional<double> Value::number() const {
  if (const auto* real = std::get_if<double>(&content_)) return *real;
  if (const auto whole = integer()) return static_cast<double>(*whole);
  if (const auto* deferred = std::get_if<Deferred>(&content_)) return (*deferred)->read();
  if (const auto* open = std::get_if<detail::Aggregate>(&content_)) return open->result();
  return std::nullopt;
}

TORCHTALLY_INLINE std::optional<std::int64_t> Value::integer() const {
  const auto* whole = std::get_if<std::int64_t>(&content_);
  return whole != nullptr ? std::optional{*whole} : std::nullopt;
}

TORCHTALLY_INLINE std::optional<std::string_view> Value::text() const {
  const auto* string = std::get_if<std::string>(&content_);
  return string != nullptr ? std::optional<std::string_view>{*string} : std::nullopt;
}

TORCHTALLY_INLINE void Value::assign(std::int64_t whole) { content_ = whole; }

TORCHTALLY_INLINE void Value::assign(detail::Scalar scalar) {
  if (scalar.is_absent) {
    content_ = detail::Aggregate{};  // An empty one has no result, so no record gets the key.
  } else if (scalar.deferred) {
    content_ = std::move(scalar.deferred);
  } else {
    content_ = scalar.host;
  }
}

}  // namespace torchtally
