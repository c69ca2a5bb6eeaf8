#pragma once

#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "torchtally/detail/profile/event_log.hpp"
#include "torchtally/detail/profile/kernel_timer.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/torch/detail/flops/recomputed_work.hpp"
#include "torchtally/torch/detail/profile/call_reader.hpp"
#include "torchtally/torch/detail/profile/kernel_probe.hpp"
#include "torchtally/torch/detail/profile/operator_feed.hpp"

namespace torchtally::detail::profile {

/// An operator or a node, at any depth, as an OperatorInspector sees it.
struct Observed {
  const OperatorKind* kind = nullptr;
  /// The entry of the Call that it is or is inside of. `none` in a hook, in a scope around calls, and so on.
  int call = none;
  /// Whether it is a Kernel, or something that a Kernel calls.
  bool is_kernel = false;
  bool is_inside_a_kernel = false;
};

/// Looks at the tensors of a step while that is recorded. The calls come from any thread, but one at a time. Operators
/// that it runs itself are not recorded. An exception ends the recording, and StepRecorder::finish() throws it.
class OperatorInspector {
 public:
  virtual ~OperatorInspector() = default;
  virtual void before(const Observed& observed, Values inputs) = 0;
  /// An operator that has thrown has no results, and nor has a node.
  virtual void after(const Observed& observed, Values results) = 0;
};

/// Records what the calling thread runs, with its backward passes, from its making until finish().
class StepRecorder final : private OperatorListener {
 public:
  struct Options {
    c10::Device device = at::kCPU;
    /// What the loop books its time to, or nothing outside the step's own work. Only the calling thread asks. Any part
    /// of the model's work may be given as Stage::forward.
    std::function<std::optional<Stage>()> stage = [] { return Stage::forward; };
    /// For the times on an accelerator.
    KernelTimer* timer = nullptr;
    OperatorInspector* inspector = nullptr;
  };

  /// It borrows all that it is given. `model` gains each Exported that runs and is no part of it.
  StepRecorder(OperatorKinds& kinds, ModelMap& model, Options options)
      : kinds_(&kinds), model_(&model), options_(std::move(options)), reader_(model) {
    threads_[at::RecordFunction::currentThreadId()];
    feed_.emplace(static_cast<OperatorListener&>(*this));
  }

  void end_micro_batch() {
    const auto lock = feed_ ? feed_->pause() : std::unique_lock<std::mutex>{};
    ++micro_batch_;
  }

  /// Only the calls of an Exported have their modules yet; see label_modules(). Throws what has gone wrong while
  /// recording.
  StepEvents finish() {
    const bool has_moved = feed_ && !feed_->is_on_its_thread();
    feed_.reset();
    if (has_moved) throw std::runtime_error{"a step ended on another thread than it began on"};
    if (failure_) std::rethrow_exception(failure_);
    log_.events.names = kinds_->names();
    return std::move(log_.events);
  }

 private:
  using Role = OperatorKind::Role;

  struct Frame {
    const at::RecordFunction* record = nullptr;
    Observed observed{};
    bool is_call = false;
    bool is_outside_the_step = false;
    bool is_in_a_script_graph = false;  // Its operators are backward calls of their own.
    bool waits = false;
    double start = 0;
    double seconds_in_children = 0;
    double input_bytes = 0;
  };
  struct Thread {
    int index = 0;
    std::vector<Frame> frames{};
    std::optional<KernelProbe> kernel{};
    double recorder_seconds = 0;
  };

  void on_start(const at::RecordFunction& record, Values inputs) noexcept override {
    unobserved([&](Thread& thread, double now) { start(thread, record, inputs, now); });
  }
  void on_end(const at::RecordFunction& record, Values results) noexcept override {
    unobserved([&](Thread& thread, double now) { end(thread, record, results, now); });
  }

