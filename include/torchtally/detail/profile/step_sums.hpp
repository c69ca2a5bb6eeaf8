#pragma once

// Adds the events of one step up by operator and module.

#include <algorithm>
#include <compare>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "torchtally/detail/profile/call_patterns.hpp"
#include "torchtally/detail/profile/step_events.hpp"

namespace torchtally::detail::profile {

/// Where some of a step's time goes.
struct Site {
  std::string name{};
  std::string module{};
  Stage stage = Stage::forward;
  Mark mark = Mark::plain;
  Precision precision = Precision::fp32;
  /// The time around the kernels of the calls with this name, and not that of a kernel.
  bool is_overhead = false;
  /// In Python.
  std::string line{};
  bool is_recomputed = false;

  auto operator<=>(const Site&) const = default;
};

struct Work {
  double calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  double page_faults = 0;

  Work& operator+=(const Work& other) {
    calls += other.calls;
    seconds += other.seconds;
    flops += other.flops;
    bytes += other.bytes;
    page_faults += other.page_faults;
    return *this;
  }
};

using WorkBySite = std::map<Site, Work>;

/// "my::Gelu::forward" for the node of an autograd::Function. Other names stay.
inline std::string readable_name(const std::string& name, Stage stage) {
  if (!is_a_function(name)) return name;
  return function_name(name) + (stage == Stage::backward ? "::backward" : "::forward");
}

/// For each call, the time on the training thread from the end of the call before it. 0 where other work may have come
/// between them, such as a hook.
inline std::vector<double> gaps_before_calls(const StepEvents& events) {
  std::vector<double> gaps(events.calls.size());
  const Call opening;
  const Call* previous = &opening;
  for (int index = 0; index < size_of(events.calls); ++index) {
    const Call& call = events.call(index);
    const bool is_unbroken = call.micro_batch == previous->micro_batch && call.thread == previous->thread &&
                             (call.stage == previous->stage || previous->stage == Stage::forward);
    if (is_unbroken && call.thread == 0) row(gaps, index) = std::max(0.0, call.start - previous->end());
    previous = &call;
  }
  return gaps;
}

/// The forward() of an autograd::Function may compute without operators. On a CPU, that time becomes a kernel, which is
/// taken to read as much as it writes.
inline void add_kernels_of_functions(StepEvents& events) {
  const std::vector<double> gaps = gaps_before_calls(events);
  std::vector<double> ends(events.calls.size());
  for (const Kernel& kernel : events.kernels) row(ends, kernel.call) = kernel.start + kernel.seconds;
  double last_end = 0;
  for (int index = 0; index + 1 < size_of(events.calls); ++index) {
    Call& call = row(events.calls, index);
    last_end = std::max(last_end, row(ends, index));
    const double seconds = row(gaps, index + 1);
    if (call.function == none || seconds < least_own_code_seconds) continue;
    events.kernels.push_back({.name = events.call(call.function).name,
                              .call = index,
                              .start = last_end,
                              .seconds = seconds,
                              .bytes = 2 * events.call(call.function).gradient_bytes});
    call.seconds += seconds;
  }
}

/// Sums by the numbers of names and modules first, so that each text is made once.
class StepSums {
 public:
  StepSums(const StepEvents& events, const ModelTree& model, bool is_accelerator)
      : events_(&events), model_(&model), marks_(mark_calls(events)) {
    add_kernels();
    add_overhead(is_accelerator);
    if (is_accelerator) add_idle_time();
  }

  [[nodiscard]] WorkBySite by_site() const {
    WorkBySite sites;
    for (const auto& [key, sum] : sums_) {
      const auto& [name, module, use, stage, mark, precision, is_overhead, line, is_recomputed] = key;
      sites[{readable_name(events_->name(name), stage), module_name(*events_, *model_, sum.call), stage, mark,
             precision, is_overhead, line_of(*events_, sum.call), is_recomputed}] += sum.work;
    }
    return sites;
  }

 private:
  struct Sum {
    int call = none;
    Work work{};
  };

  void add(int name, int call, Mark mark, Precision precision, bool is_overhead, const Work& work) {
    const Call& made = events_->call(call);
    Sum& sum =
        sums_[{name, made.module, made.use, made.stage, mark, precision, is_overhead, made.line, made.is_recomputed}];
    sum.call = call;
    sum.work += work;
  }

  void add_kernels() {
    for (const Kernel& kernel : events_->kernels) {
      Mark mark = row(marks_, kernel.call);
      if (mark == Mark::copy && !is_a_copy(events_->name(kernel.name))) mark = Mark::plain;
      add(kernel.name, kernel.call, mark, kernel.precision, false,
          {static_cast<double>(kernel.count), kernel.seconds, kernel.flops, kernel.bytes, kernel.page_faults});
    }
  }

  /// An accelerator runs its kernels beside the host, so there a call's whole time is overhead, unless it waits.
  void add_overhead(bool is_accelerator) {
    std::vector<double> seconds;
    seconds.reserve(events_->calls.size());
    for (const Call& call : events_->calls) seconds.push_back(call.seconds);
    if (is_accelerator) {
      for (const DeviceWait& wait : events_->waits) row(seconds, wait.call) = 0;
    } else {
      for (const Kernel& kernel : events_->kernels) row(seconds, kernel.call) -= kernel.seconds;
    }
    const std::vector<double> gaps = gaps_before_calls(*events_);
    for (int index = 0; index < size_of(events_->calls); ++index) {
      const Call& call = events_->call(index);
      const Mark mark = row(marks_, index);
      const double gap = row(gaps, index);
      const bool is_long = gap >= least_own_code_seconds && mark != Mark::loop && mark != Mark::waiting_loop;
      if (is_long) add(call.name, index, Mark::own_code, Precision::fp32, true, {.calls = 1, .seconds = gap});
      add(call.name, index, mark, Precision::fp32, true,
          {static_cast<double>(call.count), std::max(0.0, row(seconds, index)) + (is_long ? 0 : gap)});
    }
  }

  /// After a wait the device has nothing to do until the host has queued the next kernel.
  void add_idle_time() {
    const std::vector<Kernel>& kernels = events_->kernels;
    for (const DeviceWait& wait : events_->waits) {
      int next = wait.next_kernel;
      while (next < size_of(kernels) && row(kernels, next).call == wait.call) ++next;
      double idle = 0;
      if (wait.next_kernel > 0 && next < size_of(kernels)) {
        const Kernel& last = row(kernels, wait.next_kernel - 1);
        idle = std::max(0.0, row(kernels, next).start - last.start - last.seconds);
      }
      add(wait.name, wait.call, Mark::wait, Precision::fp32, true, {static_cast<double>(wait.count), idle});
    }
  }

  const StepEvents* events_;
  const ModelTree* model_;
  std::vector<Mark> marks_;
  std::map<std::tuple<int, int, int, Stage, Mark, Precision, bool, int, bool>, Sum> sums_;
};

}  // namespace torchtally::detail::profile
