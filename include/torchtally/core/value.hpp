#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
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
  Value() = default;  ///< Holds the number 0.
  /// Holds a number. A tensor is copied on its device, and read later. `key` names the value in an error.
  template <ScalarLike T>
  explicit Value(const T& number, std::string_view key = "a logged value") {
    if constexpr (std::integral<T>) {
      if (std::is_signed_v<T> || static_cast<std::uint64_t>(number) <= std::numeric_limits<std::int64_t>::max()) {
        assign(static_cast<std::int64_t>(number));
        return;
      }
    }
    assign(detail::to_scalar(number, key));
  }
  explicit Value(std::string_view text);        ///< Holds a copy of the text.
  explicit Value(detail::Aggregate aggregate);  ///< @private

  /// The number. Absent for a text, and for a rate whose record is not yet made. It waits for a tensor to be read.
  [[nodiscard]] std::optional<double> number() const;
  /// The exact whole number. Absent unless the value was written as an integer.
  [[nodiscard]] std::optional<std::int64_t> integer() const;
  /// The text. Absent for a number. The view is valid until the value changes.
  [[nodiscard]] std::optional<std::string_view> text() const;

 private:
  friend class Logs;
  friend struct detail::LogsAccess;
  using Deferred = std::shared_ptr<detail::DeferredNumber>;

  void assign(std::int64_t whole);
  void assign(detail::Scalar scalar);

  std::variant<double, std::int64_t, std::string, Deferred, detail::Aggregate> content_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/value.ipp"
#endif
