// NaN and infinity under -ffast-math. This is slow to compile, so it includes little and does without Catch2.

#include <cstdlib>
#include <source_location>
#include <string>
#include <string_view>

#include "support/files.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/detail/best_checkpoint.hpp"
#include "torchtally/callbacks/early_stopping.hpp"
#include "torchtally/callbacks/rules.hpp"
#include "torchtally/callbacks/time_budget.hpp"
#include "torchtally/detail/figures/tally.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/sample_statistics.hpp"
#include "torchtally/trackers/csv.hpp"
#include "torchtally/trackers/detail/event_file.hpp"
#include "torchtally/trackers/prometheus.hpp"

// Linked to the compiled library, this file brings its own bodies of what judges or writes a number.
#include "torchtally/callbacks/early_stopping.ipp"
#include "torchtally/callbacks/rules.ipp"
#include "torchtally/callbacks/time_budget.ipp"
#include "torchtally/core/arguments.ipp"
#include "torchtally/core/json.ipp"
#include "torchtally/core/logs.ipp"
#include "torchtally/detail/face/aggregate.ipp"

#if !__FINITE_MATH_ONLY__
#error "Without -ffast-math, this program shows nothing."
#endif

namespace {

namespace tt = torchtally;

int failures = 0;

void expect(bool holds, std::string_view got = "", std::source_location where = std::source_location::current()) {
  if (holds) return;
  fmt::print("line {} failed: {}\n", where.line(), got);
  ++failures;
}

void expect_in(std::string_view text, std::string_view part,
               std::source_location where = std::source_location::current()) {
  expect(text.find(part) != std::string_view::npos, text, where);
}

/// As a loss does, it comes from where the compiler cannot see.
double number(const char* text) { return std::strtod(text, nullptr); }

template <class Action>
std::string refusal_of(const Action& action) {
  try {
    action();
  } catch (const tt::InputError& error) {
    return error.what();
  }
  return "accepted";
}

void a_run_that_diverges() {
  const support::TempDir folder;
  support::Script script;
  tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}, script.environment()};
  run.add_metadata({{"limit", number("inf")}});
  run.add_callback(tt::Rules{{.when = "loss == nan", .then = tt::RuleAction::warn},
                             {.when = "loss > 5", .then = tt::RuleAction::warn},
                             {.when = "loss == 7", .then = tt::RuleAction::stop},
                             {.when = "loss < 1", .then = tt::RuleAction::stop}});
  run.add_callback(tt::TimeBudget{{.seconds = 1000}});
  run.add_tracker(tt::CsvTracker{{.path = folder / "log.csv"}});
  run.add_tracker(tt::PrometheusTracker{{.path = folder / "log.prom"}});
  run.begin();
  for (const char* loss : {"4.137", "nan", "inf", "2"}) script.step(run, 1, number(loss));
  expect(!run.should_stop());
  const nlohmann::json state = nlohmann::json::parse(run.save_state().dump());
  const tt::TrainOutput output = run.end();

  const std::string warnings = nlohmann::json(output.warnings).dump();
  expect_in(warnings, R"(loss == nan\": loss was nan at step 2)");
  expect_in(warnings, R"(loss > 5\": loss was inf at step 3)");
  expect(output.metrics.number("nonfinite_steps") == 2);
  expect(output.metrics.number("first_nonfinite_step") == 2);
  expect_in(fmt::format("{}", output), "NaN");
  expect_in(fmt::format("{}", output.log_history.at(1).logs), " nan");

  const std::vector<std::string> lines = support::read_lines(folder / "metrics.jsonl");
  expect_in(lines.at(0), R"("loss":4.137)");
  expect_in(lines.at(1), R"("loss":"NaN")");
  expect_in(lines.at(2), R"("loss":"Infinity")");
  expect(tt::detail::to_json_line(tt::detail::record_in(lines.at(1)).value()) == lines.at(1));
  expect_in(support::read_file(folder / "train_output.json"), R"("training_loss": "NaN")");
  expect_in(support::read_file(folder / "run_manifest.json"), R"("limit": "Infinity")");
  expect_in(support::read_file(folder / "log.csv"), ",NaN");
  expect_in(support::read_file(folder / "log.prom"), "} NaN");

  tt::Run resumed{{}, script.environment()};
  resumed.load_state(state);
  resumed.begin();
  expect_in(fmt::format("{}", resumed.end().metrics), "nonfinite_steps");
  expect(tt::detail::is_nan(resumed.output().training_loss.value()));
}

