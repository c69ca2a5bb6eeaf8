// Real runs of finetune's demo: how often `torchtally compare` is wrong about them, and how well a trial predicts a
// job.

#include <fmt/format.h>

#include <cstdlib>
#include <list>
#include <string>

#include "support/child_process.hpp"
#include "support/files.hpp"
#include "support/paths.hpp"
#include "torchtally/core/read_train_output.hpp"

namespace {

namespace tt = torchtally;
constexpr int repeats = 8;

/// Gives the exit code. What the program prints goes to the file "said".
int call(const support::TempDir& dir, const char* program, const std::string& words) {
  const std::string line = fmt::format("cd '{}' && '{}' {} >said 2>&1", dir.path().string(),
                                       (support::build_dir() / "bin" / program).string(), words);
  return WEXITSTATUS(std::system(line.c_str()));  // NOLINT(bugprone-command-processor)
}

tt::TrainOutput finetune(const support::TempDir& dir, const std::string& name, const std::string& settings) {
  const auto config = support::source_dir() / "examples/finetune/demo/config.json";
  if (call(dir, "finetune", fmt::format("--config '{}' --output-dir {} {}", config.string(), name, settings)) != 0)
    throw std::runtime_error{support::read_file(dir / "said")};
  return tt::read_train_output(dir / name / "train_output.json");
}

/// As if each step had taken a quarter longer.
void copy_as_slower(const support::TempDir& dir, const std::string& name) {
  nlohmann::json output = nlohmann::json::parse(support::read_file(dir / name / "train_output.json"));
  for (const auto& figure : output.at("metrics").items()) {
    if (figure.key().starts_with("steady_") && figure.key().ends_with("_per_second"))
      figure.value() = figure.value().get<double>() / 1.25;
    if (figure.key() == "steady_runtime") figure.value() = figure.value().get<double>() * 1.25;
  }
  support::write_file(dir / ("slower_" + name) / "train_output.json", output.dump());
}

void compare_identical_runs(const char* title, int (*busy_loops_beside)(int run)) {
  const support::TempDir dir;
  fmt::print("{}\n  tokens/s:", title);
  for (int run = 0; run < repeats; ++run) {
    std::list<support::ChildProcess> loops;
    for (int loop = 0; loop < busy_loops_beside(run); ++loop) {
      loops.emplace_back([] {
        for (volatile bool goes_on = true; goes_on;) {
        }
      });
    }
    const tt::Logs summary = finetune(dir, fmt::format("run{}", run), "--set max_steps=100").metrics;
    fmt::print(" {:.0f} (+-{:.0f}%, {:.0f}% taken, {:.0f}% slowed)",
               summary.number("steady_tokens_per_second").value_or(0),
               100 * summary.number("steady_rate_margin").value_or(0),
               100 * summary.number("cpu_contention").value_or(0), 100 * summary.number("cpu_slowdown").value_or(0));
    copy_as_slower(dir, fmt::format("run{}", run));
  }
  for (const char* prefix : {"", "slower_"}) {
    int failed = 0;
    for (int pair = 0; pair < repeats * repeats; ++pair) {
      if (pair / repeats == pair % repeats) continue;
      const std::string runs = fmt::format("run{} {}run{}", pair / repeats, prefix, pair % repeats);
      failed += call(dir, "torchtally", "compare --fail-if-slower 5% " + runs) == 1 ? 1 : 0;
    }
    const int of_groups =
        call(dir, "torchtally", fmt::format("compare run[0-3] --against {}run[4-7] --fail-if-slower 5%", prefix));
    fmt::print("\n  {}: {} of {} pairs fail, and four against four {}",
               *prefix == 0 ? "as they are" : "25% longer steps", failed, repeats * (repeats - 1),
               of_groups == 1 ? "fail" : "pass");
  }
  fmt::print("\n");
}

void predict_from_a_tenth() {
  const std::string schedule = fmt::format(
      "--set eval_steps=25 --set save_steps=25 --set save_total_limit=1 "
      "--set 'validation_file={}'",
      (support::source_dir() / "README.md").string());
  fmt::print("A job of 500 steps, from a trial of 50\n");
  for (int round = 0; round < 5; ++round) {
    const support::TempDir dir;
    const tt::TrainOutput trial = finetune(dir, "trial", "--set max_steps=50 " + schedule);
    const auto predicted = trial.predict_runtime({.max_steps = 500, .eval_steps = 25, .save_steps = 25});
    if (!predicted) throw std::runtime_error{"the trial has no steady rate"};
    const tt::TrainOutput job = finetune(dir, "job", "--set max_steps=500 " + schedule);
    fmt::print(
        "  predicted {:.1f} s ({:.1f} to {:.1f}), real {:.1f} s, of which {:.1f} evaluating and {:.1f} saving: "
        "{:.3f}\n",
        predicted->seconds, predicted->low, predicted->high, job.train_runtime, job.time.evaluate, job.time.checkpoint,
        predicted->seconds / job.train_runtime);
  }
}

}  // namespace

int main() {
  compare_identical_runs("8 identical runs, alone", [](int /*run*/) { return 0; });
  compare_identical_runs("8 identical runs, beside 0, 1 or 2 busy loops in turn", [](int run) { return run % 3; });
  predict_from_a_tenth();
}
