// The report of a million records; and the gain that a finding predicts for slow data, beside that of the fix.

#include <random>
#include <thread>

#include "support/files.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/read_ahead.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/report/html_report.hpp"

namespace tt = torchtally;
using tt::detail::steady_seconds;

namespace {

void report_of_a_million_records() {
  const support::TempDir folder;
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed)
  std::ofstream file{folder / "metrics.jsonl"};
  for (std::int64_t step = 1; step <= 1'000'000; ++step) {
    tt::Record record{tt::RecordKind::train, step, static_cast<double>(step)};
    for (int key = 0; key < 20; ++key) record.logs[fmt::format("figure_{}", key)] = std::normal_distribution{}(random);
    file << tt::detail::to_json_line(record) << '\n';
  }
  file.close();
  double start = steady_seconds();
  const std::size_t lines = support::read_lines(folder / "metrics.jsonl").size();
  const double reading = steady_seconds() - start;
  start = steady_seconds();
  const auto bytes = std::filesystem::file_size(tt::write_report(folder.path()));
  const double seconds = steady_seconds() - start;
  fmt::print("{} records of 20 keys: {:.2f} MB in {:.1f} s, {:.1f} times as long as reading their lines\n", lines,
             static_cast<double>(bytes) / 1e6, seconds, seconds / reading);
}

/// A batch takes 6 ms to fetch, and a step 10 ms of work.
tt::TrainOutput train(bool reads_ahead) {
  const auto fetch = [] {
    std::this_thread::sleep_for(std::chrono::milliseconds{6});
    return std::optional{0};
  };
  std::optional<tt::detail::ReadAhead<int>> ahead;
  if (reads_ahead) ahead.emplace(2, fetch);
  tt::Run run;
  run.begin();
  for (int step = 0; step < 200; ++step) {
    ahead ? ahead->next() : fetch();
    run.step_begin();
    for (const double end = steady_seconds() + 0.01; steady_seconds() < end;) continue;
    run.step_end();
  }
  return run.end();
}

}  // namespace

int main() {
  const tt::TrainOutput slow = train(false);
  const double predicted = slow.findings.at(0).gain_seconds.value();
  const double measured = slow.train_runtime - train(true).train_runtime;
  fmt::print("Slow data: {:.3f} s predicted, {:.3f} s gained by reading ahead, a ratio of {:.2f}\n", predicted,
             measured, predicted / measured);
  report_of_a_million_records();
}
