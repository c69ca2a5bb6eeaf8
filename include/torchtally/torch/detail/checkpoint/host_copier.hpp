#pragma once

#include <ATen/ATen.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/device/placed_event.hpp"

namespace torchtally::detail {

/// Makes contiguous copies of tensors in ordinary host memory.
///
/// A GPU's tensors pass through two pinned buffers: the GPU fills one while the host empties the other. The copies
/// themselves are not pinned, as LibTorch never gives pinned memory back, and rounds each block up to a power of two.
class HostCopier {
 public:
  /// `bytes` is the size of all tensors together.
  explicit HostCopier(std::int64_t bytes) : capacity_(std::clamp<std::int64_t>(bytes, 1, largest_buffer)) {}

  /// The result has its values after finish().
  at::Tensor copy(const at::Tensor& tensor) {
    if (!tensor.is_cuda()) {
      return tensor.detach().to(at::TensorOptions{at::kCPU}, /*non_blocking=*/false, /*copy=*/true,
                                at::MemoryFormat::Contiguous);
    }
    at::Tensor result = at::empty(tensor.sizes(), tensor.options().device(at::kCPU));
    const at::Tensor from = bytes_of(tensor.detach().resolve_conj().resolve_neg().contiguous());
    const at::Tensor to = bytes_of(result);
    for (std::int64_t done = 0; done < from.numel();) {
      if (filling_.used == capacity_ || filling_.device != tensor.device()) swap_buffers();
      const std::int64_t size = std::min(from.numel() - done, capacity_ - filling_.used);
      stage(from.narrow(0, done, size), to.narrow(0, done, size));
      done += size;
    }
    return result;
  }

  void finish() {
    swap_buffers();
    swap_buffers();
  }

 private:
  static constexpr std::int64_t largest_buffer = std::int64_t{32} << 20U;

  struct Piece {
    at::Tensor staged;
    at::Tensor target;
  };
  struct Buffer {
    at::Tensor pinned{};
    std::int64_t used = 0;
    std::vector<Piece> pieces{};
    c10::Device device = at::kCPU;
    std::unique_ptr<PlacedEvent> filled{};
  };

  static at::Tensor bytes_of(const at::Tensor& contiguous) {
    return contiguous.as_strided({contiguous.numel()}, {1}).view(at::kByte);
  }

  void stage(const at::Tensor& from, const at::Tensor& to) {
    const c10::DeviceGuard guard{from.device()};  // Or pinning would make a context on the first GPU.
    if (!filling_.pinned.defined()) filling_.pinned = at::empty({capacity_}, at::dtype(at::kByte).pinned_memory(true));
    const at::Tensor staged = filling_.pinned.narrow(0, filling_.used, from.numel());
    staged.copy_(from, /*non_blocking=*/true);
    filling_.pieces.push_back({staged, to});
    filling_.used += from.numel();
    filling_.device = from.device();
  }

  /// Leaves an empty buffer to be filled.
  void swap_buffers() {
    if (filling_.used > 0) {
      const c10::impl::VirtualGuardImpl backend{filling_.device.type()};
      filling_.filled = std::make_unique<PlacedEvent>(filling_.device);
      filling_.filled->record(backend.getStream(filling_.device));
    }
    std::swap(filling_, arriving_);
    if (filling_.filled) filling_.filled->synchronize();
    for (const Piece& piece : filling_.pieces) piece.target.copy_(piece.staged);
    filling_.filled.reset();
    filling_.pieces.clear();
    filling_.used = 0;
  }

  std::int64_t capacity_;
  Buffer filling_;
  Buffer arriving_;
};

}  // namespace torchtally::detail
