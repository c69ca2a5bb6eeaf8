// Each finding, from a run that is made to have its fault.

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>
#include <sstream>

#include "support/scripted_run.hpp"
#include "support/thread_group.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/detail/figures/summary.hpp"

namespace diagnosis_tests {
namespace {

namespace tt = torchtally;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

struct Machine : tt::Device {
  std::string model = "NVIDIA H100 80GB HBM3";
  int thread_count = 4;
  std::int64_t bytes = std::int64_t{10} << 30;

  [[nodiscard]] std::string name() const override { return model; }
  [[nodiscard]] std::optional<int> threads() const override { return thread_count; }
  [[nodiscard]] std::optional<double> cores() const override { return 3.5; }
  std::optional<tt::DeviceMemory> memory() override { return {{bytes, bytes, bytes}}; }
};

/// A healthy run of 100 steps of a second, until a test changes something.
struct Patient {
  tt::TrainingArguments args{.logging_steps = 1, .eval_steps = 50, .save_steps = 50};
  double wait = 0.02;
  double step_seconds = 1;
  double hook_seconds = 0.01;
  std::int64_t tokens = 95;
  double flops_per_token = 1e9;
  std::int64_t leak = 0;
  std::map<int, double> odd_losses{};
  tt::Precision precision = tt::Precision::bf16;
  /// As SystemSampler leaves them.
  tt::Logs samples{{"cpu_throttled_percent_mean", 2}, {"memory_percent_peak", 50},
                   {"gpu_0_memory_gib_peak", 79},     {"gpu_0_memory_percent_peak", 99},
                   {"gpu_0_throttled_mean", 0.9},     {"gpu_0_clock_mhz_mean", 1900},
                   {"gpu_0_clock_mhz_peak", 1980},    {"gpu_0_temperature_celsius_peak", 88}};
  std::shared_ptr<Machine> machine = std::make_shared<Machine>();
  std::shared_ptr<tt::Group> group{};

  struct Plotter : tt::Callback {
    std::function<void()> work;
    void on_step_end(tt::Context& /*ctx*/) override { work(); }
    [[nodiscard]] std::string name() const override { return "Plotter"; }
  };

  [[nodiscard]] tt::TrainOutput run() const {
    support::Script script;
    tt::Environment environment = script.environment(machine);
    environment.group = group;
    tt::Run run{args, environment};
    run.add_callback(tt::Mfu{{.dtype = precision, .flops_per_token = flops_per_token}});
    run.add_callback(tt::GpuMemory{});
    run.add_callback(Plotter{}).work = [&] { script.now += hook_seconds; };
    run.on_train_end([&](tt::Context& ctx) { tt::detail::add_all(ctx.logs, samples); });
    std::mt19937 random{7};  // NOLINT(bugprone-random-generator-seed)
    run.begin();
    for (int step = 1; step <= 100; ++step) {
      script.now += step == 1 ? 30 : wait;  // A slow start is no fault.
      machine->bytes += leak;
      const double usual = (2 + 8.0 / step) * std::lognormal_distribution{0.0, 0.2}(random);
      script.step(run, step_seconds, odd_losses.contains(step) ? odd_losses.at(step) : usual,
                  {.tokens = tokens, .tokens_with_padding = 100});
      if (run.should_evaluate()) {
        const tt::TimeScope scope = run.time(tt::Phase::evaluate);
        script.now += 2;
        run.log_evaluation({{"eval_loss", 1}});
      }
      if (run.should_save()) {
        const tt::TimeScope scope = run.time(tt::Phase::checkpoint);
        script.now += 2;
        run.saved("somewhere");
      }
    }
    return run.end();
  }

