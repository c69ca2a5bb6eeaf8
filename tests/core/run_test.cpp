// A run's course: hooks, records, files and failure.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <limits>

#include "support/files.hpp"
#include "support/refusal.hpp"
#include "support/scripted_run.hpp"

#include "torchtally/detail/delivery/history.hpp"
#include "torchtally/detail/support/json.hpp"

namespace run_tests {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using support::records_of;
using support::Script;

using support::HookRecorder;
using support::KeepingTracker;

namespace {

struct Trouble {
  int code;
};

tt::TrainOutput run_steps(const tt::TrainingArguments& args, int steps) {
  Script script;
  tt::Run run{args, script.environment()};
  run.begin();
  for (int i = 0; i < steps; ++i) script.step(run, 1, 2.0);
  return run.end();
}

}  // namespace

TEST_CASE("hooks fire in order") {
  tt::Run run{{.logging_steps = 1, .eval_steps = 1, .save_steps = 1}};
  const auto& hooks = run.add_callback(HookRecorder{});
  run.on_save([](tt::Context& ctx) { CHECK(ctx.checkpoint() == "there"); });
  run.begin();
  run.epoch_begin();
  run.step_begin();
  run.substep_end(1.0);
  run.pre_optimizer_step();
  run.optimizer_step();
  run.step_end(1.0);
  if (run.should_evaluate()) run.log_evaluation({{"eval_loss", 1.0}});
  if (run.should_save()) run.saved("there");
  run.epoch_end();
  run.end();
  CHECK(hooks.events ==
        "train_begin epoch_begin step_begin substep_end pre_optimizer_step optimizer_step step_end log evaluate save "
        "epoch_end summary train_end");
}

TEST_CASE("a hook fires however it is overridden") {
  class Private : public tt::Callback {
   public:
    int calls = 0;

   private:
    void on_step_end(tt::Context& ctx) override {  // NOLINT(misc-override-with-different-visibility)
      Callback::on_step_end(ctx);
      ++calls;
    }
  };
  struct Inheriting : Private {};
  tt::Run run;
  const auto& by_value = run.add_callback(Inheriting{});
  const auto behind_base = std::make_shared<Private>();
  run.add_callback(std::shared_ptr<tt::Callback>{behind_base});
  run.on_step_end([only_moves = std::make_unique<int>()](tt::Context& ctx) { ctx.logs["calls"] = ++*only_moves; });
  run.begin();
  for (int i = 0; i < 2; ++i) {
    run.step_begin();
    run.step_end();
  }
  CHECK(records_of(run.end()).at(0).logs.number("calls") == 2);
  CHECK(by_value.calls == 2);
  CHECK(behind_base->calls == 2);
}

TEST_CASE("a tracker sees what callbacks add, whichever was registered first") {
  tt::Run run{{.logging_steps = 1}};
  const auto tracker = std::make_shared<KeepingTracker>();
  const bool tracker_first = GENERATE(true, false);
  if (tracker_first) run.add_tracker(tracker);
  run.on_log([](tt::Context& ctx) { ctx.logs["mfu"] = 0.4; });
  if (!tracker_first) run.add_tracker(tracker);
  run.begin();
  for (int i = 0; i < 3; ++i) Script{}.step(run, 1, 1.0);
  const tt::TrainOutput output = run.end();
  for (std::size_t i = 0; i < 3; ++i) {
    CHECK(tracker->records.at(i).logs.number("mfu") == 0.4);
    CHECK(output.log_history.at(i).logs.number("mfu") == 0.4);
  }
}

TEST_CASE("no record is lost at the end") {
  const support::TempDir folder;
  tt::Run run{{.output_dir = folder / "run", .logging_steps = 1}};
  const auto& tracker = run.add_tracker(KeepingTracker{});
  run.begin();
  for (int i = 0; i < 25; ++i) Script{}.step(run, 1, 1.0);
  run.end();
  CHECK(tracker.flushed == 26);
  CHECK(tracker.records.back().kind == tt::RecordKind::summary);
  CHECK(tracker.statuses == std::vector{tt::RunStatus::finished});
  CHECK(support::read_lines(folder / "run/metrics.jsonl").size() == 26);

  const auto steps = records_of(run_steps({.logging_steps = 10}, 25));
  REQUIRE(steps.size() == 3);
  CHECK(steps.back().step == 25);
  CHECK(records_of(run_steps({.logging_strategy = tt::IntervalStrategy::no}, 25)).empty());
}

TEST_CASE("each write joins the record that it is meant for") {
  tt::Run run{{.logging_steps = 2}};
  run.on_evaluate([](tt::Context& ctx) { ctx.logs["eval_twice"] = 2 * figure(ctx.logs, "eval_loss"); });
  run.on_train_end([](tt::Context& ctx) { ctx.logs["last_word"] = "bye"; });
  run.begin();
  run.logs()["early"] = 1;
  Script{}.step(run, 1, 1.0);
  run.log_evaluation({{"eval_loss", 3.0}});
  Script{}.step(run, 1, 1.0);
  run.logs()["late"] = 1;
  const tt::TrainOutput output = run.end();
  REQUIRE(output.log_history.size() == 3);
  CHECK(nlohmann::json(output.log_history[0].logs) == nlohmann::json{{"eval_loss", 3}, {"eval_twice", 6}});
  CHECK(output.log_history[1].logs.contains("early"));
  CHECK_FALSE(output.metrics.contains("early"));
  CHECK(output.metrics.contains("late"));
  CHECK(output.log_history[2].logs.text("last_word") == "bye");
}

TEST_CASE("requests reach the loop once") {
  struct Impatient : tt::Callback {
    void on_step_end(tt::Context& ctx) override {
      ctx.control.should_log = ctx.control.should_stop = ctx.state.global_step == 3;
    }
    void on_epoch_begin(tt::Context& ctx) override { ctx.control.should_save = true; }
    [[nodiscard]] std::string name() const override { return "Impatient"; }
  };
  tt::Run run{{.max_steps = 10, .eval_steps = 2}};
  run.add_callback(Impatient{});
  run.begin();
  run.epoch_begin();
  std::string seen;
  while (!run.should_stop()) {
    Script{}.step(run, 1, 1.0);
    seen += run.should_save() ? "s" : "-";
    seen += run.should_evaluate() ? "e " : "- ";
  }
  CHECK(seen == "s- -e -- ");
  CHECK(run.output().log_history.size() == 1);
  CHECK(run.end().stop_reason == "stopped by Impatient");
  CHECK(run_steps({.max_steps = 2}, 2).stop_reason == "max_steps");
  CHECK(run_steps({}, 2).stop_reason == "completed");
}

TEST_CASE("epochs are whole unless their length is known") {
  const bool known = GENERATE(true, false);
  tt::Run run{{.steps_per_epoch = known ? std::optional<std::int64_t>{2} : std::nullopt, .logging_steps = 1}};
  run.begin();
  for (int epoch = 0; epoch < 2; ++epoch) {
    run.epoch_begin();
    for (int i = 0; i < 2; ++i) Script{}.step(run, 1, 1.0);
    run.epoch_end();
  }
  std::vector<double> epochs;
  for (const auto& record : run.end().log_history) epochs.push_back(figure(record.logs, "epoch"));
  CHECK(epochs == (known ? std::vector<double>{0.5, 1, 1.5, 2, 2} : std::vector<double>{0, 0, 1, 1, 2}));
}

TEST_CASE("every line of the files is strict JSON, whatever was logged") {
  const support::TempDir folder;
  const double infinity = std::numeric_limits<double>::infinity();
  tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}};
  run.begin();
  for (const double loss : {1.5, std::nan(""), infinity, -infinity}) {
    run.logs()["quote \" é\n"] = "line\nbreak \x1b[31m \xff";
    Script{}.step(run, 1, loss);
  }
  run.logs()["\x1b[2J"] = "\x1b[31m";
  const tt::TrainOutput output = run.end();
  const auto lines = support::read_lines(folder / "metrics.jsonl");
  REQUIRE(lines.size() == 5);
  const nlohmann::json expected{1.5, "NaN", "Infinity", "-Infinity"};
  for (std::size_t i = 0; i < 4; ++i) {
    const auto record = nlohmann::json::parse(lines[i]);
    CHECK(record.at("loss") == expected[i]);
    CHECK(record.at("quote \" é\n") == "line\nbreak \x1b[31m \uFFFD");
    CHECK(lines[i].starts_with(fmt::format(R"({{"kind":"train","step":{},"time":)", i + 1)));
  }
  const auto written = nlohmann::json::parse(support::read_file(folder / "train_output.json"));
  CHECK(written == nlohmann::json::parse(tt::detail::dump(output)));
  CHECK(written.at("training_loss") == "NaN");
  CHECK(written.at("time").size() == 6);
  CHECK(fmt::format("{}", output).find('\x1b') == std::string::npos);
}

