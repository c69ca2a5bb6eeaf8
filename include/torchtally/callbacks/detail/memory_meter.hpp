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
#include "torchtally/callbacks/detail/rise_watch.hpp"
#include "torchtally/core/context.hpp"
#include "torchtally/core/footprint.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/memory_limit.hpp"

namespace torchtally::detail {

/// One kind of memory, and how to read it.
class MemoryGauge {
 public:
  /// As read(), for use within a step: it allocates nothing.
  using Sampler = std::function<std::optional<MemoryReading>(const Context&)>;
  /// Gives the limit that applies, for a run whose unreclaimable memory peaked at so many bytes.
  using LimitReader = std::function<std::optional<MemoryLimit>(std::int64_t)>;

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
  /// Stops counting what earlier work has freed.
  virtual void drop_freed_memory() const {}
  /// The sampler works until this run is over.
  [[nodiscard]] virtual Sampler open_sampler(const Context& ctx) const = 0;
  /// What the library itself keeps in this memory, which grows from step to step and is no leak.
  [[nodiscard]] virtual std::int64_t own_bytes(const Context& /*ctx*/) const { return 0; }
  /// Call it as the run begins. Empty where no limit is known.
  [[nodiscard]] virtual LimitReader open_limit_reader() const { return {}; }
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
    sample_ = gauge_->open_sampler(ctx);
    read_limit_ = gauge_->open_limit_reader();
    growth_per_step_.reset();
    peaks_ = std::exchange(loaded_peaks_, {});
    earlier_rise_ = std::exchange(loaded_rise_, {});
    rise_.reset();
    const auto device = std::make_shared<Device*>(&ctx.device);
    ctx.hold_until_over(device);
    device_ = device;
    watch_.emplace(gauge_->identity(ctx.device));
    guarded(ctx, [&] {
      gauge_->drop_freed_memory();
      if (const auto window = take_window(ctx)) {
        rise_.emplace(window->reading);
      } else {
        watch_.reset();
      }
    });
  }

  void watch_growth(const Context& ctx) {
    if (!growth_.wants_sample()) return;
    guarded(ctx, [&] {
      const auto reading = sample_(ctx);
      if (!reading || !rise_) return;
      rise_->see(*reading);
      const auto growth = growth_.add_sample(reading->unreclaimable() - gauge_->own_bytes(ctx));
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
    const auto open = open_window();
    const Peaks peaks = peaks_.with(open ? open->peak : std::nullopt);
    if (!peaks.run) return nullptr;
    nlohmann::json state{{"peak_bytes", *peaks.run}};
    if (peaks.window) state["window_peak_bytes"] = *peaks.window;
    std::optional<RiseWatch> so_far = rise_;
    if (so_far && open) so_far->end_window(open->reading, open->peak);
    if (const auto highest = so_far ? so_far->highest(earlier_rise_) : earlier_rise_) {
      state["start_bytes"] = highest->start;
      state["rise_bytes"] = highest->rise;
    }
    return state;
  }

  void load(const nlohmann::json& state) {
    loaded_peaks_ = {.run = count_from_json(state.at("peak_bytes"))};
    if (state.contains("window_peak_bytes")) loaded_peaks_.window = count_from_json(state.at("window_peak_bytes"));
    loaded_rise_.reset();
    if (!state.contains("start_bytes")) return;  // torchtally 0.1.0 saved none.
    loaded_rise_ = {count_from_json(state.at("start_bytes")), count_from_json(state.at("rise_bytes"))};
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
  [[nodiscard]] std::optional<PeakWatch::Window> open_window() const {
    const auto device = device_.lock();
    if (!device || !watch_) return std::nullopt;
    try {
      const auto reading = gauge_->read(**device);
      if (!reading) return std::nullopt;
      return PeakWatch::Window{*reading, watch_->peek(*reading)};
    } catch (const std::exception&) {
      return std::nullopt;  // The next record warns, if the gauge still fails.
    }
  }

  void write(const Context& ctx, Logs& logs, bool whole_run) {
    guarded(ctx, [&] {
      const auto window = take_window(ctx);
      if (!window || !rise_) return;
      peaks_ = peaks_.with(window->peak);
      rise_->end_window(window->reading, window->peak);
      gauge_->write_current(logs, window->reading);
      if (!whole_run) {
        write_bytes(logs, "peak", peaks_.window);
        peaks_.window.reset();
        return;
      }
      write_bytes(logs, "peak", peaks_.run);
      write_rise(logs);
      write_limit(logs);
      write_bytes(logs, "growth", growth_per_step_);
      if (const auto* model = ctx.find<const ModelFootprint>()) write_split(logs, gauge_->share_of(*model));
    });
  }

  void write_rise(Logs& logs) const {
    const MemoryRise highest = rise_->highest(earlier_rise_);
    write_bytes(logs, "start", highest.start);
    if (peaks_.run) write_bytes(logs, "rise", highest.rise);
  }

  void write_limit(Logs& logs) const {
    const auto limit = read_limit_ ? read_limit_(rise_->unreclaimable_peak()) : std::nullopt;
    if (!limit) return;
    write_bytes(logs, "limit", limit->bytes);
    write_bytes(logs, "limit_used", limit->used);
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
  MemoryGauge::Sampler sample_;
  MemoryGauge::LimitReader read_limit_;
  std::optional<std::int64_t> growth_per_step_;
  Peaks peaks_;
  Peaks loaded_peaks_;
  std::optional<RiseWatch> rise_;
  std::optional<MemoryRise> earlier_rise_;
  std::optional<MemoryRise> loaded_rise_;
};

}  // namespace torchtally::detail
