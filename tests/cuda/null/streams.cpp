// The virtual clock, and the runtime's calls on streams.

#include "streams.hpp"

#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>
#include <optional>

namespace null_cuda {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

struct Streams {
  std::map<int, CUstream_st> defaults;
  std::deque<CUstream_st> others;
  std::optional<double> released_at;
};

double now() { return std::chrono::duration<double>{std::chrono::steady_clock::now().time_since_epoch()}.count(); }

double end_of_all_streams() {
  const Lock lock;
  double end = end_of(nullptr);
  for (CUstream_st& stream : lasting<Streams>().others) {
    if (stream.gpu == current_gpu()) end = std::max(end, end_of(&stream));
  }
  return end;
}

cudaError_t check_not_capturing(cudaStream_t handle) {
  const Lock lock;
  const CUstream_st& stream = stream_of(handle);
  return stream.is_capturing() ? refuse(*stream.capture, cudaErrorStreamCaptureUnsupported) : check_no_capture();
}

}  // namespace

CUstream_st& stream_of(cudaStream_t stream) {
  if (stream != nullptr && stream != cudaStreamLegacy) return *stream;
  open_context();
  return lasting<Streams>().defaults.try_emplace(current_gpu(), CUstream_st{.gpu = current_gpu()}).first->second;
}

int number_of(cudaStream_t stream) {
  const Lock lock;
  return stream_of(stream).number;
}

double after_release(double moment) {
  const Lock lock;
  return moment == never ? lasting<Streams>().released_at.value_or(never) : moment;
}

double end_of(cudaStream_t stream) {
  const Lock lock;
  return std::max(after_release(stream_of(stream).busy_until), now());
}

bool has_passed(double moment) { return after_release(moment) <= now(); }

void sleep_until(double moment) {
  while (!has_passed(moment)) std::this_thread::sleep_for(std::chrono::microseconds{100});
}

void queue(cudaStream_t stream, double seconds) {
  const Lock lock;
  if (!stream_of(stream).is_capturing()) stream_of(stream).busy_until = end_of(stream) + seconds;
}

void block(cudaStream_t stream) {
  const Lock lock;
  stream_of(stream).busy_until = never;
}

void release_blocked_streams() {
  const Lock lock;
  auto& released_at = lasting<Streams>().released_at;
  if (!released_at) released_at = now();
}

void count_wait(std::int64_t Waits::* kind) {
  const Lock lock;
  ++(machine().counts.waits.*kind);
}

cudaError_t wait_for(cudaStream_t stream) {
  const cudaError_t error = check_not_capturing(stream);
  if (error == cudaSuccess) sleep_until(end_of(stream));
  return error;
}

cudaError_t wait_for_device() {
  const cudaError_t error = check_no_capture();
  if (error == cudaSuccess) sleep_until(end_of_all_streams());
  return error;
}

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  open_context();
  const Lock lock;
  auto& others = lasting<Streams>().others;
  others.push_back({.gpu = current_gpu(), .number = static_cast<int>(others.size()) + 1});
  *stream = &others.back();
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (const cudaError_t error = check_not_capturing(stream); error != cudaSuccess) return error;
  return has_passed(end_of(stream)) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  count_wait(&Waits::for_stream);
  return wait_for(stream);
}

cudaError_t cudaDeviceSynchronize() {
  count_wait(&Waits::for_device);
  return wait_for_device();
}

}  // extern "C"
}  // namespace null_cuda
