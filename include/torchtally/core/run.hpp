#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/diagnosis.hpp"
#include "torchtally/core/run_setup.hpp"
#include "torchtally/detail/figures/summary.hpp"
#include "torchtally/detail/figures/summary_text.hpp"
#include "torchtally/detail/folder/metrics_file.hpp"
#include "torchtally/detail/folder/train_output_file.hpp"
#include "torchtally/detail/ranks/launch.hpp"
#include "torchtally/detail/ranks/ranks.hpp"
#include "torchtally/detail/run/saved_run.hpp"
#include "torchtally/detail/support/arguments.hpp"

namespace torchtally {

/// Watches a training loop of your own: begin(), then step_begin() and step_end() around each optimizer update, then
/// end(). The other calls are optional. Use it from one thread at a time.
///
/// If a hook throws, the run fails as by fail() and the exception goes on. A Run destroyed without end() calls no
/// hooks, flushes its trackers and marks them failed.
///
/// With several ranks, each has a Run and makes the same calls on it, but for substep_end(), time() and logs().
class Run : public RunSetup {
 public:
  explicit Run(TrainingArguments args = {}, const Environment& environment = {});
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  void begin();
  /// Logs the steps not yet logged, makes the summary and closes the trackers. Once ended or failed, gives output().
  TrainOutput end();
  /// Tells every callback, flushes the trackers and marks them failed. Does nothing once the run is over.
  void fail(const std::exception_ptr& error = std::current_exception()) noexcept;

  void epoch_begin();
  void epoch_end();

  /// The time since the last step counts as waiting for data.
  void step_begin();
  /// After each micro-batch but the last. The loss is the micro-batch's mean.
  template <ScalarLike Loss>
  void substep_end(const Loss& loss, const Counts& counts = {}) {
    end_substep(detail::to_scalar(loss, "the loss"), counts);
  }
  void substep_end(const Counts& counts = {}) { end_substep(std::nullopt, counts); }
  void pre_optimizer_step();
  /// Whether any callback has on_pre_optimizer_step. If none does, clipping may be left to the optimizer's kernel.
  [[nodiscard]] bool has_pre_optimizer_hooks() const { return !listeners_of(Hook::pre_optimizer_step).empty(); }
  void optimizer_step();
  /// With the last micro-batch's loss and counts. Makes a train record if one is due.
  template <ScalarLike Loss>
  void step_end(const Loss& loss, const Counts& counts = {}) {
    end_step(detail::to_scalar(loss, "the loss"), counts);
  }
  void step_end(const Counts& counts = {}) { end_step(std::nullopt, counts); }

  /// What is written here joins the next train record, or else the summary.
  [[nodiscard]] Logs& logs() { return logs_; }
  /// Makes a train record now; within a step or a hook, when the step ends.
  void log();
  /// Publishes an eval record with these keys. A rate covers the evaluation time booked since the last one.
  void log_evaluation(Logs logs);
  /// Makes each mean, sum, maximum and rate in `logs` that of all ranks. Records get this by themselves.
  void combine(Logs& logs);
  /// Reports a checkpoint. For one that is still being written, ctx.checkpoint() first calls `wait_until_complete`.
  void saved(const std::filesystem::path& checkpoint, std::function<void()> wait_until_complete = {});

  [[nodiscard]] const TrainingArguments& args() const { return args_; }
  [[nodiscard]] const State& state() const { return state_; }
  [[nodiscard]] bool should_stop() const;
  /// These two stay true until the loop has acted, or has seen them and begun another step.
  [[nodiscard]] bool should_evaluate() const { return evaluation_seen_ = decided_->should_evaluate; }
  [[nodiscard]] bool should_save() const { return save_seen_ = decided_->should_save; }
  /// Whether it is stopping only to be resumed, as after a signal.
  [[nodiscard]] bool is_killed() const { return decided_->should_stop && decided_->killed; }

  /// For a loop that knows better than the arguments: the steps that it plans in all, and its fraction of epochs done.
  void plan_steps(std::int64_t total) { state_.max_steps = total; }
  void set_epoch(double epoch) { next_epoch_ = epoch; }

  /// Books a scope to a Phase, a StepPart or a named kind of useful work.
  template <class Account>
  TimeScope time(const Account& account) {
    return context_.time(account);
  }

  /// What hooks get, for code in the loop that wants the same.
  [[nodiscard]] Context& context() { return context_; }
  /// The same for an evaluation, whose writes go to its own logs.
  [[nodiscard]] Context evaluation_context(Logs& logs) { return make_context(logs, RecordKind::eval); }

  /// The figures so far, also after an exception.
  [[nodiscard]] TrainOutput output() const;

  /// Totals, ledger, open window, pending requests and the callbacks' state, as versioned JSON. Call it between steps.
  /// A resume drops the records made after it, so evaluate first.
  [[nodiscard]] nlohmann::json save_state() const;
  /// Before begin(): continues the run that saved this state. With several ranks, each saves and loads its own; or else
  /// each loads an array of them all, and there may then be another number of ranks.
  /// The checkpoint that held it, if given, is counted, and is ctx.checkpoint() in on_train_begin.
  void load_state(const nlohmann::json& state, const std::filesystem::path& checkpoint = {});
  /// Between epoch_begin() and epoch_end(), also of the run that saved the loaded state.
  [[nodiscard]] bool is_inside_epoch() const { return epoch_.open; }

