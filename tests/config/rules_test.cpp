#include "torchtally/callbacks/rules.hpp"

#include <fmt/ranges.h>
#include <catch2/catch_test_macros.hpp>

#include <limits>

#include "configured_run.hpp"
#include "support/refusal.hpp"

namespace rules_tests {
namespace {

namespace tt = torchtally;
using configured_run::configuring;
using configured_run::parsed_config;
using configured_run::QuietRun;
using nlohmann::json;
using support::check_refused;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

}  // namespace

TEST_CASE("A rule acts after so many records in a row, and stop_reason names it") {
  QuietRun run;
  run.add_callback(tt::Rules{{.when = "loss > 20", .patience = 3, .then = tt::RuleAction::stop, .name = "diverged"}});
  const auto out = run.train({30, 30, 20, 30, 30, 25, 30});
  CHECK(out.global_step == 6);
  CHECK(out.stop_reason == R"(rule "diverged" (loss > 20): loss was 25 at step 6)");
  CHECK(out.warnings.empty());
}

TEST_CASE("A rule has six comparisons, and says when NaN escapes it") {
  const auto stops_at = [](const char* when, const std::vector<double>& losses) {
    QuietRun run;
    run.add_callback(tt::Rules{{.when = when, .then = tt::RuleAction::stop}});
    return run.train(losses).global_step;
  };
  CHECK(stops_at("loss>2", {1, 2, 3, 4}) == 3);
  CHECK(stops_at(" loss >= 2e0 ", {1, 2, 3, 4}) == 2);
  CHECK(stops_at("loss < -2", {-1, -2, -3, -4}) == 3);
  CHECK(stops_at("loss <= -2", {-1, -2, -3, -4}) == 2);
  CHECK(stops_at("loss == 2", {3, 1, 2, 4}) == 3);
  CHECK(stops_at("loss != 2", {2, 1, 2, 4}) == 2);
  CHECK(stops_at("loss == NaN", {2, not_a_number, 2}) == 2);

  QuietRun run;
  run.add_callback(tt::Rules{{.when = "loss > 1", .patience = 2, .then = tt::RuleAction::stop}});
  const auto out = run.train({2, not_a_number, 2, 2});
  CHECK(out.global_step == 3);
  CHECK(fmt::format("{}", out.warnings).find("loss == nan") != std::string::npos);
}

TEST_CASE("Rules save, evaluate and warn, on train, eval and summary keys") {
  QuietRun run;
  tt::configure(run, parsed_config(R"({"rules": [
      {"when": "loss < 2", "then": "evaluate"}, {"when": "eval_loss < 1", "patience": 2, "then": "save"},
      {"when": "loss > 5", "then": "warn"}, {"when": "train_runtime >= 0", "then": "warn"},
      {"when": "evl_loss < 1", "then": "stop"}]})"));
  run.begin();
  for (const double loss : {7, 6}) run.step(loss);
  CHECK_FALSE(run.should_evaluate());
  for (const bool saves : {false, true}) {
    run.step(1);
    CHECK(run.should_evaluate());
    run.log_evaluation({{"eval_loss", 0.5}});
    CHECK(run.should_save() == saves);
  }
  const auto out = run.end();
  CHECK(out.stop_reason == "completed");
  REQUIRE(out.warnings.size() == 3);
  CHECK(out.warnings[0] == R"([Rules] rule "loss > 5": loss was 7 at step 1)");
  CHECK(out.warnings[1].starts_with(R"([Rules] rule "train_runtime >= 0": train_runtime was)"));
  CHECK(out.warnings[2].starts_with(R"([Rules] rule "evl_loss < 1" was never checked)"));
  CHECK(out.warnings[2].ends_with(R"(the nearest key is "eval_loss")"));
}

TEST_CASE("A rule's count survives a resume, and not a new run") {
  const auto rules = std::make_shared<tt::Rules>(tt::Rules{{"loss > 1", 3, tt::RuleAction::stop}});
  QuietRun first;
  first.add_callback(rules);
  first.begin();
  for (const double loss : {2, 2}) first.step(loss);
  const json state = first.save_state();
  first.end();

  QuietRun fresh;
  fresh.add_callback(rules);
  CHECK(fresh.train({2, 2, 2, 2}).global_step == 3);
  QuietRun resumed;
  resumed.add_callback(rules);
  resumed.load_state(state);
  CHECK(resumed.train({2, 2, 2, 2}).global_step == 3);
}

TEST_CASE("A bad rule is refused with its file and its place") {
  for (const std::string when :
       {"", "loss", "> 1", "loss = 1", "loss => 1", "loss > x", "loss > nan", "a > 1 and b > 2"}) {
    check_refused(configuring("{}", {"rules.0.then=stop", "rules.0.when=" + when}), {"c.json", "rules.0", "loss > 20"});
  }
  check_refused(configuring(R"({"rules": [{"when": "a > 1"}]})"), {"c.json", "rules.0.then", "required"});
  check_refused(configuring(R"({"rules": {"when": "a > 1", "then": "halt"}})"), {"rules.then", "stop, save"});
  check_refused(configuring(R"({"rules": [{"when": "a > 1", "patience": 0}]})"), {"c.json", "patience", "got 0"});
  check_refused(configuring(R"({"rules": [{"wen": "a > 1"}]})"), {"rules.0.wen", "\"when\""});
}

}  // namespace rules_tests
