#pragma once

#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/ranks/launch.hpp"
#include "torchtally/detail/run/figures.hpp"
#include "torchtally/detail/run/outcome.hpp"
#include "torchtally/detail/run/parts.hpp"
#include "torchtally/detail/run/resume.hpp"
#include "torchtally/detail/run/stage.hpp"
#include "torchtally/detail/support/tf32.hpp"

namespace torchtally::detail {

/// The order of events in a run. Run documents the calls; the work is done by the parts.
class Engine {
 public:
  Engine(TrainingArguments args, const Environment& environment, Registrations& registered)
      : parts(std::move(args), environment, registered) {
    validate(parts.args);
    if (parts.args.max_steps) parts.plan_steps(*parts.args.max_steps);
    if (const std::string problem = environment.group ? "" : unjoined_job(); !problem.empty())
      parts.warn("[Run] " + problem);
  }

  RunParts parts;
  Outcome outcome{parts};

  void lock_output_dir() {
    if (stage_ == Stage::unbegun) parts.folder.lock();
  }

  void begin() {
    require(Stage::unbegun, "begin");
    advance([this] {
      parts.check_the_plan();
      tf32_ = apply_tf32(parts.context);
      parts.hooks.load_states(*parts.warnings);
      parts.tell(&RunCompanion::before_begin);
      parts.folder.lock();
      parts.peers->meet(parts.args);
      parts.folder.claim([this](const Record& record) { parts.feed->publisher().restore(record); });
      parts.peers->agree();  // So the ranks start their clocks together.
    });
    parts.registered->sealed = true;
    ThreadNotes::of_this_thread().run = parts.flops;
    DataPathWatch::pass_over();
    AttentionShapes::pass_over();
    parts.hooks.start();
    parts.contention.start();
    parts.timeline->start(step());
    parts.steady.start(parts.window.tallies.run.counts);
    parts.requests.restart_save_timer();
    parts.feed->start(parts.ledger().total(), step());
    parts.folder.start(parts.registered->metadata, parts.ledger().total());
    stage_ = Stage::between_steps;
    advance([this] {
      const TimeScope scope = parts.time(Phase::other);
      const bool record_was_due = parts.state.resumed && parts.requests.own().should_log;
      if (parts.args.eval_on_start && !parts.state.resumed) parts.requests.own().should_evaluate = true;
      fire(Hook::train_begin);
      parts.current_checkpoint = {};
      parts.tell(&RunCompanion::after_begin);
      if (parts.state.resumed) parts.peers->agree();  // No rank has refused the resume, so the folder may change.
      outcome.open_trackers();                        // After the hook, in which a callback may filter or mute them.
      if (record_was_due) log_window();
      parts.peers->agree();
    });
  }

  void epoch_begin() {
    require(Stage::between_steps, "epoch_begin");
    if (!parts.epochs.begin()) return;
    parts.state.epoch = parts.epochs.value();
    advance([this] { fire(Hook::epoch_begin); });
  }

  void epoch_end() {
    require(Stage::between_steps, "epoch_end");
    parts.epochs.end(parts.requests.should_stop(step()));
    parts.state.epoch = parts.epochs.value();
    advance([this] {
      const bool record_is_due =
          !parts.requests.is_left_to_a_resume(step()) && request_what_is_due(IntervalStrategy::epoch);
      fire(Hook::epoch_end);
      decide(record_is_due);
    });
  }

  void step_begin() {
    require(Stage::between_steps, "step_begin");
    stage_ = Stage::in_step;
    advance([this] {
      // The Trainer has a scope around all that it queues.
      parts.timeline->begin_step(parts.step_insight.is_the_trainers ? DeviceUse::none : DeviceUse::any);
      parts.data_path.begin_step();
      parts.epochs.begin_step();
      parts.requests.begin_step();
      parts.window.tallies.begin_step();
      fire(Hook::step_begin);
      parts.watchers.begin_step(parts.context);
    });
  }

  void substep_end(std::optional<Scalar> loss, const Counts& counts) {
    require(Stage::in_step, "substep_end");
    parts.window.tallies.add_micro_batch(std::move(loss), counts);
    advance([&] {
      note_micro_batch(counts);
      fire(Hook::substep_end);
    });
  }

  void fire_in_step(Hook hook, std::string_view call) {
    require(Stage::in_step, call);
    advance([&] { fire(hook); });
  }

  void step_end(std::optional<Scalar> loss, const Counts& counts) {
    require(Stage::in_step, "step_end");
    parts.window.tallies.add_micro_batch(std::move(loss), counts);
    stage_ = Stage::between_steps;
    advance([&] {
      note_micro_batch(counts);
      parts.watchers.end_step(parts.context);
      parts.timeline->end_step();
      stop_if_failed();
      parts.attention_shapes.end_step();
      warn_of_captured_tensors();
      parts.peers->end_step();
      parts.window.forget_records_of_step();
      parts.epochs.end_step();
      parts.state.global_step = parts.window.tallies.run.steps;
      parts.state.epoch = parts.epochs.value();
      parts.state.loss_ = parts.window.tallies.step_loss();
      parts.feed->set_step(step());
      note_totals();
      const bool record_is_due = request_what_is_due(IntervalStrategy::steps);
      fire(Hook::step_end);
      decide(record_is_due);
      parts.steady.add_step(parts.window.tallies.run.counts);
      parts.contention.after_step();
    });
  }

