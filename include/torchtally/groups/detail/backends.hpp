#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "torchtally/core/group.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/ranks/launch.hpp"

namespace torchtally::detail {

/// Each is null unless the program has that backend's header, which linking its CMake target sees to. Timeouts are in
/// seconds.
struct Backends {
  std::shared_ptr<Group> (*mpi)(double timeout) = nullptr;
  std::shared_ptr<Group> (*gloo)(const Launch& launch, double timeout) = nullptr;
  /// `host`, if it is not null, carries what is not on the GPU.
  std::shared_ptr<Group> (*nccl)(const Launch& launch, double timeout, int gpu, std::shared_ptr<Group> host) = nullptr;
};
inline constinit Backends backends;

struct BackendChoice {
  bool mpi = false;
  bool gloo = false;
  bool nccl = false;
};

/// For a launch of several ranks. `has_address` is whether MASTER_ADDR is set.
inline BackendChoice choose_backends(const Launch& launch, const Backends& linked, bool on_cuda, bool has_address) {
  const bool c10d_will_do = has_address && (linked.gloo != nullptr || (on_cuda && linked.nccl != nullptr));
  // srun gives MPI a way in only if it was asked to, so an address is taken as the user's choice.
  const bool mpi = linked.mpi != nullptr && launch.may_have_mpi && !(launch.launcher == "srun" && c10d_will_do);
  if (mpi || c10d_will_do) {
    return {.mpi = mpi, .gloo = !mpi && linked.gloo != nullptr, .nccl = on_cuda && linked.nccl != nullptr};
  }
  const std::string c10d =
      on_cuda ? "link torchtally::nccl" : "install Gloo's headers (libgloo-dev) and link torchtally::gloo";
  const std::string by_address = has_address ? c10d : "set MASTER_ADDR and MASTER_PORT, and " + c10d;
  fail("Job", "{}, but the program has no backend for that: {}{}", launch.description(),
       launch.may_have_mpi ? "install MPI and link torchtally::mpi, or " : "", by_address);
}

inline void check_timeout(std::string_view component, double timeout) {
  if (!is_above(timeout, 0)) fail(component, "the timeout must be above 0 s, got {}", timeout);
}

}  // namespace torchtally::detail