void the_best_evaluation(bool greater_is_better) {
  support::Script script;
  tt::Run run{{.metric_for_best_model = "score", .greater_is_better = greater_is_better}, script.environment()};
  run.add_callback(tt::EarlyStopping{{.patience = 3}});
  run.add_callback(tt::detail::BestCheckpoint{});
  run.begin();
  for (const char* score : {"nan", "3", "nan", "3", "nan"}) {
    expect(!run.should_stop());
    script.step(run, 1, 1.0);
    run.log_evaluation({{"eval_score", number(score)}});
  }
  expect(run.should_stop());
  expect(run.end().metrics.number("best_step") == 2);
}

void tallies_and_lines() {
  tt::detail::Tally tally;
  for (const char* loss : {"4.137", "nan", "-inf"}) tally.add_loss(number(loss), tally.steps_with_loss + 1);
  expect(tally.nonfinite_steps == 2 && tally.first_nonfinite_step == 2);
  expect_in(tt::detail::to_json_line({.logs = {{"loss", tally.mean_loss().value()}}}), R"("loss":"NaN")");
  expect_in(tt::detail::format_number(number("nan")), "NaN");
  expect_in(tt::detail::format_duration(number("-inf")), "-Infinity");
}

void maxima() {
  const auto highest = [](std::initializer_list<const char*> values) {
    tt::Logs logs;
    tt::detail::SampleStatistics samples;
    for (const char* value : values) {
      logs.add_max("max", number(value));
      samples.add({.values = {{"probe", number(value)}}});
    }
    samples.write(logs);
    logs.erase("probe_mean");
    return nlohmann::json(logs).dump();
  };
  expect_in(highest({"-3", "-2", "-4"}), R"({"max":-2.0,"probe_peak":-2.0})");
  expect_in(highest({"1", "nan", "2"}), R"({"max":"NaN","probe_peak":"NaN"})");
  expect_in(highest({"-inf"}), R"({"max":"-Infinity","probe_peak":"-Infinity"})");
}

void refusals() {
  const double nan = number("nan");
  expect_in(refusal_of([&] { tt::validate({.num_train_epochs = number("inf")}); }), "got inf");
  expect_in(refusal_of([&] { tt::validate({.max_grad_norm = nan}); }), "got nan");
  expect_in(refusal_of([&] { tt::validate({.save_seconds = nan}); }), "got nan");
  expect_in(refusal_of([&] { tt::validate({.max_grad_norm = number("inf")}); }), "accepted");
  expect_in(refusal_of([&] { return tt::TimeBudget{{.seconds = nan}}; }), "got nan");
  expect_in(refusal_of([&] { return tt::TimeBudget{{.deadline = nan}}; }), "got nan");
  expect_in(refusal_of([&] { tt::Logs{}.add_mean("mean", 1, nan); }), "got nan");
  expect_in(refusal_of([] { return tt::Rules{{.when = "loss > nan"}}; }), "when must be");
  expect_in(refusal_of([] { return tt::detail::parse_json("Config", "text", "[1e999]"); }), "too large");
  expect(!tt::detail::record_in(R"({"kind":"train","step":1,"time":1e999})"));
  expect(tt::detail::is_infinite(tt::ResumePoint{}.time));
}

void tensorboard_events() {
  const auto event_of = [](const char* value) {
    tt::detail::tfevents::Message summary;
    tt::detail::tfevents::add_scalar(summary, "loss", number(value));
    return tt::detail::tfevents::summary_event(0, 1, summary);
  };
  expect(event_of("1e300") == event_of("inf"));
  expect(event_of("nan") != event_of("inf"));
}

}  // namespace

int main() {
  a_run_that_diverges();
  the_best_evaluation(false);
  the_best_evaluation(true);
  tallies_and_lines();
  maxima();
  refusals();
  tensorboard_events();
  return failures == 0 ? 0 : 1;
}
