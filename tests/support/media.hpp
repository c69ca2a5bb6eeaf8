#pragma once

// Histograms and images for tests that have no LibTorch.

#include <cstdint>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "torchtally/detail/media/histogram.hpp"
#include "torchtally/detail/media/image.hpp"
#include "torchtally/detail/media/media.hpp"

namespace support {

inline torchtally::detail::NumberArray array_of(const std::vector<double>& values,
                                                std::vector<std::int64_t> shape = {}) {
  return {.shape = std::move(shape), .for_each_piece = [values](const auto& visit) { visit(values); }};
}

inline void log_histogram(torchtally::Logs& logs, const std::string& key, const std::vector<double>& values) {
  torchtally::detail::log_media(logs, {key, torchtally::detail::histogram_of(array_of(values))});
}

/// A grey square.
inline void log_square(torchtally::Logs& logs, const std::string& key, std::size_t side, char level = 0) {
  torchtally::detail::log_media(logs, {key, torchtally::detail::Image{side, side, 1, std::string(side * side, level)}});
}

/// Throws where the key is absent, or holds something else.
template <class Content>
Content media_at(const torchtally::Logs& logs, const std::string& key) {
  for (const auto& item : torchtally::detail::media_of(logs)) {
    if (item->key == key) return std::get<Content>(item->content);
  }
  throw std::out_of_range{"no media under " + key};
}

}  // namespace support
