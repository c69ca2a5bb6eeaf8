#pragma once

// Streams on a virtual clock. Each knows when its queued work would end, so the device runs behind the host, and a wait
// takes real time.

#include <memory>
#include <thread>

#include "machine.hpp"

namespace null_cuda {

/// A graph that is being captured.
struct Capture {
  unsigned long long id = 0;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id thread;
  bool is_spoilt = false;
  bool has_ended = false;
};

}  // namespace null_cuda

struct CUstream_st {
  int gpu = 0;
  int number = 0;
  /// In seconds of the steady clock. It is infinite while the stream is blocked.
  double busy_until = 0;
  std::shared_ptr<null_cuda::Capture> capture{};

  [[nodiscard]] bool is_capturing() const { return capture && !capture->has_ended; }
};

namespace null_cuda {

/// The stream behind a handle, where null is the current GPU's default stream. Use it under a Lock.
CUstream_st& stream_of(cudaStream_t stream);
/// When the work that a stream now has will be done.
double end_of(cudaStream_t stream);
/// The same moment, but a finite one if it lay behind a block that has been released.
double after_release(double moment);
bool has_passed(double moment);
void sleep_until(double moment);

// capture.cpp
/// Counts a call that a capture forbids, spoils that capture, and returns the error.
cudaError_t refuse(Capture& capture, cudaError_t error);
/// Refuses a wait or a query if any capture forbids this thread to make one.
cudaError_t check_no_capture();

}  // namespace null_cuda
