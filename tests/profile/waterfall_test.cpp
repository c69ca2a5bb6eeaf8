#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <functional>

#include "profile/scripted_step.hpp"
#include "torchtally/core/diagnosis.hpp"
#include "torchtally/detail/profile/pattern_rows.hpp"
#include "torchtally/detail/profile/run_pace.hpp"
#include "torchtally/detail/profile/sample_budget.hpp"

namespace waterfall_test {
namespace {

namespace tt = torchtally;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using scripted::Stage;

const scripted::Roofline roofline{1e9, 1e9, {{.touch = 1e-3, .release = 0}}};

/// Each of two layers takes 2 s, of which 1 s would do at the peak. `between` runs between them.
scripted::Step step_with(const std::function<void(scripted::Step&)>& between) {
  scripted::Step step;
  step.module("mlp", "Mlp");
  const int up = step.layer("mlp.up");
  const int down = step.layer("mlp.down");
  step.forward("aten::linear", up);
  step.kernel("aten::mm", {.seconds = 2, .flops = 1e9, .bytes = 1e6, .shapes = {4, 8, -1, 8, 2, -1}});
  between(step);
  step.forward("aten::linear", down);
  step.kernel("aten::mm", {.seconds = 2, .flops = 1e9, .bytes = 1e6, .shapes = {4, 8, -1, 8, 2, -1}});
  step.labels();
  return step;
}

/// Ten steps at that pace.
tt::TrainOutput output_of(const scripted::TypicalStep& typical, const scripted::Pace& pace, std::optional<double> mfu) {
  const scripted::FittedStep fitted = scripted::StepFitter{typical, pace, roofline}.step();
  tt::TrainOutput output{
      .global_step = 10, .train_runtime = 10 * pace.working(), .time = {.step = 10 * pace.working()}};
  output.profile = {.waterfall = waterfall_of(fitted, pace, roofline, mfu, output.time.working()),
                    .operators = operators_of(fitted, typical, roofline, 10),
                    .modules = modules_of(fitted, typical.model(), 10),
                    .patterns = scripted::PatternRows{fitted, pace, roofline}.rows(10)};
  output.findings = tt::diagnose(output);
  return output;
}

tt::TrainOutput output_of(const scripted::Step& step) {
  scripted::TypicalStep typical;
  typical.add(step.events, step.model, scripted::BookedSeconds{.model = step.now});
  return output_of(typical, {.step = {.model = step.now}}, 2 / step.now);
}

std::map<std::string, double> seconds_by_row(const tt::TrainOutput& output) {
  std::map<std::string, double> seconds;
  for (const auto& row : output.profile.value().waterfall) seconds[row.name] = std::round(row.seconds * 1e6) / 1e6;
  return seconds;
}

TEST_CASE("waterfall: every second of the working time is in one row") {
  scripted::Step step = step_with([](scripted::Step& inside) {
    inside.forward("aten::gelu");
    inside.kernel("aten::gelu", {.seconds = 1.5, .bytes = 4e8, .page_faults = 500});
  });
  step.update("aten::_fused_adamw_");
  step.kernel("aten::_fused_adamw_", {.seconds = 0.75, .bytes = 7e8});
  const scripted::BookedSeconds booked{.model = 6, .optimizer = 1, .communication = 0.25};
  scripted::TypicalStep typical;
  typical.add(step.events, step.model, booked);
  const tt::TrainOutput output = output_of(typical, {.step = booked, .data = 2.75}, 0.2);
  CHECK(seconds_by_row(output) == std::map<std::string, double>{{"products_at_peak", 20},
                                                                {"products_below_peak", 20},
                                                                {"memory_bound_operators", 10},
                                                                {"optimizer", 10},
                                                                {"page_faults", 5},
                                                                {"framework", 5},
                                                                {"communication", 2.5},
                                                                {"data", 27.5}});
  const tt::StepProfile& profile = output.profile.value();
  CHECK(profile.waterfall.front().share == 0.2);
  CHECK(profile.operators.at(0) ==
        tt::StepProfile::Operator{"aten::mm", "mlp.down", 20, 40, 2e10, 2e7, 20, {"[4x8] [8x2]"}});
  CHECK(profile.operators.at(1).module == "mlp");
  CHECK(profile.operators.at(1).seconds_lost.value() == Approx(11));
  CHECK(profile.operators.at(2).module == "(optimizer)");
  CHECK(profile.modules.at(2) == tt::StepProfile::Module{"mlp.up", "Linear", 2, 20, 0, 1e10});
}

TEST_CASE("waterfall: without an MFU the products have one row, and reported FLOPs come out of the other rows") {
  const scripted::Step step = step_with([](scripted::Step& inside) {
    inside.forward("my::kernel");
    inside.kernel("my::kernel", {.seconds = 6, .bytes = 6e9});
  });
  scripted::TypicalStep typical;
  typical.add(step.events, step.model, scripted::BookedSeconds{.model = 10});
  auto unknown = seconds_by_row(output_of(typical, {.step = {.model = 10}}, std::nullopt));
  CHECK(unknown["products"] == 40);
  CHECK_FALSE(unknown.contains("products_at_peak"));
  auto reported = seconds_by_row(output_of(typical, {.step = {.model = 10}}, 0.7));
  CHECK(reported["products_at_peak"] == 70);
  CHECK(reported["products_below_peak"] == 0);
  CHECK(reported["memory_bound_operators"] == 30);
}

TEST_CASE("waterfall: one stalled step blames no operator") {
  scripted::TypicalStep typical;
  for (const double seconds : {0.1, 50.0, 0.1}) {
    const scripted::Step step = step_with([&](scripted::Step& inside) {
      inside.forward("aten::relu");
      inside.kernel("aten::relu", {.seconds = seconds, .bytes = 1e8});
    });
    typical.add(step.events, step.model, scripted::BookedSeconds{.model = step.now});
  }
  const tt::TrainOutput output = output_of(typical, {.step = {.model = 4.1}}, 0.4);
  CHECK(seconds_by_row(output)["memory_bound_operators"] == 1);
  CHECK(output.findings.empty());
}

TEST_CASE("waterfall: time that no recorded step explains is a stall, and blames no operator") {
  const scripted::Step step = step_with([](scripted::Step& /*inside*/) {});
  scripted::TypicalStep typical;
  typical.add(step.events, step.model, scripted::BookedSeconds{.model = 4});
  const tt::TrainOutput output = output_of(typical, {.step = {.model = 30}}, 2.0 / 30);
  CHECK(seconds_by_row(output)["products_below_peak"] == 30);
  CHECK(seconds_by_row(output)["stalls"] == 250);
  CHECK(output.findings.empty());
}

TEST_CASE("waterfall: named work between steps is told from data and from named work inside them") {
  const tt::SteadyTimes times{.step = 60, .working = 100};
  const scripted::Pace pace = steady_pace(times, scripted::Pace{.step = {80, 10, 0}, .data = 10}, 50, 10);
  CHECK(pace.step.model == Approx(5));
  CHECK(pace.step.optimizer == Approx(1));
  CHECK(pace.data == Approx(1));
  CHECK(pace.other_work == Approx(3));
}

TEST_CASE("what recording adds to a step is taken out of the pace that faults are weighed by") {
  tt::detail::profile::RecordedTime recorded;
  recorded.add({.model = 14, .optimizer = 0.5});
  const scripted::Pace mean{.step = {5, 1, 0}, .data = 2};
  const scripted::Pace usual = recorded.taken_out_of(mean, 10);
  CHECK(usual.step.model == Approx(4));
  CHECK(usual.step.optimizer == Approx(1));  // A recorded step that happened to be quick adds nothing.
  CHECK(usual.data == Approx(2));
  CHECK(recorded.taken_out_of(mean, 1).step.model == Approx(5));
}

void check_only_finding(const tt::TrainOutput& output, const std::string& kind, const std::string& place, double gain,
                        const std::string& fix) {
  REQUIRE(output.findings.size() == 1);
  CHECK(output.findings[0].kind == kind);
  CHECK_THAT(output.findings[0].evidence, ContainsSubstring(place));
  CHECK(output.findings[0].gain_seconds.value() == Approx(gain));
  CHECK_THAT(output.findings[0].advice, ContainsSubstring(fix));
}

TEST_CASE("profile findings: copies count with their backward pass, but not autocast's") {
  const auto with_a_copy_in = [](const char* call) {
    scripted::Step step = step_with([&](scripted::Step& inside) {
      inside.forward(call);
      inside.kernel("aten::_to_copy", {.seconds = 1, .bytes = 1e9});
    });
    step.backward_of(1);
    step.kernel("aten::_to_copy", {.seconds = 1, .bytes = 1e9});
    step.labels();
    return output_of(step);
  };
  check_only_finding(with_a_copy_in("aten::to"), "slow_operator", "aten::_to_copy in mlp", 20, "contiguous()");
  CHECK(with_a_copy_in("aten::matmul").findings.empty());
}

TEST_CASE("profile findings: many tiny calls are a loop, which may be one of waits") {
  const bool waits = GENERATE(false, true);
  const tt::TrainOutput output = output_of(step_with([&](scripted::Step& inside) {
    for (int round = 0; round < 50'000; ++round) {
      const int call = inside.forward(waits ? "aten::item" : "aten::mul");
      inside.kernel(waits ? "aten::_local_scalar_dense" : "aten::mul", {.seconds = 2e-5, .bytes = 8});
      if (waits) inside.events.waits.push_back({.name = inside.number("aten::item"), .call = call});
    }
  }));
  if (waits) check_only_finding(output, "device_waits", "aten::item in mlp", 10, "without item()");
  if (!waits) check_only_finding(output, "framework_bound", "aten::mul in mlp", 10, "whole tensors");
  CHECK(seconds_by_row(output)["framework"] == 10);
}

TEST_CASE("profile findings: a softmax is attention only between two products of batches") {
  const auto with_products = [](const char* product) {
    return output_of(step_with([&](scripted::Step& inside) {
      for (const char* name : {product, "aten::masked_fill", "aten::_softmax", product}) {
        inside.forward(name);
        inside.kernel(name, {.seconds = 1, .flops = name == product ? 1e9 : 0, .bytes = 1e9, .elements = 64});
      }
    }));
  };
  const tt::TrainOutput attention = with_products("aten::bmm");
  REQUIRE(attention.findings.size() == 1);
  CHECK(attention.findings[0].kind == "unfused_attention");
  CHECK_THAT(attention.findings[0].advice, ContainsSubstring("scaled_dot_product_attention"));
  CHECK(with_products("aten::mm").findings.empty());
}

TEST_CASE("profile findings: page faults, a slow operator, and code between operators") {
  const auto with_kernel = [](const char* name, const scripted::Kernel& kernel, double pause = 0) {
    return output_of(step_with([&](scripted::Step& inside) {
      inside.now += pause;
      inside.forward(name);
      inside.kernel(name, kernel);
    }));
  };
  check_only_finding(with_kernel("aten::gelu", {.seconds = 3, .bytes = 1e9, .page_faults = 2000}), "page_faults",
                     "aten::gelu in mlp", 20, "keep_freed_memory");
  check_only_finding(with_kernel("aten::bernoulli_", {.seconds = 3, .bytes = 1e8}), "slow_operator",
                     "aten::bernoulli_ in mlp", 29, "tt::dropout");
  check_only_finding(with_kernel("aten::gelu", {.seconds = 1, .bytes = 1e9}, 5), "framework_bound",
                     "before aten::gelu in mlp", 50, "own code");
  CHECK(with_kernel("aten::gelu", {.seconds = 3, .bytes = 1e9}).findings.empty());
}

TEST_CASE("profile findings: an operator from Python has its slowest line, and advice that Python can follow") {
  const tt::TrainOutput output = output_of(step_with([](scripted::Step& inside) {
    for (const auto& [line, seconds] : {std::pair{"m.py:1: a", 1.0}, {"m.py:2: b", 3.0}, {"m.py:3: c", 1.0}}) {
      inside.from_python("aten::dropout", "mlp", line);
      inside.kernel("aten::bernoulli_", {.seconds = seconds, .bytes = 1e7});
    }
  }));
  CHECK(output.profile.value().operators.at(0).line == "m.py:2: b");
  CHECK(output.profile.value().operators.at(1).line.empty());
  CHECK_THAT(output.findings.at(0).evidence, ContainsSubstring("m.py:2: b"));
  CHECK_THAT(output.findings.at(0).advice, ContainsSubstring("Export") && !ContainsSubstring("tt::dropout"));
}

TEST_CASE("profile findings: tiny calls from Python are a loop only if they come from one line") {
  const bool is_one_line = GENERATE(true, false);
  const scripted::Step step = step_with([&](scripted::Step& inside) {
    for (int call = 0; call < 40; ++call)
      inside.from_python("aten::add", "mlp", std::to_string(is_one_line ? 0 : call));
  });
  CHECK((scripted::mark_calls(step.events).at(1) == scripted::Mark::loop) == is_one_line);
}

TEST_CASE("profile findings: calls that quickly queue long or large kernels are no loop of tiny operators") {
  const auto [seconds, bytes, is_tiny] =
      GENERATE(table<double, double, bool>({{5e-6, 1e6, true}, {1e-3, 1e6, false}, {25e-6, 5e7, false}}));
  scripted::Step step;
  for (int call = 0; call < 40; ++call) {
    step.forward("aten::exp");
    step.kernel("aten::exp", {.seconds = seconds, .bytes = bytes});
    step.events.calls.back().seconds = 10e-6;
  }
  CHECK((scripted::mark_calls(step.events).front() == scripted::Mark::loop) == is_tiny);
}

TEST_CASE("profile findings: time after the last operator is the program's own") {
  scripted::Step step = step_with([](scripted::Step& /*inside*/) {});
  step.now += 6;
  check_only_finding(output_of(step), "framework_bound", "before the end of a micro-batch", 60, "own code");
}

TEST_CASE("profile findings: a pause that strikes another call in each step is not the program's own") {
  const std::vector<const char*> names{"aten::sub", "aten::square", "aten::sum"};
  scripted::TypicalStep typical;
  double seconds = 0;
  for (const char* struck : names) {
    const scripted::Step step = step_with([&](scripted::Step& inside) {
      for (const char* name : names) {
        if (name == struck) inside.now += 4;  // As when another process gets the core.
        for (int round = 0; round < 20'000; ++round) {
          inside.forward(name);
          inside.kernel(name, {.seconds = 2e-5, .bytes = 8});
        }
      }
    });
    seconds = step.now;
    typical.add(step.events, step.model, scripted::BookedSeconds{.model = seconds});
  }
  const tt::TrainOutput output = output_of(typical, {.step = {.model = seconds}}, 2 / seconds);
  REQUIRE(output.findings.size() == 1);
  CHECK(output.findings[0].title == "A loop calls tiny operators");
  CHECK(seconds_by_row(output)["stalls"] > 0);
}

TEST_CASE("profile findings: only Adam in many passes is a slow optimizer") {
  const auto updated_by = [](const std::vector<const char*>& names) {
    scripted::Step step = step_with([](scripted::Step& /*inside*/) {});
    for (const char* name : names) {
      step.update(name);
      step.kernel(name, {.seconds = 1, .bytes = 1e9});
    }
    return output_of(step);
  };
  check_only_finding(updated_by({"aten::mul_", "aten::addcmul_", "aten::sqrt", "aten::div", "aten::addcdiv_"}),
                     "slow_optimizer", "in the optimizer", 32.5, "tt::AdamW");
  CHECK(updated_by({"aten::_fused_adamw_", "aten::_fused_adamw_"}).findings.empty());
}

TEST_CASE("profile findings: a run far from the peak is always told why") {
  const tt::TrainOutput output = output_of(step_with([](scripted::Step& inside) {
    inside.forward("aten::add");
    inside.kernel("aten::add", {.seconds = 96, .bytes = 90e9});
  }));
  REQUIRE(output.findings.size() == 1);
  CHECK(output.findings[0].title == "The run uses 2.0% of the device's peak");
  CHECK_THAT(output.findings[0].evidence, ContainsSubstring("memory bound") && ContainsSubstring("aten::add in mlp"));
}

TEST_CASE("recording stays within its budget, whatever a step and its recording take") {
  const double step_seconds = GENERATE(5e-5, 0.01, 2.0);
  const double cost = GENERATE(0.02, 3.0) * step_seconds;
  scripted::SampleBudget budget{0.0025};
  double now = 0;
  int recorded = 0;
  std::int64_t next = 1;
  for (std::int64_t step = 1; step <= 1'000'000; ++step) {
    const bool records = step >= next && budget.allows(step, now);
    now += step_seconds + (records ? cost : 0);
    if (records) budget.spend(cost);
    if (records) ++recorded;
    if (step >= next) next = budget.next_after(step, now);
  }
  CHECK(recorded * cost <= 0.0025 * now);
  CHECK(recorded >= 50);
}

TEST_CASE("steps 1, 2 and 9 are recorded, however much that takes") {
  scripted::SampleBudget budget{1e-9};
  std::vector<std::int64_t> recorded;
  for (std::int64_t step = 1; step <= 1000; step = budget.next_after(step, static_cast<double>(step))) {
    if (!budget.allows(step, static_cast<double>(step))) continue;
    recorded.push_back(step);
    budget.spend(0.5);
  }
  CHECK(recorded == std::vector<std::int64_t>{1, 2, 9});
}

TEST_CASE("shapes that never repeat add nothing to what is kept of the steps") {
  scripted::TypicalStep typical;
  for (std::int64_t first = 0; first < 1000; first += 10) {
    const scripted::Step step = step_with([&](scripted::Step& made) {
      for (std::int64_t size = first; size < first + 10; ++size) {
        made.forward("aten::neg");
        made.kernel("aten::neg", {.seconds = 1e-3, .bytes = 8, .shapes = {size, -1}});
      }
    });
    typical.add(step.events, step.model, std::nullopt);
  }
  CHECK(typical.shapes_of("aten::neg").size() == 3);
  CHECK(typical.work().size() == 6);  // The kernels and the overhead of two layers, and of neg.
}

}  // namespace
}  // namespace waterfall_test
