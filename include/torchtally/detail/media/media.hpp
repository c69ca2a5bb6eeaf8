#pragma once

// What Logs hold beside their numbers and texts. Logs show them only to the functions here.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/logs.hpp"
#include "torchtally/detail/media/media_item.hpp"

namespace torchtally::detail {

struct MediaAccess {
  static const auto& all(const Logs& logs) { return logs.media_; }
  static auto take(Logs& logs) { return std::exchange(logs.media_, {}); }
  static void add(Logs& logs, std::shared_ptr<const MediaItem> item) { logs.add_media(std::move(item)); }
};

inline const std::vector<std::shared_ptr<const MediaItem>>& media_of(const Logs& logs) {
  return MediaAccess::all(logs);
}

inline bool has_media(const Logs& logs, std::string_view key) {
  return std::ranges::any_of(media_of(logs), [&](const auto& item) { return item->key == key; });
}

/// It replaces what its key held.
inline void log_media(Logs& logs, MediaItem item) {
  MediaAccess::add(logs, std::make_shared<const MediaItem>(std::move(item)));
}

/// `counts` is row-major, with a row for each true class and a column for each predicted one. `class_names` may be
/// empty.
inline void log_confusion_matrix(Logs& logs, std::string_view key, std::vector<std::int64_t> counts,
                                 std::size_t classes, std::vector<std::string> class_names) {
  for (std::size_t index = class_names.size(); index < classes; ++index) class_names.push_back(std::to_string(index));
  class_names.resize(classes);
  log_media(logs, {std::string{key}, ConfusionMatrix{std::move(class_names), std::move(counts)}});
}

/// Moves the histograms, images and matrices of `from` into `to`, each under the key that rename(key) gives.
template <class Rename>
void move_media(Logs& from, Logs& to, const Rename& rename) {
  for (const auto& item : MediaAccess::take(from)) log_media(to, {rename(item->key), item->content});
}

/// Shares the items of `from` whose key passes is_wanted(key).
template <class IsWanted>
void copy_media(const Logs& from, Logs& to, const IsWanted& is_wanted) {
  for (const auto& item : media_of(from)) {
    if (is_wanted(item->key)) MediaAccess::add(to, item);
  }
}

inline void copy_media(const Logs& from, Logs& to) {
  copy_media(from, to, [](const std::string& /*key*/) { return true; });
}

inline std::size_t media_bytes(const Logs& logs) { return bytes_of(media_of(logs)); }

}  // namespace torchtally::detail
