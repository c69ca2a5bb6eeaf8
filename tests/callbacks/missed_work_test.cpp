// Whether a count of FLOPs is trusted, on a scripted clock and a scripted counter.

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <functional>

#include "support/counted_run.hpp"
#include "support/thread_group.hpp"
#include "torchtally/callbacks/detail/other_threads.hpp"

namespace missed_work_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using support::CountedRun;
using support::CountedStep;
using Plan = std::function<CountedStep(int)>;

const CountedStep eager{.flops = 1000, .counts = {.samples = 8}};

void check_right(int steps, const Plan& plan) {
  double total = 0;
  for (int step = 1; step <= steps; ++step) total += plan(step).counts.flops.value_or(plan(step).flops);
  const tt::TrainOutput output = CountedRun{}.run(steps, plan);
  CHECK(output.metrics.number("total_flops") == total);
  CHECK(output.metrics.contains("mfu"));
  for (const std::string& warning : output.warnings) CHECK_THAT(warning, !ContainsSubstring("[Mfu]"));
}

void check_withheld(const tt::TrainOutput& output) {
  for (const char* key : {"mfu", "train_mfu", "flops_per_second", "total_flops", "flops_source"}) {
    CHECK_FALSE(output.metrics.contains(key));
  }
  REQUIRE(output.warnings.size() == 1);
  CHECK_THAT(output.warnings[0], ContainsSubstring("CUDA graph") && ContainsSubstring("Counts::flops"));
}

TEST_CASE("eager steps and then replays of a graph give no count, in the summary or in a later record") {
  const int eager_steps = GENERATE(1, 3, 50);
  const int replays = GENERATE(3, 97);
  const double left_outside = GENERATE(0, 20);
  const tt::Counts counts = GENERATE(tt::Counts{}, tt::Counts{.samples = 8}, tt::Counts{.tokens = 64});
  const tt::TrainOutput output = CountedRun{}.run(eager_steps + replays, [&](int step) {
    if (step <= eager_steps) return CountedStep{.flops = 1000, .counts = counts};
    return CountedStep{.flops = left_outside, .products = 1, .seconds = 0.01, .counts = counts};
  });
  check_withheld(output);
  for (const tt::Record& record : support::records_of(output)) {
    CHECK(record.logs.contains("train_mfu") == (record.step > 1 && record.step <= eager_steps));
  }
}

TEST_CASE("replays between eager steps give no count") {
  const int period = GENERATE(2, 10);
  check_withheld(CountedRun{}.run(
      100, [&](int step) { return step % period == 1 ? eager : CountedStep{.seconds = 0.5, .counts = eager.counts}; }));
}

TEST_CASE("a checkpoint among replays holds no total for a resumed run to trust") {
  CountedRun first;
  first.run(8, [](int step) { return step <= 3 ? eager : CountedStep{.counts = eager.counts}; });
  CountedRun second{.state = first.state};
  CHECK_FALSE(second.run(3, [](int) { return eager; }).metrics.contains("total_flops"));
}

TEST_CASE("steps that really do less keep their count") {
  SECTION("replays that report their FLOPs") {
    check_right(100, [](int step) { return step <= 3 ? eager : CountedStep{.counts = {.samples = 8, .flops = 1000}}; });
  }
  SECTION("one large batch, then small batches") {
    check_right(40, [](int step) {
      const std::int64_t tokens = step == 1 ? 4096 : 16;
      return CountedStep{.flops = 5.0 * static_cast<double>(tokens), .counts = {.samples = 8, .tokens = tokens}};
    });
  }
  SECTION("shorter rows, with no tokens reported") {
    check_right(40, [](int step) { return CountedStep{.flops = step == 1 ? 1e5 : 1e3, .counts = eager.counts}; });
  }
  SECTION("five light steps to a heavy step") {
    check_right(40, [](int step) {
      return step % 6 == 1 ? eager : CountedStep{.flops = 10, .products = 1, .counts = eager.counts};
    });
  }
  SECTION("layers that are frozen in mid-run") {
    check_right(40, [](int step) {
      return step < 5 ? eager : CountedStep{.flops = 340, .products = 2, .counts = eager.counts};
    });
  }
  SECTION("every other step is skipped, the last too") {
    check_right(100,
                [](int step) { return step % 2 == 1 ? eager : CountedStep{.seconds = 0.001, .counts = eager.counts}; });
  }
  SECTION("a long row of empty steps") {
    const tt::Counts empty = GENERATE(tt::Counts{.samples = 0}, tt::Counts{.samples = 8, .loss_tokens = 0});
    check_right(40, [&](int step) { return step < 5 ? eager : CountedStep{.counts = empty}; });
  }
}

