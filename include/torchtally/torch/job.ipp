#pragma once

#include <ATen/Parallel.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/cuda.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <thread>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/ranks/cores.hpp"
#include "torchtally/detail/ranks/launch.hpp"
#include "torchtally/detail/support/os/standard_descriptors.hpp"
#include "torchtally/detail/support/os/variables.hpp"
#include "torchtally/groups/detail/backends.hpp"
#include "torchtally/system/detail/host_limits.hpp"
#include "torchtally/torch/detail/device/torch_device.hpp"
#include "torchtally/torch/job.hpp"

namespace torchtally {
namespace detail {

inline c10::Device device_of_rank(const Launch& launch, const JobOptions& options) {
  c10::Device device = options.device.value_or(torch::cuda::is_available() ? at::kCUDA : at::kCPU);
  if (device.is_cpu() || device.is_meta()) return device;
  if (launch.size == 1) {
    // A device that is absent fails at its first use.
    const bool is_a_present_gpu =
        device.is_cuda() && device.has_index() && device.index() < torch::cuda::device_count();
    if (is_a_present_gpu) c10::impl::VirtualGuardImpl{device.type()}.setDevice(device);
    return device;
  }
  const c10::impl::VirtualGuardImpl gpus{device.type()};
  if (gpus.deviceCount() == 0) fail("Job", "the device is {}, but rank {} has none", device.str(), launch.rank);
  // Slurm may show each rank only its own.
  if (!device.has_index()) device.set_index(static_cast<c10::DeviceIndex>(launch.local_rank % gpus.deviceCount()));
  gpus.setDevice(device);
  return device;
}

/// Ranks that each take every core run many times slower.
inline void share_the_cores(const Launch& launch) {
  if (launch.local_size == 1 || !environment_variable("OMP_NUM_THREADS").empty()) return;
  const auto machine_cores = static_cast<int>(std::thread::hardware_concurrency());
  const int share = cores_of_rank(launch, machine_cores, HostLimits::read("").cores);
  if (share < at::get_num_threads()) at::set_num_threads(share);
}

}  // namespace detail

TORCHTALLY_INLINE Environment Job::environment() const {
  return {.device = detail::TorchDevice::of(device), .group = group};
}

TORCHTALLY_INLINE Job join_job(const JobOptions& options) {
  detail::platform::plug_standard_descriptors();
  detail::check_timeout("Job", options.timeout);
  const auto launch = detail::Launch::from_environment();
  Job job{.device = detail::device_of_rank(launch, options)};
  if (launch.size == 1) {
    job.group = std::make_shared<Group>();
    return job;
  }
  const detail::Backends& backends = detail::backends;
  const detail::BackendChoice use = detail::choose_backends(launch, backends, job.device.is_cuda(),
                                                            !detail::environment_variable("MASTER_ADDR").empty());
  detail::share_the_cores(launch);
  if (use.mpi) job.group = backends.mpi(options.timeout);
  if (use.mpi && job.group->size() != launch.size) {
    detail::fail("Job", "{}, but MPI finds {}; use the launcher of the MPI that the program links, or srun --mpi=pmix",
                 launch.description(), job.group->size());
  }
  const double timeout = std::min(options.timeout, 1e6);  // Sockets count milliseconds in an int.
  if (use.gloo) job.group = backends.gloo(launch, timeout);
  if (use.nccl) job.group = backends.nccl(launch, timeout, job.device.index(), job.group);
  return job;
}

}  // namespace torchtally
