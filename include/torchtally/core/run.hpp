#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "torchtally/core/diagnosis.hpp"
#include "torchtally/core/run_setup.hpp"
#include "torchtally/core/train_output.hpp"

namespace torchtally {

/// Watches a training loop of your own.
///
///     run.begin();
///     for (auto& batch : loader) {
///       run.step_begin();
///       run.step_end(my_update(batch), {.samples = 8});
///     }
///     TrainOutput output = run.end();
///
/// The other calls are optional. A step is one optimizer update. Use a Run from one thread at a time. A call that is
/// out of order, or that moves the run on from inside a hook, throws a std::logic_error that says what to do.
///
/// If a hook throws, the run fails as it does by fail(), and the exception goes on to your loop.
///
/// With several ranks, each rank has a Run and makes the same calls on it, except for substep_end(), time() and logs().
class Run : public RunSetup {
 public:
  /// Throws an InputError for an impossible argument. The output folder is not touched yet.
  explicit Run(TrainingArguments args = {}, const Environment& environment = {});
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  /// A Run that is destroyed before end() calls no hook. It flushes its trackers and marks them failed.
  ~Run();

  /// Takes the output folder, starts the clock and fires on_train_begin. Throws an InputError if the folder holds
  /// another run.
  void begin();
  /// Logs the steps that are not yet logged, makes the summary and closes the trackers. A step that was begun and not
  /// ended does not count. On a run that is already over, it only gives output().
  TrainOutput end();
  /// Ends the run as failed: it fires on_exception, flushes the trackers and marks them failed. No hook fires after
  /// that, even if a hook made this call. Before begin(), it only unlocks the folder and tells the other ranks. It does
  /// nothing once the run is over.
  void fail(const std::exception_ptr& error = std::current_exception()) noexcept;

  /// Begins an epoch, and fires on_epoch_begin. A run that was resumed inside an epoch goes on with that epoch.
  void epoch_begin();
  /// Ends an epoch, fires on_epoch_end, and asks for what is due by epochs.
  void epoch_end();

  /// Begins a step. The time since the last step counts as waiting for data, unless it was booked with time().
  void step_begin();
  /// Ends a micro-batch that is not the step's last. `loss` is the micro-batch's mean, as a number or a tensor. Throws
  /// an InputError for a count that is negative, or that the run's total has no room for.
  template <ScalarLike Loss>
  void substep_end(const Loss& loss, const Counts& counts = {}) {
    end_substep(detail::to_scalar(loss, "the loss"), counts);
  }
  /// Ends a micro-batch that has no loss, and that is not the step's last.
  void substep_end(const Counts& counts = {});
  /// Fires on_pre_optimizer_step. Call it after clipping.
  void pre_optimizer_step();
  /// Whether any callback overrides on_pre_optimizer_step. If none does, the optimizer's kernel may do the clipping.
  [[nodiscard]] bool has_pre_optimizer_hooks() const;
  /// Fires on_optimizer_step. Call it after the weights have changed.
  void optimizer_step();
  /// Ends the step, with the loss and counts of its last micro-batch. It makes a train record if one is due.
  template <ScalarLike Loss>
  void step_end(const Loss& loss, const Counts& counts = {}) {
    end_step(detail::to_scalar(loss, "the loss"), counts);
  }
  /// Ends a step that has no single loss.
  void step_end(const Counts& counts = {});

  /// The logs for your loop to write to. A write joins the next train record, or the summary if no train record
  /// follows.
  [[nodiscard]] Logs& logs();
  /// Makes a train record at once. Inside a step or a hook, it asks for one at the end of the step.
  void log();
  /// Publishes an eval record with these keys. A rate covers the evaluation time booked since the last eval record.
  void log_evaluation(Logs logs);
  /// Combines each mean, sum, maximum and rate in `logs` over all ranks. A record needs no such call.
  void combine(Logs& logs);
  /// Reports a checkpoint, and fires on_save. If the checkpoint is still being written, give `wait_until_complete`,
  /// which ctx.checkpoint() calls first.
  ///
  /// If save_state() was called at this step, the run assumes that the checkpoint holds that state. If the run is then
  /// interrupted at this step, the resumed run logs the steps that have no record yet.
  void saved(const std::filesystem::path& checkpoint, std::function<void()> wait_until_complete = {});

