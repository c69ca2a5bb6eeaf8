#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/config/detail/document.hpp"
#include "torchtally/config/detail/values.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally {

/// A configuration, or one section of it. Asking for a key makes it known; refuse_unknown_keys() refuses the rest.
/// Copies share what has been asked for, so use them from one thread at a time.
class Config {
 public:
  Config() : Config(detail::ConfigTree{}, {}, {}) {}

  /// Reads a JSON or YAML file, then applies `overrides`, each "key=value" or "section.key=value".
  [[nodiscard]] static Config load(const std::filesystem::path& file, const std::vector<std::string>& overrides = {}) {
    return {detail::read_config_tree(file), file, overrides};
  }

  /// Takes a JSON object. nlohmann::ordered_json keeps callbacks in their order; nlohmann::json sorts them by name.
  [[nodiscard]] static Config from_json(nlohmann::ordered_json object, const std::vector<std::string>& overrides = {}) {
    return {std::move(object), {}, overrides};
  }

  [[nodiscard]] bool contains(std::string_view key) const { return child(key).node() != nullptr; }

  /// Sets `value` if the key is there, and tells whether it was. A relative path is relative to the file.
  template <class T>
  bool read(std::string_view key, T& value) const {
    const Config place = child(key);
    if (place.node() == nullptr) return false;
    place.convert(value);
    return true;
  }

  /// The key's value, or `fallback` if it is not there.
  template <class T>
  [[nodiscard]] T get(std::string_view key, T fallback) const {
    read(key, fallback);
    return fallback;
  }

  /// The value of a key that must be there.
  template <class T>
  [[nodiscard]] T require(std::string_view key) const {
    T value{};
    if (read(key, value) && !child(key).node()->is_null()) return value;
    const std::string slip = detail::nearest_word(key, unknown_keys());
    if (slip.empty() || 3 * detail::edit_distance(key, slip) > key.size()) refuse(key, "a value is required");
    refuse(key, fmt::format("a value is required; is \"{}\" meant to be it?", detail::printable_key({slip})));
  }

  /// Sets an enum to the place that the key's value has in `names`, whatever its case.
  template <class Enum>
  bool read_choice(std::string_view key, Enum& value, std::span<const std::string_view> names) const {
    const detail::ConfigTree* const given = child(key).node();
    if (given == nullptr) return false;
    const std::string word = detail::in_lower_case(detail::without_blanks(detail::text_from(*given).value_or("")));
    const auto found = std::ranges::find(names, word, detail::in_lower_case);
    if (found == names.end()) {
      refuse(key, fmt::format("expected one of {}, got {}", fmt::join(names, ", "), detail::shown_value(*given)));
    }
    value = static_cast<Enum>(found - names.begin());
    return true;
  }

  /// The section under a key. It is empty if the key is not there, has no value, or is just `true`.
  [[nodiscard]] Config section(std::string_view key) const {
    Config place = child(key);
    place.expect_section();
    return place;
  }

  /// The sections in the list under a key.
  [[nodiscard]] std::vector<Config> sections(std::string_view key) const {
    std::vector<Config> items = child(key).items();
    for (const Config& item : items) item.expect_section();
    return items;
  }

  /// The keys of this section, in the order given.
  [[nodiscard]] std::vector<std::string> keys() const {
    std::vector<std::string> names;
    if (const auto* const given = node(); given != nullptr && given->is_object()) {
      for (const auto& item : given->items()) names.push_back(item.key());
    }
    return names;
  }

  /// The value under a key as it was given, secrets included; null if there is none.
  [[nodiscard]] nlohmann::ordered_json json(std::string_view key) const {
    const detail::ConfigTree* const given = child(key).node();
    return given != nullptr ? *given : detail::ConfigTree{};
  }

  /// Throws for the first key of this section that nothing has asked for, naming the nearest one that was.
  void refuse_unknown_keys() const {
    if (path_.empty()) {  // These are for configure(), which may come later.
      document_->known_keys(path_).insert({"monitor", "callbacks", "trackers", "rules", "metadata"});
    }
    const std::vector<std::string> unknown = unknown_keys();
    if (unknown.empty()) return;
    const std::string nearest = detail::nearest_word(unknown.front(), document_->known_keys(path_));
    refuse(unknown.front(), nearest.empty() ? "unknown key; this section takes none"
                                            : fmt::format("unknown key; the nearest known key is \"{}\"", nearest));
  }

  /// Throws an InputError that names the file and the key.
  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const { child(key).refuse_here(problem); }

  /// Returns action(). An InputError from it comes out with the file and this section in front.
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
  Config(detail::ConfigTree tree, const std::filesystem::path& file, const std::vector<std::string>& overrides)
      : document_(std::make_shared<detail::ConfigDocument>(std::move(tree), file)) {
    for (const std::string& assignment : overrides) document_->set(assignment);
  }

  [[nodiscard]] const detail::ConfigTree* node() const { return document_->find(path_); }

  [[nodiscard]] Config child(std::string_view key) const {
    document_->known_keys(path_).emplace(key);
    Config place = *this;
    place.path_.emplace_back(key);
    return place;
  }

  /// A value that is not in a list counts as a list of one.
  [[nodiscard]] std::vector<Config> items() const {
    const detail::ConfigTree* const given = node();
    if (given == nullptr || given->is_null()) return {};
    if (!given->is_array()) return {*this};
    std::vector<Config> result;
    result.reserve(given->size());
    for (std::size_t i = 0; i < given->size(); ++i) result.push_back(child(std::to_string(i)));
    return result;
  }

  [[nodiscard]] std::vector<std::string> unknown_keys() const {
    std::vector<std::string> names = keys();
    std::erase_if(names, [&](const std::string& key) { return document_->known_keys(path_).contains(key); });
    return names;
  }

  void expect_section() const {
    const detail::ConfigTree* const given = node();
    if (given == nullptr || given->is_null() || given->is_object()) return;
    if (detail::config_value<bool>(*given).value_or(false)) return;
    refuse_here("expected keys with values, got " + detail::sort_of(*given));
  }

  [[noreturn]] void refuse_here(std::string_view problem) const {
    const std::string key = path_.empty() ? "" : detail::printable_key(path_) + ": ";
    detail::fail("Config", "{}{}{}", document_->source_of(path_), key, problem);
  }

  template <class T>
  void convert(T& value) const {
    const detail::ConfigTree& given = *node();
    std::optional<T> converted = detail::config_value<T>(given);
    if (!converted) {
      refuse_here(
          fmt::format("expected {}, got {}", detail::expected_instead_of<T>(given), detail::shown_value(given)));
    }
    value = std::move(*converted);
    if constexpr (std::same_as<T, std::filesystem::path>) {
      value = detail::resolved_path(value, document_->folder_of(path_));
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
  detail::KeyPath path_;
};

}  // namespace torchtally