  void check(const std::string& kind, const std::string& text, std::optional<double> gain) const {
    const tt::TrainOutput output = run();
    CAPTURE(nlohmann::json(output.findings).dump());
    REQUIRE(output.findings.size() == 1);
    const tt::Finding& finding = output.findings[0];
    CHECK(finding.kind == kind);
    CHECK_THAT(finding.title + finding.evidence, ContainsSubstring(text));
    CHECK(finding.gain_seconds.value_or(-1) == Approx(gain.value_or(-1)).epsilon(0.01));
    CHECK_THAT(fmt::format("{}", output), ContainsSubstring(finding.title));
  }
};

TEST_CASE_METHOD(Patient, "a healthy run has no finding") { CHECK(run().findings.empty()); }

TEST_CASE_METHOD(Patient, "a run with one fault gets that finding, with its evidence and its gain") {
  SECTION("slow data") {
    wait = 0;
    const double mended = run().train_runtime;
    wait = 0.5;
    check("data_wait", "500 ms a step", run().train_runtime - mended);
  }
  SECTION("padding") {
    tokens = 40;
    check("padding", "60.0%", 60);
  }
  SECTION("a slow callback") {
    hook_seconds = 0.5;
    check("slow_callback", "Plotter", 50);
  }
  SECTION("checkpoints") {
    args.save_steps = 5;
    check("frequent_checkpoints", "20 checkpoints", 38);
  }
  SECTION("evaluation") {
    args.eval_steps = 4;
    check("frequent_evaluation", "25 evaluations", 48);
  }
  SECTION("a leak") {
    leak = 4 << 20;
    check("memory_growth", "4.00 MiB a step", std::nullopt);
  }
  SECTION("a full GPU") {
    machine->bytes = std::int64_t{76} << 30;
    check("memory_limit", "76.0 GiB of 79.8 GiB", std::nullopt);
  }
  SECTION("a full host") {
    samples["cpu_memory_peak_gib"] = 15;
    samples["cpu_memory_limit_gib"] = 16;
    check("memory_limit", "Host", std::nullopt);
  }
  SECTION("a host that others fill") {
    samples["memory_percent_peak"] = 97;
    check("memory_limit", "97.0%", std::nullopt);
  }
  SECTION("a CPU quota") {
    samples["cpu_throttled_percent_mean"] = 50;
    check("cpu_throttling", "50.0%", 66);
  }
  SECTION("too many threads") {
    machine->thread_count = 64;
    check("too_many_threads", "64 threads", std::nullopt);
  }
  SECTION("a hot GPU") {
    samples["gpu_0_clock_mhz_mean"] = 1485;
    check("gpu_throttling", "88 C", 25);
  }
  SECTION("fp32") {
    precision = tt::Precision::fp32;
    CHECK(run().findings.empty());  // Next to none of the step is spent in products.
    flops_per_token = 0.6 * 67e12 / 100;
    check("full_precision", "989 TFLOP/s", 60 * (1 - 67 / 989.4));
    machine->model = "Tesla T4";
    CHECK(run().findings.empty());
  }
  SECTION("a spike") {
    odd_losses = {{60, 20}};
    check("loss_spikes", "step 60", std::nullopt);
  }
  SECTION("NaN") {
    odd_losses = {{60, NAN}};
    check("nonfinite_loss", "1 of 100", std::nullopt);
  }
}

TEST_CASE("a straggler is a finding on every rank") {
  const auto outputs = support::on_ranks(3, [](const auto& group) {
    return Patient{.step_seconds = group->rank() == 2 ? 2.0 : 1.0, .group = group}.run();
  });
  REQUIRE(outputs[1].findings.size() == 1);
  CHECK(outputs[1].findings[0].title == "Rank 2 holds the others back");
}

TEST_CASE_METHOD(Patient, "the printed summary is short, aligned and in human units") {
  tokens = 40;
  const std::string text = fmt::format("{}", run());
  CHECK_THAT(text, ContainsSubstring("train_runtime                2m 21s") &&
                       ContainsSubstring("gpu_memory_peak_gib        10.0 GiB") &&
                       ContainsSubstring("[###########################################ddddddddddddd"));
  std::istringstream lines{text};
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) CHECK(line.size() <= 80);
  CHECK(count < 25);
  CHECK(fmt::format("{}", tt::TrainOutput{}).find('[') == std::string::npos);
}

}  // namespace
}  // namespace diagnosis_tests
