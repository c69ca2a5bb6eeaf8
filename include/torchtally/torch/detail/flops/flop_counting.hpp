#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <fmt/format.h>
#include <torch/library.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/device.hpp"
#include "torchtally/detail/support/os/libraries.hpp"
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

/// Offers this copy to the process, and gives the copy that was offered first.
///
/// All copies share LibTorch's dispatcher, so the address is published there, in the schema of an operator that is
/// never called. The dispatcher accepts only the first definition of a name, under its own lock.
inline const FlopCounting& elect_flop_counting() {
  // The dispatcher keeps the first copy's kernels, and the first copy keeps the counts that the others register.
  platform::keep_loaded(&own_flop_counting);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const auto own = reinterpret_cast<std::intptr_t>(&own_flop_counting);
  try {
    const std::string schema = fmt::format("{}(int address={}) -> ()", FlopCounting::published_as, own);
    static const c10::RegistrationHandleRAII definition =
        dispatcher.registerDef(torch::schema(schema.c_str()), "torchtally");
    return own_flop_counting;
  } catch (const c10::Error&) {
    const c10::OperatorHandle published = dispatcher.findSchemaOrThrow(FlopCounting::published_as, "");
    const std::int64_t first = published.schema().arguments().front().default_value()->toInt();
    return *reinterpret_cast<const FlopCounting*>(first);  // NOLINT(performance-no-int-to-ptr)
  }
}

/// The counting code of the whole process. Each shared library may have a copy of torchtally, but the dispatch key has
/// room for only one set of kernels.
inline const FlopCounting& flop_counting() {
  static const FlopCounting& elected = elect_flop_counting();
  return elected;
}

}  // namespace torchtally::detail