TEST_CASE("a folder that holds another run is refused, unless it is to be overwritten") {
  const support::TempDir folder;
  support::write_file(folder / "notes.txt", "mine");
  run_steps({.output_dir = folder.path(), .logging_steps = 1}, 3);
  const std::string before = support::read_file(folder / "metrics.jsonl");
  support::check_refused([&] { run_steps({.output_dir = folder.path()}, 1); },
                         {folder.path().string(), "overwrite_output_dir"});
  CHECK(support::read_file(folder / "metrics.jsonl") == before);

  run_steps({.output_dir = folder.path(), .overwrite_output_dir = true}, 1);
  CHECK(support::read_lines(folder / "metrics.jsonl").size() == 2);
  CHECK(support::read_file(folder / "notes.txt") == "mine");
  support::check_refused([&] { run_steps({.output_dir = folder / "notes.txt"}, 1); }, {"notes.txt", "is a file"});
  CHECK_THROWS_AS(run_steps({.output_dir = folder / "notes.txt/below"}, 1), tt::IoError);
}

TEST_CASE("an exception in a hook reaches the caller unchanged, after the records so far are written") {
  const support::TempDir folder;
  Script script;
  tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}, script.environment()};
  const auto& tracker = run.add_tracker(KeepingTracker{});
  const auto throw_at_three = [](tt::Context& ctx) {
    if (ctx.state.global_step == 3) throw Trouble{7};  // NOLINT(bugprone-std-exception-baseclass)
  };
  GENERATE(true, false) ? run.on_step_end(throw_at_three) : run.on_log(throw_at_three);
  run.on_exception([](tt::Context&, const std::exception_ptr&) { throw std::runtime_error{"and another"}; });
  const auto& hooks = run.add_callback(HookRecorder{});
  run.begin();
  try {
    for (int i = 0; i < 10; ++i) script.step(run, 1, 2.0);
    FAIL("nothing was thrown");
  } catch (const Trouble& trouble) {
    CHECK(trouble.code == 7);
  }
  CHECK(hooks.events.ends_with(" exception"));
  CHECK(tracker.flushed == 2);
  CHECK(tracker.statuses == std::vector{tt::RunStatus::failed});
  CHECK(support::read_lines(folder / "metrics.jsonl").size() == 2);
  CHECK(run.output().global_step == 3);
  CHECK(run.output().train_runtime == 3);
  CHECK(run.end().stop_reason.starts_with("exception"));
  CHECK_THAT(script.warnings.at(0), ContainsSubstring("and another"));
  CHECK_THROWS_AS(run.step_begin(), std::logic_error);
}