  void log() {
    if (stage_ == Stage::in_step || (is_advancing_ && stage_ != Stage::over)) {
      parts.requests.own().should_log = true;
      return;
    }
    require(Stage::between_steps, "log");
    advance([this] { log_window(); });
  }

  void log_evaluation(Logs logs) {
    require(stage_ == Stage::in_step ? Stage::in_step : Stage::between_steps, "log_evaluation");
    advance([&] {
      const TimeScope scope = parts.time(Phase::callbacks);
      parts.requests.clear_evaluation();
      DataPathWatch::pass_over();
      parts.peers->combine_evaluation(logs);
      parts.timeline->settle();
      Draft draft = parts.window.evaluation(std::move(logs), parts.ledger());
      fire_on_record(Hook::evaluate, draft);
      parts.feed->publisher().publish(draft.record);
      if (stage_ == Stage::between_steps) parts.peers->agree();
    });
  }

  void saved(const std::filesystem::path& checkpoint, std::function<void()> wait_until_complete) {
    require(Stage::between_steps, "saved");
    parts.requests.clear_save();
    parts.folder.note_save(step());
    ++parts.state.checkpoints;
    parts.state.last_checkpoint_step = step();
    parts.checkpoint_paths.add(checkpoint, step());
    parts.current_checkpoint = {checkpoint, std::move(wait_until_complete)};
    advance([this] {
      fire(Hook::save);
      const TimeScope scope = parts.time(Phase::checkpoint);
      parts.peers->agree();
    });
    parts.current_checkpoint = {};
    parts.requests.note_checkpoint(step());
    parts.requests.restart_save_timer();
  }

  nlohmann::json save_state() {
    if (stage_ == Stage::in_step) require(Stage::between_steps, "save_state");
    if (parts.window.holds_a_record && parts.context.record_kind != RecordKind::summary) {
      detail::fail<std::logic_error>("Run",
                                     "save_state() cannot be called while a record is made: set should_save instead");
    }
    parts.requests.note_state_taken(step());
    return state_of(parts);
  }

  void load_state(const nlohmann::json& state, const std::filesystem::path& checkpoint) {
    require(Stage::unbegun, "load_state");
    restore(parts, state, checkpoint);
    warned_of_empty_step_ = parts.window.tallies.run.empty_steps > 0;
  }

  void end() {
    if (stage_ == Stage::over) return;
    if (stage_ == Stage::in_step && !is_advancing_) stage_ = Stage::between_steps;  // That step does not count.
    require(Stage::between_steps, "end");
    advance([this] {
      parts.timeline->abandon_step();
      parts.tell(&RunCompanion::before_end);
      const bool logs_the_rest = parts.window.has_steps() && parts.args.logging_strategy != IntervalStrategy::no;
      if (logs_the_rest && !parts.requests.is_left_to_a_resume(step())) parts.requests.own().should_log = true;
      parts.peers->agree();
      if (parts.requests.own().should_log) log_window();
      parts.timeline->stop();
      TrainOutput summary = make_summary();
      parts.feed->publisher().publish({RecordKind::summary, step(), summary.train_runtime, summary.metrics});
      stop_if_failed();
      stage_ = Stage::over;
      tf32_.reset();
      outcome.close(std::move(summary), parts.requests.is_killed() ? RunStatus::killed : RunStatus::finished);
    });
  }

  void fail(const std::exception_ptr& error) noexcept {
    tf32_.reset();
    if (stage_ == Stage::over) return;
    parts.environment.group->unblock();  // First, as closing waits for the device.
    if (stage_ == Stage::unbegun) {
      parts.folder.release();
    } else {
      stage_ = Stage::over;
      parts.folder.withdraw();
      outcome.close_as_failed(error);
    }
    parts.environment.group->abandon(message_of(error));  // Last, as a launcher kills all ranks once one has exited.
  }

  void abandon() noexcept {
    if (stage_ != Stage::unbegun && stage_ != Stage::over)
      parts.environment.group->abandon("its Run was destroyed before end()");
    outcome.abandon();
  }

 private:
  /// Unwinds the call during which a hook or another function of the user's has called fail().
  struct FailedMeanwhile : std::exception {};

  [[nodiscard]] std::int64_t step() const { return parts.state.global_step; }

  void require(Stage needed, std::string_view call) const {
    if (stage_ != needed || is_advancing_) refuse_call(call, needed, stage_, is_advancing_);
  }

