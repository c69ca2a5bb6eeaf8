#pragma once

// Reads back the JSON that the library wrote. Such a file is UTF-8, but may be damaged in any way.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/text_file.hpp"

namespace torchtally::detail {

/// Its message reads "/attempts/0/start_time: expected ..., got ...". Whoever catches it adds the file's name.
class DamagedField : public InputError {
 public:
  using InputError::InputError;
};

/// A place in a JSON tree, which must outlive it: `Stored{json}["totals/steps"].as<std::int64_t>()`. A place that is
/// missing or holds null is absent. A value of the wrong type is a DamagedField.
template <class Json>
class Stored {
 public:
  explicit Stored(const Json& root) : Stored(&root, "") {}

  [[nodiscard]] bool is_present() const { return json_ != nullptr && !json_->is_null(); }

  /// A member, or a member's member: `path` is keys joined by slashes.
  [[nodiscard]] Stored operator[](std::string_view path) const {
    Stored found = *this;
    while (!path.empty()) {
      const std::string key{path.substr(0, path.find('/'))};
      path.remove_prefix(std::min(key.size() + 1, path.size()));
      if (key.empty()) continue;
      const bool is_there = found.is_present() && found.object().contains(key);
      found = found.child(is_there ? &found.json_->at(key) : nullptr, key);
    }
    return found;
  }

  /// An std::int64_t is a count, from 0 to largest_count. An std::optional is empty where the place is absent.
  template <class T>
  [[nodiscard]] T as() const {
    if constexpr (requires(T optional) { optional.has_value(); }) {
      return is_present() ? T{as<typename T::value_type>()} : T{};
    } else if constexpr (std::is_same_v<T, std::int64_t>) {
      return count();
    } else {
      require(is_present(), "a value");
      if (std::is_same_v<T, bool>) require(json_->is_boolean(), "true or false");
      if (std::is_same_v<T, double>) require(json_->is_number(), "a number");
      if (std::is_same_v<T, std::string>) require(json_->is_string(), "text");
      return read_with([](const Json& value) { return value.template get<T>(); });
    }
  }

  /// A count that may fill an std::int64_t, since nothing is added to it without a check. Empty where it is absent.
  [[nodiscard]] std::optional<std::int64_t> as_total() const {
    const bool is_whole = is_present() && json_->is_number_integer();
    if (is_whole && json_->template get<std::int64_t>() >= 0) return json_->template get<std::int64_t>();
    return as<std::optional<std::int64_t>>();
  }

  template <class T>
  [[nodiscard]] T value_or(T fallback) const {
    return is_present() ? as<T>() : std::move(fallback);
  }

  /// Gives read(json()), and names this place in any exception of nlohmann_json.
  template <class Read>
  [[nodiscard]] auto read_with(const Read& read) const {
    try {
      return read(json());
    } catch (const nlohmann::json::exception& error) {
      refuse(printable(error.what()));
    }
  }

  [[nodiscard]] const Json& object() const {
    require(is_present() && json_->is_object(), "a JSON object");
    return *json_;
  }

  /// The items of a list; none where the place is absent.
  [[nodiscard]] std::vector<Stored> items() const {
    std::vector<Stored> all;
    if (!is_present()) return all;
    require(json_->is_array(), "a list");
    for (const Json& item : *json_) all.push_back(child(&item, std::to_string(all.size())));
    return all;
  }

  /// The keys of an object, with their values; none where the place is absent.
  [[nodiscard]] std::vector<std::pair<std::string, Stored>> members() const {
    std::vector<std::pair<std::string, Stored>> all;
    if (!is_present()) return all;
    for (const auto& member : object().items()) all.emplace_back(member.key(), child(&member.value(), member.key()));
    return all;
  }

  /// The value as it is stored, of whatever type.
  [[nodiscard]] const Json& json() const {
    require(json_ != nullptr, "a value");
    return *json_;
  }

  void require(bool holds, std::string_view expected) const {
    if (holds) return;
    if (json_ == nullptr) refuse(fmt::format("expected {}, got nothing", expected));
    // Only a number is shown: a text may be a secret.
    refuse(fmt::format("expected {}, got {}", expected, json_->is_number() ? json_->dump() : json_->type_name()));
  }

 private:
  Stored(const Json* json, std::string place) : json_(json), place_(std::move(place)) {}

  [[nodiscard]] Stored child(const Json* json, std::string_view key) const {
    return {json, place_ + '/' + excerpt(key)};
  }

  [[nodiscard]] std::int64_t count() const {
    const double real = is_present() && json_->is_number() ? json_->template get<double>() : -1;
    require(real >= 0 && real <= static_cast<double>(largest_count) && real == std::floor(real),
            "a whole number of at least 0 and at most 2^61");
    return json_->template get<std::int64_t>();
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    throw DamagedField{place_.empty() ? problem : place_ + ": " + problem};
  }

  const Json* json_;
  std::string place_;
};

/// Of what a user's program gives to be stored. The files around it take a few levels more.
inline constexpr int deepest_state = 200;

/// Whether a JSON text nests deeper than `levels`. nlohmann's own parser callback takes quadratic time on a long list.
inline bool nests_deeper_than(int levels, std::string_view text) {
  int depth = 0;
  while (!text.empty() && depth <= levels) {
    const std::string_view piece = text.starts_with('"') ? first_json_piece(text) : text.substr(0, 1);
    if (piece == "{" || piece == "[") ++depth;
    if (piece == "}" || piece == "]") depth = std::max(depth - 1, 0);
    text.remove_prefix(piece.size());
  }
  return depth > levels;
}

/// Under -ffast-math, nlohmann's parser takes 1e999 for infinity instead of refusing it.
inline bool holds_non_finite(const nlohmann::json& json) {
  if (json.is_structured()) return std::any_of(json.begin(), json.end(), holds_non_finite);
  return json.is_number_float() && !is_finite(json.get<double>());
}

/// A file that only a run writes. A file that is not JSON, or nests too deep to be copied safely, is a DamagedField.
/// Unlike parse_json(), this takes a repeated key, as dump() can mend two broken keys into the same text.
inline nlohmann::json read_stored_json(const std::filesystem::path& path) {
  constexpr int deepest = deepest_state + 16;
  const std::string text = read_stored_text("torchtally", path);
  if (nests_deeper_than(deepest, text)) {
    throw DamagedField{fmt::format("it nests deeper than the limit of {} levels", deepest)};
  }
  try {
    nlohmann::json json = nlohmann::json::parse(text);
    if (holds_non_finite(json)) throw DamagedField{"a number is too large"};
    return json;
  } catch (const nlohmann::json::parse_error& error) {  // Its own message quotes the text, which may be a secret.
    throw DamagedField{fmt::format("it is not valid JSON at byte {}", error.byte)};
  } catch (const nlohmann::json::exception& error) {
    throw DamagedField{printable(error.what())};
  }
}

}  // namespace torchtally::detail
