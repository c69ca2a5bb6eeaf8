#include <algorithm>
#include <atomic>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <future>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "support/files.hpp"
#include "system/stand_in.hpp"
#include "torchtally/callbacks/system_sampler.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/support/os/libraries.hpp"
#include "torchtally/system/detail/sample_statistics.hpp"
#include "torchtally/system/detail/system_reader.hpp"

namespace sampler_tests {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using namespace std::chrono_literals;
namespace tt = torchtally;

namespace {

constexpr auto first_gpu = "GPU-00102030-4050-6070-8090-a0b0c0d0e0f0";

tt::SystemSampler host_sampler(double period = 0.01) { return tt::SystemSampler{{.period = period, .gpus = false}}; }

class Gpu : public tt::Device {
 public:
  explicit Gpu(std::string uuid) : uuid_(std::move(uuid)) {}
  [[nodiscard]] std::optional<std::string> uuid() const override { return uuid_; }

 private:
  std::string uuid_;
};

tt::Environment quiet(const char* gpu = nullptr) {
  return {.device = gpu ? std::make_shared<Gpu>(gpu) : nullptr, .warn = [](const std::string&) {}};
}

template <class Condition>
bool eventually(const Condition& condition) {
  for (int i = 0; i < 30'000 && !condition(); ++i) std::this_thread::sleep_for(1ms);
  return condition();
}

/// A probe that counts the samples.
class Ticks {
 public:
  explicit Ticks(tt::SystemSampler& sampler) {
    sampler.add_probe("tick", [count = count_] { return ++*count; });
  }
  [[nodiscard]] int count() const { return *count_; }
  void wait_for(int more) const {
    const int target = count() + more;
    REQUIRE(eventually([&] { return count() >= target; }));
  }

 private:
  std::shared_ptr<std::atomic<int>> count_ = std::make_shared<std::atomic<int>>(0);
};

bool sampler_thread_exists() {
  return std::ranges::any_of(std::filesystem::directory_iterator{"/proc/self/task"}, [](const auto& task) {
    return tt::detail::platform::read_kernel_file((task.path() / "comm").c_str()) == "torchtally-sys\n";
  });
}

std::vector<tt::Record> samples_of(const tt::TrainOutput& output) {
  auto records = output.log_history;
  std::erase_if(records, [](const tt::Record& record) { return record.kind != tt::RecordKind::system; });
  return records;
}

auto warnings_with(const tt::TrainOutput& output, const std::string& text) {
  return std::ranges::count_if(output.warnings, [&](const auto& line) { return line.find(text) != std::string::npos; });
}

void step(tt::Run& run, std::int64_t tokens = 10) {
  run.step_begin();
  run.step_end(1.0, {.tokens = tokens});
}

tt::TrainOutput run_briefly(tt::SystemSampler sampler, const char* gpu = nullptr) {
  const Ticks ticks{sampler};
  tt::Run run{{}, quiet(gpu)};
  run.add_callback(std::move(sampler));
  run.begin();
  ticks.wait_for(3);
  return run.end();
}

tt::detail::platform::SharedLibrary load_gpus() {
  support::load_stand_in("cuda_stand_in");
  return support::load_stand_in("nvml_stand_in");
}

}  // namespace

TEST_CASE("a sampler refuses impossible periods and probes") {
  for (const double period : {0.0, -1.0, 0.009, std::nan(""), std::numeric_limits<double>::infinity()}) {
    CHECK_THROWS_WITH(host_sampler(period), ContainsSubstring("[SystemSampler] period must be"));
  }
  auto sampler = host_sampler();
  const auto one = [] { return 1; };
  sampler.add_probe("queue", one);
  CHECK_THROWS_WITH(sampler.add_probe("queue", one), ContainsSubstring("already a probe named 'queue'"));
  CHECK_THROWS_WITH(sampler.add_probe("step", one), ContainsSubstring("reserved"));
  CHECK_THROWS_AS(sampler.add_probe("", one), tt::InputError);
  CHECK_THROWS_AS(sampler.add_probe("empty", nullptr), tt::InputError);
}

TEST_CASE("samples are system records that skip the hooks, and the summary has their mean and peak") {
  const support::TempDir folder;
  tt::Run run{{.output_dir = folder / "run", .logging_steps = 1}, quiet()};
  const Ticks ticks{run.add_callback(host_sampler())};
  int hooks = 0;
  run.on_log([&](tt::Context&) { ++hooks; });
  run.begin();
  for (int i = 0; i < 3; ++i) {
    step(run);
    ticks.wait_for(2);
  }
  const auto output = run.end();

  CHECK(hooks == 4);
  const auto samples = samples_of(output);
  REQUIRE(std::ssize(samples) == ticks.count());
  CHECK(std::ranges::is_sorted(samples, {}, &tt::Record::time));
  CHECK(samples.back().step == 3);
  CHECK(output.log_history.back().kind == tt::RecordKind::summary);
  CHECK(support::read_lines(folder / "run/metrics.jsonl").size() == samples.size() + 4);

  CHECK(output.metrics.number("tick_peak") == ticks.count());
  for (const std::string key : {"process_cpu_percent", "process_memory_gib", "process_memory_percent",
                                "memory_used_gib", "memory_percent", "disk_free_gib", "disk_percent", "tick"}) {
    CAPTURE(key);
    CHECK(output.metrics.number(key + "_mean").value() > 0);
    CHECK(output.metrics.number(key + "_mean").value() <= output.metrics.number(key + "_peak").value() * (1 + 1e-9));
  }
  CHECK_FALSE(output.metrics.contains("energy_joules"));
}

TEST_CASE("a mean weighs each sample by its time, and NaN stays NaN") {
  tt::detail::SampleStatistics statistics;
  statistics.add({.time = 10, .values = {{"once", -2}}});
  statistics.add({.time = 13, .values = {{"rate", 100}, {"broken", std::nan("")}}});
  statistics.add({.time = 14, .values = {{"rate", 20}, {"broken", 1}}});
  tt::Logs logs;
  statistics.write(logs);
  CHECK(logs.number("rate_mean") == 80);
  CHECK(logs.number("rate_peak") == 100);
  CHECK(logs.number("once_mean") == -2);
  CHECK(logs.number("once_peak") == -2);
  CHECK(std::isnan(logs.number("broken_mean").value()));
  CHECK(std::isnan(logs.number("broken_peak").value()));
}

TEST_CASE("a run shorter than the period has a sample at each end, and does not wait") {
  tt::Run run{{}, quiet()};
  run.add_callback(host_sampler(1e300));
  run.begin();
  CHECK(samples_of(run.end()).size() == 2);
}

TEST_CASE("a sampler started early covers the load, in its first run only") {
  std::atomic<double> loading = 1;
  auto sampler = host_sampler();
  sampler.add_probe("loading", [&] { return loading.load(); });
  const Ticks ticks{sampler};
  const auto copy = std::make_shared<tt::SystemSampler>(sampler);
  sampler.start();
  ticks.wait_for(3);
  loading = 0;

  for (const bool first : {true, false}) {
    tt::Run run{{}, quiet()};
    run.add_callback(copy);
    run.begin();
    const auto output = run.end();
    CHECK((samples_of(output).at(0).time < 0) == first);
    CHECK(output.metrics.number("loading_peak") == (first ? 1 : 0));
    if (first) CHECK(std::ssize(samples_of(output)) == ticks.count());
  }
  CHECK(eventually([] { return !sampler_thread_exists(); }));
}

TEST_CASE("a restart that waits for a slow probe holds up no copy of the sampler") {
  std::promise<void> release;
  std::atomic<int> calls = 0;
  auto sampler = host_sampler();
  sampler.add_probe("slow", [&calls, released = release.get_future().share()] {
    if (++calls == 1) released.wait();
    return 1;
  });
  auto copy = sampler;
  sampler.start();
  CHECK(eventually([&] { return calls > 0; }));

  std::atomic<int> returned = 0;
  const auto restart = [&](tt::SystemSampler* which) {
    which->start();
    ++returned;
  };
  [[maybe_unused]] const auto first = std::async(std::launch::async, restart, &sampler);
  [[maybe_unused]] const auto second = std::async(std::launch::async, restart, &copy);
  CHECK(eventually([&] { return returned > 0; }));
  release.set_value();
}

TEST_CASE("the thread stops however a run ends") {
  const auto sampler = std::make_shared<tt::SystemSampler>(host_sampler(1e6));
  const Ticks ticks{*sampler};
  {
    tt::Run run{{}, quiet()};
    SECTION("destroyed, with a copy of a sampler that started early") { run.add_callback(sampler->start()); }
    SECTION("destroyed, while the sampler lives on") { run.add_callback(sampler); }
    run.begin();
    REQUIRE(eventually(sampler_thread_exists));
  }
  CHECK(eventually([] { return !sampler_thread_exists(); }));

  tt::Run next{{}, quiet()};
  next.add_callback(sampler);
  next.begin();
  next.fail(std::make_exception_ptr(std::runtime_error{"out of memory"}));
  CHECK(next.output().metrics.number("tick_peak") == ticks.count());
  CHECK(eventually([] { return !sampler_thread_exists(); }));
}

TEST_CASE("a probe that throws costs its own metric and one warning") {
  auto sampler = host_sampler();
  sampler.add_probe("broken", [calls = 0]() mutable -> double { throw std::runtime_error{std::to_string(++calls)}; })
      .add_probe("silent", [] { return std::nullopt; })
      .add_probe("process_memory_gib", [] { return -1; });
  const auto output = run_briefly(sampler);
  CHECK(warnings_with(output, "probe 'broken': it threw: 1") == 1);
  CHECK(warnings_with(output, "probe 'process_memory_gib': the sampler has a metric of that name") == 1);
  CHECK(warnings_with(output, "probe") == 2);
  for (const auto& sample : samples_of(output)) {
    CHECK_FALSE(sample.logs.contains("broken"));
    CHECK_FALSE(sample.logs.contains("silent"));
    CHECK(sample.logs.number("process_memory_gib").value() > 0);
  }
}

TEST_CASE("without /proc or NVML, the other metrics remain and each cause is told once") {
  const support::TempDir empty;
  const auto output =
      run_briefly(tt::SystemSampler{{.period = 0.01}, {.root = empty.path(), .nvml = "libabsent.so.1"}}, first_gpu);
  for (const auto* cause : {"/proc/stat", "/proc/meminfo", "/proc/self/status", "/proc/self/io", "NVML"}) {
    CAPTURE(cause);
    CHECK(warnings_with(output, cause) == 1);
  }
  CHECK(output.warnings.size() == 5);
  CHECK(output.stop_reason == "completed");
  CHECK(output.metrics.contains("disk_percent_peak"));
  CHECK_FALSE(output.metrics.contains("memory_percent_peak"));
  CHECK_FALSE(output.metrics.contains("energy_joules"));
}

TEST_CASE("GPUs are found by UUID and numbered as CUDA does, on new and old drivers") {
  load_gpus();
  const std::string nvml =
      GENERATE(std::string{tt::detail::Nvml::file_name}, support::stand_in_path("old_nvml_stand_in"));
  const auto output = run_briefly(tt::SystemSampler{{.period = 0.01}, {.nvml = nvml}}, first_gpu);
  const tt::Logs logs = samples_of(output).back().logs;

  CHECK(logs.number("gpu_0_utilization_percent") == 93);
  CHECK(logs.number("gpu_0_memory_gib") == 20);
  CHECK(logs.number("gpu_0_memory_percent") == 25);
  CHECK(logs.number("gpu_0_power_watts") == 350);
  CHECK(logs.number("gpu_0_power_percent") == 50);
  CHECK(logs.number("gpu_0_temperature_celsius") == 66);
  CHECK(logs.number("gpu_0_clock_mhz") == 1755);
  CHECK(logs.number("gpu_0_throttled") == 0);
  CHECK(logs.number("gpu_0_energy_joules") == 0);

  // A MIG slice has memory of its own, and shares the rest with the whole GPU.
  CHECK(logs.number("gpu_1_memory_percent") == 40);
  CHECK(logs.number("gpu_1_power_watts") == 140);
  CHECK(logs.number("gpu_1_throttled") == 0);
  for (const auto* absent : {"gpu_1_utilization_percent", "gpu_1_energy_joules", "gpu_2_"}) {
    CHECK(warnings_with(output, absent) == 1);
    CHECK(std::ranges::none_of(logs, [&](const auto& entry) { return entry.key.starts_with(absent); }));
  }
  CHECK(warnings_with(output, "gpu_") == 3);
  CHECK_FALSE(logs.contains("gpu_3_memory_gib"));
}

TEST_CASE("a GPU at its ordinary power cap is not throttled, but one at a lowered cap or a hot one is") {
  const auto set_limits = load_gpus().find<void(unsigned, bool)>("stand_in_set_limits");
  const auto throttled_with = [&](unsigned watts_by_default, bool is_hot) {
    set_limits(watts_by_default, is_hot);
    return run_briefly(tt::SystemSampler{{.period = 0.01}}, first_gpu).metrics.number("gpu_0_throttled_mean");
  };
  CHECK(throttled_with(800, false) == 1);
  CHECK(throttled_with(700, true) == 1);
  CHECK(throttled_with(700, false) == 0);
}

TEST_CASE("what NVML refuses is absent, with one warning") {
  const auto nvml = load_gpus();
  SECTION("one query") {
    nvml.find<void(bool)>("stand_in_support_power")(false);
    const auto output = run_briefly(tt::SystemSampler{{.period = 0.01}});
    nvml.find<void(bool)>("stand_in_support_power")(true);
    CHECK(warnings_with(output, "gpu_0_power_*: NVML says: Not Supported") == 1);
    CHECK_FALSE(output.metrics.contains("gpu_0_power_watts_peak"));
    CHECK(output.metrics.number("gpu_0_temperature_celsius_mean").value() == Approx(66));
  }
  SECTION("the run's device") {
    const auto output = run_briefly(tt::SystemSampler{{.period = 0.01}}, "GPU-unknown");
    CHECK(warnings_with(output, "NVML does not find 'GPU-unknown'") == 1);
    CHECK_FALSE(output.metrics.contains("energy_joules"));
  }
  SECTION("to start") {
    nvml.find<void(bool)>("stand_in_load_driver")(false);
    const auto output = run_briefly(tt::SystemSampler{{.period = 0.01}}, first_gpu);
    nvml.find<void(bool)>("stand_in_load_driver")(true);
    CHECK(warnings_with(output, "NVML did not start: Driver Not Loaded") == 1);
    CHECK(warnings_with(output, "gpu_") == 0);
  }
  CHECK(nvml.find<int()>("stand_in_users")() == 0);
}

TEST_CASE("energy is that of the run's device, from begin to end and across a resume") {
  const auto use_joules = load_gpus().find<void(unsigned)>("stand_in_use_joules");
  tt::SystemSampler sampler{{.period = 0.01}};
  const Ticks ticks{sampler};
  sampler.start();
  ticks.wait_for(1);
  use_joules(7);  // Loading.

  tt::Run first{{}, quiet(first_gpu)};
  first.add_callback(sampler);
  first.begin();
  use_joules(100);
  step(first, 500);
  const auto state = first.save_state();
  const auto metrics = first.end().metrics;
  CHECK(metrics.number("energy_joules") == 100);
  CHECK(metrics.number("tokens_per_joule") == 5);
  CHECK(metrics.number("gpu_0_energy_joules") == 107);
  CHECK(first.save_state().at("callbacks")[0][1].at("joules") == 100);
  use_joules(1000);  // Downtime.

  const auto continued = [&](const char* gpu, const nlohmann::json& from) {
    tt::Run run{{}, quiet(gpu)};
    run.add_callback(sampler);
    if (!from.is_null()) run.load_state(from);
    run.begin();
    use_joules(300);
    step(run, 300);
    return std::pair{run.end().metrics, run.save_state()};
  };
  CHECK(continued(first_gpu, state).first.number("energy_joules") == 400);
  CHECK(continued(first_gpu, state).first.number("tokens_per_joule") == 2);

  const auto [on_cpu, unmetered] = continued(nullptr, nullptr);
  CHECK_FALSE(on_cpu.contains("energy_joules"));
  CHECK_FALSE(continued(first_gpu, unmetered).first.contains("tokens_per_joule"));
}

TEST_CASE("one rank's energy is not passed off as that of all") {
  struct Pair : tt::Group {
    [[nodiscard]] int size() const override { return 2; }
    void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override {
      std::ranges::copy(own, std::ranges::copy(own, all.begin()).out);
    }
  };
  const auto use_joules = load_gpus().find<void(unsigned)>("stand_in_use_joules");
  tt::Environment environment = quiet(first_gpu);
  environment.group = std::make_shared<Pair>();
  tt::Run run{{}, environment};
  run.add_callback(tt::SystemSampler{});
  run.begin();
  use_joules(100);
  step(run);
  const auto metrics = run.end().metrics;
  CHECK(metrics.contains("gpu_0_energy_joules"));
  CHECK_FALSE(metrics.contains("energy_joules"));
  CHECK_FALSE(metrics.contains("tokens_per_joule"));
}

TEST_CASE("means and peaks cover a resumed run whole") {
  nlohmann::json state;
  const auto attempt = [&](double value) {
    tt::SystemSampler sampler{{.period = 0.01, .gpus = false}};
    sampler.add_probe("depth", [value] { return value; });
    const Ticks ticks{sampler};
    tt::Run run{{}, quiet(nullptr)};
    run.add_callback(sampler);
    if (!state.is_null()) run.load_state(state);
    run.begin();
    ticks.wait_for(3);
    state = nlohmann::json::parse(run.save_state().dump());
    return run.end().metrics;
  };
  attempt(8);
  const tt::Logs metrics = attempt(2);
  CHECK(metrics.number("depth_peak") == 8);
  CHECK(metrics.number("depth_mean") > 2);
  CHECK(metrics.number("depth_mean") < 8);
}

}  // namespace sampler_tests
