// The one rule of the output folder: only what can be shown to be ours goes, and only when that is asked for.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <limits>

#include "support/logged_steps.hpp"
#include "support/refusal.hpp"
#include "torchtally/callbacks/trace.hpp"
#include "torchtally/core/read_train_output.hpp"
#include "torchtally/report/html_report.hpp"
#include "torchtally/trackers/csv.hpp"
#include "torchtally/trackers/prometheus.hpp"
#include "torchtally/trackers/tensorboard.hpp"

namespace folder_rule_tests {
namespace {

namespace tt = torchtally;
namespace fs = std::filesystem;
using nlohmann::json;
using support::check_refused;
using support::read_file;
using support::Script;
using support::Steps;
using support::TempDir;
using support::write_file;

/// Writes every kind of file that a run can write.
tt::TrainOutput train_with_everything(tt::TrainingArguments args, std::int64_t last, const json& state = {}) {
  args.logging_steps = 1;
  Script script;
  tt::Run run{args, script.environment()};
  run.add_tracker(tt::CsvTracker{});
  run.add_tracker(tt::TensorBoardTracker{});
  run.add_tracker(tt::PrometheusTracker{});
  run.add_callback(tt::Trace{{.first_step = 1}});
  run.add_callback(tt::HtmlReport{});
  if (!state.is_null()) run.load_state(state);
  run.begin();
  advance(script, run, last);
  return run.end();
}

std::vector<std::string> files_below(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator{folder}) {
    if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(folder).string());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

TEST_CASE("a finished run without a checkpoint is not started over, and no message advises that") {
  const TempDir folder;
  train_with_everything({.output_dir = folder.path()}, 3);
  if (GENERATE(false, true)) write_file(folder / "run_manifest.json", "");
  const std::string records = read_file(folder / "metrics.jsonl");
  const std::string plain =
      check_refused([&] { train_with_everything({.output_dir = folder.path()}, 2); }, {"another folder"});
  CHECK(plain.find("set ") == std::string::npos);
  const std::string resumed =
      check_refused([&] { train_with_everything({.output_dir = folder.path(), .resume_from_checkpoint = true}, 2); },
                    {"another folder"});
  CHECK(resumed.find("overwrite") == std::string::npos);
  CHECK(read_file(folder / "metrics.jsonl") == records);
  CHECK(tt::read_train_output(folder / "train_output.json").global_step == 3);

  train_with_everything({.output_dir = folder.path(), .overwrite_output_dir = true, .resume_from_checkpoint = true}, 2);
  CHECK(steps_in(folder) == Steps{1, 2});
}

TEST_CASE("someone else's files keep their names and bytes, and ours go beside them") {
  const TempDir folder;
  const std::vector<std::string> theirs{"metrics.csv", "metrics.prom", "report.html",
                                        "tensorboard/events.out.tfevents.1700000000.host", "trace.json"};
  for (const std::string& name : theirs) write_file(folder / name, "mine");
  train_with_everything({.output_dir = folder.path(), .resume_from_checkpoint = GENERATE(false, true)}, 3);
  for (const char* name : {"metrics.1.csv", "metrics.1.prom", "report.1.html", "trace.1.json"})
    CHECK(fs::exists(folder / name));

  write_file(folder / "checkpoint-500/model.bin", "mine");
  tt::Run run{{.output_dir = folder.path(), .overwrite_output_dir = true}, {.warn = [](const std::string&) {}}};
  run.begin();
  run.end();
  std::vector<std::string> expected{"checkpoint-500/model.bin", "metrics.jsonl", "run_manifest.json",
                                    "train_output.json"};
  expected.insert(expected.end(), theirs.begin(), theirs.end());
  std::ranges::sort(expected);
  CHECK(files_below(folder.path()) == expected);
  for (const std::string& name : theirs) CHECK(read_file(folder / name) == "mine");
}

TEST_CASE("someone else's file under a name that every run needs is refused, or kept under another name") {
  const TempDir folder;
  const fs::path name = GENERATE("metrics.jsonl", "train_output.json", "run_manifest.json");
  write_file(folder / name, R"({"loss": 1})");
  for (const bool resumes : {false, true}) {
    check_refused([&] { train_with_everything({.output_dir = folder.path(), .resume_from_checkpoint = resumes}, 1); },
                  {name.string()});
  }
  train_with_everything({.output_dir = folder.path(), .overwrite_output_dir = true}, 1);
  CHECK(read_file(folder / (name.stem().string() + ".1" + name.extension().string())) == R"({"loss": 1})");
}

TEST_CASE("a loop that saves by itself and goes back keeps its later records, and cannot mix the two branches") {
  const TempDir folder;
  std::vector<json> states;
  {
    Script script;
    tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}, script.environment()};
    run.begin();
    for (const std::int64_t step : {2, 4}) {
      advance(script, run, step);
      states.push_back(run.save_state());
      run.saved("mine");
    }
  }
  const std::string records = read_file(folder / "metrics.jsonl");
  train_with_everything({.output_dir = folder.path()}, 3, states[0]);
  CHECK(steps_in(folder) == Steps{1, 2, 3});
  CHECK(read_file(folder / "set-aside-1/metrics.jsonl") == records);
  check_refused([&] { train_with_everything({.output_dir = folder.path()}, 5, states[1]); }, {"step 4", "branch"});
}

