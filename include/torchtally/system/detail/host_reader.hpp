#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/system/detail/cgroup.hpp"
#include "torchtally/system/detail/sample.hpp"

namespace torchtally::detail {

/// Reads the CPU time, memory and I/O of this process, and of the container or else the host that it runs in.
class HostReader {
 public:
  /// Rates need `shortest_span` seconds between two readings. `root` is put before every path under /proc and /sys.
  explicit HostReader(double shortest_span, std::string root = "")
      : shortest_span_(shortest_span),
        root_(std::move(root)),
        memory_group_(root_, "memory"),
        cpu_group_(root_, "cpu"),
        cpuacct_group_(root_, "cpuacct") {}

  void read(Sample& sample) {
    read_process_cpu(sample);
    read_cpu(sample);
    read_memory(sample);
    read_io(sample);
  }

 private:
  [[nodiscard]] std::string text_of(const char* path) const {
    return platform::read_kernel_file((root_ + path).c_str()).value_or("");
  }

  static void set_scaled(Sample& sample, const char* key, std::optional<double> rate, double factor) {
    if (rate) sample.set(key, *rate * factor);
  }

  void read_process_cpu(Sample& sample) {
    if (const auto seconds = platform::process_cpu_seconds()) {
      set_scaled(sample, "process_cpu_percent", process_cpu_.update(*seconds, sample.time, shortest_span_), 100);
    } else {
      sample.lack("process_cpu_percent", "this system has no clock of CPU time");
    }
  }

  /// Of the quota or of the allowed cores, whichever is less.
  void read_cpu(Sample& sample) {
    const std::vector<int> cores = platform::allowed_cores();
    const auto quota = cpu_limit(cpu_group_);
    if (quota) read_throttling(sample, quota->level);
    if (!quota || (!cores.empty() && quota->amount > static_cast<double>(cores.size()))) {
      read_busy_cores(sample, cores);
    } else if (const auto seconds = cpu_seconds_used(cpu_group_, cpuacct_group_, quota->level)) {
      set_scaled(sample, "cpu_percent", group_cpu_.update(*seconds, sample.time, shortest_span_), 100 / quota->amount);
    } else {
      sample.lack("cpu_percent", "the cgroup has a quota, but does not give its CPU time");
    }
  }

  void read_throttling(Sample& sample, std::size_t level) {
    const std::string stat = cpu_group_.read(level, "cpu.stat");
    const auto throttled = kernel_text::field(stat, "nr_throttled");
    const auto periods = kernel_text::field(stat, "nr_periods");
    if (throttled && periods) {
      const auto share = throttling_.update(static_cast<double>(*throttled), static_cast<double>(*periods), 1);
      set_scaled(sample, "cpu_throttled_percent", share, 100);
    } else {
      sample.lack("cpu_throttled_percent", "cannot read the cgroup's cpu.stat");
    }
  }

  /// Lines are `cpuN user nice system idle iowait irq softirq steal ...`, in ticks of 10 ms.
  void read_busy_cores(Sample& sample, const std::vector<int>& cores) {
    const std::string stat = text_of("/proc/stat");
    double busy = 0;
    double all = 0;
    for (const std::string_view line : kernel_text::split(stat, '\n')) {
      if (!line.starts_with("cpu") || line.starts_with("cpu ")) continue;
      const auto core = kernel_text::leading_number(line.substr(3));
      if (!core || !std::ranges::binary_search(cores, *core)) continue;
      const auto words = kernel_text::split(line, ' ');
      for (std::size_t column = 1; column < words.size() && column <= 8; ++column) {
        const auto ticks = static_cast<double>(kernel_text::leading_number(words[column]).value_or(0));
        all += ticks;
        if (column != 4 && column != 5) busy += ticks;
      }
    }
    if (all > 0) {
      const double fewest_ticks = shortest_span_ * 100 * static_cast<double>(cores.size());
      const auto share = busy_cores_.update(busy, all, fewest_ticks);
      if (share) sample.set("cpu_percent", 100 * std::min(*share, 1.0));  // The kernel's iowait can step back.
    } else {
      sample.lack("cpu_percent", "cannot read the cores' times in /proc/stat");
    }
  }

