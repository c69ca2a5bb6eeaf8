#pragma once

// A CPU's peak: that of one core, times the cores that the run has.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "torchtally/core/device.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/detail/ranks/launch.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/control_group.hpp"
#include "torchtally/detail/support/cpus.hpp"
#include "torchtally/detail/support/os/variables.hpp"
#include "torchtally/system/detail/cpu_bursts.hpp"
#include "torchtally/system/detail/cpu_units.hpp"

namespace torchtally::detail {

/// One core's FLOP/s, from the `measured` rates of its bursts. A unit that has no burst is worked out from fp32, by the
/// most that it can do in a cycle. A precision that has no unit is computed in fp32.
inline double core_peak(Precision precision, const CpuUnits& units, const FlopsByPrecision& measured) {
  const double fp32 = measured.at(static_cast<std::size_t>(Precision::fp32));
  const double own = measured.at(static_cast<std::size_t>(precision));
  const double amx = 16 * fp32;  // 1,024 FLOPs a cycle, on cores that do 64 in fp32.
  switch (precision) {
    case Precision::fp64:
      return fp32 / 2;  // The same unit, with half the lanes.
    case Precision::bf16:
      if (units.amx_bf16) return amx;
      return units.avx512_bf16 ? std::max(own, fp32) : fp32;
    case Precision::fp16:
      if (units.amx_fp16) return amx;
      return units.avx512_fp16 ? 2 * fp32 : fp32;
    case Precision::int8:
      if (units.amx_int8) return 2 * amx;
      if (units.avx512_vnni) return own;
      return (units.avx_vnni ? 4 : 2) * fp32;  // Without VNNI, it takes two multiplications and not one.
    default:
      return fp32;
  }
}

/// The cores that can compute at once for a process that may run on `cpus`, and is one of `ranks` on its machine.
/// `root` is put before every path under /proc and /sys.
inline double cores_at_work(const std::string& root, const std::vector<int>& cpus, int threads, int ranks) {
  double cores = threads;
  const auto limit_to = [&](double limit) {
    if (limit > 0) cores = std::min(cores, limit);
  };
  limit_to(count_cores(root, cpus));  // Not divided, as a launcher that binds its ranks has done so already.
  if (ranks > 1) limit_to(static_cast<double>(count_cores(root, online_cpus(root))) / ranks);
  if (const auto quota = cpu_limit(Cgroup{root, "cpu"})) limit_to(quota->amount / ranks);
  return cores;
}

inline int ranks_on_this_machine() {
  try {
    return Launch::from_environment().local_size;
  } catch (const InputError&) {
    return 1;
  }
}

/// The FLOP/s of this process with so many threads. The first call measures. Absent where no burst can be timed.
inline std::optional<double> cpu_peak(Precision precision, int threads, bool uses_onednn) {
  static const std::optional<CpuUnits> units = read_cpu_units();
  static const std::optional<FlopsByPrecision> measured =
      units ? best_rates(bursts_for(*units), steady_seconds) : std::nullopt;
  if (!measured) return std::nullopt;

  std::string limit = environment_variable("ONEDNN_MAX_CPU_ISA");
  if (limit.empty()) limit = environment_variable("DNNL_MAX_CPU_ISA");
  const CpuUnits usable = uses_onednn ? within_onednn_limit(*units, limit) : without_half_precisions(*units);
  return core_peak(precision, usable, *measured) * cores_at_work("", usable_cpus(), threads, ranks_on_this_machine());
}

}  // namespace torchtally::detail
