// The CPU time of a resume in a folder that has a week of one-second samples, beside that of only reading the file.

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <ctime>
#include <fstream>
#include <random>
#include <string>

#include "support/files.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/detail/folder/metrics_reader.hpp"
#include "torchtally/trackers/csv.hpp"
#include "torchtally/trackers/tensorboard.hpp"

namespace {

namespace tt = torchtally;

constexpr std::int64_t week = 604'800;
constexpr int keys = 25;

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

void add_trackers(tt::Run& run, bool has_trackers) {
  if (!has_trackers) return;
  run.add_tracker(tt::CsvTracker{});
  run.add_tracker(tt::TensorBoardTracker{});
}

/// A step and a sample each second. The run dies a minute after its last save, whose state this gives.
nlohmann::json train_for_a_week(const tt::TrainingArguments& args, bool has_trackers) {
  double now = 0;
  tt::Run run{args, {.clock = [&] { return now; }}};
  add_trackers(run, has_trackers);
  run.begin();
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed)
  const auto start = std::chrono::steady_clock::now();
  nlohmann::json state;
  for (std::int64_t second = 1; second <= week; ++second) {
    run.step_begin();
    now += 1;
    run.step_end(1.0, {.samples = 8});
    tt::Logs sample;
    for (int key = 0; key < keys; ++key)
      sample[fmt::format("system_figure_{}", key)] = std::generate_canonical<double, 53>(random);
    run.context().system_feed()->publish(std::move(sample), start + std::chrono::seconds{second});
    if (second == week - 60) state = run.save_state();
  }
  return state;
}

}  // namespace

int main() {
  for (const bool has_trackers : {false, true}) {
    const support::TempDir folder;
    const tt::TrainingArguments args{.output_dir = folder.path(), .tracker_close_timeout = 600};
    const nlohmann::json state = train_for_a_week(args, has_trackers);

    double began = cpu_seconds();
    std::int64_t lines = 0;
    tt::detail::for_each_record("benchmark", folder / "metrics.jsonl",
                                [&](const tt::Record&, std::int64_t) { ++lines; });
    const double reading = cpu_seconds() - began;

    began = cpu_seconds();
    {
      tt::Run run{args};
      add_trackers(run, has_trackers);
      run.load_state(state);
      run.begin();
    }
    const double resuming = cpu_seconds() - began;
    fmt::print("{} lines of {} keys{}: a resume takes {:.2f} s of CPU, {:.2f} times the {:.2f} s of reading them\n",
               lines, keys, has_trackers ? ", with CSV and TensorBoard" : "", resuming, resuming / reading, reading);
  }
}
