#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/callbacks/detail/pace.hpp"
#include "torchtally/callbacks/detail/progress_line.hpp"
#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/units.hpp"

namespace torchtally {

struct ProgressBarOptions {
  /// Without a terminal, the most seconds between two lines. They come sooner at first.
  double plain_interval = 30;
  std::FILE* stream = stderr;
};

/// Shows the step, loss, speed, MFU, memory and time left, from the first rank. It never waits for the device, nor for
/// whoever reads it.
class ProgressBar : public Callback {
 public:
  explicit ProgressBar(const ProgressBarOptions& options = {}) : options_(options) {
    if (!(options.plain_interval >= 0)) {
      detail::fail("ProgressBar", "plain_interval must be at least 0, got {}", options.plain_interval);
    }
    if (options.stream == nullptr) detail::fail("ProgressBar", "expected a stream, got a null pointer");
  }

  [[nodiscard]] std::string name() const override { return "ProgressBar"; }
  [[nodiscard]] bool fires_last() const override { return true; }

  void on_train_begin(Context& ctx) override {
    run_ = {.began = ctx.now()};
    if (!ctx.state.resumed) pace_ = {};
    if (ctx.group.rank() != 0) return;
    run_.display.emplace(options_.stream);
    if (run_.display->is_in_place()) run_.display->show(progress(ctx));
  }

  void on_step_end(Context& ctx) override {
    const double seconds = lap(ctx);
    const std::int64_t tokens = ctx.state.num_input_tokens_seen.value_or(0);
    const auto earlier = std::exchange(run_.tokens, tokens);  // Absent for the first step, which pays for warm-up.
    if (earlier) pace_.steps.add(seconds, static_cast<double>(tokens - *earlier));
    if (!is_due()) return;
    if (ctx.control.should_log) {
      run_.display->erase();  // Other callbacks may print in on_log.
    } else {
      show(ctx);
    }
  }

  void on_log(Context& ctx) override {
    if (ctx.record_kind != RecordKind::train) return;
    run_.from_records.loss = ctx.logs.number("loss");
    run_.from_records.mfu = ctx.logs.number("mfu");
    run_.from_records.memory_gib =
        ctx.logs.number(ctx.device.is_accelerator() ? "gpu_memory_peak_gib" : "cpu_memory_peak_gib");
    if (is_due()) show(ctx);
  }

  void on_evaluate(Context& ctx) override {
    pace_.evaluations.add(lap(ctx));
    run_.from_records.eval_loss = ctx.logs.number("eval_loss");
    if (is_due()) show(ctx);
  }

  void on_save(Context& ctx) override { pace_.saves.add(lap(ctx)); }

  void on_train_end(Context& ctx) override {
    if (!run_.display) return;
    detail::Progress last = progress(ctx);
    last.seconds_left.reset();
    run_.display->show(last, /*is_last=*/true);
  }

  void on_exception(Context& /*ctx*/, std::exception_ptr /*error*/) override {
    if (run_.display) run_.display->erase();
  }

  [[nodiscard]] nlohmann::json save_state() const override { return pace_; }
  void load_state(const nlohmann::json& state) override { state.get_to(pace_); }

 private:
  struct ThisRun {
    double began = 0;
    double last_lap = began;
    double next_showing = began;
    std::optional<std::int64_t> tokens{};
    detail::Progress from_records{};
    std::optional<detail::ProgressDisplay> display{};
  };

  double lap(const Context& ctx) {
    const double now = ctx.now();
    return now - std::exchange(run_.last_lap, now);
  }

  [[nodiscard]] bool is_due() const { return run_.display && run_.last_lap >= run_.next_showing; }

  void show(const Context& ctx) {
    run_.display->show(progress(ctx));
    const double plain_wait = std::min(options_.plain_interval, std::max(1.0, run_.last_lap - run_.began));
    run_.next_showing = run_.last_lap + (run_.display->is_in_place() ? 0.1 : plain_wait);
  }

  [[nodiscard]] detail::Progress progress(const Context& ctx) const {
    detail::Progress now = run_.from_records;
    now.step = ctx.state.global_step;
    now.max_steps = ctx.state.max_steps;
    now.seconds_left = pace_.seconds_left(ctx.args, ctx.state, ctx.control);
    const detail::Pace::Recent& steps = pace_.steps;
    if (steps.seconds > 0) now.steps_per_second = steps.count / steps.seconds;
    if (steps.seconds > 0 && steps.tokens > 0) now.tokens_per_second = steps.tokens / steps.seconds;
    if (ctx.device.is_accelerator()) return now;
    if (!now.loss || (ctx.group.size() == 1 && ctx.args.logging_steps > long_window)) {
      now.loss = ctx.state.loss();
    }
    if (const auto bytes = now.memory_gib ? std::nullopt : detail::platform::resident_bytes())
      now.memory_gib = detail::to_gib(*bytes);
    return now;
  }

  /// Beyond so many steps the last record is too old to show, if the last step's loss costs nothing.
  static constexpr std::int64_t long_window = 50;

  ProgressBarOptions options_;
  detail::Pace pace_;
  ThisRun run_;
};

}  // namespace torchtally
