#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>

#include "torchtally/core/environment.hpp"
#include "torchtally/core/state.hpp"
#include "torchtally/core/system_feed.hpp"
#include "torchtally/core/time_scope.hpp"

namespace torchtally {

class Context;

namespace detail {
class RunServices;
class TensorSink;
struct RunParts;
RunServices& services_of(const Context& ctx);
void gather_into(TensorSink& sink, Context& ctx);
}  // namespace detail

/// What every hook gets. Only the library makes one. Use it on the training thread, and do not keep it past the hook.
class Context {
 public:
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// The run's settings.
  const TrainingArguments& args;
  /// How far the run has got.
  const State& state;
  /// Set its flags to ask the loop to stop, log, evaluate or save.
  Control& control;
  /// In on_log, on_evaluate and on_train_end, this is the record being made. In any other hook, a write joins the next
  /// train record, or the summary if no train record follows.
  Logs& logs;
  /// What the model runs on.
  Device& device;
  /// The ranks that train together.
  Group& group;
  /// The kind of record that a write to `logs` joins.
  RecordKind record_kind = RecordKind::train;

  /// Keeps a copy of `tensor` on the CPU for the function of Trainer::set_metrics(). Call it in an evaluation's step
  /// function; in training it does nothing. The tensors of one name are joined along dimension 0, over all batches and
  /// ranks. Throws an InputError if they differ in another dimension or in type, or take more than max_gathered_bytes.
  void gather(std::string_view name, const at::Tensor& tensor) const;

  /// The checkpoint's folder, in on_save and in a resumed run's on_train_begin. Elsewhere it is empty. If the
  /// checkpoint is being written in the background, this waits for the write, and throws its error.
  [[nodiscard]] std::filesystem::path checkpoint() const;

  /// The times so far. They are up to date while a record is made; between records, an accelerator's times lag behind.
  [[nodiscard]] TimeLedger ledger() const;
  /// The times with the first step set apart. Absent until this process's first step has ended.
  [[nodiscard]] std::optional<SteadyTimes> steady_times() const;
  /// Seconds on the run's clock, from no particular start. It never waits for the device.
  [[nodiscard]] double now() const;
  /// Books the time until the scope ends to a phase.
  TimeScope time(Phase phase) const;
  /// Books the time until the scope ends to a step part.
  TimeScope time(StepPart part) const;
  /// Books the time until the scope ends as working time, under a name of your own.
  TimeScope time(std::string_view work) const;
  /// The observer gets every stretch of time from this call until the run's clock stops.
  void observe_spans(std::shared_ptr<SpanObserver> observer) const;

  /// The object of this type that was attached to the run, such as the model or the optimizer. Null if there is none.
  template <class T>
  [[nodiscard]] T* find() const {
    return static_cast<T*>(attached(typeid(T*), typeid(std::remove_const_t<T>*)));
  }
  /// As find(), but it throws a std::logic_error if there is none.
  template <class T>
  [[nodiscard]] T& get() const {
    if (T* found = find<T>()) return *found;
    fail_as_unattached(typeid(T));
  }

  /// Keeps an object alive until the run is over and its trackers are closed, however the run ends. A Run that is
  /// destroyed calls no hook, so this object's destructor is the one sure place to undo something.
  void hold_until_over(std::shared_ptr<void> object) const;
  /// Sends a message to Environment::warn and TrainOutput::warnings, unless it is a repeat. A run keeps 200 warnings.
  void warn(const std::string& message) const;
  /// Gives a counter of FLOPs, which counts for as long as you hold it. It counts during each step, but not in hooks or
  /// in the optimizer. Null if the device cannot count.
  [[nodiscard]] std::shared_ptr<OperatorCounter> count_operators() const;
  /// Roughly how much of this process's memory the history of records takes.
  [[nodiscard]] std::int64_t history_bytes() const;
  /// Gives the object through which any thread can publish records and warnings. You may keep it past the hook.
  [[nodiscard]] std::shared_ptr<SystemFeed> system_feed() const;

  /// Decides what trackers get; metrics.jsonl and the history still get everything. Call it in on_train_begin. The
  /// filter gets one record at a time, on any thread that publishes records. `monitor` holds a Monitor's flags, which
  /// are stored for `torchtally sync`.
  void filter_tracked_records(RecordFilter filter, const nlohmann::json& monitor = nullptr) const;
  /// Keeps every tracker out of this run. Call it in on_train_begin.
  void mute_trackers() const;

 private:
  friend struct detail::RunParts;
  friend void detail::gather_into(detail::TensorSink& sink, Context& ctx);
  friend detail::RunServices& detail::services_of(const Context& ctx);
  Context(const TrainingArguments& arguments, const State& run_state, Control& run_control, Logs& target,
          RecordKind kind, const Environment& environment, detail::RunServices& services);

  [[nodiscard]] void* attached(const std::type_info& type, const std::type_info& writable_type) const;
  [[noreturn]] static void fail_as_unattached(const std::type_info& type);

  detail::RunServices* services_;
  detail::TensorSink* sink_ = nullptr;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/context.ipp"
#endif
