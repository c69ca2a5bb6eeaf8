#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/media/media_item.hpp"
#include "torchtally/detail/media/number_array.hpp"

namespace torchtally::detail {

inline constexpr std::size_t most_image_pixels = std::size_t{2048} * 2048;

/// How to read a tensor's shape as a batch of images.
struct ImageLayout {
  std::size_t images = 1;
  std::size_t channels = 1;
  std::size_t height = 0;
  std::size_t width = 0;
  bool has_channels_last = false;
};

inline bool is_channel_count(std::size_t size) { return size == 1 || size == 3 || size == 4; }

/// Where both ends could be the channels, they come first, as everywhere in LibTorch.
inline ImageLayout image_layout(std::string_view key, const std::vector<std::int64_t>& shape) {
  std::vector<std::size_t> sizes(shape.begin(), shape.end());
  if (sizes.size() == 2 || sizes.size() == 3) sizes.insert(sizes.begin(), 4 - sizes.size(), 1);
  if (sizes.size() == 4 && std::ranges::count(sizes, 0U) == 0) {
    if (is_channel_count(sizes[1])) return {sizes[0], sizes[1], sizes[2], sizes[3], false};
    if (is_channel_count(sizes[3])) return {sizes[0], sizes[3], sizes[1], sizes[2], true};
  }
  fail("Logs",
       "the image '{}' must have the shape [H, W], [C, H, W], [H, W, C], [N, C, H, W] or [N, H, W, C], with C of 1, 3 "
       "or 4 and no size of 0, got [{}]{}",
       printable(key), fmt::join(shape, ", "),
       shape.size() == 3 ? "; for a batch of grey images, use unsqueeze(1)" : "");
}

/// Averages squares of pixels, of the least size that leaves at most `most_pixels`.
inline Image shrunk(Image image, std::size_t most_pixels) {
  std::size_t side = 1;
  const auto reduced = [&](std::size_t size) { return (size + side - 1) / side; };
  while (reduced(image.height) * reduced(image.width) > std::max<std::size_t>(most_pixels, 1)) ++side;
  if (side == 1) return image;

  const auto mean = [&](std::size_t top, std::size_t left, std::size_t channel) {
    const std::size_t bottom = std::min(top + side, image.height);
    const std::size_t right = std::min(left + side, image.width);
    std::size_t sum = 0;
    for (std::size_t y = top; y < bottom; ++y) {
      for (std::size_t x = left; x < right; ++x) {
        sum += static_cast<unsigned char>(image.pixels[(((y * image.width) + x) * image.channels) + channel]);
      }
    }
    const std::size_t count = (bottom - top) * (right - left);
    return static_cast<char>((sum + (count / 2)) / count);
  };
  std::string pixels;
  for (std::size_t top = 0; top < image.height; top += side) {
    for (std::size_t left = 0; left < image.width; left += side) {
      for (std::size_t channel = 0; channel < image.channels; ++channel) pixels += mean(top, left, channel);
    }
  }
  return {reduced(image.height), reduced(image.width), image.channels, std::move(pixels), image.clipped, image.nans};
}

/// A byte for each value, in the array's order. What is out of range is counted in `image`.
inline std::string levels_of(const NumberArray& array, Image& image) {
  const double white = array.is_integer ? 255 : 1;
  std::string levels;
  array.for_each_piece([&](std::span<const double> values) {
    for (const double value : values) {
      if (is_nan(value)) {
        ++image.nans;
        levels += '\0';
        continue;
      }
      if (value < 0 || value > white) ++image.clipped;
      levels += static_cast<char>(std::lround(std::clamp(value, 0.0, white) * (255 / white)));
    }
  });
  return levels;
}

/// A batch becomes a grid that is about as many images wide as high, filled row by row.
inline Image image_of(std::string_view key, const NumberArray& array) {
  constexpr std::size_t gap = 2;
  const ImageLayout layout = image_layout(key, array.shape);
  const auto columns = static_cast<std::size_t>(std::ceil(std::sqrt(static_cast<double>(layout.images))));
  const std::size_t rows = (layout.images + columns - 1) / columns;
  Image grid{.height = (rows * (layout.height + gap)) - gap,
             .width = (columns * (layout.width + gap)) - gap,
             .channels = layout.channels};
  const std::string levels = levels_of(array, grid);
  grid.pixels.resize(grid.height * grid.width * grid.channels);

  const std::size_t area = layout.height * layout.width;
  const std::size_t pixel_stride = layout.has_channels_last ? layout.channels : 1;
  const std::size_t channel_stride = layout.has_channels_last ? 1 : area;
  for (std::size_t index = 0; index < layout.images; ++index) {
    const std::size_t top = (index / columns) * (layout.height + gap);
    const std::size_t left = (index % columns) * (layout.width + gap);
    for (std::size_t pixel = 0; pixel < area; ++pixel) {
      const std::size_t from = (index * area * layout.channels) + (pixel * pixel_stride);
      const std::size_t to = ((top + (pixel / layout.width)) * grid.width) + left + (pixel % layout.width);
      for (std::size_t channel = 0; channel < layout.channels; ++channel) {
        grid.pixels[(to * grid.channels) + channel] = levels[from + (channel * channel_stride)];
      }
    }
  }
  return shrunk(std::move(grid), most_image_pixels);
}

}  // namespace torchtally::detail
