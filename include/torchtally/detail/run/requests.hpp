#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/environment.hpp"
#include "torchtally/core/state.hpp"
#include "torchtally/detail/support/arguments.hpp"

namespace torchtally::detail {

/// What the arguments and the callbacks ask of the loop, and what the loop has seen of that.
class Requests {
 public:
  Requests(const TrainingArguments& args, Clock clock) : args_(&args), clock_(std::move(clock)) {}

  /// What this rank asks for. It is ctx.control.
  Control& own() { return own_; }
  /// What the loop is to act on: what the ranks last agreed, or else this rank's own requests.
  [[nodiscard]] const Control& decided() const { return agreed_ ? *agreed_ : own_; }
  /// From the first call on, a request counts only once it has been agreed.
  void agree_on(const Control& agreed) {
    agreed_ = agreed;
    own_ = *agreed_;
  }

  /// Asks for what the arguments want at the end of a step or of an epoch. True if a train record is due.
  bool add_what_is_due(IntervalStrategy moment, std::int64_t step, bool has_unlogged_steps) {
    const auto is_due = [&](IntervalStrategy strategy, std::int64_t interval) {
      return strategy == moment && (moment == IntervalStrategy::epoch || step % interval == 0);
    };
    const bool is_first = args_->logging_first_step && step == 1 && moment == IntervalStrategy::steps;
    const bool record_is_due =
        has_unlogged_steps && (is_first || is_due(args_->logging_strategy, args_->logging_steps));
    if (record_is_due) own_.should_log = true;
    if (is_due(evaluation_strategy(*args_), args_->eval_steps.value_or(args_->logging_steps)))
      own_.should_evaluate = true;
    if (is_due(save_strategy(*args_), save_steps(*args_))) own_.should_save = true;
    if (moment == IntervalStrategy::steps && args_->save_seconds) add_timed_save();
    return record_is_due;
  }

  /// A request that the loop has looked at, and not served, lapses when the next step begins.
  bool look_at_evaluation() {
    evaluation_seen_ = decided().should_evaluate;
    return evaluation_seen_;
  }
  bool look_at_save() {
    save_seen_ = decided().should_save;
    return save_seen_;
  }
  void begin_step() {
    if (evaluation_seen_) clear_evaluation();
    if (save_seen_) clear_save();
  }

  void clear_evaluation() {
    evaluation_seen_ = false;
    clear(&Control::should_evaluate);
  }
  void clear_save() {
    save_seen_ = false;
    clear(&Control::should_save);
  }
  void restart_save_timer() {
    if (args_->save_seconds) last_save_ = clock_();
  }

  [[nodiscard]] bool should_stop(std::int64_t step) const {
    return decided().should_stop || (args_->max_steps && step >= *args_->max_steps);
  }
  [[nodiscard]] bool is_killed() const { return decided().should_stop && decided().killed; }
  [[nodiscard]] std::string stop_reason(std::int64_t step) const {
    if (!decided().should_stop) return should_stop(step) ? "max_steps" : "completed";
    return decided().stop_reason.empty() ? "stopped by the loop" : decided().stop_reason;
  }

  /// Taking a state has no effect by itself, as the loop may drop it. It counts once a checkpoint of its step follows.
  void note_state_taken(std::int64_t step) { state_taken_at_ = step; }
  void note_checkpoint(std::int64_t step) {
    if (state_taken_at_ == step) resumable_at_ = step;
  }
  /// Whether what this step has still to log, evaluate or save is a resumed run's to do.
  [[nodiscard]] bool is_left_to_a_resume(std::int64_t step) const { return is_killed() && resumable_at_ == step; }

  /// A resume undoes an interruption, but no other stop.
  [[nodiscard]] Control to_save() const {
    Control pending = own_;
    if (!pending.should_stop || pending.killed) {
      pending.should_stop = false;
      pending.stop_reason.clear();
    }
    return pending;
  }
  void restore(const Control& pending, std::int64_t step) {
    own_ = pending;
    if (agreed_) agreed_ = pending;
    resumable_at_ = step;
  }

 private:
  void clear(bool Control::* request) {
    own_.*request = false;
    if (agreed_) (*agreed_).*request = false;
  }

  void add_timed_save() {
    const double now = clock_();
    if (now - last_save_ < *args_->save_seconds) return;
    own_.should_save = true;
    last_save_ = now;  // For a loop that does not call saved().
  }

  const TrainingArguments* args_;
  Clock clock_;
  Control own_;
  std::optional<Control> agreed_;
  bool evaluation_seen_ = false;
  bool save_seen_ = false;
  double last_save_ = 0;
  std::optional<std::int64_t> state_taken_at_;
  std::optional<std::int64_t> resumable_at_;
};

}  // namespace torchtally::detail
