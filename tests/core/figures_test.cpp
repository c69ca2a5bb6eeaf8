// What the numbers of a run mean: rates, losses, the ledger, logs and schedules.

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <limits>
#include <random>

#include "support/refusal.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/core/schedule.hpp"
#include "torchtally/detail/run/epoch_plan.hpp"

namespace figures_tests {

namespace tt = torchtally;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using support::records_of;
using support::Script;

namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

tt::Logs one_step_of(double seconds, const tt::Counts& counts) {
  Script script;
  tt::Run run{{}, script.environment()};
  run.begin();
  script.step(run, seconds, 1.0, counts);
  return records_of(run.end()).at(0).logs;
}

}  // namespace

TEST_CASE("padding is not counted as tokens") {
  const tt::Logs logs = one_step_of(2, {.samples = 2, .tokens = 10, .tokens_with_padding = 16});
  CHECK(logs.number("tokens_per_second") == 5);
  CHECK(logs.number("tokens_with_padding_per_second") == 8);
  CHECK(logs.number("padding_fraction") == 0.375);
}

TEST_CASE("positions, real tokens and loss tokens have a rate each") {
  const tt::Logs logs = one_step_of(2, {.tokens = 10, .tokens_with_padding = 16, .loss_tokens = 3});
  CHECK(logs.number("tokens_with_padding_per_second") == 8);
  CHECK(logs.number("tokens_per_second") == 5);
  CHECK(logs.number("loss_tokens_per_second") == 1.5);
}

TEST_CASE("what was not counted or took no time is absent") {
  const tt::Logs uncounted = one_step_of(2, {});
  for (const char* key :
       {"tokens_per_second", "samples_per_second", "padding_fraction", "num_input_tokens_seen", "epoch"}) {
    CHECK_FALSE(uncounted.contains(key));
  }
  CHECK_FALSE(one_step_of(0, {.tokens = 4}).contains("tokens_per_second"));

  tt::Run run;
  run.begin();
  const tt::TrainOutput output = run.end();
  CHECK_FALSE(output.training_loss);
  CHECK_FALSE(output.num_input_tokens_seen);
  CHECK_FALSE(nlohmann::json(output).contains("training_loss"));
}

TEST_CASE("throughput covers every micro-batch of a step") {
  Script script;
  tt::Run run{{}, script.environment()};
  run.begin();
  run.step_begin();
  for (int i = 0; i < 3; ++i) run.substep_end(1.0, {.samples = 8});
  script.now += 2;
  run.step_end(1.0, {.samples = 8});
  CHECK(run.state().counts.samples == 32);
  CHECK(records_of(run.end()).at(0).logs.number("samples_per_second") == 16);
}

TEST_CASE("a rate is a total over the window's working time") {
  Script script;
  tt::Run run{{.logging_steps = 2}, script.environment()};
  run.on_step_end([&](tt::Context& ctx) {
    script.now += 100;
    ctx.logs.add_rate("frames_per_second", 16);
  });
  run.begin();
  script.now += 1;
  script.step(run, 1, 1.0, {.tokens = 70});
  {
    const auto scope = run.time(tt::Phase::evaluate);
    script.now += 50;
  }
  {
    const auto scope = run.time("rollout");
    script.now += 2;
  }
  script.step(run, 4, 1.0, {.tokens = 10});
  const tt::TrainOutput output = run.end();
  CHECK(records_of(output).at(0).logs.number("tokens_per_second") == 10);
  CHECK(records_of(output).at(0).logs.number("frames_per_second") == 4);
  CHECK(output.input_tokens_per_second == 80.0 / 258);
  CHECK(output.metrics.number("goodput") == 7.0 / 258);
}

TEST_CASE("a step's loss is weighted by loss tokens, else samples, else evenly") {
  const auto [first, second, expected] = GENERATE(
      table<tt::Counts, tt::Counts, double>({{{.samples = 5, .loss_tokens = 1}, {.samples = 5, .loss_tokens = 9}, 1.3},
                                             {{.samples = 1}, {.samples = 2}, 2.0},
                                             {{}, {}, 2.5}}));
  tt::Run run;
  run.begin();
  run.step_begin();
  run.substep_end(4.0, first);
  run.step_end(1.0, second);
  CHECK(run.state().loss().value() == Approx(expected));
  CHECK(run.end().training_loss.value() == Approx(expected));
}

TEST_CASE("a masked micro-batch adds nothing, and an empty step is counted but has no loss") {
  Script script;
  tt::Run run{{.logging_steps = 1}, script.environment()};
  run.begin();
  run.step_begin();
  run.substep_end(not_a_number, {.loss_tokens = 0});
  run.step_end(2.0, {.loss_tokens = 4});
  script.step(run, 1, not_a_number, {.loss_tokens = 0});
  script.step(run, 1, 0.0, {.loss_tokens = 0});
  const tt::TrainOutput output = run.end();
  CHECK(records_of(output).at(0).logs.number("loss") == 2);
  CHECK_FALSE(records_of(output).at(1).logs.contains("loss"));
  CHECK(output.training_loss == 2);
  CHECK(output.metrics.number("empty_steps") == 2);
  CHECK(output.metrics.number("nonfinite_steps") == 0);
  REQUIRE(script.warnings.size() == 1);
  CHECK_THAT(script.warnings[0], ContainsSubstring("step 2"));
}

