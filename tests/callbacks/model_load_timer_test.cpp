#include "torchtally/callbacks/model_load_timer.hpp"
#include "torchtally/detail/face/weights.hpp"

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <memory>
#include <stdexcept>

#include "torchtally/callbacks/detail/load_estimate.hpp"
#include "torchtally/core/run.hpp"

namespace model_load_timer_tests {
namespace {

namespace tt = torchtally;
using Catch::Approx;

/// A timer on a clock that only the loaders move.
struct Scripted {
  double now = 100;
  tt::ModelLoadTimer timer{{.clock = [this] { return now; }}};

  void load(double seconds, std::optional<std::int64_t> bytes) {
    timer.measure([&] { now += seconds; }, bytes);
  }
};

tt::TrainOutput output_of(tt::Run& run) {
  run.begin();
  run.step_begin();
  run.step_end(1.0);
  return run.end();
}

}  // namespace

TEST_CASE_METHOD(Scripted, "ModelLoadTimer returns what the loader returns") {
  int model = 7;
  CHECK(*timer.measure([] { return std::make_unique<int>(3); }) == 3);
  CHECK(&timer.measure([&]() -> int& { return model; }) == &model);
  auto owner = std::make_unique<int>(5);
  const auto moved = timer.measure([&]() -> std::unique_ptr<int>&& { return std::move(owner); });
  CHECK(*moved == 5);
  STATIC_CHECK(std::is_void_v<decltype(timer.measure([] {}))>);
}

TEST_CASE_METHOD(Scripted, "ModelLoadTimer fills the summary, from a load after it was added too") {
  tt::Run run;
  run.add_callback(timer);
  run.attach(tt::ModelFootprint{
      .total = [] { return tt::ModelBytes{.parameters = 2900, .buffers = 100, .gradients = 2900}; }});
  timer.measure([&] { now += 2; }, 1000);
  const tt::TrainOutput output = output_of(run);
  CHECK(output.model_load_time == 2);
  CHECK(output.metrics.number("model_load_bytes") == 1000);
  CHECK(output.metrics.number("predicted_load_time") == Approx(6));
  CHECK_FALSE(output.log_history.front().logs.number("model_load_time"));
}

TEST_CASE_METHOD(Scripted, "ModelLoadTimer leaves out what it does not know") {
  tt::Run unmeasured{{}, {.warn = [](const std::string&) {}}};
  unmeasured.add_callback(timer);
  CHECK_THROWS_AS(timer.measure([] { throw std::domain_error{"no file"}; }), std::domain_error);
  const tt::TrainOutput nothing = output_of(unmeasured);
  CHECK_FALSE(nothing.model_load_time);
  CHECK(nothing.warnings.size() == 1);

  load(3, std::nullopt);
  tt::Run unsized;
  unsized.add_callback(timer);
  const tt::TrainOutput output = output_of(unsized);
  CHECK(output.model_load_time == 3);
  CHECK_FALSE(output.metrics.number("model_load_bytes"));
  CHECK_FALSE(timer.predict(100));
  CHECK_THROWS_AS(timer.predict(-1), tt::InputError);
  CHECK_THROWS_AS(load(1, -1), tt::InputError);
}

TEST_CASE_METHOD(Scripted, "ModelLoadTimer counts the device's work for the loader, and not what was queued before") {
  static double queued = 0;
  static double* clock = nullptr;
  clock = &now;
  queued = 50;
  const auto previous = tt::detail::accelerator_waiter.exchange([] { *clock += std::exchange(queued, 0); });
  timer.measure([&] {
    now += 1;
    queued += 4;
  });
  tt::detail::accelerator_waiter = previous;
  CHECK(timer.seconds() == 5);
}

TEST_CASE_METHOD(Scripted, "ModelLoadTimer counts a load within a load once") {
  timer.measure([&] { load(2, std::nullopt); }, 10);
  CHECK(timer.seconds() == 2);
  CHECK(timer.bytes() == 10);
}

TEST_CASE_METHOD(Scripted, "ModelLoadTimer finds the fixed cost from several loads") {
  load(3, 1000);
  SECTION("of different sizes") {
    load(5, 3000);
    CHECK(timer.seconds() == 8);
    CHECK(timer.bytes() == 4000);
    CHECK(timer.cost().value().fixed_seconds == Approx(2));
    CHECK(timer.predict(10'000) == Approx(12));
  }
  SECTION("but not from sizes that are nearly the same") {
    load(3.001, 1001);
    CHECK(timer.predict(2001) == Approx(6.001));
  }
  SECTION("and never predicts that more loads faster") {
    load(1, 3000);
    CHECK(timer.predict(8000) == Approx(8));
  }
}

TEST_CASE_METHOD(Scripted, "ModelLoadTimer finds the fixed cost from the timings per tensor") {
  timer.measure([&] {
    now += 10;
    for (const std::int64_t bytes : {1000, 3000, 6000}) {
      const double seconds = 0.5 + (static_cast<double>(bytes) / 1000);
      tt::detail::LoadTrace::note({.bytes = bytes, .seconds = seconds});
      now += seconds;
    }
  });
  CHECK(timer.bytes() == 10'000);
  CHECK(timer.cost().value().fixed_seconds == Approx(11.5));
  CHECK(timer.predict(40'000) == Approx(51.5));
}

TEST_CASE("A loader's computing grows with the model, and its waiting does not") {
  const std::vector<tt::detail::TensorLoad> reads{{.bytes = 100, .seconds = 1}};
  CHECK(tt::detail::fixed_part(10, /*busy=*/7, reads) == 3);
  CHECK(tt::detail::fixed_part(10, /*busy=*/20, reads) == 0);
}

}  // namespace model_load_timer_tests