  void read_memory(Sample& sample) const {
    const auto total = read_total_memory(sample);
    const std::string status = text_of("/proc/self/status");
    const auto resident = kernel_text::kilobyte_field(status, "VmRSS");
    if (!resident) {
      sample.lack("process_memory_gib, process_memory_percent and process_threads", "cannot read /proc/self/status");
      return;
    }
    sample.set_gib("process_memory_gib", static_cast<double>(*resident));
    if (total) sample.set_percent("process_memory_percent", static_cast<double>(*resident), *total);
    if (const auto threads = kernel_text::field(status, "Threads")) {
      sample.set("process_threads", static_cast<double>(*threads));
    }
  }

  /// Reads the use of the container's memory, or the host's where no limit is tighter, and returns its size.
  std::optional<double> read_total_memory(Sample& sample) const {
    const std::string meminfo = text_of("/proc/meminfo");
    const auto host = kernel_text::kilobyte_field(meminfo, "MemTotal");
    const auto limit = memory_limit(memory_group_);
    const bool limited = limit && (!host || limit->amount < static_cast<double>(*host));
    if (!limited && !host) {
      sample.lack("memory_used_gib, memory_percent and process_memory_percent", "cannot read /proc/meminfo");
      return std::nullopt;
    }

    const double total = limited ? limit->amount : static_cast<double>(*host);
    std::optional<double> used;
    if (limited) {
      used = memory_in_use(memory_group_, limit->level);
    } else if (const auto available = kernel_text::kilobyte_field(meminfo, "MemAvailable")) {
      used = total - static_cast<double>(*available);
    }
    if (used) {
      sample.set_gib("memory_used_gib", *used);
      sample.set_percent("memory_percent", *used, total);
    } else {
      sample.lack("memory_used_gib and memory_percent",
                  limited ? "the cgroup has a limit, but does not give its use" : "/proc/meminfo has no MemAvailable");
    }
    return total;
  }

  void read_io(Sample& sample) {
    const std::string io = text_of("/proc/self/io");
    const auto read = kernel_text::field(io, "read_bytes");
    const auto written = kernel_text::field(io, "write_bytes");
    if (!read || !written) {
      sample.lack("process_read_mib_per_second and process_write_mib_per_second", "cannot read /proc/self/io");
      return;
    }
    constexpr double mib_per_byte = 1.0 / (1 << 20);
    set_scaled(sample, "process_read_mib_per_second",
               reads_.update(static_cast<double>(*read), sample.time, shortest_span_), mib_per_byte);
    set_scaled(sample, "process_write_mib_per_second",
               writes_.update(static_cast<double>(*written), sample.time, shortest_span_), mib_per_byte);
  }

  double shortest_span_;
  std::string root_;
  Cgroup memory_group_;
  Cgroup cpu_group_;
  Cgroup cpuacct_group_;
  Rate process_cpu_;
  Rate group_cpu_;
  Rate busy_cores_;
  Rate throttling_;
  Rate reads_;
  Rate writes_;
};

/// The file system that holds a folder, or will once it is made. Like df, leaves out the blocks kept for root.
inline void read_disk(Sample& sample, const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::path existing = std::filesystem::absolute(folder, error);
  auto space = std::filesystem::space(existing, error);
  while (error == std::errc::no_such_file_or_directory && existing.has_relative_path()) {
    existing = existing.parent_path();
    space = std::filesystem::space(existing, error);
  }
  if (error || space.capacity == 0 || space.free > space.capacity) {
    sample.lack("disk_used_gib, disk_free_gib and disk_percent",
                fmt::format("the file system of '{}' gives no size{}", printable(folder.string()),
                            error ? ": " + error.message() : ""));
    return;
  }
  const auto used = static_cast<double>(space.capacity - space.free);
  const auto free = static_cast<double>(space.available);
  sample.set_gib("disk_used_gib", used);
  sample.set_gib("disk_free_gib", free);
  sample.set_percent("disk_percent", used, used + free);
}

}  // namespace torchtally::detail
