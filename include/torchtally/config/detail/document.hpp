#pragma once

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/config/detail/components.hpp"
#include "torchtally/config/detail/refusals.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/text_file.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally::detail {

/// Ordered, because callbacks run in the order in which a file names them.
using ConfigTree = nlohmann::ordered_json;

inline constexpr std::size_t max_config_bytes = std::size_t{1} << 20U;
inline constexpr JsonOptions config_limits{.max_depth = 32, .max_values = 100'000, .max_keys = 5'000, .lenient = true};

/// What an unquoted word stands for. It becomes a number or a flag only where that prints as the same word again, so
/// that a run named 007, 1.10 or no keeps its name. A key that wants a number or a flag takes one from text as well.
inline ConfigTree plain_value(const std::string& word) {
  if (word.empty() || word == "null" || word == "~") return nullptr;
  if (word == "true" || word == "false") return word == "true";
  if (word.find_first_not_of("0123456789+-.e") != std::string::npos) return word;
  ConfigTree number = ConfigTree::parse(word, nullptr, /*allow_exceptions=*/false);
  return number.is_number() && number.dump() == word ? std::move(number) : ConfigTree(word);
}

/// A key for a message. In "token:abc", a slip for "token: abc", what follows the colon may be a secret.
inline std::string printable_key(const KeyPath& path) {
  std::string text;
  for (const std::string& key : path) {
    const auto end = key.find_first_of(":= ");
    text += (text.empty() ? "" : ".") + excerpt(end == std::string::npos ? key : key.substr(0, end + 1) + "...");
  }
  return text;
}

inline ConfigTree read_config_tree(const std::filesystem::path& file) {
  const std::string text = read_text("Config", file, max_config_bytes);
  const std::string extension = in_lower_case(file.extension().string());
  const bool looks_like_json = without_blanks(text).starts_with('{') || without_blanks(text).starts_with('/');
  if (extension == ".json" || (looks_like_json && extension != ".yaml" && extension != ".yml")) {
    return parse_json<ConfigTree>("Config", file.string(), text, config_limits);
  }
  if (yaml_parser == nullptr) {
    fail("Config", "{}: this program reads only JSON. For YAML, install yaml-cpp and link torchtally::yaml",
         printable(file.string()));
  }
  return yaml_parser(file.string(), text);
}

/// The values of a configuration, where each came from, and which keys the program has asked for.
class ConfigDocument {
 public:
  /// `file` is empty for values that were never in one.
  ConfigDocument(ConfigTree tree, std::filesystem::path file) : tree_(std::move(tree)), file_(std::move(file)) {
    if (tree_.is_null()) tree_ = ConfigTree::object();
    if (!tree_.is_object()) {
      fail("Config", "{}expected keys with values, got {}", source_of({}), tree_.is_array() ? "a list" : "one value");
    }
    expand_lists_of_names();
  }

  /// Applies "a.b=value". A number picks an item of a list, or adds one at its end.
  void set(std::string_view assignment) {
    const auto equals = assignment.find('=');
    const KeyPath path = split_key(assignment.substr(0, equals));
    const std::string source = "--set " + printable_key(path);
    if (equals == std::string_view::npos || std::ranges::find(path, "") != path.end()) {
      fail("Config", "{}: expected key=value or section.key=value", source);
    }
    if (path.size() > config_limits.max_depth) {
      fail("Config", "{}: nested deeper than the limit of {} levels", source, config_limits.max_depth);
    }
    if (!is_utf8(assignment)) fail("Config", "{}: expected UTF-8 text", source);

    ConfigTree* node = &tree_;
    KeyPath made;
    for (const std::string& key : path) {
      if (node->is_structured()) made.push_back(key);
      node = &make_child(*node, key, source);
    }
    *node = parse_override(source, std::string{without_blanks(assignment.substr(equals + 1))});
    overridden_.push_back(std::move(made));
    expand_lists_of_names();
  }

  /// Null where there is no such key, or it is set aside.
  [[nodiscard]] const ConfigTree* find(const KeyPath& path) const {
    if (refusals.hides(path)) return nullptr;
    const ConfigTree* node = &tree_;
    for (const std::string& key : path) {
      const auto index = node->is_array() ? number_in<std::size_t>(key) : std::nullopt;
      if (index ? *index >= node->size() : !node->contains(key)) return nullptr;
      node = index ? &node->at(*index) : &node->at(key);
    }
    return node;
  }

