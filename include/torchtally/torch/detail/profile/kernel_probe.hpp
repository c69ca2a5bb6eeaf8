#pragma once

#include <ATen/record_function.h>

#include <cstdint>
#include <exception>
#include <optional>
#include <utility>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/profile/event_log.hpp"
#include "torchtally/detail/profile/kernel_timer.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/os/pages.hpp"
#include "torchtally/torch/detail/flops/flop_tap.hpp"
#include "torchtally/torch/detail/profile/operator_values.hpp"

namespace torchtally::detail::profile {

/// Measures one kernel, from its start to its end.
class KernelProbe {
 public:
  KernelProbe(const OperatorKind& kind, Values inputs, c10::Device device, KernelTimer* timer)
      : kind_(&kind), device_(device), is_on_the_device_(device.is_cpu() || involves(device, inputs)), timer_(timer) {
    if (!is_on_the_device_) return;
    kernel_.name = kind.name;
    kernel_.bytes = bytes_moved_for(kind, inputs);
    kernel_.shapes = shapes_of(inputs);
    if (const at::Tensor* first = flops::first_tensor(inputs)) type_ = first->scalar_type();
    start_inner(this, kind, inputs);
    if (timer_ != nullptr) mark_ = timer_->mark();
    if (device.is_cpu()) faults_before_ = platform::page_faults();
    began_ = steady_seconds();
  }

  /// An operator without a formula has the FLOPs of the products that it calls. `id` tells the call from others.
  void start_inner(const void* id, const OperatorKind& kind, Values inputs) {
    if (product_ != nullptr || (kind.formula == nullptr && !kind.users_count)) return;
    try {
      const c10::impl::ExcludeDispatchKeyGuard not_the_models_work{counting_key};
      const double flops = kind.users_count ? (*kind.users_count)(inputs) : kind.formula->count(inputs);
      if (is_finite(flops) && flops > 0) kernel_.flops += flops;
      product_ = id;
    } catch (const std::exception&) {
      return;  // If the arguments are wrong, the operator itself says so better.
    }
  }
  void end_inner(const void* id) {
    if (product_ == id) product_ = nullptr;
  }

  /// On an accelerator, what runs on the host is no kernel: it is part of the wait for the next one.
  void end(Values results, int call, double step_began, double seconds, EventLog& log) {
    if (!is_on_the_device_) return;
    if (device_.is_cpu()) kernel_.page_faults = static_cast<double>(platform::page_faults() - faults_before_);
    kernel_.call = call;
    kernel_.start = began_ - step_began;
    kernel_.seconds = seconds;
    kernel_.bytes += bytes_of(results);
    if (const at::Tensor* first = flops::first_tensor(results)) {
      kernel_.elements = first->numel();
      if (first->is_floating_point() || first->is_complex()) type_ = first->scalar_type();  // Autocast shows only here.
      if (kernel_.shapes.empty()) kernel_.shapes = shapes_of(results);
    }
    const at::Float32Op family = kind_->formula != nullptr ? kind_->formula->family : at::Float32Op::MATMUL;
    kernel_.precision = precision_of(type_, device_, family);
    const int entry = log.add(std::move(kernel_));
    if (mark_ != none) timer_->end_kernel(entry, mark_);
  }

 private:
  const OperatorKind* kind_;
  c10::Device device_;
  bool is_on_the_device_;
  KernelTimer* timer_;
  Kernel kernel_;
  at::ScalarType type_ = at::kFloat;
  const void* product_ = nullptr;  // The outermost open call that has a formula.
  int mark_ = none;
  std::int64_t faults_before_ = 0;
  double began_ = 0;
};

}  // namespace torchtally::detail::profile
