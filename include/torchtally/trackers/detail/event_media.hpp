#pragma once

// Histograms, images and confusion matrices as values of a TensorBoard summary.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "torchtally/detail/media/media_item.hpp"
#include "torchtally/detail/media/png.hpp"
#include "torchtally/trackers/detail/event_file.hpp"

namespace torchtally::detail::tfevents {

inline void add_histogram(Message& summary, std::string_view tag, const Histogram& histogram) {
  // TensorBoard turns the edges into 32-bit floats, and cannot draw an infinite one.
  const auto held = [](double edge) {
    return std::clamp<double>(edge, std::numeric_limits<float>::lowest(), std::numeric_limits<float>::max());
  };
  std::string upper_edges;
  std::string counts;
  for (std::size_t bucket = 0; bucket < histogram.counts.size(); ++bucket) {
    upper_edges += little_endian(std::bit_cast<std::uint64_t>(held(histogram.edge(bucket + 1))));
    counts += little_endian(std::bit_cast<std::uint64_t>(static_cast<double>(histogram.counts[bucket])));
  }
  Message value;
  value.float64(1, held(histogram.min)).float64(2, held(histogram.max)).float64(3, histogram.finite());
  value.float64(4, histogram.sum).float64(5, histogram.sum_of_squares).delimited(6, upper_edges).delimited(7, counts);
  summary.message(1, Message{}.text(1, tag).message(5, value));
}

inline void add_image(Message& summary, std::string_view tag, const Image& image) {
  Message value;
  value.integer(1, static_cast<std::int64_t>(image.height)).integer(2, static_cast<std::int64_t>(image.width));
  value.integer(3, static_cast<std::int64_t>(image.channels)).delimited(4, png_of(image));
  summary.message(1, Message{}.text(1, tag).message(4, value));
}

/// Each row ends with its class's name, so that names of any width leave the columns straight.
inline std::string matrix_text(const ConfusionMatrix& matrix) {
  const std::size_t classes = matrix.class_names.size();
  std::size_t width = 0;
  for (const std::int64_t count : matrix.counts) width = std::max(width, fmt::formatted_size("{}", count));
  std::string text = "A row for each true class, and the predicted classes as columns in the same order:\n";
  for (std::size_t row = 0; row < classes; ++row) {
    for (std::size_t column = 0; column < classes; ++column) {
      text += fmt::format("{:>{}} ", matrix.counts.at((row * classes) + column), width);
    }
    text += fmt::format(" {}\n", printable(matrix.class_names[row]));
  }
  return text;
}

}  // namespace torchtally::detail::tfevents
