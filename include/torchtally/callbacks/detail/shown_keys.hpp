#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/record.hpp"
#include "torchtally/detail/figures/library_keys.hpp"
#include "torchtally/detail/figures/logs_access.hpp"
#include "torchtally/detail/support/columns.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally::detail {

/// The latest values of the keys on a progress line: those that were chosen, or else the first few of the loop's own.
class ShownKeys {
 public:
  ShownKeys() = default;
  explicit ShownKeys(const std::vector<std::string>& chosen) : are_chosen_(!chosen.empty()) {
    for (const std::string& key : chosen) {
      if (!has(key)) keys_.push_back({key});
    }
  }

  [[nodiscard]] bool are_chosen() const { return are_chosen_; }
  [[nodiscard]] bool has(std::string_view key) const { return std::ranges::count(keys_, key, &Shown::key) > 0; }

  /// Takes a record, or the logs of an open window. A value that is still on a device is passed over.
  void see(RecordKind kind, const Logs& logs) {
    if (!are_chosen_) adopt_own_keys(kind, logs);
    for (Shown& shown : keys_) {
      if (!are_chosen_ && shown.kind != kind) continue;
      const Value* value = logs.find(shown.key);
      if (value == nullptr || !LogsAccess::is_on_host(*value)) continue;
      if (auto text = text_of(*value)) shown.value = std::move(text);
    }
    const auto is_missing = [](const Shown& shown) { return !shown.value; };
    if (are_chosen_ && std::ranges::any_of(keys_, is_missing)) note_keys(logs);
  }

  /// Such as "d_loss 0.6931", for each key that has had a value.
  [[nodiscard]] std::vector<std::string> fields() const {
    std::vector<std::string> texts;
    for (const Shown& shown : keys_) {
      const bool has_a_twin = shown.kind == RecordKind::eval && has_from(RecordKind::train, shown.key);
      const std::string name = has_a_twin ? "eval/" + shown.key : shown.key;
      if (shown.value) texts.push_back(fitted_text(name, key_columns) + ' ' + *shown.value);
    }
    return texts;
  }

  /// One for each chosen key that never came, if any record did.
  [[nodiscard]] std::vector<std::string> warnings() const {
    std::vector<std::string> messages;
    for (const Shown& shown : keys_) {
      if (shown.value || seen_.empty()) continue;
      messages.push_back(fmt::format(R"(no train or eval record had "{}"; the nearest key is "{}", among {})",
                                     shown.key, nearest_word(shown.key, seen_), list_of_seen_keys()));
    }
    return messages;
  }

  /// The values of chosen keys, since a resumed run may never log one of them again.
  [[nodiscard]] nlohmann::json save() const {
    nlohmann::json values = nlohmann::json::array();
    for (const Shown& shown : keys_) {
      if (shown.value) values.push_back(nlohmann::json::array({shown.key, *shown.value}));
    }
    return values;
  }

  void load(const nlohmann::json& values) {
    for (const nlohmann::json& pair : values) {
      const auto found = std::ranges::find(keys_, pair.at(0).get<std::string>(), &Shown::key);
      if (found != keys_.end()) found->value = fitted_text(pair.at(1).get<std::string>(), value_columns);
    }
  }

 private:
  static constexpr std::size_t key_columns = 32;
  static constexpr std::size_t value_columns = 24;

  struct Shown {
    std::string key;
    RecordKind kind = RecordKind::train;
    std::optional<std::string> value{};
  };

  static std::optional<std::string> text_of(const Value& value) {
    if (const auto text = value.text()) return fitted_text(*text, value_columns);
    if (const auto whole = value.integer()) return std::to_string(*whole);
    const auto number = value.number();
    return number ? std::optional{format_number(*number)} : std::nullopt;
  }

  [[nodiscard]] bool has_from(RecordKind kind, std::string_view key) const {
    return std::ranges::any_of(keys_, [&](const Shown& shown) { return shown.kind == kind && shown.key == key; });
  }

  /// Keys of train records stand first.
  void adopt_own_keys(RecordKind kind, const Logs& logs) {
    const bool is_train = kind == RecordKind::train;
    auto count = std::ranges::count(keys_, kind, &Shown::kind);
    for (const auto& [key, value] : logs) {
      if (count >= (is_train ? 4 : 2)) return;
      if (value.text() || key == "loss" || key == "eval_loss" || is_library_key(key) || has_from(kind, key)) continue;
      keys_.insert(is_train ? keys_.begin() + count : keys_.end(), {key, kind});
      ++count;
    }
  }

  void note_keys(const Logs& logs) {
    constexpr std::size_t most = 1000;
    for (const auto& entry : logs) {
      if (seen_.size() < most) seen_.insert(entry.key);
    }
  }

  [[nodiscard]] std::string list_of_seen_keys() const {
    constexpr std::size_t most = 30;
    std::vector<std::string> keys{seen_.begin(), seen_.end()};
    std::ranges::stable_sort(keys, {}, is_library_key);
    keys.resize(std::min(keys.size(), most));
    const std::size_t more = seen_.size() - keys.size();
    return fmt::format("{}{}", fmt::join(keys, ", "), more > 0 ? fmt::format(" and {} more", more) : "");
  }

  bool are_chosen_ = false;
  std::vector<Shown> keys_;
  std::set<std::string> seen_;
};

}  // namespace torchtally::detail
