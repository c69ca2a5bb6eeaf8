#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/callbacks/detail/pace.hpp"
#include "torchtally/callbacks/detail/progress_line.hpp"
#include "torchtally/callbacks/detail/shown_keys.hpp"
#include "torchtally/callbacks/progress_bar.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/detail/support/units.hpp"

namespace torchtally {

struct ProgressBar::ThisRun {
  double began = 0;
  double last_lap = began;
  double next_showing = began;
  std::optional<std::int64_t> tokens{};
  bool has_a_train_record = false;
  detail::Progress from_records{};
  std::optional<detail::ProgressDisplay> display{};

  /// The seconds since the last lap.
  double lap(double now) {
    const double seconds = now - last_lap;
    last_lap = now;
    return seconds;
  }

  [[nodiscard]] bool is_due() const { return display && last_lap >= next_showing; }
};

TORCHTALLY_INLINE ProgressBar::ProgressBar(const ProgressBarOptions& options)
    : options_(options), pace_(std::in_place), keys_(std::in_place, options.keys), run_(std::in_place) {
  if (!detail::is_at_least(options.plain_interval, 0)) {
    detail::fail("ProgressBar", "plain_interval must be at least 0, got {}", options.plain_interval);
  }
  if (options.stream == nullptr) detail::fail("ProgressBar", "expected a stream, got a null pointer");
  for (const std::string& key : options.keys) {
    if (key.empty() || key == "kind" || key == "step" || key == "time") {
      detail::fail("ProgressBar", R"(each of keys must be a key other than kind, step and time, got "{}")", key);
    }
  }
}

TORCHTALLY_INLINE void ProgressBar::on_train_begin(Context& ctx) {
  *run_ = {.began = ctx.now()};
  if (!ctx.state.resumed) {
    *pace_ = {};
    *keys_ = detail::ShownKeys{options_.keys};
  }
  if (ctx.group.rank() != 0) return;
  run_->display.emplace(options_.stream);
  if (run_->display->is_in_place()) run_->display->show(progress(ctx));
}

TORCHTALLY_INLINE void ProgressBar::on_step_end(Context& ctx) {
  const double seconds = run_->lap(ctx.now());
  const std::int64_t tokens = ctx.state.num_input_tokens_seen.value_or(0);
  const auto earlier = std::exchange(run_->tokens, tokens);  // Absent for the first step, which pays for warm-up.
  if (earlier) pace_->steps.add(seconds, static_cast<double>(tokens - *earlier));
  if (!run_->is_due()) return;
  if (ctx.control.should_log) {
    run_->display->erase();  // Other callbacks may print in on_log.
    return;
  }
  if (!run_->has_a_train_record || logs_seldom(ctx)) keys_->see(RecordKind::train, ctx.logs);
  show(ctx);
}

TORCHTALLY_INLINE void ProgressBar::on_log(Context& ctx) {
  if (ctx.record_kind != RecordKind::train) return;
  run_->has_a_train_record = true;
  keys_->see(RecordKind::train, ctx.logs);
  run_->from_records.loss = ctx.logs.number("loss");
  run_->from_records.mfu = ctx.logs.number("mfu");
  run_->from_records.memory_gib =
      ctx.logs.number(ctx.device.is_accelerator() ? "gpu_memory_peak_gib" : "cpu_memory_peak_gib");
  if (run_->is_due()) show(ctx);
}

TORCHTALLY_INLINE void ProgressBar::on_evaluate(Context& ctx) {
  pace_->evaluations.add(run_->lap(ctx.now()));
  keys_->see(RecordKind::eval, ctx.logs);
  if (const auto loss = ctx.logs.number("eval_loss")) run_->from_records.eval_loss = loss;
  if (run_->is_due()) show(ctx);
}

TORCHTALLY_INLINE void ProgressBar::on_save(Context& ctx) { pace_->saves.add(run_->lap(ctx.now())); }

TORCHTALLY_INLINE void ProgressBar::on_train_end(Context& ctx) {
  if (!run_->display) return;
  detail::Progress last = progress(ctx);
  last.seconds_left.reset();
  run_->display->show(last, /*is_last=*/true);
  if (ctx.control.killed) return;  // The key may yet come.
  for (const std::string& message : keys_->warnings()) ctx.warn("[ProgressBar] " + message);
}

TORCHTALLY_INLINE void ProgressBar::on_exception(Context& /*ctx*/, std::exception_ptr /*error*/) {
  if (run_->display) run_->display->erase();
}

TORCHTALLY_INLINE std::string ProgressBar::name() const { return "ProgressBar"; }

TORCHTALLY_INLINE nlohmann::json ProgressBar::save_state() const {
  nlohmann::json state = *pace_;
  if (keys_->are_chosen()) state["keys"] = keys_->save();
  return state;
}

TORCHTALLY_INLINE void ProgressBar::load_state(const nlohmann::json& state) {
  state.get_to(*pace_);
  *keys_ = detail::ShownKeys{options_.keys};
  if (state.contains("keys")) keys_->load(state.at("keys"));
}

TORCHTALLY_INLINE void ProgressBar::show(const Context& ctx) {
  run_->display->show(progress(ctx));
  const double plain_wait = std::min(options_.plain_interval, std::max(1.0, run_->last_lap - run_->began));
  run_->next_showing = run_->last_lap + (run_->display->is_in_place() ? 0.1 : plain_wait);
}

// Then the last record is too old to show.
TORCHTALLY_INLINE bool ProgressBar::logs_seldom(const Context& ctx) {
  constexpr std::int64_t long_window = 50;
  return ctx.group.size() == 1 && ctx.args.logging_steps > long_window;
}

TORCHTALLY_INLINE detail::Progress ProgressBar::progress(const Context& ctx) const {
  detail::Progress now = run_->from_records;
  now.step = ctx.state.global_step;
  now.max_steps = ctx.state.max_steps;
  now.seconds_left = pace_->seconds_left(ctx.args, ctx.state, ctx.control);
  const detail::Pace::Recent& steps = pace_->steps;
  if (steps.seconds > 0) now.steps_per_second = steps.count / steps.seconds;
  if (steps.seconds > 0 && steps.tokens > 0) now.tokens_per_second = steps.tokens / steps.seconds;
  const bool is_on_a_cpu = !ctx.device.is_accelerator();  // There the last step's loss costs nothing.
  if (is_on_a_cpu && (!now.loss || logs_seldom(ctx))) now.loss = ctx.state.loss();
  now.add_keys(*keys_);
  if (!is_on_a_cpu) return now;
  if (const auto bytes = now.memory_gib ? std::nullopt : detail::platform::ResidentSize{}.bytes()) {
    now.memory_gib = detail::to_gib(*bytes);
  }
  return now;
}

}  // namespace torchtally
