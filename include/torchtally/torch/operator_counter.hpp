#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/device.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/torch/detail/flops/flop_tap.hpp"

namespace torchtally {

/// Tells Mfu the FLOPs of an operator, such as "myops::fused_mlp", in all its overloads. Call it before the run begins.
/// The count takes the place of any that the library has, and of the operators that this one calls. An operator that
/// computes the backward pass needs a count of its own.
inline void register_flop_count(const std::string& operator_name, std::function<double(OperatorArguments)> count) {
  if (operator_name.find("::") == std::string::npos || operator_name.find('.') != std::string::npos) {
    detail::fail("Mfu", "an operator's name has the form namespace::name, got '{}'", detail::printable(operator_name));
  }
  if (!count) detail::fail("Mfu", "the count for {} is an empty function", detail::printable(operator_name));
  detail::FlopTap::instance().set_count(operator_name, std::move(count));
}

namespace detail {

class TorchOperatorCounter final : public OperatorCounter {
 public:
  explicit TorchOperatorCounter(c10::Device device) : sink_(std::make_shared<FlopSink>(device)) {
    FlopTap::instance().add_sink(sink_);
  }
  TorchOperatorCounter(const TorchOperatorCounter&) = delete;
  TorchOperatorCounter& operator=(const TorchOperatorCounter&) = delete;
  ~TorchOperatorCounter() override { pause(); }

  void resume() noexcept override {
    if (sink_->running.exchange(true)) return;
    FlopSink::join_this_thread(sink_);
    c10::impl::tls_set_dispatch_key_included(counting_key, true);
  }

  void pause() noexcept override {
    if (!sink_->running.exchange(false)) return;
    FlopSink::leave_this_thread(sink_);
    if (FlopSink::of_this_thread().empty()) c10::impl::tls_set_dispatch_key_included(counting_key, false);
  }

  [[nodiscard]] FlopsByPrecision flops() const override { return sink_->flops(); }
  [[nodiscard]] std::vector<std::string> uncounted() const override { return sink_->uncounted(); }

 private:
  std::shared_ptr<FlopSink> sink_;
};

}  // namespace detail
}  // namespace torchtally
