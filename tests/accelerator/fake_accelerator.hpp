#pragma once

// An accelerator on the host's memory, registered as PrivateUse1, so that the real device code runs without a GPU. It
// computes at once, but keeps a clock on which work takes the time that a test gives it.

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>
#include <torch/torch.h>

#include <algorithm>
#include <mutex>

namespace fake {

inline const c10::Device device{c10::DeviceType::PrivateUse1, 0};

struct Machine {
  double host_time = 0;
  /// When the device will have done all that is queued.
  double busy_until = 0;
  /// The times that the host has waited for the device.
  int synchronizations = 0;
  int live_events = 0;
  bool events_work = true;

  void queue(double seconds) { busy_until = std::max(busy_until, host_time) + seconds; }
  void wait_until(double time) {
    ++synchronizations;
    host_time = std::max(host_time, time);
  }
};
inline Machine machine;

struct Guard : c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::PrivateUse1> {
  static double& time_of(void* event) { return *static_cast<double*>(event); }

  c10::Device exchangeDevice(c10::Device /*other*/) const override { return device; }
  [[nodiscard]] c10::Device getDevice() const override { return device; }
  [[nodiscard]] c10::Stream getStream(c10::Device /*d*/) const noexcept override {
    return c10::Stream{c10::Stream::DEFAULT, device};
  }
  [[nodiscard]] c10::Stream getDefaultStream(c10::Device d) const override { return getStream(d); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }

  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) {
      *event = new double;
      ++machine.live_events;
    }
    time_of(*event) = std::max(machine.busy_until, machine.host_time);
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<double*>(event);
    --machine.live_events;
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* event) const override { return event == nullptr || time_of(event) <= machine.host_time; }
  void synchronizeEvent(void* event) const override { machine.wait_until(time_of(event)); }
  void synchronizeDevice(c10::DeviceIndex /*index*/) const override { machine.wait_until(machine.busy_until); }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { machine.wait_until(machine.busy_until); }
  double elapsedTime(void* first, void* second, c10::DeviceIndex /*index*/) const override {
    TORCH_CHECK(machine.events_work, "this device cannot time events");
    TORCH_CHECK(queryEvent(first) && queryEvent(second), "an event has not been reached");
    return (time_of(second) - time_of(first)) * 1000;
  }
};

class Allocator : public c10::DeviceAllocator {
 public:
  static Allocator& instance() {
    static auto* const allocator = new Allocator;
    return *allocator;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    auto* block = new std::vector<double>((bytes + 7) / 8);
    book(block, 1);
    return {block->data(), block, release, device};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*index*/) override { return stats_; }
  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {}
  void resetPeakStats(c10::DeviceIndex /*index*/) override { stats_.allocated_bytes[0].reset_peak(); }

 private:
  static void release(void* block) {
    instance().book(static_cast<std::vector<double>*>(block), -1);
    delete static_cast<std::vector<double>*>(block);
  }
  void book(const std::vector<double>* block, std::int64_t sign) {
    const std::scoped_lock lock{mutex_};
    auto& allocated = stats_.allocated_bytes[0];
    allocated.current += sign * static_cast<std::int64_t>(block->size() * 8);
    allocated.peak = std::max(allocated.peak, allocated.current);
    stats_.reserved_bytes[0].current = std::max(stats_.reserved_bytes[0].current, allocated.current);
  }

  std::mutex mutex_;
  c10::CachingDeviceAllocator::DeviceStats stats_;
};

struct Hooks : at::PrivateUse1HooksInterface {
  [[nodiscard]] bool isAvailable() const override { return true; }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};

/// While an operator runs on the CPU in the device's stead, its copies are no synchronizations.
inline thread_local int computing = 0;

inline at::Tensor as_host(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.options().device(at::kCPU));
}

inline at::Tensor transfer(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (from.is_cpu() != to.is_cpu() && !non_blocking && computing == 0) machine.wait_until(machine.busy_until);
  if (to.numel() > 0) as_host(to).copy_(as_host(from));
  return to;
}

inline at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, std::optional<at::ScalarType> type,
                                std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*place*/,
                                std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(sizes, strides, &Allocator::instance(),
                                           c10::DispatchKeySet{c10::DispatchKey::PrivateUse1},
                                           type.value_or(at::kFloat));
}

inline at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                        std::optional<at::Device> /*place*/, std::optional<bool> /*pinned*/,
                        std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &Allocator::instance(), c10::DispatchKeySet{c10::DispatchKey::PrivateUse1},
                                   type.value_or(at::kFloat), format);
}

inline at::Tensor copy_and_resize(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) {
    const at::Tensor fresh = at::empty(from.sizes(), to.options());
    to.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
    to.unsafeGetTensorImpl()->set_sizes_contiguous(from.sizes());
  }
  return transfer(from, to, false);
}

inline at::Scalar read_scalar(const at::Tensor& tensor) {
  if (computing == 0) machine.wait_until(machine.busy_until);
  return as_host(tensor).item();
}

inline void compute(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  ++computing;
  at::native::cpu_fallback(op, stack);
  --computing;
}

inline void install() {
  if (c10::is_privateuse1_backend_registered()) return;
  static const Guard guard;
  static const c10::impl::DeviceGuardImplRegistrar registrar{device.type(), &guard};
  c10::register_privateuse1_backend("fake");
  c10::SetAllocator(device.type(), &Allocator::instance());
  at::RegisterPrivateUse1HooksInterface(new Hooks);

  static torch::Library anything{torch::Library::IMPL, "_", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__};
  anything.fallback(torch::CppFunction::makeFromBoxedFunction<&compute>());
  static torch::Library autocast{torch::Library::IMPL, "_", c10::DispatchKey::AutocastPrivateUse1, __FILE__, __LINE__};
  autocast.fallback(torch::CppFunction::makeFallthrough());
  static torch::Library aten{torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__};
  aten.impl("empty.memory_format", empty);
  aten.impl("empty_strided", empty_strided);
  aten.impl("_copy_from", transfer);
  aten.impl("_copy_from_and_resize", copy_and_resize);
  aten.impl("_local_scalar_dense", read_scalar);
  aten.impl("as_strided", at::native::as_strided_tensorimpl);
  aten.impl("_reshape_alias", at::native::_reshape_alias);
  aten.impl("_has_compatible_shallow_copy_type", [](const at::Tensor&, const at::Tensor&) { return true; });
  aten.impl("view", at::native::view);
}

}  // namespace fake