TEST_CASE("a step without a loss is not an empty one") {
  tt::Run run;
  run.begin();
  run.step_begin();
  run.step_end({.samples = 8});
  const tt::TrainOutput output = run.end();
  CHECK(output.global_step == 1);
  CHECK_FALSE(output.training_loss);
  CHECK(output.metrics.number("empty_steps") == 0);
}

TEST_CASE("a NaN loss stays NaN, and is counted") {
  Script script;
  tt::Run run{{.logging_steps = 1}, script.environment()};
  run.begin();
  for (const double loss : {2.0, 2.0, not_a_number, 2.0}) script.step(run, 1, loss);
  const tt::TrainOutput output = run.end();
  CHECK(std::isnan(figure(records_of(output).at(2).logs, "loss")));
  CHECK(records_of(output).at(3).logs.number("loss") == 2);
  CHECK(output.metrics.number("nonfinite_steps") == 1);
  CHECK(std::isnan(output.training_loss.value()));
}

TEST_CASE("the ledger books each instant to the innermost scope") {
  Script script;
  tt::Run run{{}, script.environment()};
  run.on_optimizer_step([&](tt::Context& ctx) {
    script.now += 4;
    const auto scope = ctx.time(tt::Phase::checkpoint);
    script.now += 8;
  });
  run.on_train_end([&](tt::Context&) { script.now += 1000; });
  run.begin();
  script.now += 1;
  {
    const auto around = run.time("rollout");
    script.now += 16;
    run.step_begin();
    script.now += 2;
  }
  run.optimizer_step();
  {
    const auto part = run.time(tt::StepPart::backward);
    script.now += 32;
  }
  run.step_end();
  script.now += 64;
  const tt::TrainOutput output = run.end();
  CHECK(output.time.data == 1);
  CHECK(output.time.step == 34);
  CHECK(output.time.callbacks == 4);
  CHECK(output.time.checkpoint == 8);
  CHECK(output.time.named.at("rollout") == 16);
  CHECK(output.time.other == 64);
  CHECK(output.step_parts == tt::SecondsByName{{"backward", 32}});
  CHECK(output.train_runtime == 127);
  CHECK(output.metrics.number("time.rollout") == 16);
}

TEST_CASE("the ledger sums to the runtime whatever the loop does") {
  std::mt19937 random{GENERATE(1U, 2U, 3U, 4U, 5U, 6U, 7U, 8U)};
  Script script;
  tt::Run run{{.logging_steps = 3}, script.environment()};
  const auto pass_time = [&] { script.now += static_cast<double>(random() % 64) / 8; };
  run.on_log([&](tt::Context& ctx) {
    if (ctx.record_kind == tt::RecordKind::train) pass_time();
  });
  run.on_step_begin([&](tt::Context&) { pass_time(); });
  std::vector<std::unique_ptr<tt::TimeScope>> scopes;
  const double start = script.now;
  run.begin();
  bool in_step = false;
  for (int action = 0; action < 500; ++action, pass_time()) {
    switch (random() % 6) {
      case 0:
        scopes.push_back(std::make_unique<tt::TimeScope>(run.time(static_cast<tt::Phase>(random() % 6))));
        break;
      case 1:
        scopes.push_back(std::make_unique<tt::TimeScope>(run.time(random() % 2 == 0 ? "a" : "b")));
        break;
      case 2:
      case 3:
        if (!scopes.empty()) scopes.erase(scopes.begin() + static_cast<std::ptrdiff_t>(random() % scopes.size()));
        break;
      case 4:
        run.log();
        break;
      default:
        std::exchange(in_step, !in_step) ? run.step_end(1.0) : run.step_begin();
    }
  }
  const tt::TrainOutput output = run.end();
  CHECK(output.train_runtime == script.now - start);
  CHECK(output.time.total() == output.train_runtime);
}