  /// Gives a function, for any thread, that waits until the records made by now are in the local trackers' files, and
  /// metrics.jsonl is on the disk. Call that before a checkpoint is marked complete. It never waits for a server, nor
  /// long for a tracker that is failing or stuck.
  [[nodiscard]] std::function<void()> records_barrier() const { return services_.publisher->barrier(); }
  /// Keeps other runs out of output_dir until this one is over, or throws an InputError if one is there. begin() does
  /// it too; call it earlier to read checkpoints.
  void lock_output_dir();

 private:
  enum class Stage : std::uint8_t { unbegun, between_steps, in_step, over };
  using Hook = detail::Hook;
  struct Listener {
    Callback* callback;
    detail::Account account;
  };

  Context make_context(Logs& logs, RecordKind kind) {
    return {args_, state_, control_, logs, kind, services_, attachments()};
  }
  [[nodiscard]] detail::Timeline& timeline() const { return *services_.timeline; }
  [[nodiscard]] std::optional<double> logged_epoch() const {
    return epoch_.counted ? std::optional{state_.epoch} : std::nullopt;
  }
  /// What this step has still to log, evaluate or save is then the resumed run's.
  [[nodiscard]] bool is_left_to_a_resume() const { return is_killed() && state_saved_at_ == state_.global_step; }
  [[nodiscard]] bool writes_files() const { return !args_.output_dir.empty() && context_.group.rank() == 0; }

  void require(Stage stage, std::string_view call) const {
    if (stage_ != stage || in_hook_) refuse(stage, call);
  }
  [[noreturn]] void refuse(Stage needed, std::string_view call) const;
  template <class Action>
  void failing_on_error(const Action& action);
  [[nodiscard]] const std::vector<Listener>& listeners_of(Hook hook) const {
    return listeners_.at(static_cast<std::size_t>(hook));
  }
  void gather_listeners();
  void fire(Hook hook);
  void fire_on_record(Hook hook, RecordKind kind, Logs& logs);
  void load_callback_states();
  void claim_output_dir();
  void continue_earlier_attempt();
  void release();
  void open_trackers();
  void add_micro_batch(std::optional<detail::Scalar> loss, const Counts& counts);
  void end_substep(std::optional<detail::Scalar> loss, const Counts& counts);
  void end_step(std::optional<detail::Scalar> loss, const Counts& counts);
  void advance_epoch();
  bool request_what_is_due(IntervalStrategy moment);
  void log_window();
  void note_step_totals();
  void agree();
  void decide_after_hooks(bool record_is_due);
  void gather_from_ranks(RecordKind kind);
  void take_first_ranks_figures(TrainOutput& summary);
  [[nodiscard]] detail::RankTime rank_time() const;
  [[nodiscard]] TrainOutput summarize(const TimeLedger& time, const SecondsByName& step_parts) const;
  [[nodiscard]] TrainOutput totals() const;
  [[nodiscard]] TrainOutput figures() const;
  void close(TrainOutput figures, RunStatus status);

  TrainingArguments args_;
  detail::RunServices services_;
  State state_;
  Control control_;
  Control agreed_;                // With several ranks: what any of them had asked for when they last met.
  Control* decided_ = &control_;  // What the loop is to act on.
  Logs logs_;
  Context context_ = make_context(logs_, RecordKind::train);

  Stage stage_ = Stage::unbegun;
  bool in_hook_ = false;
  bool making_record_ = false;
  mutable bool evaluation_seen_ = false;
  mutable bool save_seen_ = false;
  std::array<std::vector<Listener>, detail::hook_members.size()> listeners_;
  mutable detail::StepTallies tallies_;
  std::unique_ptr<detail::Ranks> ranks_;  // Null in a group of one.
  bool warned_of_empty_step_ = false;
  detail::EpochPosition epoch_;
  std::optional<double> next_epoch_;
  double window_start_ = 0;      // The working time at the last train record.
  double evaluation_start_ = 0;  // The evaluation time at the last eval record.
  double last_save_ = 0;         // On the environment's clock.
  detail::FileLock output_lock_;
  ResumePoint records_of_step_{.train_records = 0, .eval_records = 0};
  mutable std::optional<std::int64_t> state_saved_at_;
  std::optional<double> lost_time_ = 0.0;  // Absent after a resume with no records to tell it from.
  std::vector<std::pair<std::string, nlohmann::json>> callback_states_;
  RunInfo info_;
  TrainOutput final_figures_;  // Without the history, which the publisher keeps.
};

}  // namespace torchtally

// The members, by what they are about.
#include "torchtally/core/run_lifetime.ipp"
#include "torchtally/core/run_ranks.ipp"
#include "torchtally/core/run_resume.ipp"
#include "torchtally/core/run_steps.ipp"
