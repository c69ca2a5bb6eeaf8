#pragma once

#include <set>
#include <string>
#include <string_view>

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

  static void expect_arguments(const Config& config) { document(config).argument_sections.insert(config.path_); }
  static const std::set<std::string>& known_keys(const Config& config) {
    return document(config).known_keys(config.path_);
  }
};

}  // namespace torchtally::detail