  /// The run's settings.
  [[nodiscard]] const TrainingArguments& args() const;
  /// How far the run has got.
  [[nodiscard]] const State& state() const;
  /// True once a callback has asked to stop, max_steps is reached, or the run has failed. Your loop must count epochs
  /// itself.
  [[nodiscard]] bool should_stop() const;
  /// Whether an evaluation is due. It stays due until you call log_evaluation(). If you have asked here and do not
  /// evaluate, the request lapses with the next step.
  [[nodiscard]] bool should_evaluate() const;
  /// Whether a checkpoint is due. It stays due until you call saved(). If you have asked here and do not save, the
  /// request lapses with the next step.
  [[nodiscard]] bool should_save() const;
  /// Whether the run is being interrupted, as after a signal, so that a resume will go on with it.
  [[nodiscard]] bool is_killed() const;

  /// Tells callbacks how many steps the loop plans in all. It does not stop the run. `total` must not be negative.
  /// Arguments such as warmup_ratio are fractions of this total; if you use them, call this before begin().
  void plan_steps(std::int64_t total);
  /// Tells callbacks how many epochs will be done after the next step or epoch_end(), such as 1.25. It must be finite
  /// and at least 0.
  void set_epoch(double epoch);

  /// Books the time until the scope ends to a phase.
  TimeScope time(Phase phase);
  /// Books the time until the scope ends to a step part.
  TimeScope time(StepPart part);
  /// Books the time until the scope ends as working time, under a name of your own.
  TimeScope time(std::string_view work);

  /// The Context that hooks get, for use in the loop itself.
  [[nodiscard]] Context& context();
  /// A Context for the code of an evaluation. What is written through it goes to `logs`.
  [[nodiscard]] Context evaluation_context(Logs& logs);

  /// All that the run has so far, also after it has failed. It copies the whole history, so call figures() in a loop.
  [[nodiscard]] TrainOutput output() const;
  /// As output(), but without log_history and warnings, so its cost does not grow with the run. Callbacks add their
  /// keys to the summary only when the run ends. On an accelerator, this waits for the device.
  [[nodiscard]] TrainOutput figures() const;

  /// The totals, times, unlogged steps, pending requests and callbacks' states, as versioned JSON. Call it between
  /// steps. A resume drops the records that were made after this call, so evaluate first.
  [[nodiscard]] nlohmann::json save_state() const;
  /// Continues the run that saved this state. Call it before begin().
  ///
  /// With several ranks, each rank loads its own state. If the number of ranks may have changed, each rank loads an
  /// array of all ranks' states instead.
  ///
  /// `checkpoint` is the folder that held the state. If it is given, it counts among the run's checkpoints, and
  /// ctx.checkpoint() gives it in on_train_begin.
  void load_state(const nlohmann::json& state, const std::filesystem::path& checkpoint = {});
  /// Whether the run is between epoch_begin() and epoch_end(), or was when the loaded state was saved.
  [[nodiscard]] bool is_inside_epoch() const;

  /// Gives a function that waits until the records made so far are in the local trackers' files, and metrics.jsonl is
  /// on the disk. Call that function, on any thread, before you mark a checkpoint complete. The function never waits
  /// for a server, and gives up after 5 seconds on a tracker that is stuck.
  [[nodiscard]] std::function<void()> records_barrier() const;
  /// Keeps other runs out of output_dir until this run is over. Throws an InputError if another run is using the
  /// folder. begin() does this too; call it earlier to read checkpoints safely.
  void lock_output_dir();

 private:
  void end_substep(std::optional<detail::Scalar> loss, const Counts& counts);
  void end_step(std::optional<detail::Scalar> loss, const Counts& counts);

  std::unique_ptr<detail::Engine> engine_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/run.ipp"
#endif
