// The driver's calls, which LibTorch and torchtally look up in libcuda.so.1.

#include <cuda.h>

#include <algorithm>
#include <cstdio>

#include "machine.hpp"

struct CUctx_st {};

namespace null_cuda {
extern "C" {

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* gpu, int ordinal) {
  *gpu = ordinal;
  return ordinal >= 0 && ordinal < conditions().gpus ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::snprintf(name, static_cast<std::size_t>(size), "%s", conditions().name.c_str());
  return CUDA_SUCCESS;
}

// The driver and the runtime number their attributes alike.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice gpu) {
  return static_cast<CUresult>(cudaDeviceGetAttribute(value, static_cast<cudaDeviceAttr>(attribute), gpu));
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice gpu) {
  std::ranges::fill(uuid->bytes, static_cast<char>(gpu + 1));
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned* flags, int* is_active) {
  const Lock lock;
  *flags = 0;
  *is_active = machine().counts.contexts.contains(gpu) ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
  const Lock lock;
  machine().counts.contexts.insert(gpu);
  *context = &lasting<CUctx_st>();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  const Lock lock;
  *context = machine().counts.contexts.contains(current_gpu()) ? &lasting<CUctx_st>() : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  cudaStreamCaptureStatus same{};
  cudaStreamIsCapturing(stream, &same);
  *status = static_cast<CUstreamCaptureStatus>(same);
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  auto same = static_cast<cudaStreamCaptureMode>(*mode);
  cudaThreadExchangeStreamCaptureMode(&same);
  *mode = static_cast<CUstreamCaptureMode>(same);
  return CUDA_SUCCESS;
}

/// For the kernels that LibTorch compiles while it runs.
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        CUstream stream, void**, void**) {
  launch("compiled at run time", stream);
  return CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace null_cuda
