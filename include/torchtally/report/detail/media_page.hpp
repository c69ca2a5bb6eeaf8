#pragma once

// What the page shows of media.jsonl. Each type has room of its own, which its keys share equally.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "torchtally/detail/folder/media_file.hpp"
#include "torchtally/detail/media/png.hpp"

namespace torchtally::detail {

struct MediaRoom {
  std::string_view type;
  std::string_view plural;
  std::size_t bytes;
  std::size_t keys;
  /// Of one key.
  std::size_t frames;
};

inline constexpr std::array media_rooms{MediaRoom{"confusion_matrix", "Confusion matrices", 500'000, 5, 1},
                                        MediaRoom{"image", "Images", 6'000'000, 100, 30},
                                        MediaRoom{"histogram", "Histograms", 1'500'000, 500, 40}};

/// What one key held at one step.
struct MediaFrame {
  std::int64_t step;
  LinePlace place;
  bool has_non_finite;
};

struct MediaSeries {
  std::string type;
  RecordKind kind;
  std::string key;
  std::vector<MediaFrame> frames{};
};

/// In the order in which the keys first came. What the last steps left to the summary goes on a train series.
/// A step has one frame, its last.
inline std::vector<MediaSeries> media_series_in(MediaReader& reader) {
  std::vector<MediaSeries> all;
  std::map<std::tuple<std::string, RecordKind, std::string>, std::size_t> positions;
  reader.for_each_head([&](const MediaHead& head) {
    const RecordKind kind = head.kind == RecordKind::summary ? RecordKind::train : head.kind;
    const auto [found, is_new] = positions.try_emplace({head.type, kind, head.key}, all.size());
    if (is_new) all.push_back({head.type, kind, head.key});
    std::vector<MediaFrame>& frames = all[found->second].frames;
    if (!frames.empty() && frames.back().step == head.step) frames.pop_back();
    frames.push_back({head.step, head.place, head.has_non_finite});
  });
  return all;
}

/// `count` frames, evenly apart from the first to the newest. A single one is the newest.
inline std::vector<MediaFrame> thinned(const std::vector<MediaFrame>& frames, std::size_t count) {
  if (frames.size() <= count) return frames;
  std::vector<MediaFrame> kept;
  for (std::size_t index = 0; index + 1 < count; ++index)
    kept.push_back(frames[index * (frames.size() - 1) / (count - 1)]);
  kept.push_back(frames.back());
  return kept;
}

inline nlohmann::json frame_to_page(const Image& image, std::size_t room) {
  // Base64 makes four letters of three bytes. A PNG has headers, and a byte more for each row.
  constexpr std::size_t headers = 500;
  const std::size_t bytes = (room - std::min(room, headers)) * 3 / 4;
  const std::size_t row_bytes = std::min(image.height, bytes / 2);
  return {{"png", base64(png_of(shrunk(image, (bytes - row_bytes) / image.channels)))},
          {"height", image.height},
          {"width", image.width},
          {"clipped", image.clipped},
          {"nans", image.nans}};
}

template <class Content>
nlohmann::json frame_to_page(const Content& content, std::size_t /*room*/) {
  return data_of(content);
}

/// Large images are shrunk, so that a key with room to spare shows several steps.
inline nlohmann::json series_to_page(MediaReader& reader, const MediaSeries& series, std::size_t room,
                                     std::size_t most_frames) {
  constexpr std::size_t largest_frame = 1'100'000;
  constexpr std::size_t spare = 1000;
  std::size_t frame_room = 0;
  for (const MediaFrame& frame : series.frames) {
    const auto bytes = static_cast<std::size_t>(frame.place.bytes);
    frame_room = std::max(frame_room, series.type == "image" ? bytes + (bytes / 16) + spare : bytes);
  }
  frame_room = std::min({frame_room, room, largest_frame});
  const std::size_t count = std::min(room / frame_room, most_frames);

  nlohmann::json frames = nlohmann::json::array();
  for (const MediaFrame& frame : thinned(series.frames, count)) {
    const std::optional<MediaItem> item = reader.read(frame.place);
    if (!item) continue;
    frames.push_back(
        std::visit([&](const auto& content) { return frame_to_page(content, frame_room); }, item->content));
    frames.back()["step"] = frame.step;
  }
  nlohmann::json page{{"key", series.key}, {"kind", to_string(series.kind)}, {"logged", series.frames.size()}};
  page["frames"] = std::move(frames);
  // Of all frames, so that thinning hides no NaN.
  if (const auto first = std::ranges::find_if(series.frames, &MediaFrame::has_non_finite);
      first != series.frames.end()) {
    page["non_finite"] = {{"first", first->step},
                          {"steps", std::ranges::count_if(series.frames, &MediaFrame::has_non_finite)}};
  }
  return page;
}

/// A list of series for each type. What is left out is told in `notes`.
inline nlohmann::json media_to_page(const std::filesystem::path& folder, std::vector<std::string>& notes) {
  MediaReader reader{folder};
  const std::vector<MediaSeries> all = media_series_in(reader);
  nlohmann::json page = nlohmann::json::object();
  for (const MediaRoom& room : media_rooms) {
    const auto keys = static_cast<std::size_t>(std::ranges::count(all, room.type, &MediaSeries::type));
    nlohmann::json& shown = page[std::string{room.type}] = nlohmann::json::array();
    std::size_t taken = 0;
    for (const MediaSeries& series : all) {
      if (series.type != room.type || taken == room.keys) continue;
      ++taken;
      nlohmann::json entry = series_to_page(reader, series, room.bytes / std::min(keys, room.keys), room.frames);
      if (!entry["frames"].empty()) shown.push_back(std::move(entry));
    }
    if (keys > room.keys)
      notes.push_back(fmt::format("{} past the first {} keys are left out.", room.plural, room.keys));
  }
  if (const std::string damage = reader.damage(); !damage.empty()) notes.push_back(damage + '.');
  return page;
}

}  // namespace torchtally::detail
