#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/folder/metrics_reader.hpp"
#include "torchtally/detail/folder/progress.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/report/detail/curves.hpp"

namespace torchtally::detail {

/// What one pass over a metrics.jsonl of any length keeps.
struct StoredRecords {
  Curves curves{};
  /// In order, without the summary.
  std::vector<Record> newest{};
  std::optional<Record> summary{};
  std::vector<std::int64_t> evaluations{};
  /// The mean of `loss`, each window weighing its steps that were not empty.
  std::optional<double> training_loss{};
  bool is_cut_off = false;
  /// Why some of the file could not be read; else empty.
  std::string damage{};
};

/// The newest lines of each kind, as text: only those that are left at the end are worth making records of.
class NewestLines {
 public:
  explicit NewestLines(std::size_t per_kind) : per_kind_(per_kind) {}

  void add(RecordKind kind, std::string_view line, std::int64_t number) {
    auto& [lines, count] = by_kind_.at(static_cast<std::size_t>(kind));
    if (lines.size() < per_kind_) lines.emplace_back();
    Line& kept = lines[count % per_kind_];
    ++count;
    kept.number = number;
    kept.text = line;
  }

  [[nodiscard]] std::vector<Record> records() const {
    std::vector<const Line*> lines;
    for (const Ring& ring : by_kind_) {
      for (const Line& line : ring.lines) lines.push_back(&line);
    }
    std::sort(lines.begin(), lines.end(), [](const Line* a, const Line* b) { return a->number < b->number; });
    std::vector<Record> records;
    records.reserve(lines.size());
    for (const Line* line : lines) records.push_back(parse_record("torchtally", "", line->text, line->number));
    return records;
  }

 private:
  struct Line {
    std::int64_t number = 0;
    std::string text;
  };
  struct Ring {
    std::vector<Line> lines;
    std::size_t count = 0;
  };
  std::size_t per_kind_;
  std::array<Ring, record_kind_names.size()> by_kind_;
};

/// Turns the losses of windows back into the mean over their steps.
class LossMean {
 public:
  void add(const Record& record) {
    const std::optional<double> loss = record.logs.number("loss");
    const double full_steps = static_cast<double>(record.step) - record.logs.number("empty_steps").value_or(0);
    const double weight = full_steps - full_steps_;
    full_steps_ = full_steps;
    if (!loss || !is_above(weight, 0)) return;
    sum_ += *loss * weight;
    weight_ += weight;
  }

  [[nodiscard]] std::optional<double> mean() const {
    return weight_ > 0 ? std::optional{sum_ / weight_} : std::nullopt;
  }

 private:
  double full_steps_ = 0;
  double sum_ = 0;
  double weight_ = 0;
};

/// An error's message without the name in brackets that opens it.
inline std::string cause_of(const std::exception& error) {
  const std::string_view message = error.what();
  const std::size_t end = message.starts_with('[') ? message.find("] ") : std::string_view::npos;
  return std::string{end == std::string_view::npos ? message : message.substr(end + 2)};
}

/// Lines that hold no record are left out, since a report is wanted most after a crash.
inline StoredRecords read_stored_records(const std::filesystem::path& path, std::size_t newest_per_kind) {
  constexpr std::int64_t most_bad_lines = 10'000;
  StoredRecords stored;
  const std::string file = path.string();
  Record record;
  NewestLines newest{newest_per_kind};
  LossMean loss;
  const auto take = [&](std::string_view line, std::int64_t number) {
    read_record("torchtally", file, line, number, record);
    if (record.kind == RecordKind::summary) {
      stored.summary = record;
      return;
    }
    if (record.kind != RecordKind::system) stored.summary.reset();  // The run went on.
    if (record.kind == RecordKind::train) loss.add(record);
    if (record.kind == RecordKind::eval) add_mark(stored.evaluations, record.step);
    stored.curves.add(record);
    newest.add(record.kind, line, number);
  };
  std::int64_t bad_lines = 0;
  std::string first_fault;
  try {
    stored.is_cut_off = for_each_metrics_line("torchtally", path, [&](std::string_view line, std::int64_t number) {
      try {
        take(line, number);
      } catch (const InputError& error) {
        ++bad_lines;
        if (bad_lines == 1) first_fault = cause_of(error);
        if (bad_lines > most_bad_lines) {
          fail("torchtally", "more than {} lines hold no record, the first being {}", most_bad_lines, first_fault);
        }
      }
    });
    if (bad_lines == 1) stored.damage = "A line that holds no record is left out: " + first_fault;
    if (bad_lines > 1) {
      stored.damage = fmt::format("{} lines that hold no record are left out. The first: {}", bad_lines, first_fault);
    }
  } catch (const InputError& error) {
    stored.damage = "The records could not be read to their end: " + cause_of(error);
  }
  stored.newest = newest.records();
  stored.training_loss = loss.mean();
  return stored;
}

}  // namespace torchtally::detail
