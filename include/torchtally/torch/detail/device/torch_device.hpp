#pragma once

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/version.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "torchtally/core/device.hpp"
#include "torchtally/system/detail/cpu_peak.hpp"
#include "torchtally/system/detail/gpu_identity.hpp"
#include "torchtally/system/detail/host_limits.hpp"
#include "torchtally/torch/detail/device/attention_watch.hpp"
#include "torchtally/torch/detail/device/capture.hpp"
#include "torchtally/torch/detail/device/torch_event.hpp"
#include "torchtally/torch/detail/flops/flop_counting.hpp"
#include "torchtally/torch/detail/flops/peak_measurement.hpp"

namespace torchtally::detail {

/// A device through LibTorch's device-generic interfaces, so that no CUDA header is needed.
class TorchDevice final : public Device {
 public:
  explicit TorchDevice(c10::Device device) : device_(device) {
    attention_watch::start();  // On any device, so that it comes before the kernels that count operators.
    if (!device.is_cuda()) return;
    identity_ = at::Context::hasROCM() ? hip_identity(device.index()) : cuda_identity(device.index());
  }

  /// One object a device, which thus measures its peak once.
  static std::shared_ptr<TorchDevice> of(c10::Device device) {
    if (device.is_cpu() || device.is_meta()) {
      device = c10::Device{device.type()};
    } else if (!device.has_index()) {
      device = c10::impl::VirtualGuardImpl{device.type()}.getDevice();
    }
    static std::mutex mutex;
    static std::unordered_map<c10::Device, std::shared_ptr<TorchDevice>> devices;
    const std::scoped_lock lock{mutex};
    auto& known = devices[device];
    if (!known) known = std::make_shared<TorchDevice>(device);
    return known;
  }

  [[nodiscard]] c10::Device place() const { return device_; }
  [[nodiscard]] std::string name() const override { return identity_ ? identity_->name : device_.str(); }
  [[nodiscard]] std::optional<std::string> uuid() const override {
    return identity_ && !identity_->uuid.empty() ? std::optional{identity_->uuid} : std::nullopt;
  }
  [[nodiscard]] std::optional<std::string> library() const override { return "LibTorch " TORCH_VERSION; }
  [[nodiscard]] bool is_accelerator() const override { return !device_.is_cpu() && !device_.is_meta(); }

  [[nodiscard]] std::optional<int> threads() const override {
    return device_.is_cpu() ? std::optional{at::get_num_threads()} : std::nullopt;
  }
  [[nodiscard]] std::optional<double> cores() const override {
    return device_.is_cpu() ? host_limits().cores : std::nullopt;
  }

  void synchronize() override {
    if (!is_accelerator()) return;
    const c10::DeviceGuard guard{device_};  // Or waiting would make a context on the thread's own GPU.
    c10::impl::VirtualGuardImpl{device_.type()}.synchronizeDevice(device_.index());
  }

  [[nodiscard]] bool is_capturing() const noexcept override { return is_capturing_on(device_); }

  std::unique_ptr<DeviceEvent> make_event() override {
    return is_accelerator() ? std::make_unique<TorchEvent>(device_) : nullptr;
  }

  std::optional<DeviceMemory> memory() override {
    c10::DeviceAllocator* caching = allocator();
    if (caching == nullptr) return std::nullopt;
    if (!caching->initialized()) return DeviceMemory{};
    const auto stats = caching->getDeviceStats(device_.index());
    constexpr auto all = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    return DeviceMemory{.allocated = stats.allocated_bytes[all].current,
                        .reserved = stats.reserved_bytes[all].current,
                        .peak = stats.allocated_bytes[all].peak};
  }

  void reset_peak_memory() override {
    c10::DeviceAllocator* caching = allocator();
    if (caching != nullptr && caching->initialized()) caching->resetPeakStats(device_.index());
  }

  std::optional<double> measure_peak_flops(Precision precision) override {
    if (device_.is_meta()) return std::nullopt;
    if (device_.is_cpu()) {
      const bool uses_onednn = at::hasMKLDNN() && at::globalContext().userEnabledMkldnn();
      if (const auto peak = cpu_peak(precision, at::get_num_threads(), uses_onednn)) return peak;
    }
    const std::scoped_lock lock{mutex_};
    const std::pair key{precision, is_accelerator() ? 0 : at::get_num_threads()};
    if (!peaks_.contains(key)) peaks_[key] = measure_product_peak(*this, device_, precision);
    return peaks_[key];
  }

  std::unique_ptr<OperatorCounter> make_operator_counter() override { return flop_counting().make_counter(device_); }

 private:
  [[nodiscard]] c10::DeviceAllocator* allocator() const {
    return is_accelerator() ? dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(device_.type())) : nullptr;
  }

  c10::Device device_;
  std::optional<GpuIdentity> identity_;
  std::mutex mutex_;
  std::map<std::pair<Precision, int>, std::optional<double>> peaks_;  // By precision and threads.
};

}  // namespace torchtally::detail