  /// Keeps the recorder's time, operators and exceptions out of the step. `now` is on a clock that stands meanwhile.
  template <class Work>
  void unobserved(const Work& work) noexcept {
    if (failure_) return;
    const double entered = steady_seconds();
    try {
      const at::DisableRecordFunctionGuard unrecorded;
      Thread& thread = threads_.try_emplace(at::RecordFunction::currentThreadId(), size_of(threads_)).first->second;
      work(thread, entered - began_ - thread.recorder_seconds);
      const double taken = steady_seconds() - entered;
      thread.recorder_seconds += taken;
      log_.events.recorder_seconds += taken;
      if (stage_ == Stage::forward) log_.events.recorder_seconds_in_model += taken;
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  void start(Thread& thread, const at::RecordFunction& record, Values inputs, double now) {
    ++log_.events.observed;
    const OperatorKind& kind = kinds_->of(record);
    Frame frame{.record = &record, .observed = {.kind = &kind}, .start = now};
    if (!thread.frames.empty()) {
      const Frame& outer = thread.frames.back();
      frame.observed.call = outer.observed.call;
      frame.observed.is_inside_a_kernel = outer.observed.is_kernel || outer.observed.is_inside_a_kernel;
      frame.is_outside_the_step = outer.is_outside_the_step;
      frame.is_in_a_script_graph = outer.is_in_a_script_graph;
      frame.waits = outer.waits;
    }
    const bool is_a_graph = model_->is_a_script() && is_a_script_graph(kind.text);
    if (is_a_graph) frame.is_in_a_script_graph = true;
    const bool may_be_a_call = !frame.is_outside_the_step && kind.role != Role::scope && !is_a_graph;
    if (may_be_a_call && (frame.observed.call == none || is_a_pass_in_a_node(thread, kind))) {
      start_call(thread, frame, inputs);
    }
    const bool is_open_work = frame.observed.call != none && !frame.observed.is_inside_a_kernel;
    frame.observed.is_kernel = is_open_work && kind.role == Role::worker;
    if (is_open_work && kind.role == Role::node) note_node(thread, frame, inputs);
    if (is_open_work && !frame.waits && waits_for(options_.device, kind, inputs)) {
      frame.waits = true;
      log_.add(DeviceWait{.name = kind.name, .call = frame.observed.call, .next_kernel = size_of(log_.events.kernels)});
    }
    inspect(&OperatorInspector::before, frame.observed, inputs);
    if (frame.observed.is_kernel) {
      thread.kernel.emplace(kind, inputs, options_.device, options_.timer);
    } else if (thread.kernel) {
      thread.kernel->start_inner(&record, kind, inputs);
    }
    thread.frames.push_back(frame);
  }

  /// A node may run a forward pass with gradients, to recompute or for a second derivative, and then a backward pass.
  static bool is_a_pass_in_a_node(const Thread& thread, const OperatorKind& kind) {
    const Frame& outer = thread.frames.back();
    if (outer.observed.kind->role != Role::node || outer.observed.is_inside_a_kernel) return false;
    return kind.role == Role::backward || c10::GradMode::is_enabled() || is_recomputing();
  }

  void start_call(const Thread& thread, Frame& frame, Values inputs) {
    const int within = frame.observed.call;
    if (thread.index == 0 && within == none) stage_ = options_.stage();
    frame.is_outside_the_step = !stage_;
    if (!stage_) return;
    const OperatorKind& kind = *frame.observed.kind;
    Call call{.name = kind.name, .stage = *stage_, .thread = thread.index, .micro_batch = micro_batch_};
    call.within = within;
    call.is_recomputed = within != none && is_recomputing();
    call.start = frame.start;
    reader_.read_place(call, log_);
    reader_.read_start(call, kind, inputs, frame.is_in_a_script_graph);
    frame.observed.call = log_.add(call);
    frame.is_call = true;
    reader_.read_inputs(call, frame.observed.call, kind, inputs);
  }

  void note_node(const Thread& thread, Frame& frame, Values inputs) {
    frame.input_bytes = bytes_of(inputs);
    Call& call = row(log_.events.calls, frame.observed.call);
    const bool is_the_calls_own = frame.is_call || thread.frames.back().is_call;
    if (!is_the_calls_own || call.stage != Stage::backward || call.count > 1) return;
    call.gradient_bytes = frame.input_bytes;
    reader_.read_node(call, *frame.record);
  }

  void end(Thread& thread, const at::RecordFunction& record, Values results, double now) {
    // A scope may have begun before the recording, or on another thread.
    if (std::ranges::count(thread.frames, &record, &Frame::record) == 0) return;
    while (thread.frames.back().record != &record) close_frame(thread, {}, now);
    close_frame(thread, results, now);
  }

  void close_frame(Thread& thread, Values results, double now) {
    const Frame frame = thread.frames.back();
    thread.frames.pop_back();
    const double seconds = now - frame.start;
    if (!thread.frames.empty()) thread.frames.back().seconds_in_children += seconds;
    if (frame.observed.is_kernel && thread.kernel) {
      thread.kernel->end(results, frame.observed.call, began_, seconds, log_);
      thread.kernel.reset();
    } else if (thread.kernel) {
      thread.kernel->end_inner(frame.record);
    } else {
      note_own_code(thread, frame, seconds - frame.seconds_in_children);
    }
    if (frame.is_call) end_call(frame, results, seconds);
    inspect(&OperatorInspector::after, frame.observed, results);
  }

  void end_call(const Frame& frame, Values results, double seconds) {
    Call& call = row(log_.events.calls, frame.observed.call);
    call.seconds += seconds;
    if (call.within != none) row(log_.events.calls, call.within).seconds -= seconds;
    reader_.read_end(call, frame.observed.call, *frame.observed.kind, results);
  }

  /// The backward() of an autograd::Function may compute without operators, and is then a kernel itself.
  void note_own_code(const Thread& thread, const Frame& frame, double seconds) {
    const OperatorKind& kind = *frame.observed.kind;
    if (kind.role != Role::node || frame.observed.call == none || options_.timer != nullptr) return;
    if (seconds < least_own_code_seconds || !is_a_function(kind.text)) return;
    log_.add(Kernel{.name = kind.name,
                    .call = frame.observed.call,
                    .start = frame.start + frame.seconds_in_children + thread.recorder_seconds,
                    .seconds = seconds,
                    .bytes = 2 * frame.input_bytes});
  }

  void inspect(void (OperatorInspector::*event)(const Observed&, Values), const Observed& observed,
               Values values) const {
    if (options_.inspector != nullptr) (options_.inspector->*event)(observed, values);
  }

  OperatorKinds* kinds_;
  const ModelMap* model_;
  Options options_;
  CallReader reader_;
  EventLog log_;
  std::map<std::uint64_t, Thread> threads_;
  double began_ = steady_seconds();
  std::optional<Stage> stage_ = Stage::forward;  // Other threads go by what the training thread was last told.
  int micro_batch_ = 0;
  std::exception_ptr failure_;
  std::optional<OperatorFeed> feed_;  // Last, so that it is the first to go.
};

}  // namespace torchtally::detail::profile
