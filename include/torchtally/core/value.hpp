#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "torchtally/core/scalar.hpp"
#include "torchtally/detail/face/aggregate.hpp"

namespace torchtally {

namespace detail {
struct LogsAccess;
}  // namespace detail

/// What one key of the logs holds: a number or a text. Whole numbers stay exact.
class Value {
 public:
  Value() = default;

  template <ScalarLike T>
  explicit Value(const T& number, std::string_view key = "a logged value") {
    if constexpr (std::integral<T>) {
      if (std::is_signed_v<T> || static_cast<std::uint64_t>(number) <= std::numeric_limits<std::int64_t>::max()) {
        content_ = static_cast<std::int64_t>(number);
        return;
      }
    }
    detail::Scalar scalar = detail::to_scalar(number, key);
    if (scalar.deferred) {
      content_ = std::move(scalar.deferred);
    } else {
      content_ = scalar.host;
    }
  }
  explicit Value(std::string_view text) : content_(std::string{text}) {}
  explicit Value(detail::Aggregate aggregate) : content_(std::move(aggregate)) {}

  /// Before the record is made, this waits for a value that is still on its device, and a rate has no number yet.
  [[nodiscard]] std::optional<double> number() const {
    if (const auto* real = std::get_if<double>(&content_)) return *real;
    if (const auto whole = integer()) return static_cast<double>(*whole);
    if (const auto* deferred = std::get_if<Deferred>(&content_)) return (*deferred)->read();
    if (const auto* open = aggregate()) return open->result();
    return std::nullopt;
  }

  /// Only for a value that was written as an integer.
  [[nodiscard]] std::optional<std::int64_t> integer() const {
    const auto* whole = std::get_if<std::int64_t>(&content_);
    return whole != nullptr ? std::optional{*whole} : std::nullopt;
  }

  [[nodiscard]] std::optional<std::string_view> text() const {
    const auto* string = std::get_if<std::string>(&content_);
    return string != nullptr ? std::optional<std::string_view>{*string} : std::nullopt;
  }

 private:
  friend class Logs;
  friend struct detail::LogsAccess;
  using Deferred = std::shared_ptr<detail::DeferredNumber>;

  [[nodiscard]] const detail::Aggregate* aggregate() const { return std::get_if<detail::Aggregate>(&content_); }

  /// Leaves a plain number or text. False if there is no value to leave.
  bool resolve(double seconds) {
    if (aggregate() == nullptr && !std::holds_alternative<Deferred>(content_)) return true;
    const std::optional<double> result = aggregate() != nullptr ? aggregate()->result(seconds) : number();
    if (result) content_ = *result;
    return result.has_value();
  }

  std::variant<double, std::int64_t, std::string, Deferred, detail::Aggregate> content_;
};

}  // namespace torchtally
