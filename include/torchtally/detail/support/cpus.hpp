#pragma once

// The CPUs that this process may run on. To the kernel, each hardware thread of a core is a CPU.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/detail/support/os/variables.hpp"

namespace torchtally::detail {

/// Where OpenMP binds its threads, the main one has a single core, which says nothing of the others.
inline bool openmp_binds_threads() {
  const auto asks_for_it = [](const char* name) {
    const std::string value = environment_variable(name);
    return !value.empty() && value != "false" && value != "FALSE" && value != "disabled" && value != "none";
  };
  return std::ranges::any_of(std::array{"OMP_PROC_BIND", "OMP_PLACES", "KMP_AFFINITY", "GOMP_CPU_AFFINITY"},
                             asks_for_it);
}

/// The CPUs of a file that holds a list such as "0-3,8". None if there is no such file.
inline std::vector<int> cpus_listed_in(const std::string& path) {
  constexpr std::int64_t most = 1 << 16;
  const std::string list = platform::read_kernel_file(path.c_str()).value_or("");
  std::vector<int> cpus;
  for (const std::string_view range : kernel_text::split(list, ',')) {
    const auto first = kernel_text::leading_number(range);
    const auto last = kernel_text::leading_number(range.substr(range.find('-') + 1));
    if (!first || !last || *first < 0 || *last > most) continue;
    for (std::int64_t cpu = *first; cpu <= *last; ++cpu) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

/// `root` is put before every path under /sys.
inline std::vector<int> online_cpus(const std::string& root) {
  return cpus_listed_in(root + "/sys/devices/system/cpu/online");
}

/// In rising order; none if unknown.
inline std::vector<int> usable_cpus() { return openmp_binds_threads() ? online_cpus("") : platform::allowed_cores(); }

/// The cores that these CPUs are part of. A CPU whose siblings the kernel does not tell is a core.
inline int count_cores(const std::string& root, const std::vector<int>& cpus) {
  std::set<int> counted;
  int cores = 0;
  for (const int cpu : cpus) {
    if (counted.contains(cpu)) continue;
    ++cores;
    const std::string folder = root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    const std::vector<int> siblings = cpus_listed_in(folder + "/topology/thread_siblings_list");
    counted.insert(siblings.begin(), siblings.end());
  }
  return cores;
}

}  // namespace torchtally::detail
