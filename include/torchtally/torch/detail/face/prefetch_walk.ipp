#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <mutex>
#include <unordered_map>

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/thread_notes.hpp"
#include "torchtally/torch/detail/device/capture.hpp"
#include "torchtally/torch/detail/device/placed_event.hpp"
#include "torchtally/torch/detail/face/prefetch_walk.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE std::optional<c10::Device> with_current_index(std::optional<c10::Device> device) {
  if (!device || device->is_cpu() || device->has_index()) return device;
  return c10::impl::VirtualGuardImpl{device->type()}.getDevice();
}

TORCHTALLY_INLINE void pin_for(c10::Device device, at::Tensor& tensor) {
  if (device.is_cpu() || device.is_meta() || !tensor.is_cpu() || tensor.layout() != at::kStrided) return;
  const c10::DeviceGuard guard{device};  // Or pinning would make a context on the first GPU.
  tensor = tensor.contiguous(tensor.suggest_memory_format()).pin_memory();
}

TORCHTALLY_INLINE void send_to(c10::Device device, at::Tensor& tensor) {
  // A copy to the host that does not wait could be read too early.
  tensor = tensor.to(device, /*non_blocking=*/!device.is_cpu());
}

/// One for each GPU and for good, as the allocator keeps freed memory apart by stream. It is of high priority, since
/// LibTorch deals out the ordinary streams in turn, and another user of this one would hold the copies up.
inline c10::Stream copy_stream_of(c10::Device device) {
  static std::mutex mutex;
  static std::unordered_map<c10::Device, c10::Stream> streams;
  const std::scoped_lock lock{mutex};
  if (!streams.contains(device)) {
    const c10::impl::VirtualGuardImpl backend{device.type()};
    streams.emplace(device, backend.getStreamFromGlobalPool(device, /*isHighPriority=*/true));
  }
  return streams.at(device);
}

TORCHTALLY_INLINE void Upload::send(c10::Device device, at::Tensor& tensor) {
  if (device.is_cuda() && ThreadNotes::of_this_thread().reads_ahead) work_beside_captures();
  pin_for(device, tensor);
  // A copy with a gradient belongs to the graph of the thread that trains.
  if (!device.is_cuda() || !tensor.is_cpu() || tensor.layout() != at::kStrided || tensor.requires_grad()) return;
  const c10::StreamGuard guard{copy_stream_of(device)};
  send_to(device, tensor);
  copies_.push_back(tensor);
}

TORCHTALLY_INLINE void Upload::seal() {
  if (copies_.empty()) return;
  const c10::Device device = copies_.front().device();
  arrival_ = std::make_shared<PlacedEvent>(device);
  arrival_->record(copy_stream_of(device));
}

TORCHTALLY_INLINE void Upload::receive() {
  if (!arrival_) return;
  const c10::Device device = copies_.front().device();
  const c10::DeviceGuard guard{device};
  const c10::impl::VirtualGuardImpl backend{device.type()};
  const c10::Stream stream = backend.getStream(device);
  arrival_->block(stream);
  // Or the allocator would give a freed batch's memory to the next copy while this stream still reads it.
  for (const at::Tensor& copy : copies_) backend.recordDataPtrOnStream(copy.storage().data_ptr(), stream);
  copies_.clear();
  arrival_.reset();
}

}  // namespace torchtally::detail
