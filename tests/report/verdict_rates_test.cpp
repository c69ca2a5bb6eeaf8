// How often the verdict of compare is wrong, on simulated runs.

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <numbers>
#include <random>

#include "support/scripted_run.hpp"
#include "torchtally/report/detail/speed_verdict.hpp"

namespace verdict_rate_tests {
namespace {

namespace tt = torchtally;

class NoisyMachine {
 public:
  /// 100 steps. Their times are log-normal, by 10%, and each is correlated with the last by 0.7. One in 50 takes twice
  /// as long. Each run has a level of its own, by 1%, and starts up to 20 times slower, which fades over up to 15
  /// steps.
  tt::detail::StoredRun run(double seconds) {
    const double level = seconds * std::exp(0.01 * normal());
    const double cold = 20 * uniform();
    const double fading = 0.5 + (2 * uniform());
    support::Script script;
    tt::Run training{{}, script.environment()};
    training.begin();
    double noise = normal();
    for (int step = 0; step < 100; ++step) {
      noise = (0.7 * noise) + (std::sqrt(1 - (0.7 * 0.7)) * normal());
      const double spike = uniform() < 0.02 ? 2 : 1;
      const double warming = 1 + (cold * std::exp(-step / fading));
      script.step(training, level * std::exp(0.1 * noise) * spike * warming, 1, {.tokens = 100});
    }
    return {.output = training.end()};
  }

 private:
  // The standard's distributions differ between libraries, and its engines do not.
  double uniform() { return (static_cast<double>(random_()) + 0.5) / 0x1p32; }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

  std::mt19937 random_{14};  // NOLINT(bugprone-random-generator-seed)
};

TEST_CASE("of 1,000 simulated pairs, under 2% of equal ones fail, and over 95% of those with 25% longer steps") {
  NoisyMachine machine;
  const auto failures = [&](double seconds) {
    int count = 0;
    for (int pair = 0; pair < 1000; ++pair) {
      const tt::detail::StoredRun before = machine.run(0.1);
      const tt::detail::StoredRun after = machine.run(seconds);
      const tt::detail::RunGroup baseline{"before", {&before, 1}};
      const tt::detail::RunGroup candidate{"after", {&after, 1}};
      const auto verdict = tt::detail::SpeedJudge{baseline, candidate, 0.05}.verdict();
      if (verdict.result == tt::detail::SpeedVerdict::Result::failed) ++count;
    }
    return count;
  };
  const int false_alarms = failures(0.1);
  const int caught = failures(0.125);
  CHECK(false_alarms < 20);
  CHECK(caught > 950);
}

}  // namespace
}  // namespace verdict_rate_tests