TEST_CASE("logs keep their order, and aggregate over a window") {
  tt::Logs logs;
  logs["z"] = "text";
  logs["count"] = (std::int64_t{1} << 60) + 1;
  logs.add_mean("mean", 4.0, 1);
  logs.add_mean("mean", 1.0, 9);
  logs.add_mean("mean", not_a_number, 0);
  logs.add_sum("sum", 2);
  logs.add_sum("sum", 3);
  logs.add_max("max", -3);
  logs.add_max("max", -5);
  logs["z"] = std::string{"again"};
  logs["gone"] = std::optional<double>{};
  CHECK(logs.begin()->key == "z");
  CHECK(logs.size() == 5);
  CHECK(logs.text("z") == "again");
  CHECK_FALSE(logs.number("z"));
  CHECK(logs.find("count")->integer() == (std::int64_t{1} << 60) + 1);
  CHECK(figure(logs, "mean") == Approx(1.3));
  CHECK(logs.number("sum") == 5);
  CHECK(logs.number("max") == -3);
  logs.add_max("max", not_a_number);
  logs.add_max("max", 7);
  CHECK(std::isnan(figure(logs, "max")));
}

TEST_CASE("logs find each of many keys, also after an erase") {
  tt::Logs logs;
  for (int round = 0; round < 2; ++round) {
    logs.clear();
    for (int i = 0; i < 500; ++i) logs["key " + std::to_string(i)] = i;
    CHECK(logs.erase("key 7"));
    int found = 0;
    for (int i = 0; i < 500; ++i) found += logs.number("key " + std::to_string(i)) == i ? 1 : 0;
    CHECK(found == 499);
  }
}

TEST_CASE("logs refuse reserved keys and muddled aggregates") {
  tt::Logs logs;
  for (const char* key : {"kind", "step", "time"}) support::check_refused([&] { logs[key] = 1; }, {key, "reserved"});
  support::check_refused([&] { logs[""] = 1; }, {"empty"});
  support::check_refused([&] { logs.add_mean("m", 1, -1); }, {"weight", "-1"});
  logs.add_sum("s", 1);
  support::check_refused([&] { logs.add_max("s", 1); }, {"'s'", "two ways"});
  CHECK(logs.size() == 1);
}

TEST_CASE("schedules warm up, then stay or fall to zero") {
  const tt::Schedule cosine{tt::SchedulerType::cosine, 10, 110};
  CHECK(1e-3 * cosine.factor(5) == Approx(5e-4));
  CHECK(1e-3 * cosine.factor(10) == Approx(1e-3));
  CHECK(1e-3 * cosine.factor(35) == Approx(8.536e-4).epsilon(1e-4));
  CHECK(cosine.factor(110) == 0);
  CHECK(cosine.factor(200) == 0);
  CHECK(tt::Schedule{tt::SchedulerType::linear, 10, 110}.factor(35) == 0.75);
  CHECK(tt::Schedule{tt::SchedulerType::linear, 20, 10}.factor(5) == 0.25);
  CHECK(tt::Schedule{tt::SchedulerType::constant, 4}.factor(1) == 0.25);
  CHECK(tt::Schedule{tt::SchedulerType::constant, 4}.factor(1000) == 1);
  support::check_refused([] { tt::Schedule{tt::SchedulerType::cosine, 0}; }, {"cosine", "max_steps"});
}

TEST_CASE("the steps planned follow from epochs, a short last window being a whole step") {
  using tt::detail::EpochPlan;
  CHECK(EpochPlan{{.num_train_epochs = 4, .gradient_accumulation_steps = 3}, 13}.total_steps() == 20);
  CHECK(EpochPlan{{.num_train_epochs = 1.1}, 10}.total_steps() == 11);
  CHECK(EpochPlan{{.num_train_epochs = 0.01}, 10}.total_steps() == 1);
  CHECK(EpochPlan{{.max_steps = 7}, 100}.total_steps() == 7);
  CHECK(EpochPlan{{.num_train_epochs = 2, .steps_per_epoch = 6}, std::nullopt}.total_steps() == 12);
  CHECK_FALSE(EpochPlan{{}, std::nullopt}.total_steps());
  support::check_refused([] { EpochPlan{{.num_train_epochs = 1.5}, std::nullopt}; }, {"num_train_epochs", "1.5"});
}

TEST_CASE("impossible arguments and counts are refused by name") {
  const auto refused = [](const tt::TrainingArguments& args, std::string_view name, std::string_view got) {
    support::check_refused([&] { const tt::Run run{args}; }, {name, got});
  };
  refused({.num_train_epochs = 0}, "num_train_epochs", "got 0");
  refused({.num_train_epochs = not_a_number}, "num_train_epochs", "nan");
  refused({.max_steps = -1}, "max_steps", "got -1");
  refused({.gradient_accumulation_steps = 0}, "gradient_accumulation_steps", "got 0");
  refused({.max_grad_norm = -2}, "max_grad_norm", "got -2");
  refused({.warmup_steps = -1}, "warmup_steps", "got -1");
  refused({.logging_steps = 0}, "logging_steps", "got 0");
  refused({.eval_steps = 0}, "eval_steps", "got 0");
  support::check_refused([] { one_step_of(1, {.tokens = -3}); }, {"tokens", "got -3"});
  support::check_refused([] { one_step_of(1, {.flops = not_a_number}); }, {"flops", "nan"});
}

}  // namespace figures_tests
