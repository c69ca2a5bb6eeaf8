#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "torchtally/core/diagnosis.hpp"
#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/machine.hpp"
#include "torchtally/detail/run/figures.hpp"
#include "torchtally/detail/run/parts.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/detail/support/stderr_queue.hpp"

namespace torchtally::detail {

/// A run's outlets, from opening its trackers to the TrainOutput that it leaves, however it ends.
class Outcome {
 public:
  explicit Outcome(RunParts& parts) : parts_(&parts) {}

  /// Does nothing the second time.
  void open_trackers() {
    if (is_open_) return;
    is_open_ = true;
    const Group& group = *parts_->environment.group;
    const auto machine = [&] { return describe_machine(*parts_->environment.device, group.size()); };
    const auto trackers = group.rank() == 0 ? parts_->registered->trackers : std::vector<std::shared_ptr<Tracker>>{};
    parts_->feed->publisher().open(parts_->folder.open(trackers, machine, parts_->state.max_steps));
  }

  /// A Run may be handed from thread to thread.
  void note_training_thread() { training_thread_.store(std::this_thread::get_id(), std::memory_order_relaxed); }

  /// Now and then, leaves the totals where other threads and processes can read them.
  void note_progress(double runtime) {
    if (runtime < progress_due_) return;
    constexpr double longest_interval = 5;
    progress_due_ = runtime + std::min(runtime / 10, longest_interval);
    StderrQueue::of_process().send();
    TrainOutput totals = totals_of(*parts_);
    parts_->folder.note_figures(totals, parts_->state.max_steps);
    keep_as_recent(std::move(totals));
  }

  /// Closes the trackers, writes train_output.json, and lets go of the folder.
  void close(TrainOutput summary, RunStatus status) {
    final_ = std::move(summary);
    final_->status = status;
    final_->profile = parts_->step_insight.profile;
    name_checkpoints_in(*final_);
    keep_as_recent(*final_);
    final_->trackers = parts_->feed->publisher().close(status, parts_->args.tracker_close_timeout);
    // The records, the file, the report and the caller's copy take turns in memory, so that the peak is one of them.
    constexpr std::int64_t large = std::int64_t{4} << 20U;
    const bool history_is_large = parts_->feed->publisher().history_bytes() >= large;
    const auto end_turn = [&] {
      if (history_is_large) platform::return_free_memory();
    };
    parts_->feed->publisher().pack_history();
    end_turn();
    write_output();
    end_turn();
    release();
    end_turn();
  }

  /// Whatever else goes wrong here becomes a warning, as `error` is the one to report.
  void close_as_failed(const std::exception_ptr& error) {
    parts_->current_checkpoint = {};
    attempt("reading the clock", [&] { parts_->timeline->stop(); });
    parts_->hooks.fire_exception(parts_->context, error, *parts_->warnings);
    TrainOutput last = summary_of(*parts_, parts_->timeline->ledger(), parts_->timeline->step_parts());
    attempt("reading the last figures", [&] { last = settled_figures_of(*parts_); });
    attempt("closing", [&] {
      parts_->contention.write(last.metrics);
      last.stop_reason = "exception: " + message_of(error);
      open_trackers();
      parts_->tell(&RunCompanion::after_failure);
      close(std::move(last), RunStatus::failed);
    });
    release();
  }

  /// For a Run that is being destroyed. It calls no hook, and touches neither the clock nor the device.
  void abandon() noexcept {
    parts_->timeline->abandon();
    try {
      parts_->feed->publisher().close(RunStatus::failed, parts_->args.tracker_close_timeout);
    } catch (...) {
      parts_->warn("[Run] cannot close the trackers: " + message_of(std::current_exception()));
    }
    release();
    parts_->warnings->drop_sink();
  }

  [[nodiscard]] TrainOutput figures() const {
    const bool is_beside = is_beside_training();
    TrainOutput result = is_beside ? recent() : final_ ? *final_ : settled_figures_of(*parts_);
    // A write in the background may have ended since, and deleted an older checkpoint.
    if (!is_beside && result.status == RunStatus::failed) name_checkpoints_in(result);
    result.model_load_time = result.metrics.number("model_load_time");
    return result;
  }

  [[nodiscard]] TrainOutput output() const {
    try {
      TrainOutput result = figures();
      result.log_history = parts_->feed->publisher().history();
      result.warnings = parts_->warnings->all();
      return result;
    } catch (const std::bad_alloc&) {
      return output_without_history();
    }
  }

 private:
  void name_checkpoints_in(TrainOutput& output) const {
    parts_->checkpoint_paths.name_in(output, parts_->branch_to_search());
  }

  /// For when memory has run out.
  [[nodiscard]] TrainOutput output_without_history() const {
    parts_->warn("[Run] there was no memory for a copy of the history, so log_history was left empty");
    TrainOutput result = figures();
    result.warnings = parts_->warnings->all();
    return result;
  }

  void write_output() {
    try {
      diagnose_and_write(output());
    } catch (const std::bad_alloc&) {
      diagnose_and_write(output_without_history());
    }
  }

  void diagnose_and_write(TrainOutput whole) {
    whole.findings = diagnose(whole);
    final_->findings = whole.findings;
    parts_->folder.write_output(whole);
  }

  /// Whether the caller is a warning sink or a filter on another thread, which must keep off what training changes.
  [[nodiscard]] bool is_beside_training() const {
    if (std::this_thread::get_id() == training_thread_.load(std::memory_order_relaxed)) return false;
    return parts_->warnings->is_inside_the_sink() || parts_->feed->publisher().is_delivering();
  }

  void keep_as_recent(TrainOutput figures) {
    const std::scoped_lock lock{recent_mutex_};
    recent_ = std::move(figures);
  }

  [[nodiscard]] TrainOutput recent() const {
    const std::scoped_lock lock{recent_mutex_};
    return recent_;
  }

  template <class Action>
  void attempt(std::string_view what, const Action& action) {
    try {
      action();
    } catch (...) {
      parts_->warn(fmt::format("[Run] {} failed too: {}", what, message_of(std::current_exception())));
    }
  }

  void release() {
    parts_->folder.release();
    parts_->watchers.clear();
    while (!parts_->held.empty()) parts_->held.pop_back();
    StderrQueue::of_process().finish();
  }

  RunParts* parts_;
  bool is_open_ = false;
  std::optional<TrainOutput> final_;  // Without the history, which the publisher keeps.
  std::atomic<std::thread::id> training_thread_ = std::this_thread::get_id();
  double progress_due_ = 0;
  mutable std::mutex recent_mutex_;
  TrainOutput recent_;
};

}  // namespace torchtally::detail
