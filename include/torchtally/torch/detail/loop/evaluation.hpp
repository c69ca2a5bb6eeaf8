#pragma once

#include <ATen/ATen.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/figures/counts.hpp"
#include "torchtally/detail/figures/logs_access.hpp"
#include "torchtally/torch/detail/loop/batch_windows.hpp"
#include "torchtally/torch/step.hpp"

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
        if (const Aggregate all = take(name); all.weight() > 0) count = static_cast<Number>(all.total());
      },
      counts);
}

/// One pass over the batches. The caller sees to eval mode.
template <class Range, class Step>
Logs evaluate_batches(Run& run, const Clock& clock, c10::Device device, Range& range, Step& step) {
  Logs written;
  Context ctx = run.evaluation_context(written);
  const at::NoGradGuard no_grad;
  ctx.device.synchronize();
  const double start = clock();
  Aggregate loss;
  Counts counts;
  std::int64_t batches = 0;
  for (BatchWindows windows{range, 1}; windows.next(); ++batches) {
    const StepResult result = call_step(step, windows[0], ctx, device);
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

}  // namespace torchtally::detail
