#pragma once

// The CPU time that other processes, or other virtual machines, take from this process.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "torchtally/core/logs.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/control_group.hpp"
#include "torchtally/detail/support/cpus.hpp"
#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/detail/time/core_speed.hpp"

namespace torchtally::detail {

/// The scheduler's totals at one moment, in seconds.
struct CpuTimes {
  struct Thread {
    double running = 0;
    double waiting = 0;  // Ready to run, but without a CPU.
  };
  struct Cpus {
    double busy = 0;
    double stolen = 0;  // By the host of a virtual machine.
  };
  static constexpr double tick = 0.01;

  double wall = 0;
  /// Of all this process's threads, also those that have ended.
  double own = 0;
  std::map<std::string, Thread> threads{};
  /// The CPUs that the process may run on, and the sum of their times.
  std::vector<int> cpus{};
  std::optional<Cpus> on_cpus{};
  /// The cgroup's limit in cores, and how long it has held threads back.
  std::optional<double> quota{};
  double throttled = 0;

  /// All but `wall` and `own`. `root` is put before every path under /proc and /sys.
  static CpuTimes read(const std::string& root, const std::vector<int>& cpus) {
    CpuTimes times{.cpus = cpus};
    times.read_quota(root);
    times.read_cpus(root);
    times.read_threads(root);
    return times;
  }

 private:
  static double number_at(const std::vector<std::string_view>& words, std::size_t index) {
    return index < words.size() ? static_cast<double>(kernel_text::leading_number(words[index]).value_or(0)) : 0;
  }

  void read_quota(const std::string& root) {
    const Cgroup group{root, "cpu"};
    const auto limit = cpu_limit(group);
    if (!limit) return;
    quota = limit->amount;
    const auto held_back =
        kernel_text::field(group.read(limit->level, "cpu.stat"), group.is_v2() ? "throttled_usec" : "throttled_time");
    throttled = static_cast<double>(held_back.value_or(0)) / (group.is_v2() ? 1e6 : 1e9);
  }

  /// Lines are `cpuN user nice system idle iowait irq softirq steal ...`, in ticks.
  void read_cpus(const std::string& root) {
    const std::string stat = platform::read_kernel_file((root + "/proc/stat").c_str()).value_or("");
    for (const std::string_view line : kernel_text::split(stat, '\n')) {
      if (!line.starts_with("cpu") || line.starts_with("cpu ")) continue;
      const auto cpu = kernel_text::leading_number(line.substr(3));
      if (!cpu || !std::ranges::binary_search(cpus, *cpu)) continue;
      const auto words = kernel_text::split(line, ' ');
      Cpus sum = on_cpus.value_or(Cpus{});
      for (const std::size_t column : {1U, 2U, 3U, 6U, 7U}) sum.busy += number_at(words, column) * tick;
      sum.stolen += number_at(words, 8) * tick;
      on_cpus = sum;
    }
  }

  /// A thread's schedstat is `running waiting slices`, in nanoseconds. A kernel that does not count gives zeros.
  void read_threads(const std::string& root) {
    std::error_code error;
    std::filesystem::directory_iterator task{root + "/proc/self/task", error};
    for (; !error && task != std::filesystem::directory_iterator{}; task.increment(error)) {
      const std::string text = platform::read_kernel_file((task->path() / "schedstat").c_str()).value_or("");
      const auto words = kernel_text::split(text, ' ');
      if (number_at(words, 2) <= 0) continue;
      threads[task->path().filename().string()] = {number_at(words, 0) / 1e9, number_at(words, 1) / 1e9};
    }
  }
};

/// The sum over the threads that are alive at the end.
inline CpuTimes::Thread thread_times_between(const CpuTimes& start, const CpuTimes& end) {
  CpuTimes::Thread sum;
  for (const auto& [id, now] : end.threads) {
    const auto earlier = start.threads.find(id);
    const bool is_new = earlier == start.threads.end() || earlier->second.running > now.running;  // Ids are reused.
    const CpuTimes::Thread before = is_new ? CpuTimes::Thread{} : earlier->second;
    sum.running += now.running - before.running;
    sum.waiting += now.waiting - before.waiting;
  }
  return sum;
}

/// The fraction of the CPU time that the process wanted, and that others took. Absent where the kernel does not tell.
inline std::optional<double> contention_between(const CpuTimes& start, const CpuTimes& end) {
  const double wall = end.wall - start.wall;
  const double own = end.own - start.own;
  const CpuTimes::Thread alive = thread_times_between(start, end);
  // A thread that ends takes its waits with it. The others stand in for it, if they did enough of the work. The kernel
  // books a running thread's time a tick late.
  if (end.threads.empty() || wall <= 0 || alive.running + CpuTimes::tick < own / 10) return std::nullopt;
  const double waited = alive.waiting * std::max(1.0, own / (alive.running + CpuTimes::tick));

  // Threads also wait for each other, and for the quota. So others took no more than the process had room for, and no
  // more than they used.
  double lost = waited - (end.throttled - start.throttled);
  const auto cpus = static_cast<double>(end.cpus.size());
  if (cpus > 0) lost = std::min(lost, (cpus * wall) - own);
  if (end.quota) lost = std::min(lost, (*end.quota * wall) - own);
  double stolen = 0;
  if (start.on_cpus && end.on_cpus && start.cpus == end.cpus) {
    const double busy = end.on_cpus->busy - start.on_cpus->busy;
    const double all_stolen = end.on_cpus->stolen - start.on_cpus->stolen;
    lost = std::min(lost, busy - own);
    const bool is_more_than_rounding = all_stolen > (cpus + 0.5) * CpuTimes::tick;
    if (is_more_than_rounding && own > 0) stolen = all_stolen * own / std::max(busy, own);
  }
  lost = std::max(lost, 0.0) + stolen;

  // A process that mostly sleeps loses little, however long its few turns were put off.
  return lost / std::max(own + lost, wall);
}

/// Reads the kernel's totals when a run begins, and again for its summary. Between steps it looks at the core's speed.
class ContentionWatch {
 public:
  /// The CPU's times say nothing about a run on a clock of the user's, or on an accelerator.
  explicit ContentionWatch(bool is_on) : is_on_(is_on) {}

  void start() {
    if (is_on_) start_ = read();
  }

  void after_step() {
    if (is_on_) core_.look(steady_seconds, run_integer_burst);
  }

  void write(Logs& summary) const {
    const std::optional<CpuTimes> now = start_ ? read() : std::nullopt;
    if (!now || now->wall <= start_->wall) return;
    summary["cpu_contention"] = contention_between(*start_, *now);
    // A run that mostly sleeps loses little to a slow core.
    const double busy = std::min(1.0, (now->own - start_->own) / (now->wall - start_->wall));
    if (const auto slowdown = core_.slowdown()) summary["cpu_slowdown"] = *slowdown * busy;
  }

 private:
  static std::optional<CpuTimes> read() {
    try {
      CpuTimes times = CpuTimes::read("", usable_cpus());
      times.wall = steady_seconds();
      times.own = platform::process_cpu_seconds().value();
      return times;
    } catch (const std::exception&) {
      return std::nullopt;  // Watching never ends a run, even where memory has run out.
    }
  }

  bool is_on_;
  CoreSpeed core_;
  std::optional<CpuTimes> start_;
};

}  // namespace torchtally::detail
