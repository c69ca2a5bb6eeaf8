#pragma once

#include <concepts>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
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
#include "torchtally/detail/face/weights.hpp"

namespace torchtally {

/// How ModelLoadTimer measures.
struct ModelLoadTimerOptions {
  /// Gives seconds, on the thread that calls measure(). If empty, the steady clock is used.
  Clock clock{};
};

/// Times the loading of a model, and predicts the time for other sizes.
///
///     auto model = timer.measure([&] { return load_my_model(path); });
///     trainer.add_callback(timer);
///
/// Copies share their measurements, so the timer may be added to a run before or after measure(), and any thread may
/// measure.
class ModelLoadTimer : public Callback {
 public:
  /// Measures on the steady clock.
  ModelLoadTimer();
  /// Measures on the options' clock.
  explicit ModelLoadTimer(ModelLoadTimerOptions options);
  /// The copy shares its measurements with the original. A move copies too, so a timer that was moved into a run can
  /// still measure.
  ModelLoadTimer(const ModelLoadTimer&) = default;
  /// Makes this timer share the measurements of another.
  ModelLoadTimer& operator=(const ModelLoadTimer&) = default;

  /// Calls `load` and returns its result. It waits for the accelerators before and after the call.
  /// A load that throws is not counted, and a measure() inside `load` counts only as part of the outer load.
  ///
  /// The load's size is `bytes`, or else what load_safetensors read on this thread, or else the size of the model
  /// returned. Throws an InputError if `bytes` is negative. If the host or a device runs out of memory, it throws an
  /// OutOfMemoryError whose step is 0, with the allocator's error nested inside. Any other error comes through
  /// unchanged.
  template <std::invocable Load>
  std::invoke_result_t<Load> measure(Load&& load, std::optional<std::int64_t> bytes = {}) const try {
    using Result = std::invoke_result_t<Load>;
    const std::shared_ptr<const Measurement> measurement = start(bytes);
    if constexpr (std::is_void_v<Result>) {
      std::invoke(std::forward<Load>(load));
      finish(*measurement, std::nullopt);
    } else {
      Result result = std::invoke(std::forward<Load>(load));
      finish(*measurement, detail::weights_in(result));
      if constexpr (std::is_rvalue_reference_v<Result>) {
        return std::move(result);
      } else {
        return result;
      }
    }
  } catch (const std::exception& error) {
    throw_if_out_of_memory(error);
    throw;
  }

  /// The time of all loads together. Absent until a load has been measured.
  [[nodiscard]] std::optional<double> seconds() const;

  /// The size of all loads together. Absent until a load has been measured, and if the size of any load is unknown.
  [[nodiscard]] std::optional<std::int64_t> bytes() const;

  /// The two terms behind predict(). Absent until a load of a known size above zero has been measured.
  [[nodiscard]] std::optional<LoadCost> cost() const;

  /// Predicts the seconds that the same kind of load takes for another size, with the page cache as warm as it was.
  /// Absent when cost() is absent. Throws an InputError if `bytes` is negative.
  ///
  /// Count `bytes` as bytes() counts. After load_safetensors, that is the size of a file of the same type as the
  /// measured file, and not the size of the model in memory.
  [[nodiscard]] std::optional<double> predict(std::int64_t bytes) const;

  /// Writes `model_load_time` into the summary. It also writes the load's parts, its size and where its bytes came
  /// from, if these are known. If the run has a ModelFootprint, it adds `predicted_load_time`: the time to build the
  /// run's model and load all its weights from a file of the model's own type. Warns if nothing was measured.
  void on_log(Context& ctx) override;

  /// Gives a failed run what was measured, but no prediction.
  void on_exception(Context& ctx, std::exception_ptr error) override;

  /// Gives "ModelLoadTimer".
  [[nodiscard]] std::string name() const override;

 private:
  class Loads;
  class Measurement;

  [[nodiscard]] std::shared_ptr<const Measurement> start(std::optional<std::int64_t> bytes) const;
  static void finish(const Measurement& measurement, const std::optional<std::vector<detail::Weight>>& returned);
  static void throw_if_out_of_memory(const std::exception& error);
  void write_measured(Logs& logs) const;

  std::shared_ptr<Loads> loads_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/model_load_timer.ipp"
#endif