  [[nodiscard]] bool is_overridden(const KeyPath& path) const {
    return std::ranges::any_of(overridden_, [&](const KeyPath& changed) { return begins_with(path, changed); });
  }

  /// What a relative path under this key is relative to.
  [[nodiscard]] std::filesystem::path folder_of(const KeyPath& path) const {
    return is_overridden(path) ? std::filesystem::path{} : file_.parent_path();
  }

  /// Opens a message about a key: "file: ", "file with --set: " or nothing.
  [[nodiscard]] std::string source_of(const KeyPath& path) const {
    const auto is_inside = [&](const KeyPath& changed) { return begins_with(changed, path); };
    const bool changed = is_overridden(path) || std::ranges::any_of(overridden_, is_inside);
    if (file_.empty()) return changed ? "--set: " : "";
    return printable(file_.string()) + (changed ? " with --set: " : ": ");
  }

  std::set<std::string>& known_keys(const KeyPath& section) { return known_keys_[section]; }

  /// Where a key's value is a section written as text, puts that section in its place.
  void parse_in_place(const KeyPath& path) {
    const ConfigTree* const given = find(path);
    if (given == nullptr || !given->is_string()) return;
    const std::string text{without_blanks(given->get_ref<const std::string&>())};
    if (!text.starts_with('{')) return;
    ConfigTree* node = &tree_;
    for (const std::string& key : path) node = &make_child(*node, key, "");
    *node = parse_override("its text", text);
  }

  Refusals refusals;
  /// The sections that read_arguments() has read. Hugging Face's other keys may stand there.
  std::set<KeyPath> argument_sections;
  /// Those of them whose report_to configure() has been given.
  std::set<KeyPath> configured_sections;

 private:
  /// `trackers: csv` and `trackers: [csv]` are short for `trackers: {csv: {}}`.
  void expand_lists_of_names() {
    for (const char* const key : {"callbacks", "trackers"}) {
      const auto names = tree_.find(key);
      if (names == tree_.end() || !(names->is_string() || names->is_array())) continue;
      if (names->size() > config_limits.max_keys || !std::ranges::all_of(*names, &ConfigTree::is_string)) continue;
      ConfigTree section = ConfigTree::object();
      for (const ConfigTree& name : *names) section[name.get<std::string>()] = ConfigTree::object();
      *names = std::move(section);
    }
  }

  static KeyPath split_key(std::string_view dotted) {
    KeyPath path;
    for (std::size_t begin = 0; begin <= dotted.size();) {
      const std::size_t end = std::min(dotted.find('.', begin), dotted.size());
      path.emplace_back(without_blanks(dotted.substr(begin, end - begin)));
      begin = end + 1;
    }
    return path;
  }

  static ConfigTree& make_child(ConfigTree& parent, const std::string& key, const std::string& source) {
    const auto index = number_in<std::size_t>(key);
    if (parent.is_boolean()) parent = nullptr;
    if (parent.is_null() && index == 0U) return parent[0];
    if (parent.is_null() || parent.is_object()) return parent[key];
    if (!parent.is_array())
      fail("Config", "{}: what stands before \"{}\" is not a section", source, printable_key({key}));
    if (!index || *index > parent.size()) {
      fail("Config", "{}: expected a place in the list, 0 to {}, got \"{}\"", source, parent.size(),
           printable_key({key}));
    }
    return parent[*index];
  }

  static ConfigTree parse_override(const std::string& source, const std::string& text) {
    if (text.find_first_of("{[\"") != 0) return plain_value(text);
    if (yaml_parser != nullptr && !ConfigTree::accept(text)) return yaml_parser(source, text);
    return parse_json<ConfigTree>("Config", source, text, config_limits);
  }

  ConfigTree tree_;
  std::filesystem::path file_;
  std::vector<KeyPath> overridden_;
  std::map<KeyPath, std::set<std::string>> known_keys_;
};

}  // namespace torchtally::detail
