#pragma once

#include <ATen/ATen.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "torchtally/core/scalar.hpp"
#include "torchtally/detail/face/deferred_number.hpp"
#include "torchtally/torch/detail/device/capture.hpp"
#include "torchtally/torch/detail/device/placed_event.hpp"

namespace torchtally::detail {

/// Copies of scalars, side by side on their device, so that one transfer reads many.
class ScalarShelf {
 public:
  ScalarShelf(const at::TensorOptions& options, c10::Stream stream)
      : values_(at::empty({capacity}, options)), stream_(stream) {}

  /// The shelf of this thread that the tensor goes on next. A shelf lives only while one of its scalars is wanted.
  static std::shared_ptr<ScalarShelf> with_room_for(const at::Tensor& tensor) {
    thread_local std::vector<std::weak_ptr<ScalarShelf>> shelves;
    const c10::Stream stream = c10::impl::VirtualGuardImpl{tensor.device().type()}.getStream(tensor.device());
    std::erase_if(shelves, [](const auto& held) {
      const auto shelf = held.lock();
      return !shelf || shelf->used_ == capacity;
    });
    for (const auto& held : shelves) {
      auto shelf = held.lock();
      if (shelf && shelf->stream_ == stream && shelf->values_.scalar_type() == tensor.scalar_type()) return shelf;
    }
    auto shelf = std::make_shared<ScalarShelf>(tensor.options(), stream);
    shelves.push_back(shelf);
    return shelf;
  }

  std::int64_t put(const at::Tensor& tensor) {
    values_.narrow(0, used_, 1).copy_(tensor.reshape({1}));
    return used_++;
  }

  double read(std::int64_t place) {
    if (place >= on_host()) {
      const c10::StreamGuard guard{stream_};
      land(values_.narrow(0, 0, used_).to(at::kCPU));
    }
    return host_.const_data_ptr<double>()[place];
  }

  bool poll(std::int64_t place) {
    if (place < on_host()) return true;
    if (is_capturing_on(stream_.device())) return false;
    if (arrival_ && arrival_->query()) {
      land(in_transit_);
      in_transit_.reset();
    }
    if (place < on_host()) return true;
    if (!arrival_) {
      const c10::StreamGuard guard{stream_};
      in_transit_ = values_.narrow(0, 0, used_).to(at::kCPU, /*non_blocking=*/true);
      arrival_.emplace(stream_.device()).record(stream_);
    }
    return false;
  }

 private:
  static constexpr std::int64_t capacity = 256;

  [[nodiscard]] std::int64_t on_host() const { return host_.defined() ? host_.numel() : 0; }

  void land(const at::Tensor& copy) {
    host_ = copy.to(at::kDouble);
    arrival_.reset();
  }

  at::Tensor values_;
  c10::Stream stream_;
  std::int64_t used_ = 0;
  at::Tensor host_;
  at::Tensor in_transit_;
  std::optional<PlacedEvent> arrival_;
};

class ShelvedNumber final : public DeferredNumber {
 public:
  explicit ShelvedNumber(const at::Tensor& tensor)
      : shelf_(ScalarShelf::with_room_for(tensor)), place_(shelf_->put(tensor)) {}

  double read() override { return shelf_->read(place_); }
  bool poll() override { return shelf_->poll(place_); }

 private:
  std::shared_ptr<ScalarShelf> shelf_;
  std::int64_t place_;
};

}  // namespace torchtally::detail
