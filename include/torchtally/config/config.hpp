#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/environment.hpp"  // For programs written against 0.1.
#include "torchtally/core/error.hpp"

namespace torchtally {
namespace detail {
class ConfigDocument;
struct ConfigAccess;
}  // namespace detail

/// A configuration, or one section of it.
///
///     const auto config = tt::Config::load("train.yaml", {"max_steps=50"});
///     const double rate = config.get("learning_rate", 1e-3);
///
/// Asking for a key makes that key known, and refuse_unknown_keys() refuses the others. A wrong value is an InputError
/// that names the file and the key. Copies and sections share the list of known keys, so use them from one thread at a
/// time.
class Config {
 public:
  /// An empty configuration.
  Config();
  /// The copy shares the list of known keys. A move copies too, so a Config that was moved from stays usable.
  Config(const Config&) = default;
  /// Makes this a copy of another Config.
  Config& operator=(const Config&) = default;
  ~Config() = default;

  /// Reads a JSON or YAML file of up to 1 MiB, then applies `overrides`, each "key=value" or "section.key=value".
  /// YAML needs the component torchtally::yaml. Throws an InputError if the file is missing or not valid, and an
  /// IoError if the system refuses to read it.
  [[nodiscard]] static Config load(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

  /// Takes a JSON object, then applies `overrides` as load() does. An nlohmann::ordered_json keeps callbacks in their
  /// order, whereas an nlohmann::json sorts them by name.
  [[nodiscard]] static Config from_json(nlohmann::ordered_json object, const std::vector<std::string>& overrides = {});

  /// Whether the key is there, even with no value.
  [[nodiscard]] bool contains(std::string_view key) const;

  /// Sets `value` if the key is there, and returns whether it was. T is a bool, a number, a std::string, a path, or a
  /// std::optional, std::vector or std::map of those. A relative path in a file is relative to that file.
  template <class T>
  bool read(std::string_view key, T& value) const {
    const Config place = child(key);
    if (place.node() == nullptr) return false;
    place.convert(value);
    return true;
  }

  /// The key's value as read() gives it, or `fallback` if the key is not there.
  template <class T>
  [[nodiscard]] T get(std::string_view key, T fallback) const {
    read(key, fallback);
    return fallback;
  }

  /// The key's value as read() gives it. Throws an InputError if the key is missing or has no value. Inside read_all(),
  /// a key that was already refused gives `T{}`.
  template <class T>
  [[nodiscard]] T require(std::string_view key) const {
    T value{};
    read(key, value);
    expect_value(key);
    return value;
  }

  /// Sets an enum to the index that the key's value has in `names`, in upper or lower case, and returns whether the key
  /// was there. Throws an InputError that lists the names if the value is none of them.
  template <class Enum>
  bool read_choice(std::string_view key, Enum& value, std::span<const std::string_view> names) const {
    const std::optional<std::size_t> index = choice(key, names);
    if (index) value = static_cast<Enum>(*index);
    return index.has_value();
  }

  /// The section under a key. The section is empty if the key is not there, has no value, or is just `true`.
  [[nodiscard]] Config section(std::string_view key) const;

  /// The sections in the list under a key. A section that is not in a list counts as a list of one.
  [[nodiscard]] std::vector<Config> sections(std::string_view key) const;

  /// The keys of this section, in the order given. Listing the keys does not make them known.
  [[nodiscard]] std::vector<std::string> keys() const;

  /// The value under a key as it was given, secrets included, or null if there is none.
  [[nodiscard]] nlohmann::ordered_json json(std::string_view key) const;

  /// Throws one InputError that lists every key of this section that is not known, and suggests a known key for each.
  ///
  /// At the top level, the sections that configure() reads always count as known. After read_arguments(), any other key
  /// of Hugging Face's counts as known too, if its value asks for nothing that torchtally would have to do. A
  /// `report_to` that names a tracker is refused, unless configure() came first.
  void refuse_unknown_keys() const;

  /// Throws an InputError with the file and the key in front of `problem`.
  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const;

  /// Calls `reading`, which reads and checks this configuration. Each time that a key is refused, `reading` is called
  /// again as if that key were not there. Then one InputError is thrown, with a line for each problem.
  void read_all(const std::function<void()>& reading) const;

  /// Returns action(). An InputError from the action is thrown again with the file and this section in front.
  template <class Action>
  auto checked(const Action& action) const {
    try {
      return action();
    } catch (const InputError& error) {
      if (std::string_view{error.what()}.starts_with("[Config]")) throw;
      refuse_here(error.what());
    }
  }

 private:
  friend struct detail::ConfigAccess;

  Config(nlohmann::ordered_json tree, const std::filesystem::path& file, const std::vector<std::string>& overrides);

  [[nodiscard]] const nlohmann::ordered_json* node() const;
  [[nodiscard]] Config child(std::string_view key) const;
  [[nodiscard]] Config place_of(std::string_view key) const;  // Unlike child(), it leaves the key unknown.
  [[nodiscard]] std::vector<Config> items() const;
  [[nodiscard]] std::vector<std::string> unknown_keys() const;
  void refuse_unless_accepted(const std::string& unknown_key) const;
  [[nodiscard]] std::optional<std::size_t> choice(std::string_view key, std::span<const std::string_view> names) const;
  void expect_value(std::string_view key) const;
  void expect_section() const;
  [[noreturn]] void refuse_here(std::string_view problem) const;
  [[noreturn]] void refuse_value(std::string_view expected) const;

  [[nodiscard]] bool as_flag() const;
  [[nodiscard]] std::int64_t as_signed(std::int64_t least, std::int64_t most) const;
  [[nodiscard]] std::uint64_t as_unsigned(std::uint64_t most) const;
  [[nodiscard]] double as_real() const;
  [[nodiscard]] std::string as_text(std::string_view expected) const;
  [[nodiscard]] std::filesystem::path as_path() const;

  template <class T>
  void convert(T& value) const {
    if constexpr (std::same_as<T, bool>) {
      value = as_flag();
    } else if constexpr (std::signed_integral<T>) {
      value = static_cast<T>(as_signed(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
    } else if constexpr (std::unsigned_integral<T>) {
      value = static_cast<T>(as_unsigned(std::numeric_limits<T>::max()));
    } else if constexpr (std::floating_point<T>) {
      value = static_cast<T>(as_real());
    } else if constexpr (std::same_as<T, std::filesystem::path>) {
      value = as_path();
    } else {
      static_assert(std::same_as<T, std::string>,
                    "Config reads a bool, a number, a std::string, a std::filesystem::path, or a std::optional, "
                    "std::vector or std::map of them. For an enum, use read_choice.");
      value = as_text("text");
    }
  }

  template <class T>
  void convert(std::optional<T>& value) const {
    if (node()->is_null()) {
      value.reset();
    } else {
      convert(value.emplace());
    }
  }

  template <class T>
  void convert(std::vector<T>& values) const {
    values.clear();
    for (const Config& item : items()) {
      T value{};
      item.convert(value);
      values.push_back(std::move(value));
    }
  }

  template <class T, class Compare>
  void convert(std::map<std::string, T, Compare>& values) const {
    expect_section();
    values.clear();
    for (const std::string& key : keys()) child(key).convert(values[key]);
  }

  std::shared_ptr<detail::ConfigDocument> document_;
  std::vector<std::string> path_;  // The keys that lead here from the top.
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/config/config.ipp"
#endif
