#include "views.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <fstream>
#include <string_view>
#include <thread>
#include <utility>

#include "torchtally/callbacks/detail/progress_line.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/earlier_attempt.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/folder/train_output_file.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/report/detail/comparison.hpp"
#include "torchtally/report/detail/page.hpp"
#include "torchtally/report/detail/stored_run.hpp"
#include "torchtally/report/html_report.hpp"

namespace tool {
namespace {

namespace tt = torchtally;
namespace fs = std::filesystem;
using tt::detail::printable;
using tt::detail::StoredRun;
using tt::detail::TextRows;

void print_notes(const StoredRun& run) {
  for (const std::string& note : run.notes) fmt::print(stderr, "{}: {}\n", printable(run.name), printable(note));
}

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
  for (const tt::Record& record : records) {
    progress.step = std::max(progress.step, record.step);
    if (record.kind == tt::RecordKind::eval) progress.eval_loss = record.logs.number("eval_loss");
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
  return progress;
}

double fraction_from(const std::string& given) {
  std::string_view text = given;
  if (text.ends_with('%')) text.remove_suffix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  double percent = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), percent);
  // A bare 0.05 could be meant either way.
  const bool is_unclear = !given.ends_with('%') && percent > 0 && percent < 1;
  if (error != std::errc{} || end != text.data() + text.size() || !(percent >= 0 && percent <= 100) || is_unclear) {
    tt::detail::fail("torchtally", "--fail-if-slower needs a percentage from 0 to 100, such as 5%, got '{}'",
                     printable(given));
  }
  return percent / 100;
}

/// In columns of a terminal, as fmt estimates them.
std::size_t width_of(const std::string& text) {
  const std::size_t ample = 2 * text.size();
  return ample - (fmt::formatted_size("{:<{}}", text, ample) - text.size());
}

std::string table_text(TextRows rows) {
  std::vector<std::size_t> widths;
  for (auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      constexpr std::size_t widest = 48;  // A longer cell pushes its own row aside, and no other.
      widths[i] = std::max(widths[i], std::min(width_of(row[i]), widest));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      text += i + 1 < row.size() ? fmt::format("{:<{}}   ", row[i], widths[i]) : row[i];
    text += '\n';
  }
  return text;
}

std::vector<StoredRun> read_runs(const std::vector<std::string>& folders) {
  std::vector<StoredRun> runs;
  std::vector<std::string> names;
  for (const std::string& folder : folders) {
    StoredRun& run = runs.emplace_back(tt::detail::read_stored_run(folder));
    run.output.log_history = {};
    names.push_back(run.name);
    print_notes(run);
  }
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (std::ranges::count(names, names[i]) > 1) runs[i].name = folders[i];
  }
  return runs;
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
    // In ASCII, so that no character of a user's is a control code to a terminal.
    fmt::print("{}\n", json.dump(2, ' ', true, nlohmann::json::error_handler_t::replace));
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

int compare(const CompareArguments& arguments) {
  const double most_slower = arguments.fail_if_slower ? fraction_from(*arguments.fail_if_slower) : 0;
  if (arguments.folders.size() < 2) tt::detail::fail("torchtally", "compare needs at least two runs, got one");
  const std::vector<StoredRun> runs = read_runs(arguments.folders);
  const TextRows figures = tt::detail::compared_figures(runs);
  const TextRows differences = tt::detail::differing_settings(runs);

  TextRows rows{{""}};
  for (const StoredRun& run : runs) rows[0].push_back(run.name);
  rows.insert(rows.end(), figures.begin(), figures.end());
  rows.insert(rows.end(), {{}, {differences.empty() ? "No setting differs." : "Settings that differ:"}});
  rows.insert(rows.end(), differences.begin(), differences.end());
  std::string text = table_text(rows);

  std::vector<std::pair<bool, std::string>> verdicts;
  for (std::size_t i = 1; arguments.fail_if_slower && i < runs.size(); ++i) {
    const auto& [passes, reason] = verdicts.emplace_back(tt::detail::speed_verdict(runs[0], runs[i], most_slower));
    text += fmt::format("{}{}: {}\n", i == 1 ? "\n" : "", passes ? "ok" : "FAILED", printable(reason));
  }
  fmt::print("{}", text);
  if (!arguments.html.empty()) {
    nlohmann::json data{{"title", fmt::format("{} runs compared", runs.size())}};
    data["figures"] = figures;
    data["differences"] = differences;
    data["verdicts"] = verdicts;
    tt::detail::write_page(arguments.html, runs, std::move(data), text);
    fmt::print("\n{}\n", printable(arguments.html));
  }
  return std::ranges::all_of(verdicts, [](const auto& verdict) { return verdict.first; }) ? 0 : 1;
}

}  // namespace tool
