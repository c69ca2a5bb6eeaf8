#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "torchtally/callbacks/load_cost.hpp"
#include "torchtally/core/callback.hpp"
#include "torchtally/core/environment.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/core/footprint.hpp"
#include "torchtally/detail/face/weights.hpp"

namespace torchtally {

/// How ModelLoadTimer measures.
struct ModelLoadTimerOptions {
  /// Gives seconds, on the thread that calls measure(). If empty, the steady clock is used.
  Clock clock{};
};

///     auto model = timer.measure([&] { return load_my_model(path); });
///     trainer.add_callback(timer);
///
/// Times the loading of a model, and predicts the time for other sizes. Copies share their measurements, so the timer
/// may be added to a run before or after measure(), and any thread may measure.
class ModelLoadTimer : public Callback {
 public:
  /// Measures on the steady clock.
  ModelLoadTimer();
  /// Measures on the options' clock.
  explicit ModelLoadTimer(ModelLoadTimerOptions options);
  /// A move copies too, so that a timer that was moved into a run can still measure.
  ModelLoadTimer(const ModelLoadTimer&) = default;
  ModelLoadTimer& operator=(const ModelLoadTimer&) = default;

  /// Calls the loader and returns what the loader returns. It waits for the accelerators before and after the call.
  /// A loader that throws is not counted, and a measure() inside the loader counts only as part of the outer load.
  ///
  /// The load's size is `bytes`, or else what load_safetensors read on this thread, or else the size of the model
  /// returned. Throws an InputError if `bytes` is negative.
  template <std::invocable Loader>
  std::invoke_result_t<Loader> measure(Loader&& loader, std::optional<std::int64_t> bytes = {}) const {
    using Result = std::invoke_result_t<Loader>;
    const std::shared_ptr<const Measurement> measurement = start(bytes);
    if constexpr (std::is_void_v<Result>) {
      std::invoke(std::forward<Loader>(loader));
      finish(*measurement, std::nullopt);
    } else {
      Result result = std::invoke(std::forward<Loader>(loader));
      finish(*measurement, detail::weight_bytes_of(result));
      if constexpr (std::is_rvalue_reference_v<Result>) {
        return std::move(result);
      } else {
        return result;
      }
    }
  }

  /// The time of all loads together. Absent until a load has been measured.
  [[nodiscard]] std::optional<double> seconds() const;

  /// The size of all loads together. Absent until a load has been measured, and if the size of any load is unknown.
  [[nodiscard]] std::optional<std::int64_t> bytes() const;

  /// The two terms behind predict(). Absent until a load of a known size above zero has been measured.
  [[nodiscard]] std::optional<LoadCost> cost() const;

  /// The seconds that the same loader should take for so many bytes, with the page cache as warm as it was. Absent
  /// when cost() is. Throws an InputError if `bytes` is negative.
  [[nodiscard]] std::optional<double> predict(std::int64_t bytes) const;

  /// Writes `model_load_time` and `model_load_bytes` into the summary, and `predicted_load_time` if the run has a
  /// ModelFootprint. Warns if nothing was measured.
  void on_log(Context& ctx) override;

  /// Gives "ModelLoadTimer".
  [[nodiscard]] std::string name() const override;

 private:
  class Loads;
  class Measurement;

  [[nodiscard]] std::shared_ptr<const Measurement> start(std::optional<std::int64_t> bytes) const;
  static void finish(const Measurement& measurement, std::optional<std::int64_t> model_bytes);

  std::shared_ptr<Loads> loads_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/model_load_timer.ipp"
#endif
