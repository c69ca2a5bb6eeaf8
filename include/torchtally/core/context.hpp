#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/environment.hpp"
#include "torchtally/core/state.hpp"
#include "torchtally/core/system_feed.hpp"
#include "torchtally/detail/face/attachments.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/ranks/rank_figures.hpp"
#include "torchtally/detail/support/environment.hpp"
#include "torchtally/detail/time/timeline.hpp"

namespace torchtally {

class Context;
class Run;

namespace detail {

/// The parts of a Run that its callbacks reach, through Context.
struct RunServices {
  explicit RunServices(Environment given) : environment(with_defaults(std::move(given))) {}

  Environment environment;
  std::shared_ptr<Warnings> warnings = std::make_shared<Warnings>(environment.warn);
  std::shared_ptr<Timeline> timeline = std::make_shared<Timeline>(environment, warnings);
  std::shared_ptr<Publisher> publisher = std::make_shared<Publisher>();
  std::shared_ptr<SystemFeed> system_feed = std::make_shared<SystemFeed>(publisher, warnings, timeline->pulse());
  std::shared_ptr<std::vector<std::shared_ptr<void>>> held = std::make_shared<std::vector<std::shared_ptr<void>>>();
  std::shared_ptr<JobFlops> job_flops = std::make_shared<JobFlops>();
};

/// For the library's own callbacks.
inline const RunServices& services_of(const Context& ctx);

}  // namespace detail

/// What every hook gets. Only the library makes one, and it must not be kept past the hook.
class Context {
 public:
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const TrainingArguments& args;
  const State& state;
  Control& control;
  /// In on_log, on_evaluate and on_train_end, the record being made. Elsewhere, writes join the next train record, or
  /// else the summary.
  Logs& logs;
  Device& device;
  Group& group;
  /// The kind of record that writes to `logs` are meant for.
  RecordKind record_kind = RecordKind::train;

  /// The checkpoint's folder, in on_save and in a resumed run's on_train_begin; else empty. Waits for a write that goes
  /// on in the background, and throws its error.
  [[nodiscard]] std::filesystem::path checkpoint() const {
    if (wait_for_checkpoint_) {
      const TimeScope scope = time(Phase::checkpoint);
      wait_for_checkpoint_();
    }
    return checkpoint_;
  }

  /// Up to date while a record is made. Between records, an accelerator's times lag behind.
  [[nodiscard]] TimeLedger ledger() const { return services_->timeline->ledger(); }
  /// As ledger(), and absent until this process's first step has ended.
  [[nodiscard]] std::optional<SteadyTimes> steady_times() const { return services_->timeline->steady_times(); }

  /// Seconds on the run's clock, from no particular start. It never waits for the device.
  [[nodiscard]] double now() const { return services_->environment.clock(); }

  /// Keeps an object alive until the run is over and its trackers are closed, however it ends. A Run that is destroyed
  /// calls no hook, so this is the way to undo something for certain.
  void hold_until_over(std::shared_ptr<void> object) const { services_->held->push_back(std::move(object)); }

  /// Books a scope to a Phase, a StepPart or a named kind of useful work.
  template <class Account>
  TimeScope time(const Account& account) const {
    return {services_->timeline, services_->timeline->accounts().of(account)};
  }

  /// An attached object, such as the model or the optimizer. Null if there is none of this type.
  template <class T>
  [[nodiscard]] T* find() const {
    return attachments_->find<T>();
  }
  template <class T>
  [[nodiscard]] T& get() const {
    if (T* found = find<T>()) return *found;
    detail::fail<std::logic_error>("Context", "no {} is attached; call attach() on the Run or the Trainer first",
                                   detail::type_name(typeid(T)));
  }

  /// Each distinct message reaches stderr, and TrainOutput::warnings, once.
  void warn(const std::string& message) const { services_->warnings->add(message); }

  /// A counter that runs during each step, but not in hooks or the optimizer, for as long as you hold it. Null where
  /// the device cannot count.
  [[nodiscard]] std::shared_ptr<OperatorCounter> count_operators() const {
    std::shared_ptr<OperatorCounter> counter = device.make_operator_counter();
    if (counter) services_->timeline->steer(counter);
    return counter;
  }

  /// The observer gets every stretch of time from now until the run's times freeze.
  void observe_spans(std::shared_ptr<SpanObserver> observer) const {
    if (observer) services_->timeline->observe(std::move(observer));
  }

  /// Roughly what the history takes of this process's memory.
  [[nodiscard]] std::int64_t history_bytes() const { return services_->publisher->history_bytes(); }

  [[nodiscard]] std::shared_ptr<SystemFeed> system_feed() const { return services_->system_feed; }

  /// Decides what trackers get; metrics.jsonl and the history still get everything. Call it in on_train_begin. The
  /// filter runs on the thread that publishes, one record at a time.
  /// A Monitor also gives its flags, for `torchtally sync`.
  void filter_tracked_records(RecordFilter filter, const nlohmann::json& monitor = nullptr) const {
    services_->publisher->add_filter(std::move(filter), monitor);
  }
  /// Keeps every tracker out of this run. Call it in on_train_begin.
  void mute_trackers() const { services_->publisher->mute(); }

 private:
  friend class Run;
  friend const detail::RunServices& detail::services_of(const Context& ctx);
  Context(const TrainingArguments& arguments, const State& run_state, Control& run_control, Logs& target,
          RecordKind kind, const detail::RunServices& services, const detail::Attachments& attachments)
      : args(arguments),
        state(run_state),
        control(run_control),
        logs(target),
        device(*services.environment.device),
        group(*services.environment.group),
        record_kind(kind),
        services_(&services),
        attachments_(&attachments) {}

  const detail::RunServices* services_;
  const detail::Attachments* attachments_;
  std::filesystem::path checkpoint_;
  std::function<void()> wait_for_checkpoint_;
};

inline const detail::RunServices& detail::services_of(const Context& ctx) { return *ctx.services_; }

}  // namespace torchtally
