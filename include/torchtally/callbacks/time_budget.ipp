#pragma once

#include <algorithm>
#include <chrono>
#include <string>

#include "torchtally/callbacks/detail/interruption.hpp"
#include "torchtally/callbacks/time_budget.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally {

TORCHTALLY_INLINE TimeBudget::TimeBudget(TimeBudgetOptions options) : options_(options) {
  if (!options.seconds && !options.deadline) detail::fail("TimeBudget", "it needs seconds or a deadline");
  if (options.seconds && !detail::is_above(*options.seconds, 0)) {
    detail::fail("TimeBudget", "seconds must be above 0, got {}", *options.seconds);
  }
  if (options.deadline && !(detail::is_at_least(*options.deadline, 1e9) && *options.deadline < 1e11)) {
    detail::fail("TimeBudget", "deadline must be a moment in Unix seconds, got {}; for a duration, use seconds",
                 *options.deadline);
  }
  if (!detail::is_finite(options.margin) || options.margin < 0) {
    detail::fail("TimeBudget", "margin must be a finite number of seconds, at least 0, got {}", options.margin);
  }
}

TORCHTALLY_INLINE void TimeBudget::on_train_begin(Context& ctx) {
  const double never = detail::infinity();
  const std::chrono::duration<double> unix_time = std::chrono::system_clock::now().time_since_epoch();
  last_ = ctx.now();
  end_ = last_ + std::min(options_.seconds.value_or(never), options_.deadline.value_or(never) - unix_time.count());
  if (!ctx.state.resumed) longest_evaluation_ = longest_save_ = 0;
  longest_step_ = 0;
  has_timed_a_save_ = false;
}

TORCHTALLY_INLINE void TimeBudget::on_step_end(Context& ctx) { lap(ctx, longest_step_); }

TORCHTALLY_INLINE void TimeBudget::on_evaluate(Context& ctx) { lap(ctx, longest_evaluation_); }

TORCHTALLY_INLINE void TimeBudget::on_save(Context& ctx) {
  if (!has_timed_a_save_) {
    has_timed_a_save_ = true;
    static_cast<void>(ctx.checkpoint());  // Waits for the write.
  }
  lap(ctx, longest_save_);
}

TORCHTALLY_INLINE std::string TimeBudget::name() const { return "TimeBudget"; }

TORCHTALLY_INLINE nlohmann::json TimeBudget::save_state() const {
  return {{"longest_evaluation", longest_evaluation_}, {"longest_save", longest_save_}};
}

TORCHTALLY_INLINE void TimeBudget::load_state(const nlohmann::json& state) {
  state.at("longest_evaluation").get_to(longest_evaluation_);
  state.at("longest_save").get_to(longest_save_);
}

TORCHTALLY_INLINE void TimeBudget::lap(Context& ctx, double& longest) {
  const double now = ctx.now();
  longest = std::max(longest, now - last_);
  last_ = now;
  // Only the argument is a limit. A run goes past its plan if its data turns out longer.
  const std::int64_t step = ctx.state.global_step;
  const bool is_done = step == ctx.state.max_steps || (ctx.args.max_steps && step >= *ctx.args.max_steps);
  if (!is_done && now + longest_step_ + longest_evaluation_ + longest_save_ + options_.margin > end_) {
    detail::interrupt(ctx, "time budget");
  }
}

}  // namespace torchtally
