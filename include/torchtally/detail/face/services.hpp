#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/device.hpp"
#include "torchtally/core/ledger.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/system_feed.hpp"
#include "torchtally/core/time_scope.hpp"
#include "torchtally/detail/face/attachments.hpp"
#include "torchtally/detail/face/device_use.hpp"
#include "torchtally/detail/face/feed_target.hpp"

namespace torchtally::detail {

class Aggregate;
class Branch;
struct JobFlops;
class StepWatcher;
struct StepInsight;

/// A part of the library that has work to do as a Run begins or ends. If a call inside Run::begin() throws, the folder
/// of a resumed run has not changed.
class RunCompanion {
 public:
  virtual ~RunCompanion() = default;

  /// Before the folder is claimed.
  virtual void before_begin() {}
  /// After every on_train_begin.
  virtual void after_begin() {}
  /// First in Run::end().
  virtual void before_end() {}
  /// After on_exception, and before the output is made.
  virtual void after_failure() {}
};

/// Where Context::gather() puts its tensors.
class TensorSink {
 public:
  virtual ~TensorSink() = default;
  virtual void add(std::string_view name, const at::Tensor& tensor) = 0;
};

/// What stands behind a Context, so that a callback's file needs nothing of the engine. Context documents the calls.
class RunServices {
 public:
  virtual ~RunServices() = default;

  virtual std::filesystem::path checkpoint() = 0;
  [[nodiscard]] virtual TimeLedger ledger() const = 0;
  [[nodiscard]] virtual std::optional<SteadyTimes> steady_times() const = 0;
  [[nodiscard]] virtual double now() const = 0;
  virtual void hold_until_over(std::shared_ptr<void> object) = 0;
  virtual TimeScope time(Phase phase) = 0;
  virtual TimeScope time(StepPart part) = 0;
  virtual TimeScope time(std::string_view work) = 0;
  [[nodiscard]] virtual const Attachments& attachments() const = 0;
  virtual void warn(const std::string& message) = 0;
  virtual std::shared_ptr<OperatorCounter> count_operators() = 0;
  virtual void observe_spans(std::shared_ptr<SpanObserver> observer) = 0;
  [[nodiscard]] virtual std::int64_t history_bytes() const = 0;
  [[nodiscard]] virtual std::shared_ptr<SystemFeed> system_feed() const = 0;
  virtual void filter_tracked_records(RecordFilter filter, const nlohmann::json& monitor) = 0;
  virtual void mute_trackers() = 0;

  virtual TimeScope time_part(StepPart part, DeviceUse use) = 0;
  /// Books a scope to a named part of Phase::callbacks.
  virtual TimeScope time_callback(std::string_view name) = 0;
  /// As time_callback(), and the scopes that are opened inside it are booked there too.
  virtual TimeScope time_sealed(std::string_view name) = 0;
  [[nodiscard]] virtual std::shared_ptr<JobFlops> job_flops() const = 0;

  /// The run holds the watcher until it is over.
  virtual void watch_steps(std::shared_ptr<StepWatcher> watcher) = 0;
  virtual StepInsight& insight() = 0;
  /// The phase and the name that time is being booked to. Only the training thread may ask.
  [[nodiscard]] virtual Span current_span() const = 0;
  [[nodiscard]] virtual SecondsByName step_parts() const = 0;
  /// Of this rank's micro-batches in the current step.
  [[nodiscard]] virtual const Aggregate& step_loss() const = 0;

  /// output_dir as an absolute path, which stays the same when the program changes its working folder.
  virtual const std::filesystem::path& output_dir() = 0;
  /// The attempts that led here, with this one once the run has begun.
  [[nodiscard]] virtual const Branch& branch() const = 0;
  [[nodiscard]] virtual bool has_evaluated_this_step() const = 0;
  virtual void add_companion(std::weak_ptr<RunCompanion> companion) = 0;
  /// Says that torchtally's own checkpoints go into the output folder.
  virtual void expect_checkpoints() = 0;
  /// `find` is called once the run is over, for TrainOutput::best_checkpoint.
  virtual void find_best_checkpoint_by(std::function<std::optional<std::filesystem::path>()> find) = 0;
  /// As branch() on the first rank. The others do not learn this attempt's id, so for them it holds every checkpoint.
  [[nodiscard]] virtual Branch branch_to_search() const = 0;
  /// As hold_until_over(), and beyond that for as long as a checkpoint is being written.
  virtual void hold_until_saved(std::shared_ptr<void> object) = 0;
  /// What a write in the background must keep alive: the folder's lock, and what hold_until_saved() was given.
  [[nodiscard]] virtual std::vector<std::shared_ptr<void>> guards_of_a_save() const = 0;
};

/// A warning that says why a run hangs or is ended. It gets through even when the run has had too many warnings.
inline void alert(const SystemFeed& feed, const std::string& message) { FeedTarget::alert_through(feed, message); }

}  // namespace torchtally::detail
