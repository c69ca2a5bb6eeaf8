#pragma once

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/figures/counts.hpp"
#include "torchtally/detail/figures/logs_access.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/torch/detail/evaluation/conditions.hpp"
#include "torchtally/torch/detail/evaluation/gatherer.hpp"
#include "torchtally/torch/detail/face/batch_source.hpp"
#include "torchtally/torch/detail/face/model.hpp"
#include "torchtally/torch/detail/loop/batch_windows.hpp"
#include "torchtally/torch/detail/loop/forward.hpp"
#include "torchtally/torch/detail/ranks/replica.hpp"

namespace torchtally::detail {

[[noreturn]] inline void fail_on_empty_evaluation() {
  fail("Trainer", "the evaluation data is empty: expected at least one batch, got 0");
}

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

/// As plain values, with eval_ before each key. Rates cover `seconds`.
inline void add_as_eval_keys(Logs& logs, Logs written, double seconds) {
  LogsAccess::resolve(written, seconds);
  for (const auto& [key, value] : written) logs[as_eval_key(key)] = value;
  move_media(written, logs, as_eval_key);
}

/// One pass over the batches, whose step may give tensors to `gatherer`.
inline Logs evaluate_batches(Run& run, const Clock& clock, c10::Device device, BatchSource& source,
                             TensorGatherer& gatherer) {
  Logs written;
  Context ctx = run.evaluation_context(written);
  gather_into(gatherer, ctx);
  ctx.device.synchronize();
  const double start = clock();
  Aggregate loss;
  Counts counts;
  std::int64_t batches = 0;
  for (BatchWindows windows{source, 1}; windows.next(); ++batches) {
    const StepResult result = run_forward(source, 0, ctx, device);
    loss.add(to_scalar(result.loss, "the loss"), loss_weight(result.counts));
    add_counts(counts, result.counts);
    gatherer.end_batch();
  }
  if (ctx.group.size() > 1) add_other_ranks(run, written, loss, counts, batches);
  if (batches == 0) fail_on_empty_evaluation();
  ctx.device.synchronize();
  const double seconds = clock() - start;

  Logs logs;
  logs["eval_loss"] = loss.result();
  add_as_eval_keys(logs, std::move(written), seconds);
  logs["eval_runtime"] = seconds;
  logs["eval_samples_per_second"] = per_second(counts.samples, seconds);
  logs["eval_tokens_per_second"] = per_second(counts.tokens, seconds);
  logs["eval_steps_per_second"] = per_second(std::optional{batches}, seconds);
  return logs;
}

inline at::Tensor predict_batches(Run& run, c10::Device device, BatchSource& source) {
  const std::string name = "the prediction";
  Logs ignored;
  Context ctx = run.evaluation_context(ignored);
  TensorGatherer gatherer{run.args().max_gathered_bytes};
  for (BatchWindows windows{source, 1}; windows.next(); gatherer.end_batch()) {
    gatherer.add(name, call_on_batch(source, 0, ctx, device).loss);
  }
  const Gathered gathered = std::move(gatherer).join(ctx.group);
  if (gathered.empty()) fail("Trainer", "the data of predict() is empty: expected at least one batch, got 0");
  return gathered[name];
}

/// What set_evaluation() and set_metrics() were given, and how a model is evaluated on it.
class Evaluator {
 public:
  explicit Evaluator(Clock clock) : clock_(std::move(clock)) {}

  [[nodiscard]] bool has_data() const { return source_ != nullptr; }
  void set_data(std::unique_ptr<BatchSource> source) {
    require_idle("set_evaluation");
    source_ = std::move(source);
  }
  void set_metrics(std::function<void(const Gathered&, Logs&)> metrics) {
    require_idle("set_metrics");
    metrics_ = std::move(metrics);
  }

  Logs evaluate(Run& run, ModelHandle model) {
    return under_its_conditions("evaluate", run, model, [&](c10::Device device) {
      TensorGatherer gatherer{run.args().max_gathered_bytes};
      Logs logs = evaluate_batches(run, clock_, device, *source_, gatherer);
      if (!metrics_) return logs;
      const double seconds = logs.number("eval_runtime").value_or(0);
      metrics_(std::move(gatherer).join(run.context().group), logs);
      Logs with_metrics;
      add_as_eval_keys(with_metrics, std::move(logs), seconds);
      return with_metrics;
    });
  }

  at::Tensor predict(Run& run, ModelHandle model, BatchSource& source) {
    return under_its_conditions("predict", run, model,
                                [&](c10::Device device) { return predict_batches(run, device, source); });
  }

 private:
  template <class Pass>
  std::invoke_result_t<Pass, c10::Device> under_its_conditions(std::string_view call, Run& run, ModelHandle model,
                                                               const Pass& pass) {
    require_idle(call);
    evaluating_ = true;
    const auto done = c10::make_scope_exit([this] { evaluating_ = false; });
    const TimeScope scope = run.time(Phase::evaluate);
    share_buffers(run.context().group, model);
    const EvaluationConditions conditions{run, model};
    try {
      return pass(conditions.device());
    } catch (const c10::Error& error) {
      explain_a_missing_gradient(run, error);
      throw;
    }
  }

  /// The step works in training, and LibTorch's error does not say what is different here.
  static void explain_a_missing_gradient(Run& run, const c10::Error& error) {
    if (run.args().eval_with_grad || error.msg().find("does not require grad") == std::string::npos) return;
    run.context().warn(
        "[Trainer] evaluation and prediction run without gradients; set eval_with_grad to take one there");
  }

  /// The source holds the batch that the evaluation's step is working on.
  void require_idle(std::string_view call) const {
    if (evaluating_) fail<std::logic_error>("Trainer", "{}() cannot be called during an evaluation", call);
  }

  Clock clock_;
  std::unique_ptr<BatchSource> source_;
  std::function<void(const Gathered&, Logs&)> metrics_;
  bool evaluating_ = false;
};

}  // namespace torchtally::detail
