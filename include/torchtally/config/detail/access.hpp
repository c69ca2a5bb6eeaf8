#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/config/config.hpp"
#include "torchtally/config/detail/document.hpp"

namespace torchtally::detail {

/// What the library's own readers need of a Config beyond its public members. Nothing here makes a key known.
struct ConfigAccess {
  static ConfigDocument& document(const Config& config) { return *config.document_; }

  static KeyPath path(const Config& config, std::string_view key) {
    KeyPath keys = config.path_;
    keys.emplace_back(key);
    return keys;
  }

  static Config at(const Config& config, const KeyPath& path) {
    Config place = config;
    place.path_ = path;
    return place;
  }

  /// The value of a key that the program has not asked for; else null.
  static const ConfigTree* unread(const Config& config, std::string_view key) {
    if (document(config).known_keys(config.path_).contains(std::string{key})) return nullptr;
    return document(config).find(path(config, key));
  }

  /// Whether an override has set `key`, and none has set `rival`.
  static bool overrides(const Config& config, std::string_view key, std::string_view rival) {
    return document(config).is_overridden(path(config, key)) && !document(config).is_overridden(path(config, rival));
  }

  /// The sections at or under `config` that read_arguments() has read.
  static std::vector<KeyPath> argument_sections(const Config& config) {
    std::vector<KeyPath> paths;
    for (const KeyPath& section : document(config).argument_sections) {
      if (begins_with(section, config.path_)) paths.push_back(section);
    }
    return paths;
  }

  static void expect_arguments(const Config& config) { document(config).argument_sections.insert(config.path_); }
  static const std::set<std::string>& known_keys(const Config& config) {
    return document(config).known_keys(config.path_);
  }
};

}  // namespace torchtally::detail
