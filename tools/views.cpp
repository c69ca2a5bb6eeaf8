#include "views.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <thread>
#include <utility>

#include "printing.hpp"
#include "torchtally/callbacks/detail/progress_line.hpp"
#include "torchtally/detail/folder/earlier_attempt.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/folder/train_output_file.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/report/detail/stored_run.hpp"
#include "torchtally/report/html_report.hpp"

namespace tool {
namespace {

namespace tt = torchtally;
namespace fs = std::filesystem;
using tt::detail::printable;
using tt::detail::StoredRun;

void print_summary(const StoredRun& run) {
  fmt::print("{} ({})\n\n{}\n", printable(run.name), run.status(), run.output);
}

/// The whole records in the last part of the file, so that a look costs the same however long the run is.
std::vector<tt::Record> last_records(const fs::path& folder) {
  std::ifstream file{folder / tt::detail::metrics_file_name, std::ios::binary | std::ios::ate};
  constexpr std::streamoff most_bytes = 4 << 20;
  file.seekg(std::max<std::streamoff>(0, std::streamoff{file.tellg()} - most_bytes));
  std::vector<tt::Record> records;
  for (std::string line; std::getline(file, line);) {
    // The first line and the last may be cut.
    if (auto record = tt::detail::record_in(line)) records.push_back(std::move(*record));
  }
  return records;
}

tt::detail::Progress progress_in(const fs::path& folder) {
  const auto manifest = tt::detail::usable_manifest(folder).value_or(tt::detail::RunManifest{});
  tt::detail::Progress progress{.max_steps = tt::detail::read_progress(folder, manifest).max_steps};
  const std::vector<tt::Record> records = last_records(folder);
  const tt::Record* first = nullptr;
  tt::detail::ShownKeys own_keys;
  for (const tt::Record& record : records) {
    progress.step = std::max(progress.step, record.step);
    if (record.kind == tt::RecordKind::eval && record.logs.contains("eval_loss"))
      progress.eval_loss = record.logs.number("eval_loss");
    if (record.kind == tt::RecordKind::train || record.kind == tt::RecordKind::eval)
      own_keys.see(record.kind, record.logs);
    if (record.kind != tt::RecordKind::train) continue;
    if (first == nullptr) first = &record;
    progress.loss = record.logs.number("loss");
    progress.tokens_per_second = record.logs.number("tokens_per_second");
    progress.mfu = record.logs.number("mfu");
    progress.memory_gib =
        record.logs.number(record.logs.contains("gpu_memory_peak_gib") ? "gpu_memory_peak_gib" : "cpu_memory_peak_gib");
    // Over wall time, and so with the evaluations and saves in between.
    if (record.time > first->time)
      progress.steps_per_second = static_cast<double>(record.step - first->step) / (record.time - first->time);
  }
  if (progress.steps_per_second > 0 && progress.max_steps >= progress.step) {
    progress.seconds_left = static_cast<double>(*progress.max_steps - progress.step) / *progress.steps_per_second;
  }
  progress.add_keys(own_keys);
  return progress;
}

}  // namespace

int report(const std::string& folder, const std::string& file) {
  fmt::print("{}\n", printable(tt::write_report(folder, file).string()));
  return 0;
}

int summary(const std::string& folder, bool as_json) {
  const StoredRun run = tt::detail::read_stored_run(folder);
  print_notes(run);
  if (as_json) {
    nlohmann::json json = tt::detail::to_json_without_history(run.output);
    json["status"] = run.status();
    print_ascii_json(json);
  } else {
    print_summary(run);
  }
  return 0;
}

int watch(const std::string& folder, double interval) {
  const fs::path path = tt::detail::run_folder_at(folder);
  const tt::detail::ProgressDisplay display{stdout};
  std::int64_t shown_step = -1;
  double next_full_look = 0;
  for (;; std::this_thread::sleep_for(std::chrono::duration<double>{interval})) {
    // Without a lock, the run is over or on another host. Telling which takes a full reading.
    if (!tt::detail::is_locked(path) && tt::detail::steady_seconds() >= next_full_look) {
      const StoredRun run = tt::detail::read_stored_run(path);
      if (!run.is_alive) {
        display.erase();
        print_notes(run);
        print_summary(run);
        return run.output.status && run.output.status != tt::RunStatus::failed ? 0 : 1;
      }
      next_full_look = tt::detail::steady_seconds() + 30;
    }
    const tt::detail::Progress progress = progress_in(path);
    if (progress.step != shown_step || display.is_in_place()) display.show(progress);
    shown_step = progress.step;
  }
}

}  // namespace tool
