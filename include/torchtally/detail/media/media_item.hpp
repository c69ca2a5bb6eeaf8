#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace torchtally::detail {

/// Buckets of equal width from the least finite value to the greatest. A bucket includes its lower edge, and the last
/// one its upper edge too. Without a finite value there are no buckets.
struct Histogram {
  double min = 0;
  double max = 0;
  double sum = 0;
  double sum_of_squares = 0;
  std::vector<std::int64_t> counts{};
  std::int64_t nans = 0;
  std::int64_t negative_infinities = 0;
  std::int64_t positive_infinities = 0;

  /// From 0 to the number of buckets.
  [[nodiscard]] double edge(std::size_t index) const {
    return std::lerp(min, max, static_cast<double>(index) / static_cast<double>(counts.size()));
  }
  [[nodiscard]] double finite() const { return std::accumulate(counts.begin(), counts.end(), 0.0); }
  [[nodiscard]] std::int64_t non_finite() const { return nans + negative_infinities + positive_infinities; }
};

struct Image {
  std::size_t height = 0;
  std::size_t width = 0;
  /// 1 for grey, 3 for RGB and 4 for RGBA.
  std::size_t channels = 0;
  /// Row by row, with a byte for each channel of each pixel.
  std::string pixels{};
  /// How many of the values that it was made from were out of range, and how many were NaN.
  std::int64_t clipped = 0;
  std::int64_t nans = 0;
};

struct ConfusionMatrix {
  std::vector<std::string> class_names{};
  /// Row by row. A row is a true class, and a column a predicted one.
  std::vector<std::int64_t> counts{};
};

/// A histogram, an image or a confusion matrix, under its key.
struct MediaItem {
  std::string key;
  std::variant<Histogram, Image, ConfusionMatrix> content;
};

/// In the order of MediaItem::content.
inline constexpr std::array<std::string_view, 3> media_type_names{"histogram", "image", "confusion_matrix"};

/// Of one record, and of the records that wait for one tracker.
inline constexpr std::size_t most_media_bytes = std::size_t{64} << 20U;

/// Roughly, on the heap.
inline std::size_t bytes_of(const MediaItem& item) {
  std::size_t bytes = sizeof(MediaItem) + item.key.size();
  if (const auto* histogram = std::get_if<Histogram>(&item.content)) bytes += histogram->counts.size() * 8;
  if (const auto* image = std::get_if<Image>(&item.content)) bytes += image->pixels.size();
  if (const auto* matrix = std::get_if<ConfusionMatrix>(&item.content)) bytes += matrix->counts.size() * 8;
  return bytes;
}

inline std::size_t bytes_of(const std::vector<std::shared_ptr<const MediaItem>>& items) {
  std::size_t bytes = 0;
  for (const auto& item : items) bytes += bytes_of(*item);
  return bytes;
}

}  // namespace torchtally::detail
