#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "torchtally/core/json.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/batch_tracker.hpp"

namespace torchtally {

/// The options of a CsvTracker.
struct CsvOptions {
  /// The file to write; missing folders are created. If it is empty, the file is metrics.csv in `output_dir`.
  std::filesystem::path path{};
};

/// Writes a run as a table, with one row for each record: `kind`, `step`, `time`, and a column for each logged key.
///
///     trainer.add_tracker(tt::CsvTracker{{.path = "losses.csv"}});
///
/// A new key rewrites the file with one more column. A resumed run drops the rows made after its save. Another run's
/// file at the path is moved to NAME.1.csv, with a warning. Text that a spreadsheet would run as a formula gets an
/// apostrophe before it.
class CsvTracker : public detail::BatchTracker {
 public:
  /// The file is first touched when the run begins. A path that cannot be used is then a warning of the run.
  explicit CsvTracker(CsvOptions options = {});

  /// Gives "csv", the tracker's name in config files and warnings.
  [[nodiscard]] std::string name() const override { return "csv"; }
  /// Local and buffered: when the queue is full, training waits and no record is dropped.
  [[nodiscard]] Delivery delivery() const override;

 private:
  void open() override;
  void send(std::span<const Record> records) override;

  std::size_t column_of(const std::string& key);
  template <class Keep>
  void rewrite(const Keep& keep);

  CsvOptions options_;
  std::filesystem::path path_;
  std::optional<std::uintmax_t> whole_size_;  // For append_whole().
  std::vector<std::string> header_;
  std::unordered_map<std::string, std::size_t> columns_;
  std::size_t columns_written_ = 0;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/trackers/csv.ipp"
#endif
