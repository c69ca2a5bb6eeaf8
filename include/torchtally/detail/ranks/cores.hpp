#pragma once

#include <algorithm>
#include <optional>

#include "torchtally/detail/ranks/launch.hpp"

namespace torchtally::detail {

/// A rank's share of the cores that the job has on this machine, but no more than the `allowed` cores that this process
/// may use. Those are not divided, as a launcher that binds its ranks has done so already.
inline int cores_of_rank(const Launch& launch, int machine_cores, std::optional<double> allowed) {
  int share = launch.local_cores.value_or(machine_cores) / launch.local_size;
  if (allowed && *allowed < share) share = static_cast<int>(*allowed);
  return std::max(share, 1);
}

}  // namespace torchtally::detail
