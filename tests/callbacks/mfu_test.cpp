#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <memory>

#include "pretend_device.hpp"
#include "support/refusal.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/callbacks/mfu.hpp"

namespace mfu_tests {

namespace tt = torchtally;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using support::gib;
using support::PretendDevice;
using support::records_of;
using support::Script;

namespace {

/// A slow first step, then one of `seconds`.
tt::TrainOutput two_steps(const tt::MfuOptions& options, const tt::Counts& counts, double seconds = 1,
                          std::shared_ptr<tt::Device> device = nullptr) {
  Script script;
  tt::Run run{{}, script.environment(std::move(device))};
  run.add_callback(tt::Mfu{options});
  run.begin();
  script.step(run, 50 * seconds, 1.0, counts);
  script.step(run, seconds, 1.0, counts);
  return run.end();
}

}  // namespace

TEST_CASE("MFU by PaLM's formula") {
  struct Vector {
    double devices, peak, params;
    std::int64_t tokens;
    std::vector<double> shape;
    bool rematerialization;
    double mfu;
  };
  const Vector vector = GENERATE(values<Vector>({
      {1, 312e12, 124e6, 178'000, {}, false, 0.424},
      {1, 312e12, 124e6, 178'000, {12, 12, 64, 1024}, false, 0.489},
      {2240, 312e12, 530e9, 65'400, {}, false, 0.298},
      {2240, 312e12, 530e9, 65'400, {105, 128, 256, 2048}, false, 0.306},
      {6144, 275e12, 540e9, 238'300, {}, false, 0.457},
      {6144, 275e12, 540e9, 238'300, {118, 48, 256, 2048}, false, 0.462},
      {6144, 275e12, 540e9, 238'300, {118, 48, 256, 2048}, true, 0.578},
  }));
  tt::MfuOptions options{.dtype = tt::Precision::bf16,
                         .num_params = vector.params,
                         .add_rematerialization = vector.rematerialization,
                         .peak_flops = vector.peak};
  if (!vector.shape.empty()) {
    options.num_layers = vector.shape[0];
    options.num_attention_heads = vector.shape[1];
    options.attention_head_size = vector.shape[2];
    options.sequence_length = vector.shape[3];
  }
  // One device does in N seconds what N do in one.
  const tt::TrainOutput output = two_steps(options, {.tokens = vector.tokens}, vector.devices);
  for (const char* key : {"mfu", "train_step_mfu", "train_mfu"}) {
    CHECK(figure(output.metrics, key) == Approx(vector.mfu).margin(0.002).epsilon(0));
  }
}

TEST_CASE("the peak is that of the very device, variant and precision") {
  const auto [name, precision, mfu] = GENERATE(table<const char*, tt::Precision, double>({
      {"NVIDIA H100 80GB HBM3", tt::Precision::bf16, 0.404},
      {"NVIDIA H100 NVL", tt::Precision::bf16, 0.479},
      {"NVIDIA H100 PCIe", tt::Precision::bf16, 0.529},
      {"NVIDIA H100 80GB HBM3", tt::Precision::tf32, 0.809},
  }));
  const auto device = std::make_shared<PretendDevice>(name);
  const tt::TrainOutput output = two_steps({.dtype = precision}, {.flops = 400e12}, 1, device);
  CHECK(figure(output.metrics, "mfu") == Approx(mfu).margin(0.0005).epsilon(0));
  CHECK(output.metrics.text("peak_flops_source") == "table");
  CHECK(output.metrics.text("device_name") == name);
  CHECK(device->measurements == 0);
}

TEST_CASE("an unlisted device is measured once, and never gets another's peak") {
  const auto device = std::make_shared<PretendDevice>("NVIDIA H100 80GB HBM3 MIG 1g.10gb");
  const tt::TrainOutput unmeasured = two_steps({.dtype = tt::Precision::bf16}, {.flops = 1e12}, 1, device);
  CHECK_FALSE(unmeasured.metrics.contains("mfu"));
  CHECK(unmeasured.metrics.number("total_flops") == 2e12);
  REQUIRE(unmeasured.warnings.size() == 1);
  CHECK_THAT(unmeasured.warnings[0], ContainsSubstring("peak_flops"));

  device->measurable_peak = 4e12;
  device->measurements = 0;
  const tt::TrainOutput measured = two_steps({.dtype = tt::Precision::bf16}, {.flops = 1e12}, 1, device);
  CHECK(measured.metrics.number("mfu") == 0.25);
  CHECK(measured.metrics.text("peak_flops_source") == "measured");
  CHECK(device->measurements == 1);
}

TEST_CASE("the three MFUs differ in the time that they cover, and all leave the first step out") {
  Script script;
  tt::Run run{{.logging_steps = 1}, script.environment()};
  run.add_callback(tt::Mfu{{.flops_per_sample = 10, .peak_flops = 100}});
  run.on_step_end([&](tt::Context&) { script.now += 4; });
  run.begin();
  for (const auto& [wait, seconds] : {std::pair{30.0, 70.0}, {1.0, 1.0}, {2.0, 3.0}}) {
    script.now += wait;
    script.step(run, seconds, 1.0, {.samples = 8});
  }
  const tt::TrainOutput output = run.end();
  const auto records = records_of(output);
  CHECK_FALSE(records[0].logs.contains("mfu"));
  CHECK(records[0].logs.number("first_step_time") == 100);
  CHECK(figure(records[1].logs, "mfu") == Approx(0.8 / 2));
  CHECK(figure(records[2].logs, "mfu") == Approx(0.8 / 5));
  CHECK(figure(records[2].logs, "flops_per_second") == Approx(80.0 / 5));
  CHECK(figure(records[2].logs, "train_step_mfu") == Approx(1.6 / 4));
  CHECK(figure(records[2].logs, "train_mfu") == Approx(1.6 / 14));
  CHECK(output.metrics.number("total_flops") == 240);
  CHECK(output.warnings.empty());
}

TEST_CASE("MFU covers named work inside a step, and leaves an unfinished step out") {
  Script script;
  tt::Run run{{}, script.environment()};
  run.add_callback(tt::Mfu{{.peak_flops = 100}});
  run.begin();
  for (int step = 0; step < 4; ++step) {
    run.step_begin();
    script.now += 1;
    const auto scope = run.time("rollout");
    script.now += 3;
    if (step < 3) run.step_end({.flops = 200});
  }
  const tt::TrainOutput output = run.end();
  for (const char* key : {"mfu", "train_step_mfu", "train_mfu"}) CHECK(output.metrics.number(key) == 0.5);
}

TEST_CASE("peaks and FLOPs that no record has yet survive a resume, even with no step after it") {
  nlohmann::json state;
  const auto attempt = [&](bool resumed) {
    const auto device = std::make_shared<PretendDevice>();
    Script script;
    tt::Run run{{}, script.environment(device)};
    run.add_callback(tt::GpuMemory{});
    run.add_callback(tt::Mfu{{.peak_flops = 100}});
    if (resumed) run.load_state(state);
    run.begin();
    if (!resumed) {
      device->spike_to(10 * gib);
      script.step(run, 1, 1.0, {.flops = 30});
      state = run.save_state();
    }
    return run.end();
  };
  for (const bool resumed : {false, true}) {
    const tt::TrainOutput output = attempt(resumed);
    CHECK(records_of(output).at(0).logs.number("gpu_memory_peak_gib") == 10);
    CHECK(output.metrics.number("gpu_memory_peak_gib") == 10);
    CHECK(output.metrics.number("total_flops") == 30);
  }
}

TEST_CASE("FLOPs cover the positions really processed") {
  const tt::MfuOptions options{.sequence_length = 16, .flops_per_token = 1, .peak_flops = 1000};
  const auto flops = [&](const tt::Counts& counts) {
    return figure(two_steps(options, counts).metrics, "total_flops") / 2;
  };
  CHECK(flops({.samples = 4}) == 64);
  CHECK(flops({.samples = 4, .tokens = 10}) == 10);
  CHECK(flops({.samples = 4, .tokens = 10, .tokens_with_padding = 12}) == 12);
  CHECK(flops({.samples = 4, .tokens = 10, .flops = 3}) == 3);
}

TEST_CASE("where Mfu lacks what it needs, MFU is absent and one warning says why") {
  const auto [options, counts, why] = GENERATE(table<tt::MfuOptions, tt::Counts, const char*>({
      {{.num_params = 1e6, .peak_flops = 1e9}, {.samples = 4}, "sequence_length"},
      {{.num_params = 1e6, .peak_flops = 1e9}, {}, "tokens"},
      {{.flops_per_sample = 1, .peak_flops = 1e9}, {.tokens = 4}, "samples"},
      {{}, {.tokens = 4}, "environment(device)"},
      {{.num_params = 1e6}, {.tokens = 4}, "dtype"},
  }));
  const tt::TrainOutput output = two_steps(options, counts);
  for (const auto& record : output.log_history) {
    for (const char* key : {"mfu", "train_step_mfu", "train_mfu"}) CHECK_FALSE(record.logs.contains(key));
  }
  REQUIRE(output.warnings.size() == 1);
  CHECK_THAT(output.warnings[0], ContainsSubstring(why));
}

TEST_CASE("an MFU above 1 is reported with a warning, not clipped") {
  const tt::TrainOutput output = two_steps({.peak_flops = 10}, {.flops = 30});
  CHECK(output.metrics.number("mfu") == 3);
  REQUIRE(output.warnings.size() == 1);
  CHECK_THAT(output.warnings[0], ContainsSubstring("above 1"));
}

TEST_CASE("Mfu refuses impossible options") {
  support::check_refused([] { tt::Mfu{{.num_params = -1}}; }, {"num_params", "-1"});
  support::check_refused([] { tt::Mfu{{.peak_flops = 0}}; }, {"peak_flops", "got 0"});
  support::check_refused([] { tt::Mfu{{.num_params = 1, .flops_per_token = 6}}; }, {"one of"});
}

TEST_CASE("total_flops covers a resumed run whole, and a new run starts afresh") {
  const auto mfu = std::make_shared<tt::Mfu>(tt::MfuOptions{.peak_flops = 100});
  nlohmann::json state;
  for (const double expected : {20, 40, 20}) {
    Script script;
    tt::Run run{{}, script.environment()};
    run.add_callback(mfu);
    if (expected == 40) run.load_state(state);
    run.begin();
    script.step(run, 9, 1.0, {.flops = 10});
    script.step(run, 1, 1.0, {.flops = 10});
    state = run.save_state();
    const tt::TrainOutput output = run.end();
    CHECK(output.metrics.number("total_flops") == expected);
    CHECK(figure(output.metrics, "mfu") == Approx(0.1));
  }
}

TEST_CASE("a copy of an Mfu has options of its own") {
  const tt::Mfu original{{.peak_flops = 1}};
  tt::Mfu copy = original;
  CHECK(copy.options().peak_flops == 1);
  copy.set_options({.peak_flops = 2});
  CHECK(original.options().peak_flops == 1);
}

}  // namespace mfu_tests
