// Calls that come at odd moments, from inside other calls, or with odd values.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <future>
#include <limits>
#include <thread>

#include "support/files.hpp"
#include "support/refusal.hpp"
#include "support/scripted_run.hpp"
#include "support/thread_group.hpp"
#include "torchtally/detail/face/services.hpp"

namespace edges_tests {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using support::check_refused;
using support::HookRecorder;
using support::KeepingTracker;
using support::records_of;
using support::Script;

namespace {

tt::Logs numbered_logs(int keys) {
  tt::Logs logs;
  for (int key = 0; key < keys; ++key) logs["a key too long for a short string " + std::to_string(key)] = key;
  return logs;
}

void interrupt(tt::Run& run) {
  run.context().control.should_stop = true;
  run.context().control.killed = true;
}

}  // namespace

static_assert(std::ranges::random_access_range<const tt::Logs>);

TEST_CASE("keys may be added while the logs are walked") {
  const int keys = GENERATE(1, 7, 100);
  tt::Logs logs = numbered_logs(keys);
  const tt::Value* first = &logs.begin()->value;
  int visited = 0;
  for (const auto& [key, value] : logs) {
    logs["twice/" + key] = 2 * value.number().value();
    logs.add_mean("mean/" + key, 1.0);
    logs[key] = value.integer().value() + 1;
    ++visited;
    CHECK(value.integer() == visited);
  }
  CHECK(visited == keys);
  CHECK(static_cast<int>(logs.size()) == 3 * keys);
  CHECK(logs.find(logs.begin()->key) == first);
}

TEST_CASE("keys may be erased while the logs are walked") {
  tt::Logs logs{{"a", 0}, {"b", 0}, {"c", 0}, {"d", 0}, {"e", 0}, {"f", 0}};
  std::string visited;
  for (const auto& entry : logs) {
    visited += entry.key;
    if (entry.key == "b") logs.erase("a");
    if (entry.key == "c") logs.erase("d");
    if (entry.key == "e") logs.erase("e");
    logs["new " + visited] = 1;
  }
  CHECK(visited == "abcef");
  CHECK(logs.end() - logs.begin() == 8);
  CHECK(logs.begin()[2].key == "f");
  CHECK(std::prev(logs.end())->key == "new abcef");
}

TEST_CASE("a warning sink may read the run, and may warn") {
  tt::Run* watched = nullptr;
  std::vector<std::size_t> warnings_seen;
  const std::thread::id training_thread = std::this_thread::get_id();
  const auto sink = [&](const std::string& /*message*/) {
    if (std::this_thread::get_id() != training_thread) return;
    warnings_seen.push_back(watched->output().warnings.size());
    watched->context().warn("from the sink");
  };
  struct Stuck : tt::Tracker {
    explicit Stuck(std::shared_future<void> until) : released(std::move(until)) {}
    [[nodiscard]] tt::Delivery delivery() const override { return {.queue_capacity = 1}; }
    void write(const tt::Record& /*record*/) override { released.wait(); }
    std::shared_future<void> released;
  };
  std::promise<void> release;
  tt::Run run{{.logging_steps = 1}, {.warn = sink}};
  watched = &run;
  run.add_tracker(Stuck{release.get_future().share()});
  run.begin();
  for (int step = 0; step < 3; ++step) Script{}.step(run, 1, 1.0);  // The full queue warns in mid-delivery.
  release.set_value();
  CHECK(warnings_seen == std::vector<std::size_t>{1, 2});
  CHECK(run.end().global_step == 3);
}

TEST_CASE("a warning sink on another thread reads recent figures, and keeps off the training thread's") {
  Script script;
  tt::Run* watched = nullptr;
  std::vector<tt::TrainOutput> seen;
  tt::Environment environment = script.environment();
  environment.warn = [&](const std::string& /*message*/) { seen.push_back(watched->output()); };
  tt::Run run{{.logging_steps = 2}, environment};
  watched = &run;
  run.begin();
  for (int step = 0; step < 3; ++step) script.step(run, 1, 1.0);
  std::thread{[feed = run.context().system_feed()] { feed->warn("from afar"); }}.join();
  REQUIRE(seen.size() == 1);
  CHECK(seen[0].global_step == 2);
  CHECK(seen[0].warnings == std::vector<std::string>{"from afar"});
}

TEST_CASE("a run that a warning sink or a span observer has failed stays failed") {
  struct Failing : tt::SpanObserver {
    explicit Failing(tt::Run& failed) : run(&failed) {}
    void on_span(const tt::Span& span) noexcept override {
      if (span.phase == tt::Phase::step && run->figures().global_step == 0) run->fail(nullptr);
    }
    tt::Run* run;
  };
  const bool by_the_sink = GENERATE(true, false);
  tt::Run* watched = nullptr;
  tt::Run run{{}, {.warn = [&](const std::string& /*message*/) { watched->fail(nullptr); }}};
  watched = &run;
  const auto& hooks = run.add_callback(HookRecorder{});
  run.begin();
  run.step_begin();
  if (!by_the_sink) run.context().observe_spans(std::make_shared<Failing>(run));
  run.step_end(1.0, {.tokens = by_the_sink ? 9 : 8, .tokens_with_padding = 8});
  CHECK_THROWS_WITH(run.step_begin(), ContainsSubstring("ended or failed"));
  run.fail(nullptr);
  CHECK(hooks.events == "train_begin step_begin exception");
}

TEST_CASE("a record filter may read the run, and may publish") {
  tt::Run run{{.logging_steps = 1}};
  const auto& tracker = run.add_tracker(KeepingTracker{});
  run.on_train_begin([&run](tt::Context& ctx) {
    ctx.filter_tracked_records([&run](tt::Record& record) {
      record.logs["history"] = run.output().log_history.size();
      if (record.kind == tt::RecordKind::train) {
        run.context().system_feed()->publish({{"bytes", static_cast<double>(run.context().history_bytes())}});
      }
      return true;
    });
  });
  run.begin();
  Script{}.step(run, 1, 1.0);
  run.end();
  REQUIRE(tracker.records.size() == 3);
  CHECK(tracker.records[0].logs.number("history") == 1);
  CHECK(tracker.records[1].logs.number("bytes") > 0);
}

TEST_CASE("a filter that is held up on another thread does not hold training up") {
  std::promise<void> is_held;
  std::promise<void> release;
  tt::Run run{{.logging_steps = 1}};
  const auto& tracker = run.add_tracker(KeepingTracker{});
  run.on_train_begin([&](tt::Context& ctx) {
    ctx.filter_tracked_records([&](const tt::Record& record) {
      if (record.kind != tt::RecordKind::system) return true;
      is_held.set_value();
      release.get_future().wait();
      return true;
    });
  });
  run.begin();
  std::thread sampler{[feed = run.context().system_feed()] { feed->publish({{"load", 1}}); }};
  is_held.get_future().wait();
  Script{}.step(run, 1, 1.0);
  release.set_value();
  run.end();
  sampler.join();
  CHECK(tracker.records.size() == 3);
}

TEST_CASE("an interruption leaves the last steps to a resume only if their state went into a checkpoint") {
  const bool takes_state = GENERATE(false, true);
  const bool saves = GENERATE(false, true);
  tt::Run run;
  run.begin();
  Script{}.step(run, 1, 1.0);
  if (takes_state) static_cast<void>(run.save_state());
  interrupt(run);
  if (saves) run.saved("checkpoint");
  CHECK(records_of(run.end()).size() == (takes_state && saves ? 0 : 1));
}

TEST_CASE("nothing fires after a hook has called fail()") {
  const int failing_call = GENERATE(range(1, 14));
  const support::TempDir folder;
  tt::Run run{{.output_dir = folder.path(), .logging_steps = 1, .eval_steps = 1, .save_steps = 1}};
  int calls = 0;
  const auto count = [&](tt::Context& /*ctx*/) {
    if (++calls == failing_call) run.fail(std::make_exception_ptr(std::runtime_error{"enough"}));
  };
  run.on_train_begin(count);
  run.on_epoch_begin(count);
  run.on_step_begin(count);
  run.on_substep_end(count);
  run.on_pre_optimizer_step(count);
  run.on_optimizer_step(count);
  run.on_step_end(count);
  run.on_log(count);
  run.on_evaluate(count);
  run.on_save(count);
  run.on_epoch_end(count);
  run.on_train_end(count);
  const auto& hooks = run.add_callback(HookRecorder{});
  const auto& tracker = run.add_tracker(KeepingTracker{});
  const std::vector<std::function<void()>> loop{
      [&] { run.begin(); },          [&] { run.epoch_begin(); },        [&] { run.step_begin(); },
      [&] { run.substep_end(1.0); }, [&] { run.pre_optimizer_step(); }, [&] { run.optimizer_step(); },
      [&] { run.step_end(1.0); },    [&] { run.log_evaluation({}); },   [&] { run.saved("checkpoint"); },
      [&] { run.epoch_end(); }};
  for (const auto& call : loop) {
    if (!run.should_stop()) call();
  }
  const tt::TrainOutput output = run.end();
  CHECK(calls == failing_call);
  CHECK(hooks.events.ends_with("exception"));
  CHECK(output.stop_reason == "exception: enough");
  CHECK(output.status == tt::RunStatus::failed);
  CHECK(tracker.statuses == std::vector{tt::RunStatus::failed});
  CHECK_FALSE(run.should_evaluate());
  CHECK_FALSE(run.should_save());
}

TEST_CASE("figures() is output() without the lists that grow") {
  Script script;
  tt::Run run{{.logging_steps = 1}, script.environment()};
  std::int64_t steps_at_the_failure = 0;
  run.on_exception([&](tt::Context&, const std::exception_ptr&) { steps_at_the_failure = run.figures().global_step; });
  run.begin();
  run.context().warn("careful");
  for (const bool has_failed : {false, true}) {
    script.step(run, 2, 1.0, {.tokens = 10});
    if (has_failed) run.fail(nullptr);
    tt::TrainOutput expected = run.output();
    REQUIRE_FALSE(expected.log_history.empty());
    expected.log_history.clear();
    expected.warnings.clear();
    CHECK(nlohmann::json(run.figures()) == nlohmann::json(expected));
  }
  CHECK(steps_at_the_failure == 2);
}

TEST_CASE("figures() in on_log has the whole run's rates, and not the record's") {
  Script script;
  tt::Run run{{.logging_steps = 1}, script.environment()};
  std::optional<double> rate;
  run.on_log([&](tt::Context& /*ctx*/) { rate = run.figures().metrics.number("tokens_per_second"); });
  run.begin();
  script.step(run, 1, 1.0, {.tokens = 10});
  script.step(run, 1, 1.0, {.tokens = 30});
  CHECK(rate == 20);
}

TEST_CASE("an alert gets through after too many warnings") {
  Script script;
  tt::Run run{{}, script.environment()};
  for (int warning = 0; warning < 300; ++warning) run.context().warn(std::to_string(warning));
  REQUIRE(script.warnings.size() == 200);
  tt::detail::alert(*run.context().system_feed(), "it hangs");
  CHECK(script.warnings.back() == "it hangs");
  CHECK(run.output().warnings == script.warnings);
}

TEST_CASE("a set-up cannot be added to itself, and one that was moved from adds nothing") {
  tt::Run run;
  run.add_callback(HookRecorder{});
  check_refused([&] { run.add_all(run); }, {"add_all"});
  tt::RunSetup moved_from;
  const tt::RunSetup moved_to = std::move(moved_from);
  run.add_all(moved_from);  // NOLINT(bugprone-use-after-move)
  CHECK(run.metadata() == nlohmann::json::object());
}

TEST_CASE("counts that overflow are refused, and the totals stay") {
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  tt::Run run;
  run.begin();
  Script{}.step(run, 1, 1.0, {.tokens = most - 2, .flops = 1e308});
  run.step_begin();
  run.substep_end(1.0, {.tokens = 1});
  check_refused([&] { run.step_end(1.0, {.samples = 5, .tokens = 2}); }, {"tokens", "add up"});
  check_refused([&] { run.step_end(1.0, {.flops = 1e308}); }, {"flops", "add up"});
  run.step_end(1.0, {.tokens = 1});
  const tt::TrainOutput output = run.end();
  CHECK(output.num_input_tokens_seen == most);
  CHECK_FALSE(output.train_samples_per_second);
}

TEST_CASE("counts that overflow over the ranks are refused") {
  const auto errors = support::on_ranks(2, [](const auto& group) -> std::string {
    tt::Run run{{}, {.group = group}};
    run.begin();
    try {
      Script{}.step(run, 1, 1.0, {.tokens = std::numeric_limits<std::int64_t>::max() - 1});
    } catch (const std::exception& error) {
      return error.what();
    }
    return "";
  });
  CHECK_THAT(errors.at(0) + errors.at(1), ContainsSubstring("tokens add up"));
}

TEST_CASE("an epoch or a plan that no run can have is refused") {
  tt::Run run;
  for (const double epoch : {std::nan(""), std::numeric_limits<double>::infinity(), -1.0}) {
    check_refused([&] { run.set_epoch(epoch); }, {"set_epoch"});
  }
  check_refused([&] { run.plan_steps(-1); }, {"plan_steps"});
}

}  // namespace edges_tests
