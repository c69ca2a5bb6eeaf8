#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/callbacks/detail/load_estimate.hpp"
#include "torchtally/callbacks/model_load_timer.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/weights.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/time/load_trace.hpp"

namespace torchtally {

namespace detail {

inline void require_load_size(std::int64_t bytes) {
  if (bytes < 0) fail("ModelLoadTimer", "bytes must be at least 0, got {}", bytes);
}

}  // namespace detail

/// What all copies of a timer share.
class ModelLoadTimer::Loads {
 public:
  explicit Loads(Clock clock) : clock_(std::move(clock)) {}

  [[nodiscard]] double now() const { return clock_ ? clock_() : detail::steady_seconds(); }

  void add(const detail::MeasuredLoad& load) {
    const std::scoped_lock lock{mutex_};
    all_.push_back(load);
  }

  [[nodiscard]] std::vector<detail::MeasuredLoad> all() const {
    const std::scoped_lock lock{mutex_};
    return all_;
  }

 private:
  Clock clock_;
  mutable std::mutex mutex_;
  std::vector<detail::MeasuredLoad> all_;
};

/// One load that is under way on this thread.
class ModelLoadTimer::Measurement {
 public:
  Measurement(Loads& loads, std::optional<std::int64_t> bytes) : loads_(&loads), bytes_(bytes) {
    detail::wait_for_accelerators();  // Work queued earlier is not the loader's.
    busy_start_ = detail::busy_seconds();
    start_ = loads.now();
    under_way().push_back(loads_);
  }
  Measurement(const Measurement&) = delete;
  Measurement& operator=(const Measurement&) = delete;
  ~Measurement() { under_way().pop_back(); }

  void finish(std::optional<std::int64_t> model_bytes) const {
    if (std::ranges::count(under_way(), loads_) > 1) return;  // The outer measurement covers this one.
    detail::wait_for_accelerators();
    const double elapsed = loads_->now() - start_;
    const double busy = detail::busy_seconds() - busy_start_;
    std::optional<std::int64_t> read;
    for (const auto& tensor : trace_.loads()) read = read.value_or(0) + tensor.bytes;
    loads_->add({.seconds = elapsed,
                 .bytes = bytes_ ? bytes_ : (read ? read : model_bytes),
                 .fixed_seconds = detail::fixed_part(elapsed, busy, trace_.loads())});
  }

 private:
  static std::vector<const Loads*>& under_way() {
    thread_local std::vector<const Loads*> timers;
    return timers;
  }

  Loads* loads_;
  std::optional<std::int64_t> bytes_;
  detail::LoadTrace trace_;
  double busy_start_ = 0;
  double start_ = 0;
};

TORCHTALLY_INLINE ModelLoadTimer::ModelLoadTimer() : ModelLoadTimer(ModelLoadTimerOptions{}) {}

TORCHTALLY_INLINE ModelLoadTimer::ModelLoadTimer(ModelLoadTimerOptions options)
    : loads_(std::make_shared<Loads>(std::move(options.clock))) {}

TORCHTALLY_INLINE std::optional<double> ModelLoadTimer::seconds() const {
  std::optional<double> total;
  for (const auto& load : loads_->all()) total = total.value_or(0) + load.seconds;
  return total;
}

TORCHTALLY_INLINE std::optional<std::int64_t> ModelLoadTimer::bytes() const {
  std::optional<std::int64_t> total;
  for (const auto& load : loads_->all()) {
    if (!load.bytes) return std::nullopt;
    if (*load.bytes > std::numeric_limits<std::int64_t>::max() - total.value_or(0)) {
      detail::fail("ModelLoadTimer", "the bytes that measure() was given add up to more than 2^63");
    }
    total = total.value_or(0) + *load.bytes;
  }
  return total;
}

TORCHTALLY_INLINE std::optional<LoadCost> ModelLoadTimer::cost() const { return detail::estimate_cost(loads_->all()); }

TORCHTALLY_INLINE std::optional<double> ModelLoadTimer::predict(std::int64_t bytes) const {
  detail::require_load_size(bytes);
  const auto known = cost();
  if (!known) return std::nullopt;
  return known->fixed_seconds + (known->seconds_per_byte * static_cast<double>(bytes));
}

TORCHTALLY_INLINE void ModelLoadTimer::on_log(Context& ctx) {
  if (ctx.record_kind != RecordKind::summary) return;
  const auto time = seconds();
  if (!time) {
    ctx.warn("[ModelLoadTimer] model_load_time is absent, as no load went through measure()");
    return;
  }
  ctx.logs["model_load_time"] = *time;
  if (const auto size = bytes()) ctx.logs["model_load_bytes"] = *size;
  if (const auto* footprint = ctx.find<ModelFootprint>(); footprint && footprint->total) {
    const ModelBytes trained = footprint->total();
    if (const auto predicted = predict(trained.parameters + trained.buffers)) {
      ctx.logs["predicted_load_time"] = *predicted;
    }
  }
}

TORCHTALLY_INLINE std::string ModelLoadTimer::name() const { return "ModelLoadTimer"; }

TORCHTALLY_INLINE std::shared_ptr<const ModelLoadTimer::Measurement> ModelLoadTimer::start(
    std::optional<std::int64_t> bytes) const {
  if (bytes) detail::require_load_size(*bytes);
  return std::make_shared<const Measurement>(*loads_, bytes);
}

TORCHTALLY_INLINE void ModelLoadTimer::finish(const Measurement& measurement, std::optional<std::int64_t> model_bytes) {
  measurement.finish(model_bytes);
}

}  // namespace torchtally
