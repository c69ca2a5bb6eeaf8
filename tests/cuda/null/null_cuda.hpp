#pragma once

// What a test sees of the null CUDA, which stands in for NVIDIA's runtime, driver, cuBLAS, cuDNN and NCCL. LibTorch
// runs all of its host code on it, and no kernel computes anything. docs/testing.md says what that shows.

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace null_cuda {

/// The calls that block the host until the device has caught up, whether or not it was behind.
struct Waits {
  std::int64_t for_stream = 0;
  std::int64_t for_device = 0;
  std::int64_t for_event = 0;
  /// In cudaMemcpy, or in any copy from the device to pageable memory.
  std::int64_t in_copy = 0;
  /// In cudaFree or cudaFreeHost.
  std::int64_t in_free = 0;

  [[nodiscard]] std::int64_t total() const { return for_stream + for_device + for_event + in_copy + in_free; }
};

struct EventCalls {
  std::int64_t creations = 0;
  std::int64_t records = 0;
  std::int64_t queries = 0;
  std::int64_t elapsed_times = 0;
  /// A stream, and not the host, was told to wait for an event.
  std::int64_t stream_waits = 0;

  [[nodiscard]] std::int64_t total() const { return creations + records + queries + elapsed_times + stream_waits; }
};

enum class Memory { pageable, pinned, device };

struct Copy {
  Memory from = Memory::pageable;
  Memory to = Memory::pageable;
  std::int64_t bytes = 0;
  /// 0 is the default stream, on which LibTorch computes. Other streams are numbered from 1.
  int stream = 0;
};

/// A call of cuBLAS for `batch` products of an m x k and a k x n matrix.
struct Product {
  /// The inputs' type: fp64, fp32, fp16, bf16 or other. It is tf32 for fp32 inputs that the math mode lets cuBLAS
  /// round.
  std::string math;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  /// Whether every column of the three matrices starts at a multiple of 16 bytes, as the fast kernels need.
  bool aligned = true;

  [[nodiscard]] double flops() const { return 2 * static_cast<double>(m * n) * static_cast<double>(k * batch); }
};

/// What all threads have done since the last reset().
struct Counts {
  /// Kernels, with those of cuBLAS and cuDNN.
  std::int64_t launches = 0;
  Waits waits;
  EventCalls events;
  std::vector<Copy> copies;
  std::vector<Product> products;
  std::int64_t cudnn_plans = 0;
  std::int64_t cudnn_launches = 0;
  std::int64_t device_allocations = 0;
  std::int64_t pinned_allocations = 0;
  /// The most bytes that cudaMalloc had given out at once, which is what LibTorch calls reserved.
  std::int64_t peak_device_bytes = 0;
  /// The GPUs that have a context. reset() leaves these, as a context stays.
  std::set<int> contexts;
  std::int64_t collectives = 0;
  std::int64_t communicator_aborts = 0;
  /// The calls that were refused because of a graph's capture.
  std::int64_t capture_errors = 0;
  /// The calls of functions that the stand-in has only as stubs, by name.
  std::map<std::string, std::int64_t> stubs;
};

/// What has become of NCCL's other ranks. Once they are lost, a collective blocks its stream until it is aborted.
enum class Peers {
  /// They hold what this rank holds, so a sum multiplies by the number of ranks.
  present,
  /// Lost with no sign, as when a machine loses power.
  silent,
  /// Lost, and NCCL reports a remote error.
  disconnected,
};

/// LibTorch reads the first four once, so set those before a process first uses CUDA.
struct Conditions {
  int gpus = 1;
  std::string name = "NVIDIA H100 80GB HBM3";
  /// Ten times the major version, plus the minor version.
  int compute_capability = 90;
  /// cudaMalloc is out of memory beyond this. It may be lowered at any time.
  std::int64_t memory_bytes = std::int64_t{80} << 30;
  /// The device's time for any kernel. Raise it to keep the device behind the host.
  double kernel_seconds = 3e-6;
  /// A product takes its FLOPs over this rate, on top of kernel_seconds.
  double flops_per_second = 700e12;
  /// The host's time to load a kernel at its first use. Each shape of a product has a kernel of its own.
  double kernel_load_seconds = 0;
  Peers peers = Peers::present;
  /// What ncclGetVersion gives. 0 means the version of the wheel's nccl.h.
  int nccl_version = 0;
};

Counts counts();
void reset();

Conditions conditions();
void set(const Conditions& conditions);

/// Starts to capture a stream, as cudaStreamBeginCapture does in its global mode. Until end_capture(), waits and
/// queries fail as on a GPU. An event that was recorded meanwhile cannot be queried afterwards either.
/// at::cuda::CUDAGraph has the same effect. `stream` is a cudaStream_t other than the default stream.
void begin_capture(void* stream);
/// False if a call has spoilt the capture.
[[nodiscard]] bool end_capture(void* stream);

/// The variables, each as NAME=value, that put another process on the stand-in. As it exits, it writes `counts_file`.
std::vector<std::string> variables_for(const Conditions& conditions, const std::filesystem::path& counts_file);
Counts read_counts(const std::filesystem::path& counts_file);

}  // namespace null_cuda
