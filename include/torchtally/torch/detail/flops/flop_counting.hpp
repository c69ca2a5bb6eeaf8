#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/device.hpp"
#include "torchtally/torch/detail/election.hpp"
#include "torchtally/torch/detail/flops/flop_sinks.hpp"
#include "torchtally/torch/detail/flops/flop_tap.hpp"
#include "torchtally/torch/detail/flops/step_surveyor.hpp"

namespace torchtally::detail {

class TorchOperatorCounter final : public OperatorCounter {
 public:
  explicit TorchOperatorCounter(c10::Device device) : sink_(std::make_shared<FlopSink>(device)) {
    FlopTap::instance().tap_new_operators();
    FlopSinks::instance().add(sink_);
  }
  TorchOperatorCounter(const TorchOperatorCounter&) = delete;
  TorchOperatorCounter& operator=(const TorchOperatorCounter&) = delete;
  ~TorchOperatorCounter() override {
    pause();
    FlopSinks::instance().remove(sink_);
  }

  void resume() noexcept override {
    if (sink_->running.exchange(true)) return;
    if (surveyor_) surveyor_->begin_step();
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
  void survey_step(StepSurvey& survey) override {
    if (!surveyor_) surveyor_.emplace(*sink_);
    survey = surveyor_->end_step();
    survey.recomputed_flops = sink_->recomputed_flops();
  }

  std::shared_ptr<FlopSink> sink_;
  std::optional<StepSurveyor> surveyor_;
};

/// The ways into one copy of the counting code, and so into that copy's static and thread-local state.
struct FlopCounting {
  /// Copies of other versions call through this struct too. Raise the number when the struct or OperatorCounter
  /// changes.
  static constexpr const char* published_as = "torchtally::flop_counting_5";

  std::unique_ptr<OperatorCounter> (*make_counter)(c10::Device device);
  void (*set_count)(const std::string& name, FlopCount count);
  std::shared_ptr<const FlopCount> (*users_count)(const std::string& name);
  /// Takes back some of what was just counted for a matrix product, which is not the model's work.
  void (*leave_out)(const at::Tensor& product, double flops);
};

inline void leave_out_flops(const at::Tensor& product, double flops) {
  if (!c10::impl::tls_is_dispatch_key_included(counting_key)) return;
  const Precision precision = precision_of(product.scalar_type(), product.device(), at::Float32Op::MATMUL);
  FlopSinks::instance().for_each_served(product.device(), [&](FlopSink& sink) { sink.add(precision, -flops); });
}

inline constexpr FlopCounting own_flop_counting{
    .make_counter = [](c10::Device device) -> std::unique_ptr<OperatorCounter> {
      return std::make_unique<TorchOperatorCounter>(device);
    },
    .set_count = [](const std::string& name,
                    FlopCount count) { FlopTap::instance().set_count(name, std::move(count)); },
    .users_count = [](const std::string& name) { return FlopTap::instance().users_count(name); },
    .leave_out = leave_out_flops};

/// The counting code of the whole process. Each shared library may have a copy of torchtally, but the dispatch key has
/// room for only one set of kernels.
inline const FlopCounting& flop_counting() {
  static const FlopCounting& elected = elect(&own_flop_counting);
  return elected;
}

}  // namespace torchtally::detail
