#pragma once

// What a run that is started again finds in its metrics.jsonl, and how it cuts that file back to the save.

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/core/resume_point.hpp"
#include "torchtally/detail/delivery/history.hpp"
#include "torchtally/detail/folder/before_the_save.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/support/file.hpp"

namespace torchtally::detail {

class EarlierRecords {
 public:
  /// Hands the records from before the save to `keep`, as many as a history holds. `attempts` are the manifest's.
  template <class Keep>
  EarlierRecords(std::filesystem::path file, std::int64_t step, const ResumePoint& point,
                 const std::vector<RunManifest::Attempt>& attempts, const Keep& keep)
      : file_(std::move(file)) {
    if (std::error_code ignored; !std::filesystem::is_regular_file(file_, ignored)) return;
    std::ifstream stream{file_, std::ios::binary};
    BeforeTheSave is_before{step, point};
    const double saved_at = std::max(point.time, 0.0);
    double last_time = saved_at;
    bool ended_there = false;  // Then nothing is done again, however long the save took.
    // A crash damages only the end of the file, and the end of each earlier attempt was checked by the next.
    const auto checked_from = static_cast<std::int64_t>(std::filesystem::file_size(file_)) - (std::int64_t{16} << 20U);
    auto next_attempt = attempts.begin();
    Record record;
    std::string line;
    for (std::int64_t number = 0; std::getline(stream, line); ++number) {
      const std::int64_t start = size_;
      size_ += std::ssize(line) + (stream.eof() ? 0 : 1);
      const bool is_a_record = (start < checked_from && read(head_of(line), record)) || read(line, record);
      if (!is_a_record) {
        note_unreadable(line, stream.eof());
        continue;
      }
      last_time = std::max(last_time, record.time);
      last_step_ = std::max(last_step_, record.step);
      if (record.kind == RecordKind::summary) note_the_best(record.logs);
      ended_there = ended_there || (record.kind == RecordKind::summary && record.step == step);
      if (!is_before(to_string(record.kind), record.step, record.time)) continue;
      for (; next_attempt != attempts.end() && next_attempt->first_line <= number; ++next_attempt) add(*next_attempt);
      keep_line_from(start, record.kind);
      lacks_a_line_end_ = stream.eof();
    }
    if (!stream.eof()) fail_on_file("read", file_, {errno, std::generic_category()});
    seconds_since_the_save_ = ended_there ? 0 : last_time - saved_at;
    hand_out_the_newest(stream, keep);
  }

  /// From the save to the last record. Absent if there is no file.
  [[nodiscard]] std::optional<double> seconds_since_the_save() const { return seconds_since_the_save_; }
  [[nodiscard]] std::int64_t last_step() const { return last_step_; }
  /// That of the summary, if the run got that far and has one.
  [[nodiscard]] std::optional<std::int64_t> best_step() const { return best_step_; }
  /// Whether there are lines that hold no record, other than blank lines and a last line that a kill tore.
  [[nodiscard]] bool has_foreign_lines() const { return has_foreign_lines_; }
  /// These two describe the file as cut() leaves it.
  [[nodiscard]] std::int64_t lines() const { return lines_; }
  [[nodiscard]] const std::vector<RunManifest::Attempt>& attempts() const { return attempts_; }

  /// Drops what the resumed run will write again, and a torn last line.
  void cut() const {
    if (kept_.size() > 1 || lacks_a_line_end_ || (!kept_.empty() && kept_.front().start > 0)) {
      replace_file(file_, [this](File& file) { copy_kept_lines(file); }, Survives::a_power_cut);
      return;
    }
    const std::int64_t size = kept_.empty() ? 0 : kept_.front().end;
    std::error_code error;
    if (size < size_) std::filesystem::resize_file(file_, static_cast<std::uintmax_t>(size), error);
    if (error) fail_on_file("shorten", file_, error);
  }

 private:
  struct Bytes {
    std::int64_t start;
    std::int64_t end;
  };

  static bool read(std::string_view line, Record& record) {
    const std::optional<LineParser::Found> found = LineParser::parse(line, record);
    return found && found->is_record();
  }

  /// The kind, the step and the time, with which each line of ours begins. Parsing the rest takes ten times as long.
  static std::string head_of(std::string_view line) {
    const bool seems_whole = line.ends_with('}') && line.find('\0') == std::string_view::npos;
    return seems_whole ? std::string{line.substr(0, line.find(',', line.find("\"time\":")))} + '}' : "";
  }

  template <class Keep>
  void hand_out_the_newest(std::ifstream& stream, const Keep& keep) {
    std::vector<std::int64_t> starts;
    for (auto& of_a_kind : std::exchange(newest_, {})) starts.insert(starts.end(), of_a_kind.begin(), of_a_kind.end());
    std::ranges::sort(starts);
    Record record;
    std::string line;
    std::int64_t position = -1;
    stream.clear();
    for (const std::int64_t start : starts) {
      if (start != position) stream.seekg(start);
      if (std::getline(stream, line) && read(line, record)) keep(record);
      position = start + std::ssize(line) + 1;
    }
  }

  void note_unreadable(const std::string& line, bool is_unended) {
    const bool is_torn = is_unended && line.find("\r{") == std::string::npos;
    if (!is_torn && line.find_first_not_of(" \t\r") != std::string::npos) has_foreign_lines_ = true;
  }

  void note_the_best(const Logs& summary) {
    if (const Value* step = summary.find("best_step")) best_step_ = step->integer();
  }

  void add(const RunManifest::Attempt& attempt) {
    if (!attempts_.empty() && attempts_.back().first_line == lines_) attempts_.pop_back();
    attempts_.push_back({lines_, attempt.start_time, attempt.resumed_step});
  }

  void keep_line_from(std::int64_t start, RecordKind kind) {
    std::deque<std::int64_t>& newest = newest_.at(static_cast<std::size_t>(kind));
    if (newest.size() == History::most_per_kind) newest.pop_front();
    newest.push_back(start);
    if (kept_.empty() || kept_.back().end != start) kept_.push_back({start, start});
    kept_.back().end = size_;
    ++lines_;
  }

  void copy_kept_lines(File& copy) const {
    constexpr std::int64_t piece = 1 << 20;
    const File old = File::open(file_);
    for (const auto& [start, end] : kept_) {
      for (std::int64_t at = start; at < end; at += piece) copy.write(old.read_text(at, std::min(piece, end - at)));
    }
    if (lacks_a_line_end_) copy.write("\n");
  }

  std::filesystem::path file_;
  std::int64_t size_ = 0;
  std::vector<Bytes> kept_;
  std::array<std::deque<std::int64_t>, record_kind_names.size()> newest_;  // Where those lines start.
  bool lacks_a_line_end_ = false;
  bool has_foreign_lines_ = false;
  std::int64_t lines_ = 0;
  std::int64_t last_step_ = 0;
  std::optional<std::int64_t> best_step_;
  std::vector<RunManifest::Attempt> attempts_;
  std::optional<double> seconds_since_the_save_;
};

}  // namespace torchtally::detail
