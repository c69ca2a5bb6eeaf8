#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/detail/delivery/growing_file.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/folder/before_the_save.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/trackers/csv.hpp"
#include "torchtally/trackers/detail/csv_text.hpp"
#include "torchtally/trackers/detail/series.hpp"

namespace torchtally::detail::csv {

inline std::string number(double value) {
  return is_finite(value) ? fmt::format("{}", value) : std::string{non_finite_name(value)};
}

inline std::string value_cell(const Value& value) {
  if (const auto text = value.text()) return cell(*text);
  if (const auto whole = value.integer()) return std::to_string(*whole);
  const auto real = value.number();
  return real ? number(*real) : "";
}

/// Nothing unless the file is one of ours, though a spreadsheet may have saved it since.
inline std::optional<std::vector<std::string>> read_header(const std::filesystem::path& path) {
  std::ifstream file{path, std::ios::binary};
  auto row = read_row(file);
  if (!row || row->cells.size() < 3) return std::nullopt;
  if (row->cells[0].starts_with("\xEF\xBB\xBF")) row->cells[0].erase(0, 3);
  if (row->cells[0] != "kind" || row->cells[1] != "step" || row->cells[2] != "time") return std::nullopt;
  return row->cells;
}

/// Whether a resumed run keeps the row. A last row that was cut off must have all `width` cells.
inline bool survives(const Row& row, std::size_t width, BeforeTheSave& is_before) {
  if (row.cells.size() < (row.is_ended ? 3 : width)) return false;
  const auto read = [](const std::string& text, auto& value) {
    return std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc{};
  };
  std::int64_t step = 0;
  double time = 0;
  read(row.cells[2], time);
  return read(row.cells[1], step) && is_before(row.cells[0], step, time);
}

inline void move_aside(const std::filesystem::path& path, const RunInfo& run) {
  std::filesystem::path aside = path;
  for (int count = 1; std::filesystem::exists(aside); ++count) {
    aside = numbered(path, count);
  }
  std::filesystem::rename(path, aside);
  run.warn(
      printable(fmt::format("[csv] '{}' is not this run's, and was moved to '{}'", path.string(), aside.string())));
}

}  // namespace torchtally::detail::csv

namespace torchtally {

TORCHTALLY_INLINE CsvTracker::CsvTracker(CsvOptions options) : options_(std::move(options)) {}

TORCHTALLY_INLINE Delivery CsvTracker::delivery() const { return detail::file_delivery; }

TORCHTALLY_INLINE void CsvTracker::open() {
  path_ = detail::prepare_path(name(), run(), options_.path, detail::csv_file_name);
  const bool exists = std::filesystem::exists(path_);
  if (exists && !std::filesystem::is_regular_file(path_)) {
    detail::fail(name(), "path must be a file, but '{}' is not", detail::printable(path_.string()));
  }
  const auto earlier = exists ? detail::csv::read_header(path_) : std::nullopt;
  const bool continues = earlier && run().resumed_step;
  if (exists && !continues && !(earlier && run().replay) && std::filesystem::file_size(path_) > 0)
    detail::csv::move_aside(path_, run());

  header_ = continues ? *earlier : std::vector<std::string>{"kind", "step", "time"};
  columns_.clear();
  for (std::size_t column = 0; column < header_.size(); ++column) columns_.emplace(header_[column], column);
  detail::BeforeTheSave is_before{run().resumed_step.value_or(0), run().resume_point};
  rewrite(
      [&](const detail::csv::Row& row) { return continues && detail::csv::survives(row, header_.size(), is_before); });
}

TORCHTALLY_INLINE void CsvTracker::send(std::span<const Record> records) {
  for (const Record& record : records) {
    for (const auto& entry : record.logs) column_of(entry.key);
  }
  if (std::error_code ignored; header_.size() > columns_written_ || !std::filesystem::exists(path_, ignored)) {
    detail::retried_on_failure([this] { rewrite([](const detail::csv::Row& row) { return row.is_ended; }); });
  }
  std::string lines;
  for (const Record& record : records) {
    std::vector<std::string> cells{std::string{to_string(record.kind)}, std::to_string(record.step),
                                   detail::csv::number(record.time)};
    cells.resize(header_.size());
    for (const auto& [key, value] : record.logs) cells[column_of(key)] = detail::csv::value_cell(value);
    lines += detail::csv::line(cells);
  }
  detail::append_whole(path_, lines, whole_size_);
}

TORCHTALLY_INLINE std::size_t CsvTracker::column_of(const std::string& key) {
  const auto [column, is_new] = columns_.try_emplace(detail::csv::cell(key), header_.size());
  if (is_new) header_.push_back(column->first);
  return column->second;
}

// Replaces the file with one of the present header and the rows to keep, each as wide as the header.
template <class Keep>
void CsvTracker::rewrite(const Keep& keep) {
  detail::replace_file(path_, [&](detail::File& file) {
    file.write(detail::csv::line(header_));
    std::ifstream old{path_, std::ios::binary};
    const bool unreadable = !old && errno != ENOENT;
    detail::csv::read_row(old);
    for (std::string text; std::getline(old, text);) {
      const bool is_plain = !old.eof() && detail::csv::is_plain_row(text, header_.size());
      auto row = detail::csv::row_from(is_plain ? detail::csv::first_three_cells(text) : text, old);
      if (!row || !keep(*row)) continue;
      if (!is_plain) row->cells.resize(header_.size());
      file.write(is_plain ? text + '\n' : detail::csv::line(row->cells));
    }
    if (unreadable || old.bad()) detail::fail_on_file("read", path_, {errno, std::generic_category()});
  });
  whole_size_.reset();
  columns_written_ = header_.size();
}

}  // namespace torchtally