TEST_CASE("the records are cut back before the first step, so the shortest attempt keeps its own") {
  const TempDir folder;
  Script script;
  json state;
  {
    tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}, script.environment()};
    run.begin();
    advance(script, run, 20'000);
    state = run.save_state();
    advance(script, run, 20'005);
  }
  tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}, script.environment()};
  run.load_state(state);
  run.begin();
  CHECK(support::read_lines(folder / "metrics.jsonl").size() == 20'000);
  advance(script, run, 20'001);
  run.end();
  CHECK(steps_in(folder).size() == 20'001);
}

TEST_CASE("lines that a resume cannot read are kept aside, with a warning") {
  const TempDir folder;
  tt::Run{{.output_dir = folder.path()}}.begin();
  const std::string record = R"({"kind":"train","step":1,"time":0.0})";
  const std::string content = GENERATE_COPY(record + "\nmy note\n", record + '\r' + record + '\r');
  write_file(folder / "metrics.jsonl", content);
  const tt::TrainOutput output =
      train_with_everything({.output_dir = folder.path(), .resume_from_checkpoint = true}, 1);
  CHECK(output.warnings.at(0).find("not records") != std::string::npos);
  CHECK(read_file(folder / "set-aside-1/metrics.jsonl") == content);
}

TEST_CASE("a long file keeps all its lines through a resume, and the history its newest records") {
  const TempDir folder;
  json state = tt::Run{}.save_state();
  state["totals"]["steps"] = 150'000;
  std::string lines;
  std::size_t kept = 0;
  for (int step = 1; step <= 150'010; ++step) {
    lines += fmt::format(R"({{"kind":"train","step":{},"time":0.0,"text":"{:200}"}})", step, step) + '\n';
    if (step == 149'999) kept = lines.size();
  }
  write_file(folder / "metrics.jsonl", lines);
  tt::Run run{{.output_dir = folder.path()}};
  run.load_state(state);
  run.begin();
  const bool is_same = read_file(folder / "metrics.jsonl") == lines.substr(0, kept);
  CHECK(is_same);
  const std::vector<tt::Record> history = run.output().log_history;
  REQUIRE(history.size() == 100'000);
  CHECK(history.front().logs.text("text") == fmt::format("{:200}", 50'000));
  CHECK(history.back().step == 149'999);
}

TEST_CASE("the largest max_steps and totals are read back") {
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  const TempDir folder;
  json state;
  for (const std::int64_t tokens : {most - 1, std::int64_t{1}}) {
    Script script;
    tt::Run run{{.output_dir = folder.path(), .max_steps = most, .logging_steps = 1}, script.environment()};
    if (!state.is_null()) run.load_state(state);
    run.begin();
    script.step(run, 1, 1, {.tokens = tokens, .tokens_with_padding = tokens});
    state = json::parse(run.save_state().dump());
    CHECK(run.end().warnings.empty());
  }
  CHECK(steps_in(folder) == Steps{1, 2});
  CHECK(tt::read_train_output(folder / "train_output.json").num_input_tokens_seen == most);
  CHECK_NOTHROW(tt::write_report(folder.path()));
}

}  // namespace folder_rule_tests
