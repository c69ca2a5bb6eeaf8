// StopOnSignal, TimeBudget, Watchdog and EarlyStopping.

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <condition_variable>
#include <csignal>
#include <future>
#include <mutex>
#include <thread>

#include "support/child_process.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/early_stopping.hpp"
#include "torchtally/callbacks/stop_on_signal.hpp"
#include "torchtally/callbacks/time_budget.hpp"
#include "torchtally/callbacks/watchdog.hpp"

namespace stopping_tests {
namespace {

namespace tt = torchtally;
using nlohmann::json;
using support::check_refused;
using support::Script;
using Statuses = std::vector<tt::RunStatus>;

void send(int signal) { REQUIRE(std::raise(signal) == 0); }

/// The exit code of a child process that does this, or minus the signal that ends it.
int status_after(const std::function<void()>& action) { return support::ChildProcess{action}.wait(); }

/// Gives the output of one evaluation a step, with these values under `key`.
tt::TrainOutput evaluate(tt::EarlyStoppingOptions options, const std::vector<double>& values,
                         const std::string& key = "eval_loss", tt::TrainingArguments args = {}) {
  Script script;
  tt::Run run{std::move(args), script.environment()};
  run.add_callback(tt::EarlyStopping{std::move(options)});
  run.begin();
  for (const double value : values) {
    script.step(run, 1, 1);
    run.log_evaluation({{key, value}});
    if (run.should_stop()) break;
  }
  return run.end();
}

}  // namespace

TEST_CASE("a signal at step 3 of 10 finishes the step, saves, and closes trackers as killed") {
  const auto [number, name] = GENERATE(
      table<int, std::string>({{SIGTERM, "SIGTERM"}, {SIGINT, "SIGINT"}, {SIGUSR1, "SIGUSR1"}, {SIGHUP, "SIGHUP"}}));
  static_cast<void>(std::signal(SIGHUP, SIG_DFL));  // The tests may run under nohup.
  const support::TempDir folder;
  Script script;
  const tt::TrainingArguments args{.output_dir = folder.path(), .max_steps = 10, .logging_steps = 2};
  const tt::StopOnSignal signals;
  json state;
  int saves = 0;
  const auto train = [&](int signal, tt::RunStatus status) {
    tt::Run run{args, script.environment()};
    run.add_callback(signals);
    const auto& tracker = run.add_tracker(support::KeepingTracker{});
    if (!state.is_null()) run.load_state(state);
    run.begin();
    while (!run.should_stop()) {
      run.step_begin();
      if (run.state().global_step == 2) send(signal);
      run.step_end(static_cast<double>(run.state().global_step + 1));
      if (!run.should_save()) continue;
      state = run.save_state();
      run.saved("checkpoint-3");
      ++saves;
    }
    run.epoch_end();
    CHECK_FALSE(run.should_save());
    tt::TrainOutput output = run.end();
    CHECK(tracker.statuses == Statuses{status});
    return output;
  };

  const tt::TrainOutput stopped = train(number, tt::RunStatus::killed);
  CHECK(stopped.global_step == 3);
  CHECK(stopped.stop_reason == "signal " + name);
  CHECK(signals.received() == number);
  CHECK(saves == 1);
  CHECK(support::records_of(stopped).size() == 1);

  const tt::TrainOutput resumed = train(0, tt::RunStatus::finished);
  CHECK(resumed.stop_reason == "max_steps");
  CHECK_FALSE(signals.received());
  CHECK(resumed.metrics.number("lost_time") == 0);
  std::vector<double> curve;
  for (const auto& record : support::records_of(resumed)) curve.push_back(support::figure(record.logs, "loss"));
  CHECK(curve == std::vector{1.5, 3.5, 5.5, 7.5, 9.5});
}

TEST_CASE("with no output_dir a signal asks for no save, and the last steps are logged") {
  Script script;
  tt::Run run{{}, script.environment()};
  run.add_callback(tt::StopOnSignal{});
  run.begin();
  send(SIGTERM);
  send(SIGTERM);
  script.step(run, 1, 2);
  CHECK(run.should_stop());
  CHECK_FALSE(run.should_save());
  CHECK(support::records_of(run.end()).size() == 1);
}

TEST_CASE("a SIGHUP that is ignored, as under nohup, stops nothing") {
  const auto original = std::signal(SIGHUP, SIG_IGN);
  Script script;
  tt::Run run{{}, script.environment()};
  run.add_callback(tt::StopOnSignal{});
  run.begin();
  send(SIGHUP);
  script.step(run, 1, 2);
  CHECK_FALSE(run.should_stop());
  run.end();
  CHECK(std::signal(SIGHUP, original) == SIG_IGN);
}

TEST_CASE("the previous handlers come back, however the run ends") {
  static std::atomic<int> calls;
  calls = 0;
  const auto original = std::signal(SIGUSR1, [](int /*number*/) { ++calls; });
  const auto signals = std::make_shared<tt::StopOnSignal>();
  const auto begun = [&](const std::shared_ptr<tt::StopOnSignal>& callback) {
    auto run = std::make_unique<tt::Run>();
    run->add_callback(callback);
    run->begin();
    return run;
  };
  auto run = begun(signals);
  auto overlapping = begun(std::make_shared<tt::StopOnSignal>());
  SECTION("ended") { run->end(); }
  SECTION("failed") { run->fail(nullptr); }
  SECTION("dropped") { run.reset(); }
  send(SIGUSR1);
  CHECK(calls == 0);
  overlapping.reset();
  send(SIGUSR1);
  CHECK(calls == 1);
  static_cast<void>(std::signal(SIGUSR1, original));
}

TEST_CASE("a second SIGINT ends the process, and so does a first signal in a forked child") {
  const auto interrupt = [](int times) {
    tt::Run run;
    run.add_callback(tt::StopOnSignal{});
    run.begin();
    for (int i = 0; i < times; ++i) static_cast<void>(std::raise(SIGINT));
  };
  CHECK(status_after([&] { interrupt(1), interrupt(1); }) == 0);
  CHECK(status_after([&] { interrupt(2); }) == -SIGINT);

  tt::Run run;
  run.add_callback(tt::StopOnSignal{});
  run.begin();
  CHECK(status_after([] { static_cast<void>(std::raise(SIGTERM)); }) == -SIGTERM);
}

TEST_CASE("a time budget stops with a save before its end, and not much sooner") {
  for (int budget = 40; budget <= 140; ++budget) {
    CAPTURE(budget);
    const support::TempDir folder;
    Script script;
    tt::Run run{{.output_dir = folder.path(), .eval_steps = 3, .save_steps = 4}, script.environment()};
    run.add_callback(tt::TimeBudget{{.seconds = budget, .margin = 1}});
    run.begin();
    double written_at = 0;  // Each save takes 9 seconds, 8 of them in the background.
    const auto wait = [&] { script.now = std::max(script.now, written_at); };
    while (!run.should_stop()) {
      script.step(run, run.state().global_step % 2 == 0 ? 3 : 2, 1);
      if (run.should_evaluate()) {
        script.now += 5;
        run.log_evaluation({});
      }
      if (!run.should_save()) continue;
      wait();
      written_at = script.now + 9;
      script.now += 1;
      run.saved("checkpoint", wait);
    }
    wait();
    const tt::TrainOutput output = run.end();
    CHECK(output.stop_reason == "time budget");
    CHECK(run.context().control.killed);
    CHECK(run.state().last_checkpoint_step == output.global_step);
    CHECK(output.train_runtime <= budget - 1);
    CHECK(output.train_runtime > budget - 1 - (3 + 5 + 9));
  }
}

TEST_CASE("a deadline that has passed allows one step, and a run that is done is not killed") {
  const auto reason = [](std::int64_t max_steps) {
    Script script;
    tt::Run run{{.max_steps = max_steps}, script.environment()};
    run.add_callback(tt::TimeBudget{{.seconds = 1000, .deadline = 1.5e9}});
    run.begin();
    script.step(run, 1, 1);
    return run.end().stop_reason;
  };
  CHECK(reason(2) == "time budget");
  CHECK(reason(1) == "max_steps");
  check_refused([] { tt::TimeBudget{{}}; }, {"seconds or a deadline"});
  check_refused([] { tt::TimeBudget{{.deadline = 3600}}; }, {"Unix seconds", "3600"});
  check_refused([] { tt::TimeBudget{{.seconds = 1, .margin = -1}}; }, {"margin"});
}

TEST_CASE("the watchdog names each phase that hangs") {
  std::mutex mutex;
  std::condition_variable changed;
  tt::Activity last;
  const auto note = [&](const tt::Activity& hung) {
    const std::scoped_lock lock{mutex};
    last = hung;
    changed.notify_all();
  };
  const auto hang_in = [&](const std::string& phase) {
    std::unique_lock lock{mutex};
    CHECK(changed.wait_for(lock, std::chrono::seconds{30}, [&] { return last.phase == phase; }));
    return last.step;
  };
  tt::Run run{{}, {.warn = [](const std::string& /*message*/) {}}};
  run.add_callback(tt::Watchdog{{.timeout = 0.02, .on_hang = note}});
  run.on_step_end([&](tt::Context& /*ctx*/) { hang_in("callbacks.on_step_end lambda"); });
  run.begin();
  CHECK(hang_in("data") == 0);
  run.step_begin();
  {
    const auto scope = run.time(tt::StepPart::backward);
    hang_in("step.backward");
  }
  run.step_end();
  const auto scope = run.time("rollout");
  CHECK(hang_in("rollout") == 1);
  CHECK(std::ranges::count(run.end().warnings,
                           "[Watchdog] the phase 'rollout' has not moved for 0.02 s, with 1 steps done") == 1);
  check_refused([] { tt::Watchdog{{.timeout = 0}}; }, {"timeout"});
}

TEST_CASE("the watchdog's report gets through after too many warnings") {
  const std::string report = "[Watchdog] the phase 'rollout' has not moved for 0.02 s, with 0 steps done";
  std::promise<void> printed;
  const std::future<void> was_printed = printed.get_future();
  const auto sink = [&](const std::string& message) {
    if (message == report) printed.set_value();
  };
  tt::Run run{{}, {.warn = sink}};
  run.add_callback(tt::Watchdog{{.timeout = 0.02}});
  run.begin();
  for (int number = 0; number < 300; ++number) run.context().warn("warning " + std::to_string(number));
  {
    const auto scope = run.time("rollout");
    CHECK(was_printed.wait_for(std::chrono::seconds{30}) == std::future_status::ready);
  }
  const tt::TrainOutput output = run.end();
  CHECK(std::ranges::count(output.warnings, report) == 1);
  CHECK(std::ranges::count(output.warnings, "warning 299") == 0);
}

TEST_CASE("the watchdog is silent while a run moves, and aborts one that hangs if asked to") {
  tt::Run run;
  run.add_callback(tt::Watchdog{{.timeout = 1}});
  run.begin();
  for (int step = 0; step < 130; ++step) {
    run.step_begin();
    std::this_thread::sleep_for(std::chrono::milliseconds{10});
    run.step_end();
  }
  CHECK(run.end().warnings.empty());

  const int status = status_after([] {
    static_cast<void>(std::signal(SIGABRT, [](int /*number*/) { ::_exit(77); }));
    tt::Run hung{{}, {.warn = [](const std::string& /*message*/) {}}};
    hung.add_callback(tt::Watchdog{{.timeout = 0.02, .abort = true}});
    hung.begin();
    std::this_thread::sleep_for(std::chrono::seconds{30});
  });
  CHECK(status == 77);
}

TEST_CASE("early stopping counts evaluations in a row that do not improve") {
  const double nan = std::nan("");
  const tt::TrainOutput output = evaluate({.patience = 2}, {3, 4, 2, 2, 5, 1});
  CHECK(output.global_step == 5);
  CHECK(output.stop_reason == "early stopping: eval_loss did not improve in 2 evaluations");
  CHECK(evaluate({.metric = "loss", .patience = 2}, {nan, 3, nan, nan, 1}).global_step == 4);
  CHECK(evaluate({.patience = 2, .threshold = 0.5}, {3, 2.75, 2.5, 1}).global_step == 3);
  CHECK(evaluate({.patience = 2, .threshold = 0.5}, {3, 2.75, 2.25, 2, 1}).stop_reason == "completed");
  CHECK(evaluate({.metric = "accuracy"}, {1, 2, 1, 3}, "eval_accuracy").global_step == 3);
  CHECK(evaluate({.metric = "wer", .greater_is_better = false}, {1, 2, 1, 3}, "wer").global_step == 2);
  const tt::TrainingArguments args{.metric_for_best_model = "wer", .greater_is_better = false};
  CHECK(evaluate({}, {1, 2, 1, 3}, "eval_wer", args).global_step == 2);
  CHECK(evaluate({.metric = "accuracy"}, {1, 2, 1, 3}, "eval_accuracy", args).global_step == 3);

  CHECK(evaluate({.metric = "eval_los"}, {1, 2}).warnings.at(0).ends_with(R"(the nearest key is "eval_loss")"));
  check_refused([] { tt::EarlyStopping{{.patience = 0}}; }, {"patience"});
  check_refused([] { tt::EarlyStopping{{.threshold = -1}}; }, {"threshold"});
}

}  // namespace stopping_tests
