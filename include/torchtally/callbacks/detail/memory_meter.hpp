#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/callbacks/detail/growth_watch.hpp"
#include "torchtally/callbacks/detail/peak_watch.hpp"
#include "torchtally/core/context.hpp"
#include "torchtally/core/footprint.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/units.hpp"

namespace torchtally::detail {

/// One kind of memory, and how to read it.
class MemoryGauge {
 public:
  /// Gives the bytes in use that should not grow from step to step.
  using SizeReader = std::function<std::optional<std::int64_t>(const Context&)>;

  virtual ~MemoryGauge() = default;

  /// What the logged keys begin with.
  [[nodiscard]] virtual std::string_view prefix() const = 0;
  /// The same for all runs that share a high-water mark.
  [[nodiscard]] virtual const void* identity(const Device& device) const = 0;
  /// Absent where there is no such memory to read.
  [[nodiscard]] virtual std::optional<MemoryReading> read(Device& device) const = 0;
  virtual void explain_missing_reading(const Context& /*ctx*/) const {}
  /// False where the high-water mark cannot be restarted.
  [[nodiscard]] virtual bool restart(Device& device) const = 0;
  /// The reader works until this run is over.
  [[nodiscard]] virtual SizeReader open_size_reader(const Context& ctx) const = 0;
  [[nodiscard]] virtual std::optional<std::int64_t> limit() const { return std::nullopt; }
  /// The part of the model that lives in this memory.
  [[nodiscard]] virtual ModelBytes share_of(const ModelFootprint& model) const = 0;
  virtual void write_current(Logs& logs, const MemoryReading& reading) const = 0;
};

/// The work of CpuMemory and GpuMemory: peaks by window and by run, the summary's split, and the warning about growth.
class MemoryMeter {
 public:
  explicit MemoryMeter(std::shared_ptr<const MemoryGauge> gauge) : gauge_(std::move(gauge)) {}

  /// `name` is the callback's, for warnings.
  void begin(const Context& ctx, std::string name) {
    name_ = std::move(name);
    growth_ = {};
    read_size_ = gauge_->open_size_reader(ctx);
    growth_per_step_.reset();
    peaks_ = std::exchange(loaded_peaks_, {});
    const auto device = std::make_shared<Device*>(&ctx.device);
    ctx.hold_until_over(device);
    device_ = device;
    watch_.emplace(gauge_->identity(ctx.device));
    guarded(ctx, [&] {
      if (!take_window(ctx)) watch_.reset();
    });
  }

  void watch_growth(const Context& ctx) {
    if (!growth_.wants_sample()) return;
    guarded(ctx, [&] {
      const auto bytes = read_size_(ctx);
      const auto growth = bytes ? growth_.add_sample(*bytes) : std::nullopt;
      if (!growth) return;
      growth_per_step_ = static_cast<std::int64_t>(*growth);
      ctx.warn(
          fmt::format("[{}] memory grows steadily, by {:.3g} MiB a step; the usual cause is a loss or an output that "
                      "is kept with its graph: keep its item() or detach() instead",
                      name_, *growth / (1024.0 * 1024.0)));
    });
  }

  /// Each figure is that of the rank where it is highest.
  void gather(Context& ctx) {
    Logs own;
    write(ctx, own, ctx.record_kind == RecordKind::summary);
    for (const auto& [key, value] : own) ctx.logs.add_max(key, value.number().value_or(0));
  }

  void log(Context& ctx) {
    if (ctx.group.size() == 1) write(ctx, ctx.logs, ctx.record_kind == RecordKind::summary);
  }

  void log_failure(Context& ctx) { write(ctx, ctx.logs, /*whole_run=*/true); }

  [[nodiscard]] nlohmann::json save() const {
    const Peaks peaks = peaks_.with(peak_since_last_record());
    if (!peaks.run) return nullptr;
    nlohmann::json state{{"peak_bytes", *peaks.run}};
    if (peaks.window) state["window_peak_bytes"] = *peaks.window;
    return state;
  }

  void load(const nlohmann::json& state) {
    loaded_peaks_ = {.run = count_from_json(state.at("peak_bytes"))};
    if (state.contains("window_peak_bytes")) loaded_peaks_.window = count_from_json(state.at("window_peak_bytes"));
  }

 private:
  struct Peaks {
    std::optional<std::int64_t> run{};
    std::optional<std::int64_t> window{};

    [[nodiscard]] Peaks with(std::optional<std::int64_t> peak) const {
      return {std::max(run, peak), std::max(window, peak)};
    }
  };

  template <class Action>
  void guarded(const Context& ctx, const Action& action) {
    try {
      if (watch_) action();
    } catch (const std::exception& error) {
      ctx.warn(fmt::format("[{}] memory cannot be read: {}", name_, error.what()));
      watch_.reset();
    }
  }

  std::optional<PeakWatch::Window> take_window(const Context& ctx) {
    const auto window =
        watch_->take([&] { return gauge_->read(ctx.device); }, [&] { return gauge_->restart(ctx.device); });
    if (!window) gauge_->explain_missing_reading(ctx);
    return window;
  }

  /// Leaves the high-water mark as it is.
  [[nodiscard]] std::optional<std::int64_t> peak_since_last_record() const {
    const auto device = device_.lock();
    if (!device || !watch_) return std::nullopt;
    try {
      const auto reading = gauge_->read(**device);
      return reading ? watch_->peek(*reading) : std::nullopt;
    } catch (const std::exception&) {
      return std::nullopt;  // The next record warns, if the gauge still fails.
    }
  }

  void write(const Context& ctx, Logs& logs, bool whole_run) {
    guarded(ctx, [&] {
      const auto window = take_window(ctx);
      if (!window) return;
      peaks_ = peaks_.with(window->peak);
      gauge_->write_current(logs, window->reading);
      if (!whole_run) {
        write_bytes(logs, "peak", peaks_.window);
        peaks_.window.reset();
        return;
      }
      write_bytes(logs, "peak", peaks_.run);
      write_bytes(logs, "limit", gauge_->limit());
      write_bytes(logs, "growth", growth_per_step_);
      if (const auto* model = ctx.find<const ModelFootprint>()) write_split(logs, gauge_->share_of(*model));
    });
  }

  void write_split(Logs& logs, const ModelBytes& bytes) const {
    if (bytes.parameters == 0) return;
    write_bytes(logs, "parameters", bytes.parameters + bytes.buffers);
    // A loop that has already freed its gradients leaves none to weigh.
    if (bytes.gradients > 0) write_bytes(logs, "gradients", bytes.gradients);
    write_bytes(logs, "optimizer", bytes.optimizer_state);
    const std::int64_t known = bytes.parameters + bytes.buffers + bytes.gradients + bytes.optimizer_state.value_or(0);
    if (peaks_.run) write_bytes(logs, "rest", *peaks_.run - known);
  }

  void write_bytes(Logs& logs, std::string_view part, std::optional<std::int64_t> bytes) const {
    if (bytes && *bytes >= 0) logs[fmt::format("{}_{}_gib", gauge_->prefix(), part)] = to_gib(*bytes);
  }

  std::shared_ptr<const MemoryGauge> gauge_;
  std::string name_;
  std::weak_ptr<Device*> device_;   // For save(), which gets no Context. It expires when the run is over.
  std::optional<PeakWatch> watch_;  // Absent: nothing to read.
  GrowthWatch growth_;
  MemoryGauge::SizeReader read_size_;
  std::optional<std::int64_t> growth_per_step_;
  Peaks peaks_;
  Peaks loaded_peaks_;
};

}  // namespace torchtally::detail
