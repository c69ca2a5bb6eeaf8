// A finding promises only a gain that exists, and does not advise what is done already.

#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>

#include "support/counted_run.hpp"
#include "support/files.hpp"
#include "torchtally/core/read_train_output.hpp"
#include "torchtally/data/length_batches.hpp"
#include "torchtally/detail/face/read_ahead.hpp"

namespace advice_tests {
namespace {

namespace tt = torchtally;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

/// Also checks that the stored output gives the same findings.
std::optional<tt::Finding> finding_of(const tt::TrainOutput& output, const std::string& kind) {
  const support::TempDir folder;
  support::write_file(folder / "train_output.json", nlohmann::json(output).dump());
  CHECK(tt::diagnose(tt::read_train_output(folder / "train_output.json")) == output.findings);
  const auto found = std::ranges::find(output.findings, kind, &tt::Finding::kind);
  return found != output.findings.end() ? std::optional{*found} : std::nullopt;
}

TEST_CASE("padding costs only what the model computes of it") {
  const bool pads_to_the_longest = GENERATE(false, true);
  const double cost_of_padding = GENERATE(0.0, 0.1, 0.5, 1.0);
  std::mt19937 random{3};  // NOLINT(bugprone-random-generator-seed)
  double wasted = 0;
  const tt::TrainOutput output = support::CountedRun{}.run(50, [&](int /*step*/) {
    const auto tokens = static_cast<std::int64_t>(200 + (random() % 300));
    const std::int64_t padding =
        pads_to_the_longest ? static_cast<std::int64_t>(400 + (random() % 400)) : 1000 - tokens;
    wasted += cost_of_padding * static_cast<double>(padding);
    return support::CountedStep{.flops = static_cast<double>(tokens) + (cost_of_padding * static_cast<double>(padding)),
                                .counts = {.tokens = tokens, .tokens_with_padding = tokens + padding}};
  });
  const double share = wasted / support::figure(output.metrics, "total_flops");
  CHECK(support::figure(output.metrics, "padding_flops_fraction") == Approx(share).margin(1e-6));
  const auto finding = finding_of(output, "padding");
  REQUIRE(finding.has_value() == (cost_of_padding >= 0.5));
  if (finding) CHECK(finding->gain_seconds.value() == Approx(50 * share));
}

TEST_CASE("where the steps cannot tell what padding costs, it is taken to be computed") {
  const bool all_alike = GENERATE(false, true);
  const tt::TrainOutput output = support::CountedRun{}.run(20, [&](int step) {
    if (all_alike) return support::CountedStep{.flops = 1, .counts = {.tokens = 40, .tokens_with_padding = 100}};
    return support::CountedStep{.flops = step % 2 == 0 ? 1.0 : 5.0,
                                .counts = {.tokens = 40 + (step % 3), .tokens_with_padding = 100}};
  });
  CHECK_FALSE(output.metrics.contains("padding_flops_fraction"));
  CHECK(finding_of(output, "padding").value().gain_seconds.value() == Approx(12).epsilon(0.02));
}

TEST_CASE("padding does not advise LengthBatches to a loop that has them") {
  tt::LengthBatches batches{std::vector<std::int64_t>(20, 4), {.max_samples = 2}};
  const auto advice = [&](bool by_length) {
    support::Script script;
    tt::Run run{{}, script.environment()};
    run.begin();
    for (int step = 0; step < 10; ++step) {
      if (by_length && step == 0) batches.begin();
      script.step(run, 1, 1.0, {.tokens = 40, .tokens_with_padding = 100});
      batches.begin();  // For an evaluation, which says nothing about the training data.
      run.log_evaluation({});
    }
    return finding_of(run.end(), "padding").value().advice;
  };
  CHECK_THAT(advice(true), !ContainsSubstring("LengthBatches"));
  CHECK_THAT(advice(false), ContainsSubstring("LengthBatches"));
}

TEST_CASE("data_wait advises Prefetch only where there is none, and says how much it can hide") {
  tt::detail::ReadAhead<int> ahead{2, [] { return 0; }};
  const auto finding = [&](bool reads_ahead, double wait) {
    support::Script script;
    tt::Run run{{}, script.environment()};
    run.begin();
    for (int step = 0; step < 10; ++step) {
      if (reads_ahead) ahead.next();
      script.now += wait;
      script.step(run, 1, 1.0);
    }
    ahead.next();  // This must not reach the next run.
    return finding_of(run.end(), "data_wait").value();
  };
  CHECK_THAT(finding(true, 0.5).advice, !ContainsSubstring("Prefetch"));
  CHECK_THAT(finding(false, 0.5).advice, ContainsSubstring("Read ahead with tt::Prefetch"));
  CHECK_THAT(finding(false, 5).advice, ContainsSubstring("Prefetch can hide at most 10.0 s"));
  CHECK(finding(false, 5).gain_seconds == 45);
}

TEST_CASE("data_wait tells a loop by hand that work and evaluations which it has not booked count as waiting") {
  const auto output_of = [](bool evaluates, bool books_it) {
    support::Script script;
    tt::Run run{{}, script.environment()};
    run.begin();
    for (int step = 0; step < 10; ++step) {
      script.now += 1;
      script.step(run, 1, 1.0);
      if (!evaluates) continue;
      const auto scope = run.time(books_it ? tt::Phase::evaluate : tt::Phase::data);
      script.now += 1;
      run.log_evaluation({{"eval_return", 1.0}});
    }
    return run.end();
  };
  const auto advice = [](const tt::TrainOutput& output) { return finding_of(output, "data_wait").value().advice; };
  CHECK_THAT(advice(output_of(true, false)), ContainsSubstring("tt::Phase::evaluate"));
  CHECK_THAT(advice(output_of(true, true)), !ContainsSubstring("tt::Phase::evaluate"));
  tt::TrainOutput output = output_of(false, false);
  CHECK_THAT(advice(output), ContainsSubstring("run.time(") && !ContainsSubstring("tt::Phase::evaluate"));
  output.step_parts["forward"] = 1;  // As the Trainer has.
  CHECK_THAT(tt::diagnose(output).at(0).advice, !ContainsSubstring("run.time("));
}

TEST_CASE("low_mfu does not blame the model for the time of named work") {
  tt::TrainOutput output{.global_step = 1};
  output.profile.emplace();
  output.profile->waterfall = {{.name = "products_at_peak", .share = 0.01}, {.name = "other_work", .share = 0.99}};
  output.profile->operators = {{.name = "aten::mm"}};
  const std::vector<tt::Finding> findings = tt::diagnose(output);
  REQUIRE(findings.size() == 1);
  CHECK_THAT(findings[0].evidence, ContainsSubstring("named work") && !ContainsSubstring("aten::mm"));
  CHECK_THAT(findings[0].advice, ContainsSubstring("train_step_mfu") && !ContainsSubstring("wider"));
}

TEST_CASE("Mfu does not suspect compiled code in first steps that the loop has skipped") {
  const std::int64_t samples_of_first_steps = GENERATE(0, 8);
  const tt::TrainOutput output = support::CountedRun{}.run(6, [&](int step) {
    if (step <= 3) return support::CountedStep{.counts = {.samples = samples_of_first_steps}};
    return support::CountedStep{.flops = 100, .counts = {.samples = 8}};
  });
  const auto is_about_products = [](const std::string& text) {
    return text.find("no matrix product") != std::string::npos;
  };
  CHECK(std::ranges::any_of(output.warnings, is_about_products) == (samples_of_first_steps > 0));
  if (samples_of_first_steps == 0) CHECK(support::figure(output.metrics, "total_flops") == 300);
}

TEST_CASE("frequent_checkpoints advises save_in_background only where it is off") {
  const bool in_background = GENERATE(false, true);
  support::Script script;
  tt::Run run{{.save_in_background = in_background}, script.environment()};
  run.begin();
  for (int step = 0; step < 10; ++step) {
    script.step(run, 1, 1.0);
    const tt::TimeScope scope = run.time(tt::Phase::checkpoint);
    script.now += 1;
    run.saved("somewhere");
  }
  const std::string advice = finding_of(run.end(), "frequent_checkpoints").value().advice;
  CHECK((advice.find("save_in_background") == std::string::npos) == in_background);
}

TEST_CASE("a straggler's gain leaves out what the collectives take in any case") {
  // Of 100 s, the two ranks work 20 and 40, and both spend 60 on sending.
  tt::TrainOutput output{.global_step = 100, .train_runtime = 100, .time = {.step = 100}};
  output.metrics = {{"world_size", 2}, {"straggler_score", 2}, {"straggler_rank", 1}, {"rank_wait_time", 70}};
  CHECK(tt::diagnose(output).at(0).gain_seconds.value() == Approx(20));
}

}  // namespace
}  // namespace advice_tests
