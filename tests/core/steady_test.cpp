// Where a run settles, its figures from there on, and what they predict.

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <random>

#include "support/refusal.hpp"
#include "support/scripted_run.hpp"
#include "support/thread_group.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/detail/time/core_speed.hpp"

namespace steady_tests {
namespace {

namespace tt = torchtally;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::figure;

/// `seconds_of` takes the step, counted from 1.
template <class Seconds>
tt::TrainOutput output_of(int steps, const Seconds& seconds_of) {
  support::Script script;
  tt::Run run{{}, script.environment()};
  run.begin();
  for (int step = 1; step <= steps; ++step) script.step(run, seconds_of(step), 1, {.samples = 4, .tokens = 100});
  return run.end();
}

template <class Seconds>
double settling_of(int steps, const Seconds& seconds_of) {
  return figure(output_of(steps, seconds_of).metrics, "settling_steps");
}

TEST_CASE("steady rates are totals over the working time after the slow steps") {
  support::Script script;
  tt::Run run{{}, script.environment()};
  run.on_step_end([&](tt::Context& /*ctx*/) { script.now += 0.5; });
  run.begin();
  for (int step = 1; step <= 23; ++step) {
    script.now += 0.25;
    script.step(run, step <= 3 ? 5 : step == 15 ? 2.75 : 0.75, 1, {.samples = 4, .tokens = 100});
    const tt::TimeScope scope = run.time(tt::Phase::evaluate);
    script.now += step == 10 ? 7 : 0;
  }
  {
    const tt::TimeScope scope = run.time("work after the last step");
    script.now += 30;
  }
  const tt::TrainOutput output = run.end();
  const tt::Logs& summary = output.metrics;
  CHECK(summary.number("settling_steps") == 3);
  CHECK(summary.number("steady_steps") == 20);
  CHECK(figure(summary, "steady_tokens_per_second") == Approx(2000.0 / 22));
  CHECK(figure(summary, "steady_samples_per_second") == Approx(80.0 / 22));
  CHECK(figure(summary, "steady_steps_per_second") == Approx(20.0 / 22));
  CHECK(summary.number("steady_runtime") == 22 + 10 + 7);
  CHECK(summary.number("step_time_p50") == 1);
  CHECK(summary.number("step_time_p95") == 1);
  CHECK(summary.number("step_time_max") == 3);
  // Ten parts of two steps: one took 4 s, and nine took 2 s. Their mean of 2.2 s has a standard error of 0.2 s.
  CHECK(figure(summary, "steady_rate_margin") == Approx(1.833 * 0.2 / 2.2).epsilon(0.005));
  CHECK_THAT(fmt::format("{}", output),
             ContainsSubstring("steady_tokens_per_second       90.9   +-16.7%, after 3 settling steps") &&
                 ContainsSubstring("over the whole runtime") && ContainsSubstring("p95 1.00 s, max 3.00 s"));
}

TEST_CASE("settling is found whatever its shape, and nothing else is taken for it") {
  CHECK(settling_of(40, [](int /*step*/) { return 0.1; }) == 1);
  CHECK(settling_of(41, [](int step) { return step == 1 ? 2 : 0.1; }) == 1);
  CHECK(settling_of(40, [](int step) { return step <= 20 ? 0.2 : 0.1; }) == 20);
  CHECK(settling_of(40, [](int step) { return step == 1 || step == 3 ? 1 : 0.1; }) == 3);
  // Step 16 is 8% slow, and step 19 under 5%.
  CHECK(settling_of(200, [](int step) { return 1 + (2 * std::exp(-step / 5.0)); }) == 16);

  CHECK(settling_of(100, [](int step) { return step == 10 ? 50 : 0.1; }) == 1);
  CHECK(settling_of(100, [](int step) { return step % 4 == 0 ? 0.5 : 0.1; }) == 1);
  CHECK(settling_of(100, [](int step) { return step > 60 ? 0.2 : 0.1; }) == 1);

  std::mt19937 random{7};  // NOLINT(bugprone-random-generator-seed)
  const auto noise = [&] { return 1 + (0.2 * static_cast<double>(random()) / 0x1p32); };
  CHECK(settling_of(300, [&](int step) { return (step <= 12 ? 2 : 1) * noise(); }) == 12);
}

TEST_CASE("large batches at the start are no warm-up, and neither are small ones") {
  const int first_tokens = GENERATE(400, 10);
  support::Script script;
  tt::Run run{{}, script.environment()};
  run.begin();
  for (int step = 1; step <= 40; ++step) {
    const int tokens = step <= 10 ? first_tokens : 100;
    script.step(run, 1 + (tokens / 100.0), 1, {.tokens = tokens});
  }
  const tt::Logs summary = run.end().metrics;
  CHECK(summary.number("settling_steps") == 1);
  CHECK(!summary.contains("steady_samples_per_second"));
}

TEST_CASE("too few steps give no steady figure, and no prediction") {
  const int steps = GENERATE(0, 1, 2, 5, 6);
  const tt::TrainOutput output = output_of(steps, [](int /*step*/) { return 1; });
  for (const char* key : {"settling_steps", "steady_tokens_per_second", "steady_steps_per_second", "step_time_p50"})
    CHECK(output.metrics.contains(key) == (steps == 6));
  CHECK(output.predict_runtime({.max_steps = 100}).has_value() == (steps == 6));
}

TEST_CASE("a long run has exact steady rates, and step times within a percent") {
  // From 1 ms to 2 ms in even steps, in a scattered order.
  const tt::Logs summary = output_of(100'007, [](int step) {
                             if (step <= 7) return 1.0;
                             return step == 77'777 ? 0.5 : 0.001 + (1e-6 * (step % 1000 * 373 % 1000));
                           }).metrics;
  CHECK(summary.number("settling_steps") == 7);
  CHECK(summary.number("steady_steps") == 100'000);
  CHECK(figure(summary, "steady_steps_per_second") == Approx(100'000 / (figure(summary, "train_runtime") - 7)));
  CHECK(figure(summary, "step_time_p50") == Approx(0.0015).epsilon(0.008));
  CHECK(figure(summary, "step_time_p95") == Approx(0.00195).epsilon(0.008));
  CHECK(figure(summary, "step_time_max") == Approx(0.5));
  CHECK(figure(summary, "steady_rate_margin") == Approx(1.833 * 0.5 / 150).epsilon(0.1));
}

TEST_CASE("the run that measures the peak has the steady figures of a later one") {
  struct Cpu : tt::Device {
    support::Script* script = nullptr;
    double seconds_to_measure = 3;
    std::optional<double> measure_peak_flops(tt::Precision /*precision*/) override {
      script->now += std::exchange(seconds_to_measure, 0);
      return 1e6;
    }
  };
  support::Script script;
  const auto cpu = std::make_shared<Cpu>();
  cpu->script = &script;
  for (const double runtime : {13, 10}) {
    tt::Run run{{}, script.environment(cpu)};
    run.add_callback(tt::Mfu{{.dtype = tt::Precision::fp32, .flops_per_token = 6}});
    run.begin();
    for (int step = 0; step < 10; ++step) script.step(run, 1, 1, {.tokens = 100});
    const tt::TrainOutput output = run.end();
    CHECK(output.train_runtime == runtime);
    CHECK(output.metrics.number("steady_tokens_per_second") == 100);
    CHECK(output.metrics.number("steady_runtime") == 9);
    CHECK(output.predict_runtime({.max_steps = 100}).value().seconds == Approx(runtime + 90));
  }
}

TEST_CASE("a resumed run settles again, and its steady figures are its own") {
  support::Script script;
  tt::Run first{{}, script.environment()};
  first.begin();
  for (int step = 0; step < 10; ++step) script.step(first, 4, 1, {.tokens = 100});
  tt::Run second{{}, script.environment()};
  second.load_state(first.save_state());
  second.begin();
  for (int step = 0; step < 10; ++step) script.step(second, step < 2 ? 9 : 1, 1, {.tokens = 50});
  const tt::Logs summary = second.end().metrics;
  CHECK(summary.number("settling_steps") == 2);
  CHECK(summary.number("steady_tokens_per_second") == 50);
}

TEST_CASE("work that an accelerator without events finishes late is in the steady rate") {
  struct Queue : tt::Device {
    support::Script* script = nullptr;
    double queued = 0;
    [[nodiscard]] bool is_accelerator() const override { return true; }
    void synchronize() override { script->now += std::exchange(queued, 0); }
  };
  support::Script script;
  const auto queue = std::make_shared<Queue>();
  queue->script = &script;
  tt::Run run{{}, script.environment(queue)};
  run.begin();
  for (int step = 0; step < 101; ++step) {
    queue->queued += 0.99;
    script.step(run, 0.01, 1);
  }
  CHECK(figure(run.end().metrics, "steady_steps_per_second") == Approx(1).epsilon(0.011));
}

TEST_CASE("steady rates and whole-run means are those of all ranks") {
  const std::int64_t logging_steps = GENERATE(1, 3, 100);
  const auto outputs = support::on_ranks(2, [&](const auto& group) {
    support::Script script;
    tt::Environment environment = script.environment();
    environment.group = group;
    tt::Run run{{.logging_steps = logging_steps}, environment};
    run.begin();
    for (int step = 1; step <= 10; ++step) {
      run.logs().add_mean("acc", step + (10 * group->rank()));
      script.step(run, 2, 1, {.tokens = 100 + (100 * group->rank())});
    }
    return run.end();
  });
  for (const tt::TrainOutput& output : outputs) {
    CHECK(output.metrics.number("steady_tokens_per_second") == 150);
    CHECK(output.metrics.number("acc") == 10.5);
  }
}

TEST_CASE("the summary has the whole run's means, sums, maxima and rates, also across a resume") {
  const tt::TrainingArguments args{.logging_strategy = GENERATE(tt::IntervalStrategy::steps, tt::IntervalStrategy::no),
                                   .logging_steps = GENERATE(1, 4)};
  const bool saves_after_the_end = GENERATE(false, true);
  support::Script script;
  nlohmann::json state;
  tt::Logs summary;
  for (const int first : {1, 6}) {
    tt::Run run{args, script.environment()};
    if (first > 1) run.load_state(state);
    run.begin();
    for (int step = first; step < first + 5; ++step) {
      run.logs().add_mean("acc", step, step);
      run.logs().add_sum("frames", 3);
      run.logs().add_max("worst", step == 2 ? 99 : 0);
      run.logs().add_rate("frames_per_second", 3);
      script.step(run, 2, 1);
    }
    CHECK(run.figures().metrics.number("frames") == 3 * (first + 4));
    if (!saves_after_the_end) state = run.save_state();
    summary = run.end().metrics;
    if (saves_after_the_end) state = run.save_state();
  }
  CHECK(summary.number("acc") == 385.0 / 55);
  CHECK(summary.number("frames") == 30);
  CHECK(summary.number("worst") == 99);
  CHECK(summary.number("frames_per_second") == 1.5);
}

TEST_CASE("a mean whose first part a saved state lacks is not passed off as the whole run's") {
  support::Script script;
  tt::Run first{{.logging_steps = 1}, script.environment()};
  first.begin();
  script.step(first, 1, 1);
  nlohmann::json state = first.save_state();
  state.at("totals").erase("logs");
  tt::Run second{{.logging_steps = 1}, script.environment()};
  second.load_state(state);
  second.begin();
  second.logs().add_mean("acc", 1);
  script.step(second, 1, 1);
  CHECK(!second.end().metrics.contains("acc"));
}

TEST_CASE("a core's slowdown is the mean over its bursts, without those that were interrupted") {
  tt::detail::CoreSpeed core;
  double now = 0;
  int bursts = 0;
  const auto look = [&](double microseconds, double wait = 0.02) {
    now += wait;
    core.look([&] { return now; },
              [&] {
                now += microseconds * 1e-6;
                ++bursts;
                return true;
              });
  };
  for (const double microseconds : {900, 6, 4, 4000, 6, 4}) look(microseconds);
  CHECK(!core.slowdown());
  look(5);
  CHECK(core.slowdown().value() == Approx(0.2));
  look(5, 0.001);
  CHECK(bursts == 2 * 7);
}

TEST_CASE("a run that fails in its first step has no goodput") {
  support::Script script;
  tt::Run run{{}, script.environment()};
  run.begin();
  run.step_begin();
  script.now += 5;
  run.fail(std::make_exception_ptr(std::bad_alloc{}));
  CHECK(run.output().time.step == 5);
  CHECK(!run.output().metrics.contains("goodput"));
}

/// Epochs of 50 steps. Setting up takes 3 s, an evaluation 2 s and a save 4 s.
tt::TrainOutput scripted_job(tt::TrainingArguments args, double jitter = 0) {
  support::Script script;
  args.steps_per_epoch = 50;
  tt::Run run{args, script.environment()};
  run.on_train_begin([&](tt::Context& /*ctx*/) { script.now += 0.25; });
  run.on_step_end([&](tt::Context& /*ctx*/) { script.now += 0.0625; });
  const auto pause = [&](tt::Phase phase, double seconds) {
    const tt::TimeScope scope = run.time(phase);
    script.now += seconds;
  };
  const auto serve = [&] {
    if (run.should_evaluate()) {
      pause(tt::Phase::evaluate, 2);
      run.log_evaluation({{"eval_loss", 1}});
    }
    if (run.should_save()) {
      pause(tt::Phase::checkpoint, 4);
      run.saved({});
    }
  };
  run.begin();
  for (int step = 0; !run.should_stop();) {
    run.epoch_begin();
    for (int in_epoch = 0; in_epoch < 50 && !run.should_stop(); ++in_epoch, ++step) {
      script.step(run, step < 3 ? 5 : 0.5 * (1 + (jitter * std::sin(step / 3.0))), 1, {.tokens = 100});
      serve();
    }
    run.epoch_end();
    serve();
  }
  return run.end();
}

TEST_CASE("a trial predicts the time of the whole job, with its evaluations and saves") {
  const tt::TrainOutput trial = scripted_job({.max_steps = 40, .eval_steps = 20, .save_steps = 40}, 0.1);
  const auto check = [&](const tt::TrainingArguments& job, std::int64_t steps) {
    tt::TrainingArguments bounded = job;
    bounded.max_steps = steps;
    const double real = scripted_job(bounded, 0.1).train_runtime;
    const tt::PredictedRuntime predicted = trial.predict_runtime(job).value();
    CHECK(predicted.seconds == Approx(real).epsilon(0.02));
    CHECK(predicted.low < real);
    CHECK(predicted.high > real);
    CHECK(predicted.high < 2 * predicted.low);
  };
  check({.max_steps = 400, .eval_steps = 20, .save_steps = 40}, 400);
  check({.max_steps = 1000, .eval_steps = 250, .save_steps = 500}, 1000);
  check({.max_steps = 1000}, 1000);
  check({.max_steps = 1000, .save_seconds = 100}, 1000);
  check({.num_train_epochs = 8,
         .eval_strategy = tt::IntervalStrategy::epoch,
         .save_strategy = tt::IntervalStrategy::epoch},
        400);
}

TEST_CASE("a trial that did not do what the job does predicts nothing, and says what it lacks") {
  const tt::TrainOutput trial = output_of(20, [](int /*step*/) { return 1; });
  const auto refused = [&](const tt::TrainingArguments& job, const char* remedy) {
    support::check_refused([&] { return trial.predict_runtime(job); }, {remedy});
  };
  refused({.max_steps = 100, .eval_steps = 10}, "eval_steps");
  refused({.max_steps = 100, .save_steps = 10}, "save_steps");
  refused({.num_train_epochs = 3}, "steps_per_epoch");
  refused({.max_steps = 100, .eval_steps = 0}, "eval_steps");
  CHECK(trial.predict_runtime({.num_train_epochs = 3, .steps_per_epoch = 100}).value().seconds == 300);
}

}  // namespace
}  // namespace steady_tests