TEST_CASE("a run that is dropped calls no hooks, and marks its trackers failed") {
  const auto tracker = std::make_shared<KeepingTracker>();
  const auto hooks = std::make_shared<HookRecorder>();
  std::optional<tt::TimeScope> outliving;
  {
    tt::Run run{{.logging_steps = 1}};
    run.add_tracker(tracker);
    run.add_callback(hooks);
    run.begin();
    Script{}.step(run, 1, 1.0);
    outliving.emplace(run.time("work"));
    run.step_begin();
  }
  CHECK(hooks->events == "train_begin step_begin step_end log step_begin");
  CHECK(tracker->flushed == 1);
  CHECK(tracker->statuses == std::vector{tt::RunStatus::failed});
}

TEST_CASE("calls out of order say what to do") {
  tt::Run run;
  HookRecorder derived;
  support::check_refused([&] { run.add_callback(static_cast<tt::Callback&>(derived)); }, {"slice", "HookRecorder"});
  support::check_refused([&] { run.add_callback(std::shared_ptr<tt::Callback>{}); }, {"null"});
  CHECK_THROWS_WITH(run.step_begin(), ContainsSubstring("before begin()"));
  run.begin();
  CHECK_THROWS_WITH(run.begin(), ContainsSubstring("after begin()"));
  CHECK_THROWS_WITH(run.add_callback(derived), ContainsSubstring("before training begins"));
  CHECK_THROWS_WITH(run.step_end(1.0), ContainsSubstring("call step_begin() first"));
  run.step_begin();
  CHECK_THROWS_WITH(run.step_begin(), ContainsSubstring("call step_end() first"));
  CHECK(run.end().global_step == 0);
}

TEST_CASE("hooks reach attached objects by type") {
  tt::Run run;
  int borrowed = 1;
  run.attach(borrowed);
  run.attach(std::string{"owned"});
  ++run.context().get<int>();
  CHECK(borrowed == 2);
  CHECK(run.context().get<const std::string>() == "owned");
  CHECK(run.context().find<double>() == nullptr);
  CHECK_THROWS_WITH(run.context().get<double>(), ContainsSubstring("no double is attached"));
}

TEST_CASE("the history keeps the newest records of each kind, in order") {
  tt::detail::History history;
  const auto add = [&](tt::RecordKind kind, std::int64_t step) {
    history.add(std::make_shared<tt::Record>(tt::Record{.kind = kind, .step = step}));
  };
  add(tt::RecordKind::train, 0);
  for (int step = 1; step <= 100'005; ++step) add(tt::RecordKind::system, step);
  add(tt::RecordKind::eval, -1);
  const auto all = history.all();
  REQUIRE(all.size() == 100'002);
  CHECK(all[0]->step == 0);
  CHECK(all[1]->step == 6);
  CHECK(all.back()->step == -1);
}

}  // namespace run_tests
