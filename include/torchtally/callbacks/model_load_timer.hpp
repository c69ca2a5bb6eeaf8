#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "torchtally/callbacks/load_cost.hpp"
#include "torchtally/core/callback.hpp"
#include "torchtally/core/environment.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/core/footprint.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/weights.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/time/load_trace.hpp"

namespace torchtally {

struct ModelLoadTimerOptions {
  /// Empty: the steady clock.
  Clock clock{};
};

/// Times the loading of a model, and writes model_load_time, model_load_bytes and predicted_load_time into the summary.
/// Copies share their measurements, so it may be added to a run before or after measure(), from any thread.
class ModelLoadTimer : public Callback {
 public:
  ModelLoadTimer() = default;
  explicit ModelLoadTimer(ModelLoadTimerOptions options) {
    if (options.clock) shared_->clock = std::move(options.clock);
  }
  // A move copies, so that a timer that was moved into a run can still measure.
  ModelLoadTimer(const ModelLoadTimer&) = default;
  ModelLoadTimer& operator=(const ModelLoadTimer&) = default;

  /// Calls the loader, waits for the device, and returns what the loader returns. A loader that throws is not counted.
  /// The size is `bytes`, else what load_safetensors read, else that of the model returned.
  template <std::invocable Loader>
  std::invoke_result_t<Loader> measure(Loader&& loader, std::optional<std::int64_t> bytes = {}) const {
    using Result = std::invoke_result_t<Loader>;
    if (bytes) require_size(*bytes);
    const Measurement measurement{*shared_, bytes};
    if constexpr (std::is_void_v<Result>) {
      std::invoke(std::forward<Loader>(loader));
      measurement.finish(std::nullopt);
    } else {
      Result result = std::invoke(std::forward<Loader>(loader));
      measurement.finish(detail::weight_bytes_of(result));
      if constexpr (std::is_rvalue_reference_v<Result>) {
        return std::move(result);
      } else {
        return result;
      }
    }
  }

  /// The time of all loads together.
  [[nodiscard]] std::optional<double> seconds() const {
    std::optional<double> total;
    for (const auto& load : loads()) total = total.value_or(0) + load.seconds;
    return total;
  }

  /// The size of all loads together. Absent if that of any is unknown.
  [[nodiscard]] std::optional<std::int64_t> bytes() const {
    std::optional<std::int64_t> total;
    for (const auto& load : loads()) {
      if (!load.bytes) return std::nullopt;
      total = total.value_or(0) + *load.bytes;
    }
    return total;
  }

  /// Absent until a load of known size has been measured.
  [[nodiscard]] std::optional<LoadCost> cost() const { return detail::estimate_cost(loads()); }

  /// The seconds that the same loader should take for so many bytes, with the page cache as warm as it was.
  [[nodiscard]] std::optional<double> predict(std::int64_t bytes) const {
    require_size(bytes);
    const auto known = cost();
    if (!known) return std::nullopt;
    return known->fixed_seconds + (known->seconds_per_byte * static_cast<double>(bytes));
  }

  void on_log(Context& ctx) override {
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
      if (const auto predicted = predict(trained.parameters + trained.buffers))
        ctx.logs["predicted_load_time"] = *predicted;
    }
  }

  [[nodiscard]] std::string name() const override { return "ModelLoadTimer"; }

 private:
  struct Shared {
    Clock clock = detail::steady_seconds;
    std::mutex mutex;
    std::vector<detail::MeasuredLoad> loads;
  };

  class Measurement {
   public:
    Measurement(Shared& shared, std::optional<std::int64_t> bytes) : shared_(&shared), bytes_(bytes) {
      detail::wait_for_accelerators();  // Work queued earlier is not the loader's.
      busy_start_ = detail::busy_seconds();
      start_ = shared.clock();
      under_way().push_back(shared_);
    }
    Measurement(const Measurement&) = delete;
    Measurement& operator=(const Measurement&) = delete;
    ~Measurement() { under_way().pop_back(); }

    void finish(std::optional<std::int64_t> model_bytes) const {
      if (std::ranges::count(under_way(), shared_) > 1) return;  // The outer measurement covers this one.
      detail::wait_for_accelerators();
      const double seconds = shared_->clock() - start_;
      const double busy = detail::busy_seconds() - busy_start_;
      std::optional<std::int64_t> read;
      for (const auto& tensor : trace_.loads()) read = read.value_or(0) + tensor.bytes;
      const std::scoped_lock lock{shared_->mutex};
      shared_->loads.push_back({.seconds = seconds,
                                .bytes = bytes_ ? bytes_ : (read ? read : model_bytes),
                                .fixed_seconds = detail::fixed_part(seconds, busy, trace_.loads())});
    }

   private:
    static std::vector<const Shared*>& under_way() {
      thread_local std::vector<const Shared*> timers;
      return timers;
    }

    Shared* shared_;
    std::optional<std::int64_t> bytes_;
    detail::LoadTrace trace_;
    double busy_start_ = 0;
    double start_ = 0;
  };

  static void require_size(std::int64_t bytes) {
    if (bytes < 0) detail::fail("ModelLoadTimer", "bytes must be at least 0, got {}", bytes);
  }

  [[nodiscard]] std::vector<detail::MeasuredLoad> loads() const {
    const std::scoped_lock lock{shared_->mutex};
    return shared_->loads;
  }

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace torchtally
