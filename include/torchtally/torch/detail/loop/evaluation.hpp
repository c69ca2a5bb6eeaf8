#pragma once

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/figures/counts.hpp"
#include "torchtally/detail/figures/logs_access.hpp"
#include "torchtally/torch/detail/checkpoint/random_state.hpp"
#include "torchtally/torch/detail/face/batch_source.hpp"
#include "torchtally/torch/detail/face/model.hpp"
#include "torchtally/torch/detail/loop/batch_windows.hpp"
#include "torchtally/torch/detail/loop/forward.hpp"
#include "torchtally/torch/detail/ranks/replica.hpp"
#include "torchtally/torch/footprint.hpp"

namespace torchtally::detail {

[[noreturn]] inline void fail_on_empty_evaluation() {
  fail("Trainer", "the evaluation data is empty: expected at least one batch, got 0");
}

/// Eval mode for a scope. Each part then gets its own mode back, so a batch norm that was frozen stays frozen.
class EvalMode {
 public:
  explicit EvalMode(ModelHandle model) : model_(model) {
    model.visit([this](auto& module) {
      for_each_module(module, [this](auto& part) { were_training_.push_back(part.is_training()); });
    });
    model.eval();
  }
  EvalMode(const EvalMode&) = delete;
  EvalMode& operator=(const EvalMode&) = delete;

  ~EvalMode() {
    std::size_t next = 0;
    const auto restore = [&](auto& part) {
      if (next < were_training_.size() && part.is_training() != were_training_[next]) part.train(were_training_[next]);
      ++next;
    };
    model_.visit([&](auto& module) { for_each_module(module, restore); });
  }

 private:
  ModelHandle model_;
  std::vector<bool> were_training_;
};

/// The totals travel with the step's own logs, under keys that no one would choose.
inline void add_other_ranks(Run& run, Logs& written, Aggregate& loss, Counts& counts, std::int64_t& batches) {
  const auto key = [](std::string_view name) { return fmt::format("\x1f{}", name); };
  written[key("loss")] = Value{loss};
  written.add_sum(key("batches"), batches);
  for_each_count(
      [&](const char* name, const auto& count) { written.add_mean(key(name), count.value_or(0), count ? 1 : 0); },
      counts);
  run.combine(written);
  const auto take = [&](std::string_view name) {
    Aggregate all = *LogsAccess::open_aggregate(*written.find(key(name)));
    written.erase(key(name));
    return all;
  };
  loss = take("loss");
  batches = std::llround(take("batches").total());
  for_each_count(
      [&]<class Number>(const char* name, std::optional<Number>& count) {
        const Aggregate all = take(name);
        if (all.total() >= static_cast<double>(std::numeric_limits<Number>::max())) fail_on_overflow(name);
        if (all.weight() > 0) count = static_cast<Number>(all.total());
      },
      counts);
}

/// One pass over the batches. The caller sees to eval mode.
inline Logs evaluate_batches(Run& run, const Clock& clock, c10::Device device, BatchSource& source) {
  Logs written;
  Context ctx = run.evaluation_context(written);
  const at::NoGradGuard no_grad;
  ctx.device.synchronize();
  const double start = clock();
  Aggregate loss;
  Counts counts;
  std::int64_t batches = 0;
  for (BatchWindows windows{source, 1}; windows.next(); ++batches) {
    const StepResult result = run_forward(source, 0, ctx, device);
    loss.add(to_scalar(result.loss, "the loss"), loss_weight(result.counts));
    add_counts(counts, result.counts);
  }
  if (ctx.group.size() > 1) add_other_ranks(run, written, loss, counts, batches);
  if (batches == 0) fail_on_empty_evaluation();
  ctx.device.synchronize();
  const double seconds = clock() - start;

  Logs logs;
  logs["eval_loss"] = loss.result();
  LogsAccess::resolve(written, seconds);
  for (const auto& [key, value] : written) logs[key.starts_with("eval_") ? key : "eval_" + key] = value;
  logs["eval_runtime"] = seconds;
  logs["eval_samples_per_second"] = per_second(counts.samples, seconds);
  logs["eval_tokens_per_second"] = per_second(counts.tokens, seconds);
  logs["eval_steps_per_second"] = per_second(std::optional{batches}, seconds);
  return logs;
}

/// What set_evaluation() was given, and how a model is evaluated on it.
class Evaluator {
 public:
  explicit Evaluator(Clock clock) : clock_(std::move(clock)) {}

  [[nodiscard]] bool has_data() const { return source_ != nullptr; }
  void set_data(std::unique_ptr<BatchSource> source) {
    require_idle("set_evaluation");
    source_ = std::move(source);
  }

  Logs evaluate(Run& run, ModelHandle model) {
    require_idle("evaluate");
    evaluating_ = true;
    const auto done = c10::make_scope_exit([this] { evaluating_ = false; });
    const TimeScope scope = run.time(Phase::evaluate);
    share_buffers(run.context().group, model);
    const EvalMode eval_mode{model};
    const c10::Device device = training_device(model.parameters());
    // How often a run evaluates must not change its training.
    const auto restore = c10::make_scope_exit([state = RandomState::now(device)] { state.restore(); });
    return evaluate_batches(run, clock_, device, *source_);
  }

 private:
  /// The source holds the batch that the evaluation's step is working on.
  void require_idle(std::string_view call) const {
    if (evaluating_) fail<std::logic_error>("Trainer", "{}() cannot be called during an evaluation", call);
  }

  Clock clock_;
  std::unique_ptr<BatchSource> source_;
  bool evaluating_ = false;
};

}  // namespace torchtally::detail
