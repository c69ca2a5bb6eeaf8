#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>

#include "support/files.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/core/diagnosis.hpp"
#include "torchtally/detail/time/contention.hpp"

namespace contention_tests {
namespace {

namespace tt = torchtally;
using Catch::Approx;
using tt::detail::CpuTimes;

/// The kernel's files for a process that may run on CPUs 0 and 1, over 10 seconds. Every total begins at 100 seconds.
class Scheduler {
 public:
  Scheduler() {
    thread(1, 0, 0);
    thread(2, 0, 0);
    cpus(0);
    begin();
  }

  void begin() { start_ = CpuTimes::read(root_.path().string(), {0, 1}); }

  void write(const std::string& path, const std::string& text) const { support::write_file(root_ / path, text); }
  void remove(const std::string& path) const { std::filesystem::remove_all(root_ / path); }

  void thread(int id, double running, double waiting, double earlier = 100) const {
    write(fmt::format("proc/self/task/{}/schedstat", id),
          fmt::format("{:.0f} {:.0f} 7\n", (earlier + running) * 1e9, (earlier + waiting) * 1e9));
  }

  /// The seconds of each of the two CPUs. A third, which is not the process's, has ten times as many.
  void cpus(double busy, double stolen = 0) const {
    std::string stat = "cpu  1 1 1 1 1 1 1 1 0 0\n";
    for (int cpu = 0; cpu < 3; ++cpu) {
      const double ticks = cpu < 2 ? 100 : 1000;
      stat += fmt::format("cpu{} {:.0f} 5 5 5 5 5 5 {:.0f} 0 0\n", cpu, (100 + busy) * ticks, (100 + stolen) * ticks);
    }
    write("proc/stat", stat + "intr 1\n");
  }

  void quota(double cores, double throttled) const {
    write("proc/self/cgroup", "0::/\n");
    write("proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
    write("sys/fs/cgroup/cpu.max", fmt::format("{:.0f} 100000\n", cores * 1e5));
    write("sys/fs/cgroup/cpu.stat", fmt::format("nr_periods 1\nthrottled_usec {:.0f}\n", (100 + throttled) * 1e6));
  }

  /// For a process that has used so many CPU seconds.
  [[nodiscard]] std::optional<double> contention(double own) const {
    CpuTimes end = CpuTimes::read(root_.path().string(), {0, 1});
    end.wall = 10;
    end.own = own;
    return tt::detail::contention_between(start_, end);
  }

 private:
  support::TempDir root_;
  CpuTimes start_;
};

Approx about(double fraction) { return Approx(fraction).margin(0.002); }

}  // namespace

TEST_CASE_METHOD(Scheduler, "contention is the CPU time that a process wanted and others took") {
  SECTION("two threads beside busy loops") {
    thread(1, 4, 6);
    thread(2, 4, 6);
    cpus(10);
    CHECK(contention(8).value() == about(0.6));
    remove("proc/stat");
    CHECK(contention(8).value() == about(0.6));
  }
  SECTION("a host that steals") {
    thread(1, 7, 0);
    thread(2, 7, 0);
    cpus(7, 3);
    CHECK(contention(14).value() == about(0.3));
  }
  SECTION("a host that also steals from a neighbour on the other CPU") {
    thread(1, 7, 0);
    cpus(7, 3);
    CHECK(contention(7).value() == about(0.3));
  }
  SECTION("a thread that began meanwhile, and one that has an ended one's id") {
    thread(2, 4, 6, 0);
    thread(3, 4, 6, 0);
    cpus(10);
    CHECK(contention(8).value() == about(0.6));
  }
  SECTION("a thread that has ended") {
    thread(1, 4, 6);
    remove("proc/self/task/2");
    cpus(10);
    CHECK(contention(8).value() == about(0.6));
  }
  SECTION("a process that mostly sleeps") {
    thread(1, 0.1, 0.3);
    cpus(10);
    CHECK(contention(0.1).value() == about(0.03));
  }
}

TEST_CASE_METHOD(Scheduler, "others are not blamed for what they did not take") {
  SECTION("a neighbour on a CPU that the process does not need") {
    thread(1, 10, 0);
    cpus(10);
    CHECK(contention(10).value() == about(0));
  }
  SECTION("the process's own threads crowd each other for half of the time") {
    for (int id = 1; id <= 8; ++id) thread(id, 1.25, 3.75, id <= 2 ? 100 : 0);
    cpus(5);
    CHECK(contention(10).value() == about(0));
    cpus(6);
    CHECK(contention(10).value() == about(2.0 / 12));
  }
  SECTION("the quota is used up, and others have the rest") {
    quota(0.5, 0);
    begin();
    thread(1, 2.5, 7.5);
    thread(2, 2.5, 7.5);
    cpus(10);
    CHECK(contention(5).value() == about(0));
  }
  SECTION("the quota throttles for half of the time") {
    quota(1, 0);
    begin();
    thread(1, 2.5, 2.5);
    thread(2, 2.5, 2.5);
    cpus(10);
    quota(1, 5);
    CHECK(contention(5).value() == about(0));
  }
  SECTION("a tick of steal on each CPU, which may be rounding") {
    thread(1, 10, 0);
    cpus(5, 0.01);
    CHECK(contention(10) == 0);
  }
}

TEST_CASE_METHOD(Scheduler, "contention is absent where the kernel does not tell") {
  cpus(10);
  SECTION("no files") { remove("proc/self/task"); }
  SECTION("a kernel that does not count") {
    write("proc/self/task/1/schedstat", "0 0 0\n");
    write("proc/self/task/2/schedstat", "nonsense");
  }
  SECTION("threads that have ended did the work") { thread(1, 0.1, 0.5); }
  CHECK_FALSE(contention(8));
}

TEST_CASE("a run on the real clock has cpu_contention with no callback, however it ends") {
  if (CpuTimes::read("", {}).threads.empty()) SKIP("this kernel does not count waits for a CPU");
  const bool is_scripted = GENERATE(false, true);
  const bool fails = GENERATE(false, true);
  support::Script script;
  tt::Run run{{}, is_scripted ? script.environment() : tt::Environment{}};
  run.begin();
  script.step(run, 1, 1.0);
  if (fails) run.fail(std::make_exception_ptr(std::runtime_error{"broken"}));
  const std::optional<double> contention = (fails ? run.output() : run.end()).metrics.number("cpu_contention");
  CHECK(contention.has_value() == !is_scripted);
  CHECK(contention.value_or(0) >= 0);
  CHECK(contention.value_or(0) <= 1);
}

TEST_CASE("contention is a finding where it costs enough") {
  const auto findings = [](double contention, double runtime) {
    tt::TrainOutput output{.global_step = 10, .train_runtime = runtime};
    output.metrics["cpu_contention"] = contention;
    return tt::diagnose(output);
  };
  CHECK(findings(0.05, 100).empty());
  CHECK(findings(0.6, 0.1).empty());
  const auto found = findings(0.6, 100);
  REQUIRE(found.size() == 1);
  CHECK(found[0].kind == "cpu_contention");
  CHECK(found[0].gain_seconds.value() == Approx(60));
}

TEST_CASE("contention after a resume promises nothing for the earlier attempts") {
  tt::TrainOutput output{.global_step = 100, .train_runtime = 100};
  output.metrics = {{"cpu_contention", 0.6}, {"settling_steps", 5}, {"steady_steps", 45}};
  CHECK(tt::diagnose(output).at(0).gain_seconds.value() == Approx(30));
}

}  // namespace contention_tests
