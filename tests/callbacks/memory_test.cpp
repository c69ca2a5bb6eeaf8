#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <memory>

#include "pretend_device.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/cpu_memory.hpp"
#include "torchtally/callbacks/detail/peak_watch.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/system/detail/process_memory.hpp"

namespace memory_tests {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using support::gib;
using support::PretendDevice;
using support::records_of;
using support::Script;

TEST_CASE("memory peaks are those of each window, and in the summary the run's") {
  const auto device = std::make_shared<PretendDevice>();
  device->allocate(2 * gib);
  device->spike_to(12 * gib);  // Before the run.
  Script script;
  tt::Run run{{.logging_steps = 1}, script.environment(device)};
  run.add_callback(tt::GpuMemory{});
  run.attach(tt::ModelFootprint{.on_accelerator = [] { return tt::ModelBytes{gib / 2, gib / 2, gib, 3 * gib}; }});
  run.begin();
  for (const std::int64_t peak : {10, 6}) {
    device->spike_to(peak * gib);
    // Another run restarts the same high-water mark.
    tt::Run other{{}, script.environment(device)};
    other.add_callback(tt::GpuMemory{});
    other.begin();
    CHECK(other.end().metrics.number("gpu_memory_peak_gib") == 2);
    script.step(run, 1, 1.0);
  }
  const tt::TrainOutput output = run.end();
  CHECK(records_of(output)[0].logs.number("gpu_memory_peak_gib") == 10);
  CHECK(records_of(output)[1].logs.number("gpu_memory_peak_gib") == 6);
  CHECK(records_of(output)[1].logs.number("gpu_memory_allocated_gib") == 2);
  CHECK(records_of(output)[1].logs.number("gpu_memory_reserved_gib") == 12);
  CHECK(output.metrics.number("gpu_memory_peak_gib") == 10);
  CHECK(output.metrics.number("gpu_memory_parameters_gib") == 1);
  CHECK(output.metrics.number("gpu_memory_gradients_gib") == 1);
  CHECK(output.metrics.number("gpu_memory_optimizer_gib") == 3);
  CHECK(output.metrics.number("gpu_memory_rest_gib") == 5);
}

TEST_CASE("GpuMemory writes nothing on a CPU") {
  tt::Run run;
  run.add_callback(tt::GpuMemory{});
  run.begin();
  Script{}.step(run, 1, 1.0);
  const tt::TrainOutput output = run.end();
  for (const auto& record : output.log_history) CHECK(nlohmann::json(record).dump().find("gpu") == std::string::npos);
  CHECK(output.warnings.empty());
}

TEST_CASE("CpuMemory sees a spike that is over before the record") {
  if (!tt::detail::reset_resident_peak()) SKIP("this system does not let a process restart its peak");
  tt::Run run{{.logging_steps = 1}};
  run.add_callback(tt::CpuMemory{});
  run.begin();
  for (const std::size_t mebibytes : {512U, 0U}) {
    std::vector<char> block((mebibytes << 20U) + 1, 1);
    CHECK(std::memchr(block.data(), 0, block.size()) == nullptr);
    block = std::vector<char>{};
    Script{}.step(run, 1, 1.0);
  }
  const tt::TrainOutput output = run.end();
  const auto above_rest = [&](const tt::Logs& logs) {
    return figure(logs, "cpu_memory_peak_gib") - figure(records_of(output)[1].logs, "cpu_memory_gib");
  };
  CHECK(above_rest(records_of(output)[0].logs) > 0.45);
  CHECK(above_rest(records_of(output)[1].logs) < 0.05);
  CHECK(above_rest(output.metrics) > 0.45);
}

TEST_CASE("where the high-water mark cannot be restarted, a peak below it is absent") {
  const int gauge = 0;
  tt::detail::PeakWatch watch{&gauge};
  const auto peak_given = [&](std::int64_t mark) {
    const auto read = [&] { return tt::detail::MemoryReading{.current = 2, .peak = mark}; };
    return watch.take(read, [] { return false; }).value().peak;
  };
  peak_given(8);
  CHECK(peak_given(8) == std::nullopt);
  CHECK(peak_given(10) == 10);
  CHECK(peak_given(10) == std::nullopt);
}

TEST_CASE("a peak counts once, even if another run reads the gauge at the same moment") {
  std::int64_t mark = 8;
  const auto read = [&] { return tt::detail::MemoryReading{.current = 2, .peak = mark}; };
  const auto restart = [&] {
    mark = 2;
    return true;
  };
  tt::detail::PeakWatch slow{&mark};
  tt::detail::PeakWatch quick{&mark};
  const auto overtaken_read = [&] {
    const tt::detail::MemoryReading reading = read();
    if (mark == 8) CHECK(quick.take(read, restart).value().peak == 8);
    return reading;
  };
  CHECK(slow.take(overtaken_read, restart).value().peak == 8);
  CHECK(quick.take(read, restart).value().peak == 2);
}

TEST_CASE("a device that is slow to tell its memory holds up no other run") {
  struct SlowDevice : PretendDevice {
    std::optional<tt::DeviceMemory> memory() override {
      if (!other.valid()) {
        other = std::async(std::launch::async, [] {
          tt::Run run;
          run.add_callback(tt::GpuMemory{});
          run.begin();
          static_cast<void>(run.end());
        });
        other_ended = other.wait_for(std::chrono::seconds{30}) == std::future_status::ready;
      }
      return figures;
    }
    std::future<void> other;
    bool other_ended = false;
  };
  const auto device = std::make_shared<SlowDevice>();
  tt::Run run{{}, {.device = device}};
  run.add_callback(tt::GpuMemory{});
  run.begin();
  CHECK(device->other_ended);
}

TEST_CASE("saving a memory callback's state leaves the high-water mark as it is") {
  const auto device = std::make_shared<PretendDevice>();
  const auto memory = std::make_shared<tt::GpuMemory>();
  tt::Run run{{}, {.device = device}};
  run.add_callback(memory);
  run.begin();
  device->spike_to(10 * gib);
  CHECK(memory->save_state() ==
        nlohmann::json{
            {"peak_bytes", 10 * gib}, {"window_peak_bytes", 10 * gib}, {"start_bytes", 0}, {"rise_bytes", 10 * gib}});
  CHECK(device->figures.peak == 10 * gib);
  CHECK(run.end().metrics.number("gpu_memory_peak_gib") == 10);
}

TEST_CASE("steady growth is named, and warm-up, jumps and noise are not") {
  const auto warnings_for = [](const auto& bytes_at) {
    const auto device = std::make_shared<PretendDevice>();
    Script script;
    tt::Run run{{}, script.environment(device)};
    run.add_callback(tt::GpuMemory{});
    run.begin();
    for (std::int64_t step = 1; step <= 3000; ++step) {
      device->figures.allocated = bytes_at(step);
      script.step(run, 1, 1.0);
    }
    return run.end().warnings;
  };
  const auto leak = warnings_for([](std::int64_t step) { return gib + step * 16384; });
  REQUIRE(leak.size() == 1);
  CHECK_THAT(leak[0], ContainsSubstring("0.0156 MiB a step") && ContainsSubstring("loss"));
  CHECK(warnings_for([](std::int64_t step) { return std::min<std::int64_t>(step, 10) * gib; }).empty());
  CHECK(warnings_for([](std::int64_t step) { return step < 500 ? gib : 2 * gib; }).empty());
  CHECK(warnings_for([](std::int64_t step) { return (step * 7919 % 13) * gib; }).empty());
}

}  // namespace memory_tests
