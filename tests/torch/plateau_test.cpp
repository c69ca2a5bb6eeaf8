// tests/interop/test_everyday.py compares the rates with PyTorch's.

#include "attempt.hpp"
#include "support/thread_group.hpp"
#include "torchtally/config/configure.hpp"
#include "torchtally/torch/reduce_on_plateau.hpp"

namespace plateau {
namespace {

using namespace attempts;

/// Each step is evaluated, and no evaluation improves on the first.
Attempt stuck(const tt::ReduceOnPlateauOptions& options) {
  Attempt attempt{{.max_steps = 8, .logging_steps = 1, .eval_steps = 1}, make<optim::SGD>(optim::SGDOptions{0.125})};
  attempt.setup.add_callback(tt::ReduceOnPlateau{options});
  attempt.setup.on_evaluate([](tt::Context& ctx) { ctx.logs["eval_flat"] = 1; });
  return attempt;
}

/// As multiples of the first.
std::vector<double> rates_of(Attempt attempt) {
  std::vector<double> rates;
  for (const auto& record : records_of(attempt.train())) rates.push_back(figure(record.logs, "learning_rate") / 0.125);
  return rates;
}

}  // namespace

TEST_CASE("ReduceOnPlateau cuts once its patience is over, and a warm-up multiplies its rate") {
  Attempt attempt = stuck({.metric = "flat", .factor = 0.5, .patience = 1, .min_lr = 0.025});
  attempt.args.eval_on_start = GENERATE(false, true);
  CHECK(rates_of(attempt) == std::vector{1.0, 1.0, 1.0, 0.5, 0.5, 0.25, 0.25, 0.2});
  attempt.args.warmup_steps = 4;
  CHECK(rates_of(attempt) == std::vector{0.0, 0.25, 0.5, 0.375, 0.5, 0.25, 0.25, 0.2});
}

TEST_CASE("ReduceOnPlateau resumes exactly, in its patience and in its cooldown") {
  Attempt plan = stuck({.metric = "eval_flat", .factor = 0.5, .patience = 1, .cooldown = 2});
  plan.args.save_steps = 1;
  plan.args.warmup_steps = GENERATE(0, 6);
  check_resumes(plan, {2, 3, 4, 6}, on_pairs);
}

TEST_CASE("ReduceOnPlateau names a metric that no record has") {
  Attempt attempt = stuck({.metric = "eval_flatt"});
  SECTION("at its second evaluation") {
    attempt.die_after(2);
    CHECK_THROWS_AS(attempt.train(), Died);
  }
  SECTION("at the end") {
    attempt.args.max_steps = 1;
    attempt.train();
  }
  CHECK_THAT(attempt.script.warnings.at(0), ContainsSubstring("[ReduceOnPlateau]") &&
                                                ContainsSubstring("\"eval_flatt\"") &&
                                                ContainsSubstring("nearest key is \"eval_flat\""));
}

TEST_CASE("in loops of their own, all ranks cut by the first rank's metric") {
  const auto rates = support::on_ranks(2, [](const auto& group) {
    optim::SGD optimizer{std::vector{torch::ones({})}, 1};
    tt::Run run{{}, {.group = group}};
    run.add_callback(tt::ReduceOnPlateau{optimizer, {.factor = 0.5, .patience = 0}});
    run.begin();
    for (const double loss : {1.0, group->rank() == 0 ? 2.0 : 0.0}) run.log_evaluation({{"eval_loss", loss}});
    run.end();
    return optimizer.param_groups().front().options().get_lr();
  });
  CHECK(rates == std::vector{0.5, 0.5});
}

TEST_CASE("ReduceOnPlateau names a wrong option and a missing optimizer, and has a name in configs") {
  check_refused([] { tt::ReduceOnPlateau{{.factor = 1}}; }, {"factor", "got 1"});
  check_refused([] { tt::ReduceOnPlateau{{.patience = -1}}; }, {"patience", "got -1"});
  check_refused([] { tt::ReduceOnPlateau{{.min_lr = std::nan("")}}; }, {"min_lr"});
  tt::Run run;
  tt::configure(run, tt::Config::from_json(
                         nlohmann::ordered_json::parse(R"({"callbacks": {"reduce_on_plateau": {"patience": 2}}})")));
  check_refused([&] { run.begin(); }, {"[ReduceOnPlateau]", "no optimizer"});
}

}  // namespace plateau
