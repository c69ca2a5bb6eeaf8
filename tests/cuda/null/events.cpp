// An event is the moment at which a stream's earlier work ends.

#include <algorithm>

#include "streams.hpp"

struct CUevent_st {
  int gpu = 0;
  bool has_timing = true;
  bool was_recorded = false;
  double moment = 0;
  /// Set if the last record went into a graph, where the event has no moment.
  std::shared_ptr<null_cuda::Capture> capture{};
};

namespace null_cuda {
namespace {

cudaError_t check_readable(cudaEvent_t event) {
  open_context();
  const Lock lock;
  return event->capture ? refuse(*event->capture, cudaErrorCapturedEvent) : check_no_capture();
}

}  // namespace

extern "C" {

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  open_context();
  const Lock lock;
  ++machine().counts.events.creations;
  *event = new CUevent_st{.gpu = current_gpu(), .has_timing = (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  const Lock lock;
  ++machine().counts.events.records;
  const CUstream_st& stream = stream_of(handle);
  if (stream.gpu != event->gpu) return failure(cudaErrorInvalidResourceHandle);
  event->was_recorded = true;
  event->moment = end_of(handle);
  event->capture = stream.is_capturing() ? stream.capture : nullptr;
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Lock lock;
  ++machine().counts.events.queries;
  if (const cudaError_t error = check_readable(event); error != cudaSuccess) return error;
  return has_passed(event->moment) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  count_wait(&Waits::for_event);
  const cudaError_t error = check_readable(event);
  if (error == cudaSuccess) sleep_until(event->moment);
  return error;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Lock lock;
  ++machine().counts.events.elapsed_times;
  for (cudaEvent_t event : {start, end}) {
    if (const cudaError_t error = check_readable(event); error != cudaSuccess) return error;
    if (!event->has_timing || !event->was_recorded) return failure(cudaErrorInvalidResourceHandle);
    if (!has_passed(event->moment)) return failure(cudaErrorNotReady);
  }
  *milliseconds = static_cast<float>((after_release(end->moment) - after_release(start->moment)) * 1e3);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
  const Lock lock;
  ++machine().counts.events.stream_waits;
  CUstream_st& stream = stream_of(handle);
  if (event->capture) {
    stream.capture = event->capture;  // The stream joins the graph.
  } else {
    stream.busy_until = std::max(end_of(handle), event->moment);
  }
  return cudaSuccess;
}

}  // extern "C"
}  // namespace null_cuda
