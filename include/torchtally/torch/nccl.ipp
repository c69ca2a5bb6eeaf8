#pragma once

#include <torch/csrc/cuda/nccl.h>
#include <cstdint>
#include <memory>
#include <optional>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#include <utility>

#include "torchtally/detail/support/os/libraries.hpp"
#include "torchtally/detail/support/os/variables.hpp"
#include "torchtally/groups/detail/backends.hpp"
#include "torchtally/torch/c10d_group.hpp"
#include "torchtally/torch/detail/ranks/c10d_store.hpp"
#include "torchtally/torch/detail/ranks/nccl_versions.hpp"
#include "torchtally/torch/nccl.hpp"

namespace torchtally::detail {

inline void check_nccl() {
  const std::uint64_t built = torch::cuda::nccl::version();
  const NcclVersion of_libtorch{static_cast<int>(built >> 32U), static_cast<int>((built >> 16U) & 0xFFFFU)};
  auto* const get_version = platform::find_loaded<int(int*)>("ncclGetVersion");  // Null if LibTorch has NCCL inside.
  int code = 0;
  const bool is_known = get_version != nullptr && get_version(&code) == 0 && code > 0;
  check_nccl_versions({NCCL_MAJOR, NCCL_MINOR}, of_libtorch,
                      is_known ? std::optional{NcclVersion::of_code(code)} : std::nullopt);
}

inline std::shared_ptr<Group> make_nccl_group(const Launch& launch, double timeout, int gpu,
                                              std::shared_ptr<Group> host) {
  check_nccl();
  return reaching_peers(launch.rank, [&] {
    const c10::Device device{at::kCUDA, static_cast<c10::DeviceIndex>(gpu)};
    const auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = in_milliseconds(timeout);
    const auto store = connect_store(launch, timeout, host.get());
    // This leaves out c10d's watchdog, which answers a lost rank with a minute's sleep and then SIGABRT.
    std::optional<TemporaryVariable> no_watchdog{std::in_place, "TORCH_NCCL_BLOCKING_WAIT", "1"};
    const auto backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, launch.rank, launch.size, options);
    no_watchdog.reset();
    backend->setBoundDeviceId(device);
    return C10dGroup::with_store(backend, device, store, std::move(host));
  });
}
inline const bool nccl_is_registered = (backends.nccl = make_nccl_group) != nullptr;

}  // namespace torchtally::detail
