#pragma once

// A MediaItem as JSON, for media.jsonl and saved states. Reading throws a DamagedField.

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "torchtally/detail/media/image.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/detail/support/bytes.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/stored_json.hpp"

namespace torchtally::detail {

inline nlohmann::json data_of(const Histogram& histogram) {
  return {{"min", histogram.min},
          {"max", histogram.max},
          {"sum", number_to_json(histogram.sum)},
          {"sum_of_squares", number_to_json(histogram.sum_of_squares)},
          {"counts", histogram.counts},
          {"nans", histogram.nans},
          {"negative_infinities", histogram.negative_infinities},
          {"positive_infinities", histogram.positive_infinities}};
}

inline nlohmann::json data_of(const Image& image) {
  return {{"height", image.height},         {"width", image.width},     {"channels", image.channels},
          {"pixels", base64(image.pixels)}, {"clipped", image.clipped}, {"nans", image.nans}};
}

inline nlohmann::json data_of(const ConfusionMatrix& matrix) {
  return {{"class_names", matrix.class_names}, {"counts", matrix.counts}};
}

inline nlohmann::json data_of(const MediaItem& item) {
  return std::visit([](const auto& content) { return data_of(content); }, item.content);
}

inline std::string_view type_of(const MediaItem& item) { return media_type_names.at(item.content.index()); }

namespace stored_media {

using Place = Stored<nlohmann::json>;

template <class Item>
std::vector<Item> list_at(const Place& place) {
  std::vector<Item> list;
  for (const Place& item : place.items()) list.push_back(item.as<Item>());
  return list;
}

/// A sum of finite values may have overflowed.
inline double sum_at(const Place& place) {
  const auto named = place.json().is_string() ? non_finite_named(place.as<std::string>()) : std::nullopt;
  return named ? *named : place.as<double>();
}

inline Histogram histogram_at(const Place& data) {
  Histogram histogram{.min = data["min"].as<double>(),
                      .max = data["max"].as<double>(),
                      .sum = sum_at(data["sum"]),
                      .sum_of_squares = sum_at(data["sum_of_squares"]),
                      .counts = list_at<std::int64_t>(data["counts"]),
                      .nans = data["nans"].as<std::int64_t>(),
                      .negative_infinities = data["negative_infinities"].as<std::int64_t>(),
                      .positive_infinities = data["positive_infinities"].as<std::int64_t>()};
  data["max"].require(is_at_least(histogram.max, histogram.min), "at least min");
  return histogram;
}

inline Image image_at(const Place& data) {
  const auto size_at = [&](std::string_view name) {
    const auto size = static_cast<std::size_t>(data[name].as<std::int64_t>());
    data[name].require(size > 0 && size <= most_image_pixels, "the size of an image");
    return size;
  };
  Image image{.height = size_at("height"),
              .width = size_at("width"),
              .channels = size_at("channels"),
              .pixels = from_base64(data["pixels"].as<std::string>()).value_or(""),
              .clipped = data["clipped"].as<std::int64_t>(),
              .nans = data["nans"].as<std::int64_t>()};
  data["channels"].require(is_channel_count(image.channels), "1, 3 or 4");
  data["pixels"].require(image.pixels.size() == image.height * image.width * image.channels,
                         "base64 with a byte for each channel of each pixel");
  return image;
}

inline ConfusionMatrix matrix_at(const Place& data) {
  ConfusionMatrix matrix{list_at<std::string>(data["class_names"]), list_at<std::int64_t>(data["counts"])};
  data["counts"].require(matrix.counts.size() == matrix.class_names.size() * matrix.class_names.size(),
                         "a count for each pair of classes");
  return matrix;
}

/// From an object with "key", "type" and "data".
inline MediaItem item_at(const Place& place) {
  const auto key = place["key"].as<std::string>();
  const auto type = place["type"].as<std::string>();
  place["key"].require(!key.empty(), "a text that is not empty");
  if (type == "histogram") return {key, histogram_at(place["data"])};
  if (type == "image") return {key, image_at(place["data"])};
  place["type"].require(type == "confusion_matrix", "histogram, image or confusion_matrix");
  return {key, matrix_at(place["data"])};
}

}  // namespace stored_media

inline nlohmann::json media_to_json(const Logs& logs) {
  nlohmann::json items = nlohmann::json::array();
  for (const auto& item : media_of(logs)) {
    items.push_back({{"key", item->key}, {"type", type_of(*item)}, {"data", data_of(*item)}});
  }
  return items;
}

inline void read_media(const stored_media::Place& items, Logs& logs) {
  for (const stored_media::Place& item : items.items()) log_media(logs, stored_media::item_at(item));
}

}  // namespace torchtally::detail