TEST_CASE("a rank without a batch is no replay, and one rank's replays cost every rank its count") {
  const bool has_batches = GENERATE(false, true);
  const auto outputs = support::on_ranks(2, [&](const auto& group) {
    return CountedRun{.group = group}.run(30, [&](int step) {
      if (group->rank() == 0 || step <= 3) return eager;
      return CountedStep{.counts = has_batches ? eager.counts : tt::Counts{}};
    });
  });
  for (const tt::TrainOutput& output : outputs) {
    CHECK(output.metrics.number("total_flops") == (has_batches ? std::nullopt : std::optional{33'000.0}));
  }
}

TEST_CASE("on a CPU, light steps after a heavy first one are no replays, unless they take as long") {
  const auto output_with = [](double seconds) {
    return CountedRun{.threads = 2}.run(41, [&](int step) {
      return step == 1 ? eager : CountedStep{.flops = 20, .products = 1, .seconds = seconds, .counts = eager.counts};
    });
  };
  CHECK(output_with(0.02).metrics.number("total_flops") == 1800);
  check_withheld(output_with(0.8));
}

TEST_CASE("one rank's doubt at the end of a short run costs every rank its count") {
  const auto outputs = support::on_ranks(2, [&](const auto& group) {
    return CountedRun{.group = group}.run(
        8, [&](int step) { return group->rank() == 0 || step <= 3 ? eager : CountedStep{.counts = eager.counts}; });
  });
  for (const tt::TrainOutput& output : outputs) {
    CHECK_FALSE(output.metrics.contains("total_flops"));
    CHECK_FALSE(output.metrics.contains("flops_in_doubt"));
  }
}

TEST_CASE("another thread's products are the step's only if they keep within steps") {
  using tt::detail::OtherThreads;
  using Kind = OtherThreads::Kind;
  using Level = tt::detail::Doubt::Level;
  OtherThreads threads;
  double counted = 0;
  const auto product = [&](Kind kind, double flops) {
    return OtherThreads::Product{kind, flops, 7, threads.moment(), threads.moment() % 2 == 1};
  };
  const auto steps = [&](int count, Kind kind, bool waited, double flops = 50) {
    Level level = Level::none;
    for (int step = 0; step < count; ++step) {
      threads.begin_step();
      OtherThreads::Product next = product(kind, flops);
      next.awaited = waited;
      threads.add(next);
      counted += 100;
      level = threads.end_step(counted).level;
    }
    return level;
  };
  SECTION("a backward pass, also after a warm-up") {
    threads.add(product(Kind::backward, 50));
    CHECK(steps(1, Kind::backward, false) == Level::likely);
    CHECK(steps(31, Kind::backward, false) == Level::certain);
  }
  SECTION("a backward pass that outlasts a step is another model's") {
    CHECK(steps(3, Kind::backward, true) == Level::likely);
    threads.begin_step();
    const OtherThreads::Product long_one = product(Kind::backward, 50);
    threads.end_step(counted);
    threads.begin_step();
    threads.add(long_one);
    threads.end_step(counted);
    CHECK(steps(20, Kind::backward, true) == Level::none);
  }
  SECTION("so is one whose forward pass ran in an earlier step") {
    const bool in_this_step = GENERATE(false, true);
    steps(3, Kind::backward, true);
    threads.begin_step();
    if (in_this_step) threads.add(product(Kind::plain, 25));
    OtherThreads::Product backward = product(Kind::backward, 50);
    backward.forward_ran_here = true;
    threads.add(backward);
    CHECK(threads.end_step(counted).level == (in_this_step ? Level::likely : Level::none));
  }
  SECTION("work without gradients that the step waits for") { CHECK(steps(2, Kind::plain, true) == Level::likely); }
  SECTION("work that the step does not wait for") { CHECK(steps(20, Kind::plain, false) == Level::none); }
  SECTION("a loader, which makes a batch before the first step") {
    threads.add(product(Kind::plain, 50));
    CHECK(steps(20, Kind::plain, true) == Level::none);
  }
  SECTION("the threads of LibTorch's own kernels") { CHECK(steps(20, Kind::parallel, true) == Level::none); }
  SECTION("too little to matter") { CHECK(steps(20, Kind::backward, true, 0.5) == Level::none); }
}

}  // namespace
}  // namespace missed_work_tests
