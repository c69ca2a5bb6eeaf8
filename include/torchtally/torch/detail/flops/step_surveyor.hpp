#pragma once

#include <ATen/record_function.h>

#include <cstdint>
#include <vector>

#include "torchtally/detail/face/step_survey.hpp"
#include "torchtally/detail/support/os/thread_activity.hpp"
#include "torchtally/torch/detail/flops/compiled_code.hpp"
#include "torchtally/torch/detail/flops/flop_sinks.hpp"
#include "torchtally/torch/detail/flops/raw_kernels.hpp"

namespace torchtally::detail {

/// Looks for work that one sink's count misses, step by step. Use it on the training thread.
class StepSurveyor {
 public:
  explicit StepSurveyor(FlopSink& sink) : sink_(&sink) {}
  StepSurveyor(const StepSurveyor&) = delete;
  StepSurveyor& operator=(const StepSurveyor&) = delete;
  ~StepSurveyor() { remove_callbacks(); }

  /// Does nothing inside a step.
  void begin_step() {
    if (in_step_) return;
    in_step_ = true;
    ++step_;
    products_before_ = sink_->products();
    sink_->training_thread.store(at::RecordFunction::currentThreadId(), std::memory_order_relaxed);
    sink_->training_task.store(platform::thread_number(), std::memory_order_relaxed);
    if (step_ == next_sample_) begin_sample();
    if (FlopSinks::instance().size() > 1) hand_out_a_badge();
    sink_->other_threads.begin_step();
  }

  StepSurvey end_step() {
    if (!in_step_) return {.doubt = doubt_};
    in_step_ = false;
    doubt_ = stronger(sink_->bypass(), sink_->other_threads.end_step(sink_->total_flops()));
    remove_callbacks();
    return {.products = sink_->products() - products_before_, .doubt = doubt_};
  }

 private:
  /// LibTorch's callbacks would slow a small step down, so they are on in steps 1, 2, 16, 128 and so on.
  void begin_sample() {
    next_sample_ = step_ == 1 ? 2 : 8 * step_;
    sink_->forwards.begin();
    callbacks_.push_back(at::addThreadLocalCallback(raw_kernels::Suspect::callback()));
    if (!compiled_code::packages().empty()) {
      callbacks_.push_back(at::addThreadLocalCallback(compiled_code::package_callback()));
    }
  }

  /// The badge is a callback that does nothing. It goes wherever LibTorch takes this thread's state.
  void hand_out_a_badge() {
    const auto idle = at::RecordFunctionCallback{nullptr}.scopes({at::RecordScope::BUILD_FEATURE});
    callbacks_.push_back(at::addThreadLocalCallback(idle));
    sink_->badge = callbacks_.back();
  }

  void remove_callbacks() {
    if (callbacks_.empty()) return;
    for (const at::CallbackHandle callback : callbacks_) at::removeCallback(callback);
    callbacks_.clear();
    sink_->badge = at::INVALID_CALLBACK_HANDLE;
    sink_->forwards.end();
  }

  FlopSink* sink_;
  bool in_step_ = false;
  std::int64_t step_ = 0;
  std::int64_t next_sample_ = 1;
  std::int64_t products_before_ = 0;
  std::vector<at::CallbackHandle> callbacks_;
  Doubt doubt_;
};

}  // namespace torchtally::detail
