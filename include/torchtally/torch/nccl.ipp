#pragma once

#include <memory>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#include <utility>

#include "torchtally/groups/detail/engines.hpp"
#include "torchtally/torch/c10d_group.hpp"
#include "torchtally/torch/detail/ranks/c10d_store.hpp"
#include "torchtally/torch/nccl.hpp"

namespace torchtally::detail {

inline std::shared_ptr<Group> make_nccl_group(const Launch& launch, double timeout, int gpu,
                                              std::shared_ptr<Group> host) {
  return reaching_peers(launch.rank, [&] {
    const c10::Device device{at::kCUDA, static_cast<c10::DeviceIndex>(gpu)};
    const auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = in_milliseconds(timeout);
    const auto backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(connect_store(launch, timeout, host.get()),
                                                                     launch.rank, launch.size, options);
    backend->setBoundDeviceId(device);
    return std::make_shared<C10dGroup>(backend, device, std::move(host));
  });
}
inline const bool nccl_is_registered = (engines.nccl = make_nccl_group) != nullptr;

}  // namespace torchtally::detail
