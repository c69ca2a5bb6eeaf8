#pragma once

#include <ATen/Parallel.h>
#include <torch/cuda.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <thread>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/os/variables.hpp"
#include "torchtally/groups/detail/engines.hpp"
#include "torchtally/torch/device.hpp"

namespace torchtally {

struct JobOptions {
  /// Unset: CUDA if there is a GPU, else the CPU. A GPU with no index becomes the one of this rank.
  std::optional<c10::Device> device{};
  /// The most seconds that a rank waits for the others.
  double timeout = 1800;
};

/// This process's place among those that train together.
struct Job {
  std::shared_ptr<Group> group{};
  /// Where this rank's model belongs.
  c10::Device device = at::kCPU;

  /// For a Trainer or a Run.
  [[nodiscard]] Environment environment() const { return {.device = detail::TorchDevice::of(device), .group = group}; }
};

namespace detail {

inline c10::Device device_of_rank(const Launch& launch, const JobOptions& options) {
  c10::Device device = options.device.value_or(torch::cuda::is_available() ? at::kCUDA : at::kCPU);
  if (device.is_cpu() || device.is_meta() || launch.size == 1) return device;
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
  const int share = std::max(1, static_cast<int>(std::thread::hardware_concurrency()) / launch.local_size);
  if (share < at::get_num_threads()) at::set_num_threads(share);
}

}  // namespace detail

/// Joins the processes that torchrun, mpirun or srun started with this one, or else gives a group of one. It picks the
/// engine among those that the program links, and throws an InputError if several ranks have none.
///
/// With several ranks it makes this rank's GPU the current one, and shares the machine's cores out unless
/// OMP_NUM_THREADS is set.
inline Job join_job(const JobOptions& options = {}) {
  detail::check_timeout("Job", options.timeout);
  const auto launch = detail::Launch::from_environment();
  Job job{.device = detail::device_of_rank(launch, options)};
  if (launch.size == 1) {
    job.group = std::make_shared<Group>();
    return job;
  }
  const detail::Engines& engines = detail::engines;
  const detail::EngineChoice use = detail::choose_engines(launch, engines, job.device.is_cuda(),
                                                          !detail::environment_variable("MASTER_ADDR").empty());
  detail::share_the_cores(launch);
  if (use.mpi) job.group = engines.mpi(options.timeout);
  if (use.mpi && job.group->size() != launch.size) {
    detail::fail("Job", "{}, but MPI finds {}; use the launcher of the MPI that the program links, or srun --mpi=pmix",
                 launch.description(), job.group->size());
  }
  if (use.gloo) job.group = engines.gloo(launch, options.timeout);
  if (use.nccl) job.group = engines.nccl(launch, options.timeout, job.device.index(), job.group);
  return job;
}

}  // namespace torchtally
