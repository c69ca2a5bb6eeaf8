#pragma once

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "torchtally/detail/delivery/growing_file.hpp"
#include "torchtally/detail/face/batch_tracker.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/before_the_save.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/trackers/detail/csv_text.hpp"
#include "torchtally/trackers/detail/series.hpp"

namespace torchtally {

struct CsvOptions {
  /// Empty: metrics.csv in output_dir.
  std::filesystem::path path{};
};

/// One row a record: kind, step, time, then a column for each key. A new key widens the rows already written.
class CsvTracker : public detail::BatchTracker {
 public:
  explicit CsvTracker(CsvOptions options = {}) : options_(std::move(options)) {}

  [[nodiscard]] std::string name() const override { return "csv"; }
  [[nodiscard]] Delivery delivery() const override { return detail::file_delivery; }

 private:
  void open() override {
    file_ = detail::prepare_path(name(), run(), options_.path, "metrics.csv");
    const std::filesystem::path& path = file_;
    const bool exists = std::filesystem::exists(path);
    if (exists && !std::filesystem::is_regular_file(path)) {
      detail::fail(name(), "path must be a file, but '{}' is not", detail::printable(path.string()));
    }
    const auto earlier = exists ? read_header() : std::nullopt;
    const bool continues = earlier && run().resumed_step;
    if (exists && !continues && !(earlier && run().replay) && std::filesystem::file_size(path) > 0) move_aside();

    header_ = continues ? *earlier : std::vector<std::string>{"kind", "step", "time"};
    columns_.clear();
    for (std::size_t column = 0; column < header_.size(); ++column) columns_.emplace(header_[column], column);
    detail::BeforeTheSave is_before{run().resumed_step.value_or(0), run().resume_point};
    rewrite([&](const detail::csv::Row& row) { return continues && survives(row, is_before); });
  }

  void send(std::span<const Record> records) override {
    for (const Record& record : records) {
      for (const auto& entry : record.logs) column_of(entry.key);
    }
    if (std::error_code ignored; header_.size() > columns_written_ || !std::filesystem::exists(file_, ignored)) {
      detail::retried_on_failure([this] { rewrite([](const detail::csv::Row& row) { return row.is_ended; }); });
    }
    std::string lines;
    for (const Record& record : records) {
      std::vector<std::string> cells{std::string{to_string(record.kind)}, std::to_string(record.step),
                                     number(record.time)};
      cells.resize(header_.size());
      for (const auto& [key, value] : record.logs) cells[column_of(key)] = cell(value);
      lines += detail::csv::line(cells);
    }
    detail::append_whole(file_, lines, file_whole_size_);
  }

  static std::string number(double value) {
    return std::isfinite(value) ? fmt::format("{}", value) : std::string{detail::non_finite_name(value)};
  }

  static std::string cell(const Value& value) {
    if (const auto text = value.text()) return detail::csv::cell(*text);
    if (const auto whole = value.integer()) return std::to_string(*whole);
    const auto real = value.number();
    return real ? number(*real) : "";
  }

  std::size_t column_of(const std::string& key) {
    const auto [column, is_new] = columns_.try_emplace(detail::csv::cell(key), header_.size());
    if (is_new) header_.push_back(column->first);
    return column->second;
  }

  /// Nothing unless the file is one of ours, though a spreadsheet may have saved it since.
  [[nodiscard]] std::optional<std::vector<std::string>> read_header() const {
    std::ifstream file{file_, std::ios::binary};
    auto row = detail::csv::read_row(file);
    if (!row || row->cells.size() < 3) return std::nullopt;
    if (row->cells[0].starts_with("\xEF\xBB\xBF")) row->cells[0].erase(0, 3);
    if (row->cells[0] != "kind" || row->cells[1] != "step" || row->cells[2] != "time") return std::nullopt;
    return row->cells;
  }

  [[nodiscard]] bool survives(const detail::csv::Row& row, detail::BeforeTheSave& is_before) const {
    if (row.cells.size() < (row.is_ended ? 3 : header_.size())) return false;
    const auto read = [](const std::string& text, auto& value) {
      return std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc{};
    };
    std::int64_t step = 0;
    double time = 0;
    read(row.cells[2], time);
    return read(row.cells[1], step) && is_before(row.cells[0], step, time);
  }

  void move_aside() const {
    const std::filesystem::path& path = file_;
    std::filesystem::path aside = path;
    for (int count = 1; std::filesystem::exists(aside); ++count) {
      aside.replace_filename(fmt::format("{}.{}{}", path.stem().string(), count, path.extension().string()));
    }
    std::filesystem::rename(path, aside);
    run().warn(detail::printable(
        fmt::format("[csv] '{}' is not this run's, and was moved to '{}'", path.string(), aside.string())));
  }

  /// Replaces the file with one of the present header and the rows to keep, each as wide as the header.
  template <class Keep>
  void rewrite(const Keep& keep) {
    detail::replace_file(file_, [&](detail::File& file) {
      file.write(detail::csv::line(header_));
      std::ifstream old{file_, std::ios::binary};
      const bool unreadable = !old && errno != ENOENT;
      detail::csv::read_row(old);
      while (auto row = detail::csv::read_row(old)) {
        if (!keep(*row)) continue;
        row->cells.resize(header_.size());
        file.write(detail::csv::line(row->cells));
      }
      if (unreadable || old.bad()) detail::fail_on_file("read", file_, {errno, std::generic_category()});
    });
    file_whole_size_.reset();
    columns_written_ = header_.size();
  }

  CsvOptions options_;
  std::filesystem::path file_;
  std::optional<std::uintmax_t> file_whole_size_;
  std::vector<std::string> header_;
  std::unordered_map<std::string, std::size_t> columns_;
  std::size_t columns_written_ = 0;
};

}  // namespace torchtally
