// The runtime's devices, errors and kernels.

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <thread>
#include <unordered_map>
#include <utility>

#include "machine.hpp"

namespace null_cuda {
namespace {

thread_local int gpu_of_thread = 0;
thread_local cudaError_t last_error = cudaSuccess;

/// What stood between <<< and >>>.
struct LaunchShape {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes = 0;
  void* stream = nullptr;
};
thread_local LaunchShape launch_shape;

struct Kernels {
  std::unordered_map<const void*, const char*> names;
  std::set<std::pair<int, std::string>> loaded;
};

cudaError_t launch_function(const void* function, cudaStream_t stream) {
  const char* name = [function] {
    const Lock lock;
    return lasting<Kernels>().names[function];
  }();
  launch(name == nullptr ? "unnamed" : name, stream);
  return cudaSuccess;
}

/// An H100's, but for what the conditions say.
cudaDeviceProp properties() {
  const Conditions card = conditions();
  cudaDeviceProp gpu{};
  card.name.copy(gpu.name, sizeof gpu.name - 1);
  gpu.major = card.compute_capability / 10;
  gpu.minor = card.compute_capability % 10;
  gpu.totalGlobalMem = static_cast<std::size_t>(card.memory_bytes);
  gpu.multiProcessorCount = 132;
  gpu.warpSize = 32;
  gpu.l2CacheSize = 50 << 20;
  gpu.sharedMemPerBlock = 48 << 10;
  gpu.sharedMemPerBlockOptin = 227 << 10;
  gpu.sharedMemPerMultiprocessor = 228 << 10;
  gpu.regsPerBlock = 1 << 16;
  gpu.regsPerMultiprocessor = 1 << 16;
  gpu.maxThreadsPerBlock = 1024;
  gpu.maxThreadsPerMultiProcessor = 2048;
  gpu.maxBlocksPerMultiProcessor = 32;
  std::ranges::copy(std::array{1024, 1024, 64}, gpu.maxThreadsDim);
  std::ranges::copy(std::array{INT_MAX, 65535, 65535}, gpu.maxGridSize);
  gpu.unifiedAddressing = 1;
  return gpu;
}

int attribute_of(const cudaDeviceProp& gpu, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return gpu.major;
    case cudaDevAttrComputeCapabilityMinor:
      return gpu.minor;
    case cudaDevAttrMultiProcessorCount:
      return gpu.multiProcessorCount;
    case cudaDevAttrWarpSize:
      return gpu.warpSize;
    case cudaDevAttrMaxGridDimX:
      return gpu.maxGridSize[0];
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return static_cast<int>(gpu.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(gpu.sharedMemPerBlockOptin);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return static_cast<int>(gpu.sharedMemPerMultiprocessor);
    default:
      return gpu.maxThreadsPerBlock;  // Most of the others are limits, for which any large number will do.
  }
}

int unknown_driver_function() { return 0; }

}  // namespace

int current_gpu() { return gpu_of_thread; }

void open_context() {
  const Lock lock;
  machine().counts.contexts.insert(gpu_of_thread);
}

cudaError_t failure(cudaError_t error) {
  last_error = error;
  return error;
}

void launch(const std::string& kernel, cudaStream_t stream, double flops) {
  const Conditions card = conditions();
  const bool is_new = [&] {
    const Lock lock;
    ++machine().counts.launches;
    return lasting<Kernels>().loaded.emplace(gpu_of_thread, kernel).second;
  }();
  if (is_new) std::this_thread::sleep_for(std::chrono::duration<double>{card.kernel_load_seconds});
  queue(stream, card.kernel_seconds + flops / card.flops_per_second);
}

extern "C" {

// What nvcc's generated code calls.
void** __cudaRegisterFatBinary(void*) { return &lasting<void*>(); }

void __cudaRegisterFunction(void**, const char* function, char*, const char* name) {
  const Lock lock;
  lasting<Kernels>().names[function] = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes, void* stream) {
  launch_shape = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes, void** stream) {
  *grid = launch_shape.grid;
  *block = launch_shape.block;
  *shared_bytes = launch_shape.shared_bytes;
  *stream = launch_shape.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3, dim3, void**, std::size_t, cudaStream_t stream) {
  return launch_function(kernel, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void**) {
  return launch_function(function, config->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->binaryVersion = conditions().compute_capability;
  attributes->ptxVersion = attributes->binaryVersion;
  attributes->maxThreadsPerBlock = 1024;
  attributes->numRegs = 32;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, std::size_t,
                                                                   unsigned) {
  *blocks = 4;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = conditions().gpus;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = gpu_of_thread;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= conditions().gpus) return failure(cudaErrorInvalidDevice);
  gpu_of_thread = gpu;
  open_context();  // As it does since CUDA 12.
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* gpu, int) {
  *gpu = properties();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute_of(properties(), attribute);
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }
cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = ::dlsym(RTLD_DEFAULT, name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(&unknown_driver_function);
  if (result != nullptr) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace null_cuda
