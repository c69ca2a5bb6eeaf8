#pragma once

#include <c10/core/Device.h>

#include <memory>
#include <optional>

#include "torchtally/core/environment.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/core/group.hpp"
#include "torchtally/torch/device.hpp"

namespace torchtally {

/// What join_job trains on, and how long it waits.
struct JobOptions {
  /// If unset, the device is CUDA where there is a GPU, and else the CPU. With several ranks, a GPU with no index
  /// becomes this rank's GPU.
  std::optional<c10::Device> device{};
  /// The most seconds that a rank waits for the others: above 0. Gloo and NCCL wait for at most 1e6 s.
  double timeout = 1800;
};

/// This process's place among the processes that train together.
struct Job {
  /// The ranks of the job. join_job gives a group of one to a process that runs alone.
  std::shared_ptr<Group> group{};
  /// The device that this rank's model belongs on.
  c10::Device device = c10::kCPU;

  /// The device and the group, in the form that a Trainer or a Run takes.
  [[nodiscard]] Environment environment() const;
};

/// Joins the processes that torchrun, mpirun or srun started with this process, or else gives a group of one.
///
///     const tt::Job job = tt::join_job();
///     model->to(job.device);
///
/// The ranks talk through a component that the program links: torchtally::mpi, torchtally::gloo or torchtally::nccl.
/// This rank's GPU becomes the current device. With several ranks, the machine's cores are shared out among them unless
/// OMP_NUM_THREADS is set. A process may join several times, one join after the other.
///
/// Throws an InputError if an option or a launcher's variable is wrong, or if several ranks have no such component.
/// Throws a PeerLostError if the other ranks cannot be reached.
Job join_job(const JobOptions& options = {});

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/job.ipp"
#endif
