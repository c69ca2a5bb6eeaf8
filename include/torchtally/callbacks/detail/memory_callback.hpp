#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/callbacks/detail/growth_watch.hpp"
#include "torchtally/callbacks/detail/peak_watch.hpp"
#include "torchtally/core/callback.hpp"
#include "torchtally/core/footprint.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/units.hpp"

namespace torchtally::detail {

/// What CpuMemory and GpuMemory share: peaks by window and by run, the summary's split, and the warning about growth.
class MemoryCallback : public Callback {
 public:
  void on_train_begin(Context& ctx) override {
    growth_ = {};
    growth_per_step_.reset();
    peaks_ = std::exchange(loaded_peaks_, {});
    // For save_state(), which gets no Context. The run keeps it for as long as that Context is good.
    const auto look =
        std::make_shared<std::function<void()>>([this, &ctx] { guarded(ctx, [&] { take_reading(ctx); }); });
    ctx.hold_until_over(look);
    look_ = look;
    watch_.emplace(gauge(ctx));
    guarded(ctx, [&] {
      if (!watch_->take([&] { return read_and_restart(ctx); })) watch_.reset();
    });
  }

  void on_step_end(Context& ctx) override {
    if (!growth_.wants_sample()) return;
    guarded(ctx, [&] {
      const auto bytes = bytes_that_should_not_grow(ctx);
      if (const auto growth = bytes ? growth_.add_sample(*bytes) : std::nullopt) {
        growth_per_step_ = static_cast<std::int64_t>(*growth);
        ctx.warn(
            fmt::format("[{}] memory grows steadily, by {:.3g} MiB a step; the usual cause is a loss or an output that "
                        "is kept with "
                        "its graph: keep its item() or detach() instead",
                        name(), *growth / (1024.0 * 1024.0)));
      }
    });
  }

  /// Each figure is that of the rank where it is highest.
  void on_gather(Context& ctx) override {
    Logs own;
    write(ctx, own, ctx.record_kind == RecordKind::summary);
    for (const auto& [key, value] : own) ctx.logs.add_max(key, value.number().value_or(0));
  }
  void on_log(Context& ctx) override {
    if (ctx.group.size() == 1) write(ctx, ctx.logs, ctx.record_kind == RecordKind::summary);
  }
  void on_exception(Context& ctx, std::exception_ptr /*error*/) override { write(ctx, ctx.logs, true); }

  [[nodiscard]] nlohmann::json save_state() const override {
    if (const auto look = look_.lock()) (*look)();
    if (!peaks_.run) return nullptr;
    nlohmann::json state{{"peak_bytes", *peaks_.run}};
    if (peaks_.window) state["window_peak_bytes"] = *peaks_.window;
    return state;
  }
  void load_state(const nlohmann::json& state) override {
    loaded_peaks_ = {.run = count_from_json(state.at("peak_bytes"))};
    if (state.contains("window_peak_bytes")) loaded_peaks_.window = count_from_json(state.at("window_peak_bytes"));
  }

 protected:
  using Share = std::function<ModelBytes()> ModelFootprint::*;

  /// Keys begin with `prefix`; `share` is the part of the model that lives in this memory.
  MemoryCallback(std::string_view prefix, Share share) : prefix_(prefix), share_(share) {}

 private:
  struct Peaks {
    std::optional<std::int64_t> run{};
    std::optional<std::int64_t> window{};
  };

  [[nodiscard]] virtual const void* gauge(const Context& ctx) const = 0;
  /// Absent where there is no such memory to read.
  virtual std::optional<MemoryReading> read_and_restart(const Context& ctx) = 0;
  virtual std::optional<std::int64_t> bytes_that_should_not_grow(const Context& ctx) = 0;
  [[nodiscard]] virtual std::optional<std::int64_t> limit() const { return std::nullopt; }
  /// Follows read_and_restart().
  virtual void write_current(Logs& logs, std::int64_t bytes) const = 0;

  template <class Action>
  void guarded(const Context& ctx, const Action& action) {
    try {
      if (watch_) action();
    } catch (const std::exception& error) {
      ctx.warn(fmt::format("[{}] memory cannot be read: {}", name(), error.what()));
      watch_.reset();
    }
  }

  void write_bytes(Logs& logs, std::string_view part, std::optional<std::int64_t> bytes) const {
    if (bytes && *bytes >= 0) logs[fmt::format("{}_{}_gib", prefix_, part)] = to_gib(*bytes);
  }

  /// Brings the peaks up to date, and gives the bytes in use.
  std::optional<std::int64_t> take_reading(const Context& ctx) {
    const auto since_last = watch_->take([&] { return read_and_restart(ctx); });
    if (!since_last) return std::nullopt;
    peaks_ = {std::max(peaks_.run, since_last->peak), std::max(peaks_.window, since_last->peak)};
    return since_last->current;
  }

  void write(const Context& ctx, Logs& logs, bool whole_run) {
    guarded(ctx, [&] {
      const auto current = take_reading(ctx);
      if (!current) return;
      write_current(logs, *current);
      write_bytes(logs, "peak", whole_run ? peaks_.run : std::exchange(peaks_.window, std::nullopt));
      if (!whole_run) return;
      write_bytes(logs, "limit", limit());
      write_bytes(logs, "growth", growth_per_step_);
      write_split(ctx, logs);
    });
  }

  void write_split(const Context& ctx, Logs& logs) const {
    const auto* footprint = ctx.find<const ModelFootprint>();
    if (footprint == nullptr || !(footprint->*share_)) return;
    const ModelBytes bytes = (footprint->*share_)();
    if (bytes.parameters == 0) return;
    write_bytes(logs, "parameters", bytes.parameters + bytes.buffers);
    // A loop that has already freed its gradients leaves none to weigh.
    if (bytes.gradients > 0) write_bytes(logs, "gradients", bytes.gradients);
    write_bytes(logs, "optimizer", bytes.optimizer_state);
    const std::int64_t known = bytes.parameters + bytes.buffers + bytes.gradients + bytes.optimizer_state.value_or(0);
    if (peaks_.run) write_bytes(logs, "rest", *peaks_.run - known);
  }

  std::string_view prefix_;
  Share share_;
  std::optional<PeakWatch> watch_;  // Absent: nothing to read.
  GrowthWatch growth_;
  std::optional<std::int64_t> growth_per_step_;
  Peaks peaks_;
  Peaks loaded_peaks_;
  std::weak_ptr<std::function<void()>> look_;
};

}  // namespace torchtally::detail
