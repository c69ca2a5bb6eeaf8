#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/callbacks/detail/load_estimate.hpp"
#include "torchtally/callbacks/detail/load_failure.hpp"
#include "torchtally/callbacks/detail/load_reading.hpp"
#include "torchtally/callbacks/detail/model_loads.hpp"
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

  void add(const detail::ModelLoad& load, std::span<const detail::Weight> targets,
           std::span<const detail::Weight> returned) {
    const std::scoped_lock lock{mutex_};
    all_.push_back({.seconds = load.seconds, .bytes = load.stated_bytes, .fixed_seconds = load.fixed_seconds});
    by_model_.add(load, targets, returned);
  }

  [[nodiscard]] detail::ModelLoads by_model() const {
    const std::scoped_lock lock{mutex_};
    return by_model_;
  }

  [[nodiscard]] std::vector<detail::MeasuredLoad> all() const {
    const std::scoped_lock lock{mutex_};
    return all_;
  }

 private:
  Clock clock_;
  mutable std::mutex mutex_;
  std::vector<detail::MeasuredLoad> all_;
  detail::ModelLoads by_model_;
};

/// One load that is under way on this thread.
class ModelLoadTimer::Measurement {
 public:
  Measurement(Loads& loads, std::optional<std::int64_t> bytes) : loads_(&loads), bytes_(bytes) {
    detail::wait_for_accelerators();  // Work queued earlier is not the load's.
    busy_start_ = detail::busy_seconds();
    reads_.emplace();
    start_ = loads.now();
    under_way().push_back(loads_);
  }
  Measurement(const Measurement&) = delete;
  Measurement& operator=(const Measurement&) = delete;
  ~Measurement() { under_way().pop_back(); }

  void finish(const std::optional<std::vector<detail::Weight>>& returned) const {
    if (std::ranges::count(under_way(), loads_) > 1) return;  // The outer measurement covers this one.
    detail::wait_for_accelerators();
    const double elapsed = loads_->now() - start_;
    const auto counters = reads_->so_far();
    const double busy = detail::busy_seconds() - busy_start_;
    const auto own = detail::OwnReading::of(trace_.notes());
    loads_->add({.seconds = elapsed,
                 .fixed_seconds = detail::fixed_part(elapsed, busy, trace_.loads()),
                 .busy_seconds = busy,
                 .stated_bytes = size_of(own, returned),
                 .own = own,
                 .counters = counters},
                trace_.notes().targets, returned.value_or(std::vector<detail::Weight>{}));
  }

 private:
  [[nodiscard]] std::optional<std::int64_t> size_of(const detail::OwnReading& own,
                                                    const std::optional<std::vector<detail::Weight>>& returned) const {
    if (bytes_) return bytes_;
    if (own.tensors > 0) return own.file_bytes;
    if (!returned) return std::nullopt;
    std::int64_t bytes = 0;
    for (const detail::Weight& weight : *returned) bytes += weight.bytes;
    return bytes;
  }

  static std::vector<const Loads*>& under_way() {
    thread_local std::vector<const Loads*> timers;
    return timers;
  }

  Loads* loads_;
  std::optional<std::int64_t> bytes_;
  detail::LoadTrace trace_;
  std::optional<detail::ReadMeter> reads_;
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
  if (!seconds()) {
    ctx.warn("[ModelLoadTimer] model_load_time is absent, as no load went through measure()");
    return;
  }
  write_measured(ctx.logs);
  const auto* footprint = ctx.find<ModelFootprint>();
  const auto saved = loads_->by_model().cost_of_saved_weights();
  if (!footprint || !footprint->total || !saved) return;
  const ModelBytes trained = footprint->total();
  const auto size = static_cast<double>(trained.parameters + trained.buffers);
  ctx.logs["predicted_load_time"] = saved->fixed_seconds + (saved->seconds_per_byte * size);
}

// It does not weigh the model, which the exception may have destroyed on its way.
TORCHTALLY_INLINE void ModelLoadTimer::on_exception(Context& ctx, std::exception_ptr /*error*/) {
  write_measured(ctx.logs);
}

TORCHTALLY_INLINE std::string ModelLoadTimer::name() const { return "ModelLoadTimer"; }

TORCHTALLY_INLINE std::shared_ptr<const ModelLoadTimer::Measurement> ModelLoadTimer::start(
    std::optional<std::int64_t> bytes) const {
  if (bytes) detail::require_load_size(*bytes);
  return std::make_shared<const Measurement>(*loads_, bytes);
}

TORCHTALLY_INLINE void ModelLoadTimer::finish(const Measurement& measurement,
                                              const std::optional<std::vector<detail::Weight>>& returned) {
  measurement.finish(returned);
}

TORCHTALLY_INLINE void ModelLoadTimer::throw_if_out_of_memory(const std::exception& error) {
  detail::throw_if_load_lacked_memory(error);
}

TORCHTALLY_INLINE void ModelLoadTimer::write_measured(Logs& logs) const {
  if (const auto time = seconds()) logs["model_load_time"] = *time;
  if (const auto size = bytes()) logs["model_load_bytes"] = *size;
  const detail::ModelLoads loads = loads_->by_model();
  if (const auto parts = loads.parts()) {
    logs["model_load_read_time"] = parts->read;
    logs["model_load_convert_time"] = parts->convert;
    logs["model_load_build_time"] = parts->build;
  }
  if (const auto sources = loads.sources()) {
    logs["model_load_storage_bytes"] = sources->storage;
    logs["model_load_cached_bytes"] = sources->page_cache;
  }
}

}  // namespace torchtally
