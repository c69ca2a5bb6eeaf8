#pragma once

// The state that the parts of the stand-in share.

#include <cuda_runtime_api.h>

#include <mutex>
#include <string>

#include "null_cuda.hpp"

namespace null_cuda {

/// Holds the one lock of the stand-in. A thread may take it again, but must not hold it while it sleeps.
class Lock {
 public:
  Lock();

 private:
  std::unique_lock<std::recursive_mutex> lock_;
};

struct Machine {
  Conditions conditions;
  Counts counts;
};

/// Use it under a Lock.
Machine& machine();

/// A T that is never destroyed, as LibTorch calls CUDA before main() and after it.
template <class T>
T& lasting() {
  static T& value = *new T{};
  return value;
}

// memory.cpp
std::int64_t device_bytes_in_use();

// runtime.cpp
int current_gpu();
/// Makes the current GPU's context, as most calls of the runtime do.
void open_context();
/// Keeps an error for cudaGetLastError, and returns it.
cudaError_t failure(cudaError_t error);
/// Counts a kernel, loads it if its name is new, and queues it.
void launch(const std::string& kernel, cudaStream_t stream, double flops = 0);

// streams.cpp
int number_of(cudaStream_t stream);
void queue(cudaStream_t stream, double seconds);
/// Blocks a stream until release_blocked_streams().
void block(cudaStream_t stream);
void release_blocked_streams();
void count_wait(std::int64_t Waits::* kind);
cudaError_t wait_for(cudaStream_t stream);
cudaError_t wait_for_device();

}  // namespace null_cuda
