// A precision that slows training down is named, and never raises MFU by lowering the peak below that of its unit.

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <memory>

#include "pretend_device.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/mfu.hpp"

namespace slow_precision_tests {
namespace {

namespace tt = torchtally;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using tt::Precision;
using ByPrecision = std::map<Precision, double>;

struct Products : tt::OperatorCounter {
  explicit Products(const tt::FlopsByPrecision& counted) : done(&counted) {}
  void resume() noexcept override {}
  void pause() noexcept override {}
  [[nodiscard]] tt::FlopsByPrecision flops() const override { return *done; }
  [[nodiscard]] std::vector<std::string> uncounted() const override { return {}; }
  const tt::FlopsByPrecision* done;
};

struct Processor : support::PretendDevice {
  Processor() : PretendDevice{"cpu"} {}
  std::optional<double> measure_peak_flops(Precision precision) override {
    ++measurements;
    return peaks.at(precision);
  }
  std::unique_ptr<tt::OperatorCounter> make_operator_counter() override { return std::make_unique<Products>(done); }

  ByPrecision peaks{{Precision::fp64, 50}, {Precision::fp32, 100}, {Precision::bf16, 200}, {Precision::fp16, 10}};
  tt::FlopsByPrecision done{};
};

struct Training {
  std::shared_ptr<Processor> device = std::make_shared<Processor>();

  /// Ten steps of so many FLOPs and seconds each.
  [[nodiscard]] tt::TrainOutput run(const ByPrecision& flops, double seconds,
                                    const tt::MfuOptions& options = {}) const {
    support::Script script;
    device->done = {};
    tt::Run run{{}, script.environment(device)};
    run.add_callback(tt::Mfu{options});
    run.begin();
    for (int step = 0; step < 10; ++step) {
      run.step_begin();
      for (const auto& [precision, more] : flops) device->done.at(static_cast<std::size_t>(precision)) += more;
      script.now += seconds;
      run.step_end(1.0, {.samples = 1});
    }
    return run.end();
  }
};

tt::Finding only_finding(const tt::TrainOutput& output) {
  REQUIRE(output.findings.size() == 1);
  CHECK(output.findings[0].kind == "slow_precision");
  return output.findings[0];
}

}  // namespace

TEST_CASE_METHOD(Training, "a half precision without a unit is set against fp32's peak, and is a finding") {
  device->peaks[Precision::bf16] = GENERATE(11, 100);
  CHECK(figure(run({{Precision::fp32, 26}}, 1).metrics, "mfu") == Approx(0.26));
  const tt::TrainOutput output = run({{Precision::bf16, 26}}, 4);
  CHECK(figure(output.metrics, "mfu") == Approx(0.26 / 4));
  CHECK(figure(output.metrics, "flops_per_second") == Approx(6.5));
  CHECK(figure(output.metrics, "peak_flops") == Approx(100));
  for (const char* key : {"flops_precision", "peak_flops_precision", "slow_precision"}) {
    CHECK(output.metrics.text(key) == "bf16");
  }
  CHECK_THAT(only_finding(output).title, ContainsSubstring("bf16"));
  CHECK_FALSE(only_finding(output).gain_seconds);
}

TEST_CASE_METHOD(Training, "a precision that has a unit, or a small share of the work, is no finding") {
  const auto [flops, names] = GENERATE(table<ByPrecision, const char*>({
      {{{Precision::fp32, 30}}, "fp32"},
      {{{Precision::bf16, 30}}, "bf16"},
      {{{Precision::fp64, 1}, {Precision::fp32, 30}, {Precision::fp16, 1}}, "fp64+fp32+fp16"},
  }));
  const tt::TrainOutput output = run(flops, 1);
  CHECK(output.metrics.text("flops_precision") == names);
  CHECK_FALSE(output.metrics.contains("slow_precision"));
  CHECK(output.findings.empty());
}

TEST_CASE_METHOD(Training, "fp64 is a finding, with a gain only where the products take the time") {
  const tt::TrainOutput output = run({{Precision::fp64, 40}}, 1);
  CHECK(output.metrics.text("peak_flops_precision") == "fp64");
  CHECK(figure(output.metrics, "peak_flops_fp32") == 100);
  CHECK(only_finding(output).gain_seconds.value() == Approx((400.0 / 50) - (400.0 / 100)));
  CHECK_FALSE(only_finding(run({{Precision::fp64, 1}}, 1)).gain_seconds);
}

TEST_CASE_METHOD(Training, "the products' precision is told whatever the options say of the peak") {
  const auto options = GENERATE(tt::MfuOptions{.peak_flops = 1000}, tt::MfuOptions{.dtype = Precision::fp32});
  const Precision precision = GENERATE(Precision::fp64, Precision::fp16);
  const tt::TrainOutput output = run({{precision, 40}}, 1, options);
  CHECK(output.metrics.text("flops_precision") == tt::to_string(precision));
  CHECK_FALSE(only_finding(output).gain_seconds);
}

TEST_CASE_METHOD(Training, "with a given peak, fp32 is not measured, and dtype names products that are not counted") {
  CHECK(run({{Precision::fp32, 40}}, 1, {.peak_flops = 1000}).metrics.text("flops_precision") == "fp32");
  CHECK(device->measurements == 0);
  CHECK_FALSE(run({}, 1, {.flops_per_sample = 40, .peak_flops = 1000}).metrics.contains("flops_precision"));
  const tt::MfuOptions options{.dtype = Precision::bf16, .flops_per_sample = 40, .peak_flops = 1000};
  CHECK(run({}, 1, options).metrics.text("flops_precision") == "bf16");
}

TEST_CASE_METHOD(Training, "a GPU's slow precisions are told by its listed fp32 peak") {
  device->called = "Tesla T4";
  device->peaks = {{Precision::fp64, 0.25e12}, {Precision::bf16, 2e12}};
  CHECK(run({{Precision::fp16, 1e12}}, 1).findings.empty());

  const tt::TrainOutput in_bf16 = run({{Precision::bf16, 1e12}}, 1);
  CHECK(figure(in_bf16.metrics, "peak_flops") == Approx(8.1e12));
  CHECK_THAT(only_finding(in_bf16).title, ContainsSubstring("bf16"));

  const tt::TrainOutput in_fp64 = run({{Precision::fp64, 0.2e12}}, 1);
  CHECK(only_finding(in_fp64).gain_seconds.value() == Approx((2 / 0.25) - (2 / 8.1)));
}

}  // namespace slow_precision_tests
