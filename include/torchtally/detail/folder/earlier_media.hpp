#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <system_error>
#include <tuple>

#include "torchtally/core/resume_point.hpp"
#include "torchtally/detail/folder/before_the_save.hpp"
#include "torchtally/detail/folder/clearing.hpp"
#include "torchtally/detail/folder/media_file.hpp"

namespace torchtally::detail {

/// Drops from media.jsonl what a resumed run will write again, and a torn last line.
inline void cut_media(const std::filesystem::path& folder, std::int64_t step, const ResumePoint& point) {
  MediaReader reader{folder};
  BeforeTheSave is_before{step, point};
  std::optional<std::tuple<RecordKind, std::int64_t, double>> last_record;
  bool is_kept = false;
  std::int64_t kept_bytes = 0;
  reader.for_each_head([&](const MediaHead& head) {
    const std::tuple record{head.kind, head.step, head.time};
    if (record != last_record) is_kept = is_before(to_string(head.kind), head.step, head.time);
    last_record = record;
    if (is_kept) kept_bytes = head.place.start + head.place.bytes;
  });
  if (kept_bytes == 0) {
    remove_file(reader.path());  // An empty file could not be shown to be ours.
    return;
  }
  std::error_code error;
  std::filesystem::resize_file(reader.path(), static_cast<std::uintmax_t>(kept_bytes), error);
  if (error) fail_on_file("shorten", reader.path(), error);
  File file = File::append_to(reader.path());
  file.write("\n");  // An editor may have left the last line without one.
  file.close();
}

}  // namespace torchtally::detail