  /// Any error in `events` fails the run, and goes on to the loop. No function of a user's can nest another such call.
  template <class Events>
  void advance(const Events& events) {
    outcome.note_training_thread();
    is_advancing_ = true;
    try {
      events();
    } catch (const FailedMeanwhile&) {  // NOLINT(bugprone-empty-catch): the run is closed already.
    } catch (...) {
      is_advancing_ = false;
      fail(std::current_exception());
      throw;
    }
    is_advancing_ = false;
  }

  void stop_if_failed() const {
    if (parts.hooks.has_failed()) throw FailedMeanwhile{};
  }

  void fire(Hook hook) {
    parts.hooks.fire(hook, parts.context);
    stop_if_failed();
  }

  /// For the length of the hook, ctx.logs holds `logs`.
  void fire_on_record(Hook hook, RecordKind kind, Logs& logs) {
    const auto trade_places = [&](RecordKind next) {
      parts.window.trade_logs_with(logs);
      parts.context.record_kind = next;
    };
    trade_places(kind);
    try {
      fire(hook);
    } catch (...) {
      trade_places(RecordKind::train);
      throw;
    }
    trade_places(RecordKind::train);
  }

  void fire_on_record(Hook hook, Draft& draft) {
    fire_on_record(hook, draft.record.kind, draft.record.logs);
    draft.resolve();
  }

  void note_micro_batch(const Counts& counts) {
    if (counts.tokens && counts.tokens_with_padding && *counts.tokens > *counts.tokens_with_padding) {
      parts.warn("[Run] a micro-batch has more tokens than tokens_with_padding, and is left out of padding_fraction");
    }
    parts.state.micro_batch_counts = counts;
    parts.state.counts = parts.window.tallies.step().counts;
    parts.watchers.end_micro_batch(parts.context);
  }

  void warn_of_captured_tensors() {
    bool& was_given_one = ThreadNotes::of_this_thread().logged_in_a_capture;
    if (!was_given_one) return;
    was_given_one = false;
    parts.warn(
        "[Run] a tensor that was logged during a graph's capture has no value, and is left out; log it after "
        "each replay");
  }

  /// After the totals have grown, by a step or by the other ranks' part in it.
  void note_totals() {
    const Tally& run = parts.window.tallies.run;
    parts.state.num_input_tokens_seen = run.counts.tokens;
    if (run.empty_steps == 0 || warned_of_empty_step_) return;
    warned_of_empty_step_ = true;
    parts.warn(fmt::format(
        "[Run] step {} has no loss tokens or samples; such steps are counted as empty_steps, and stay out of the loss",
        step()));
  }

  bool request_what_is_due(IntervalStrategy moment) {
    return parts.requests.add_what_is_due(moment, step(), parts.window.has_steps());
  }

  void decide(bool record_is_due) {
    parts.peers->agree_after_hooks(record_is_due, [this] { log_window(); });
    note_totals();
    if (parts.requests.own().should_log) log_window();
  }

  void gather(RecordKind kind) {
    parts.peers->gather(kind, [&] {
      Logs written = std::exchange(parts.window.logs, {});
      fire_on_record(Hook::gather, kind, written);
      parts.window.logs = std::move(written);
    });
    note_totals();
  }

  void log_window() {
    if (parts.environment.device->is_capturing()) {  // A wait would ruin the capture, so the record comes later.
      parts.requests.own().should_log = true;
      return;
    }
    const TimeScope scope = parts.time(Phase::callbacks);
    const Logs own = parts.window.aggregates();  // What on_gather adds is a state, and no part of the run's totals.
    gather(RecordKind::train);
    parts.window.keep_for_the_summary(own);
    parts.requests.own().should_log = false;
    parts.timeline->settle();
    parts.watchers.catch_up(parts.context);
    Draft draft = parts.window.close(parts.ledger(), parts.epochs.to_log(), parts.environment.group->size());
    fire_on_record(Hook::log, draft);
    outcome.note_progress(draft.record.time);
    parts.feed->publisher().publish(draft.record);
    stop_if_failed();
  }

  TrainOutput make_summary() {
    TrainOutput summary;
    parts.window.while_it_spans_the_run([&] {
      gather(RecordKind::summary);
      summary = settled_figures_of(parts);
    });
    parts.watchers.catch_up(parts.context);
    parts.contention.write(summary.metrics);
    summary.stop_reason = parts.requests.stop_reason(step());
    fire_on_record(Hook::log, RecordKind::summary, summary.metrics);
    fire_on_record(Hook::train_end, RecordKind::summary, summary.metrics);
    LogsAccess::resolve(summary.metrics, summary.time.working());
    parts.peers->share_summary(summary, std::bind_front(summary_of, std::cref(parts)));
    return summary;
  }

  Stage stage_ = Stage::unbegun;
  std::shared_ptr<void> tf32_;
  bool is_advancing_ = false;
  bool warned_of_empty_step_ = false;
};

}  // namespace torchtally::detail
