#pragma once

// media.jsonl has a line for each histogram, image and confusion matrix. A line begins with the kind, step and time of
// its record in metrics.jsonl, and ends with its data, so that a reader can pass over the data without parsing it.

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "torchtally/core/record.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/folder/own_files.hpp"
#include "torchtally/detail/media/media_json.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json_text.hpp"

namespace torchtally::detail {

/// With no line end.
inline std::string to_media_line(const Record& record, const MediaItem& item) {
  std::string head = to_json_line({record.kind, record.step, record.time});
  head.pop_back();
  head += fmt::format(R"(,"key":{},"type":"{}")", dump(item.key), type_of(item));
  const auto* histogram = std::get_if<Histogram>(&item.content);
  if (histogram != nullptr) head += fmt::format(R"(,"non_finite":{})", histogram->non_finite());
  return fmt::format(R"({},"data":{}}})", head, dump(data_of(item)));
}

/// Where a line is in its file. Lines count from 1.
struct LinePlace {
  std::int64_t number = 0;
  std::int64_t start = 0;
  std::int64_t bytes = 0;
};

/// A line without its data.
struct MediaHead {
  RecordKind kind = RecordKind::train;
  std::int64_t step = 0;
  double time = 0;
  std::string key{};
  std::string type{};
  bool has_non_finite = false;
  LinePlace place{};
};

/// Reads the media.jsonl of an output folder. A folder without one reads as empty, and damaged lines are left out.
class MediaReader {
 public:
  explicit MediaReader(const std::filesystem::path& folder) : path_(place_for(folder, media_file_name)) {}

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Calls visit(head) for each line in order, but not for a last line that is still being written or was torn.
  template <class Visit>
  void for_each_head(const Visit& visit) {
    if (!is_there(path_)) return;
    std::ifstream file = open_to_read("torchtally", path_);
    LinePlace place;
    for (std::string line; std::getline(file, line); place.start += place.bytes + 1) {
      if (file.eof() && !nlohmann::json::accept(line)) break;
      ++place.number;
      place.bytes = std::ssize(line);
      if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
      if (const auto head = unless_damaged(place, [&] { return head_of(line, place); })) visit(*head);
    }
    if (file.bad()) fail_on_file("read", path_, {errno, std::generic_category()});
  }

  std::optional<MediaItem> read(const LinePlace& place) {
    const std::string line = File::open(path_).read_text(place.start, place.bytes);
    return unless_damaged(place, [&] { return stored_media::item_at(Stored{parse(line)}); });
  }

  /// A sentence on what was left out. Empty if nothing was.
  [[nodiscard]] std::string damage() const {
    if (path_.filename() != media_file_name && !is_there(path_)) {
      return fmt::format("{} is not in the form that torchtally writes, and is left out", media_file_name);
    }
    if (damaged_lines_ == 0) return "";
    return fmt::format("{} has damaged lines, which are left out: {} in all, such as {}",
                       printable(path_.filename().string()), damaged_lines_, first_damage_);
  }

 private:
  static nlohmann::json parse(std::string_view text) {
    try {
      return parse_json("torchtally", "", text);
    } catch (const InputError&) {
      throw DamagedField{"it is not valid JSON"};
    }
  }

  static MediaHead head_of(const std::string& line, const LinePlace& place) {
    const std::size_t data_start = line.find(R"(,"data":)");
    const std::string text = data_start == std::string::npos ? line : line.substr(0, data_start) + '}';
    const nlohmann::json json = parse(text);
    const std::optional<Record> record = record_in(text);
    if (!record) throw DamagedField{"expected a record's kind, step and time"};
    const Stored head{json};
    const auto type = head["type"].as<std::string>();
    head["type"].require(std::ranges::count(media_type_names, type) > 0, "histogram, image or confusion_matrix");
    return {.kind = record->kind,
            .step = record->step,
            .time = record->time,
            .key = head["key"].as<std::string>(),
            .type = type,
            .has_non_finite = head["non_finite"].value_or<std::int64_t>(0) > 0,
            .place = place};
  }

  template <class Read>
  auto unless_damaged(const LinePlace& place, const Read& read) -> std::optional<decltype(read())> {
    try {
      return read();
    } catch (const DamagedField& error) {
      ++damaged_lines_;
      if (damaged_lines_ == 1) first_damage_ = fmt::format("line {}: {}", place.number, error.what());
      return std::nullopt;
    }
  }

  std::filesystem::path path_;
  std::int64_t damaged_lines_ = 0;
  std::string first_damage_;
};

/// Gives records that were read from metrics.jsonl their media again.
class MediaOfRecords {
 public:
  explicit MediaOfRecords(const std::filesystem::path& folder) : reader_(folder) {
    reader_.for_each_head(
        [&](const MediaHead& head) { places_[{head.kind, head.step, head.time}].push_back(head.place); });
  }

  void add_to(Record& record) {
    const auto found = places_.extract({record.kind, record.step, record.time});
    if (!found) return;
    for (const LinePlace& place : found.mapped()) {
      if (std::optional<MediaItem> item = reader_.read(place)) log_media(record.logs, std::move(*item));
    }
  }

  [[nodiscard]] std::string damage() const { return reader_.damage(); }

 private:
  MediaReader reader_;
  std::map<std::tuple<RecordKind, std::int64_t, double>, std::vector<LinePlace>> places_;
};

}  // namespace torchtally::detail
