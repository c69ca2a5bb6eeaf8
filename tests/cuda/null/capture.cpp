// The capture of a graph, and the calls that it forbids. A replay is one kernel.

#include <stdexcept>
#include <utility>

#include "streams.hpp"

struct CUgraph_st {};
struct CUgraphExec_st {};

namespace null_cuda {
namespace {

struct Captures {
  std::vector<std::shared_ptr<Capture>> open;
  unsigned long long begun = 0;
};

thread_local cudaStreamCaptureMode mode_of_thread = cudaStreamCaptureModeGlobal;

/// The rule that CUDA's manual gives under cudaThreadExchangeStreamCaptureMode.
bool forbids_this_thread(const Capture& capture) {
  if (mode_of_thread == cudaStreamCaptureModeRelaxed || capture.mode == cudaStreamCaptureModeRelaxed) return false;
  if (capture.thread == std::this_thread::get_id()) return true;
  return mode_of_thread == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal;
}

}  // namespace

cudaError_t refuse(Capture& capture, cudaError_t error) {
  const Lock lock;
  ++machine().counts.capture_errors;
  capture.is_spoilt = true;
  return failure(error);
}

cudaError_t check_no_capture() {
  const Lock lock;
  for (const auto& capture : lasting<Captures>().open) {
    if (forbids_this_thread(*capture)) return refuse(*capture, cudaErrorStreamCaptureUnsupported);
  }
  return cudaSuccess;
}

void begin_capture(void* stream) {
  if (cudaStreamBeginCapture(static_cast<cudaStream_t>(stream), cudaStreamCaptureModeGlobal) != cudaSuccess) {
    throw std::invalid_argument{"expected a stream that is neither the default stream nor capturing"};
  }
}

bool end_capture(void* stream) {
  cudaGraph_t graph = nullptr;
  cudaStreamEndCapture(static_cast<cudaStream_t>(stream), &graph);
  cudaGetLastError();
  return graph != nullptr;
}

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, mode_of_thread);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const Lock lock;
  CUstream_st& stream = stream_of(handle);
  if (stream.number == 0) return failure(cudaErrorStreamCaptureUnsupported);
  if (stream.is_capturing()) return failure(cudaErrorIllegalState);
  auto& captures = lasting<Captures>();
  ++captures.begun;
  stream.capture = std::make_shared<Capture>(Capture{captures.begun, mode, std::this_thread::get_id()});
  captures.open.push_back(stream.capture);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const Lock lock;
  const CUstream_st& stream = stream_of(handle);
  *graph = nullptr;
  if (!stream.is_capturing()) return failure(cudaErrorIllegalState);
  stream.capture->has_ended = true;
  std::erase(lasting<Captures>().open, stream.capture);
  if (stream.capture->is_spoilt) return failure(cudaErrorStreamCaptureInvalidated);
  *graph = &lasting<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(handle, status);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     std::size_t* dependencies) {
  const Lock lock;
  const CUstream_st& stream = stream_of(handle);
  *status = cudaStreamCaptureStatusNone;
  if (!stream.is_capturing()) return cudaSuccess;
  *status = stream.capture->is_spoilt ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  if (id != nullptr) *id = stream.capture->id;
  if (graph != nullptr) *graph = &lasting<CUgraph_st>();
  if (dependencies != nullptr) *dependencies = 0;
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, std::size_t* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* replay, cudaGraph_t, unsigned long long) {
  *replay = &lasting<CUgraphExec_st>();
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t stream) {
  launch("graph", stream);
  return cudaSuccess;
}

}  // extern "C"
}  // namespace null_cuda
