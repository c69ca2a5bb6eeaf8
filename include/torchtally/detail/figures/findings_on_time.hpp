#pragma once

// The findings that the ledger gives evidence for.

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/detail/time/phases.hpp"

namespace torchtally::detail::findings {

using Findings = std::vector<Finding>;

/// Less than a quarter of a second is within the noise of starting up.
inline bool is_worth_it(double gain, const TrainOutput& output, double least_share = 0.1) {
  return gain >= 0.25 && gain >= least_share * output.train_runtime;
}

inline std::string share_of_run(double seconds, const TrainOutput& output) {
  return fmt::format("{}, {} of the run", format_duration(seconds), format_percent(seconds / output.train_runtime));
}

/// What grows with the batch and shrinks with the precision.
inline double model_seconds(const TrainOutput& output) {
  double seconds = output.time.step;
  for (const char* part : {"optimizer", "communication"}) {
    if (const auto found = output.step_parts.find(part); found != output.step_parts.end()) seconds -= found->second;
  }
  return seconds;
}

inline std::string data_wait_advice(double waited, const TrainOutput& output) {
  if (output.metrics.contains("prefetch_batches")) {
    return "Reading ahead does not keep up. Give the loader more workers, or prepare the data beforehand.";
  }
  const double beside = output.time.step + output.time.named_total() + output.time.callbacks;
  if (waited <= beside) {
    return "Read ahead with tt::Prefetch, give the loader more workers, or prepare the data beforehand.";
  }
  return fmt::format(
      "Give the loader more workers, or prepare the data beforehand. By itself, tt::Prefetch can hide at most {}, the "
      "time of the work that it would run beside.",
      format_duration(beside));
}

/// In a user's loop, `data` has all that lies between the steps and was not booked. The Trainer books a step's parts.
inline std::string unbooked_work_advice(const TrainOutput& output) {
  if (!output.step_parts.empty()) return "";
  const bool has_evaluated = std::ranges::count(output.log_history, RecordKind::eval, &Record::kind) > 0;
  const std::string evaluations =
      has_evaluated && output.time.evaluate == 0
          ? " The evaluations are not booked, so they count as waiting: hold run.time(tt::Phase::evaluate) during each."
          : "";
  return evaluations + " If the loop does other work between its steps, book that with run.time(\"a name\").";
}

inline void data_wait(const TrainOutput& output, Findings& found) {
  const double waited = output.time.data - output.metrics.number("first_data_time").value_or(0);
  if (!is_worth_it(waited, output)) return;
  found.push_back(
      {"data_wait", "Training waits for data",
       fmt::format("Waiting took {}, or {} a step.", share_of_run(waited, output),
                   format_duration(waited / static_cast<double>(std::max<std::int64_t>(output.global_step - 1, 1)))),
       waited, data_wait_advice(waited, output) + unbooked_work_advice(output)});
}

inline void padding(const TrainOutput& output, Findings& found) {
  const double fraction = output.metrics.number("padding_fraction").value_or(0);
  // A model may leave its padding out. Where that is not known, it is taken to compute every position.
  const double wasted = std::min(fraction, output.metrics.number("padding_flops_fraction").value_or(fraction));
  const double gain = wasted * model_seconds(output);
  if (wasted < 0.25 || !is_worth_it(gain, output)) return;
  found.push_back({"padding", "Much of each batch is padding",
                   fmt::format("{} of the positions held no token.", format_percent(fraction)), gain,
                   output.metrics.contains("length_batches")
                       ? "Pad each batch only to its longest row, make the batches smaller, or pack the rows."
                       : "Batch rows of like length together, as tt::LengthBatches does, or pack them."});
}

inline void attention_plans(const TrainOutput& output, Findings& found) {
  // Even rows meet new shapes too: in the first step, and in the first and the short last batches of each kind of data.
  constexpr double most_steps_of_even_rows = 4;
  const auto number = [&](const char* key) { return output.metrics.number(key).value_or(0); };
  const double steps = number("cudnn_attention_planning_steps");
  if (steps <= most_steps_of_even_rows) return;
  const double seconds = number("cudnn_attention_planning_time");
  found.push_back(
      {"attention_plans", "cuDNN plans attention anew for each shape",
       fmt::format("Attention met {:.0f} shapes, in {:.0f} steps. Their first calls took {}, and the backward pass "
                   "makes plans of its own.",
                   number("cudnn_attention_shapes"), steps, format_duration(seconds)),
       seconds,
       "Call at::globalContext().setSDPUseCuDNN(false) before training, so that flash attention runs, which needs no "
       "plans; or pad all batches to one shape."});
}

inline void slow_callbacks(const TrainOutput& output, Findings& found) {
  for (const auto& [name, seconds] : output.callback_times) {
    if (name == peak_measurement_account || !is_worth_it(seconds, output)) continue;
    found.push_back({"slow_callback", "A callback is slow: " + name,
                     fmt::format("Its hooks took {}.", share_of_run(seconds, output)), seconds,
                     "Do its work less often, or move it to a tracker, which has its own thread."});
  }
}

inline void frequent_checkpoints(const TrainOutput& output, Findings& found) {
  if (output.checkpoints < 2) return;
  const double gain = output.time.checkpoint * (1 - 1 / static_cast<double>(output.checkpoints));
  if (!is_worth_it(gain, output)) return;
  found.push_back(
      {"frequent_checkpoints", "Checkpoints are saved too often",
       fmt::format("{} checkpoints held training up for {}.", format_whole(output.checkpoints),
                   share_of_run(output.time.checkpoint, output)),
       gain,
       output.metrics.number("save_in_background") == 0
           ? "Save less often, by save_steps or save_seconds; turn save_in_background on, or use a faster disk."
           : "Save less often, by save_steps or save_seconds, or use a faster disk."});
}

inline void frequent_evaluation(const TrainOutput& output, Findings& found) {
  const auto count = std::count_if(output.log_history.begin(), output.log_history.end(),
                                   [](const Record& record) { return record.kind == RecordKind::eval; });
  if (count < 2) return;
  const double gain = output.time.evaluate * (1 - 1 / static_cast<double>(count));
  if (!is_worth_it(gain, output, 0.2)) return;
  found.push_back(
      {"frequent_evaluation", "Evaluation runs too often",
       fmt::format("{} evaluations took {}.", format_whole(count), share_of_run(output.time.evaluate, output)), gain,
       "Evaluate less often, by eval_steps, or on fewer samples."});
}

inline void full_precision(const TrainOutput& output, Findings& found) {
  const auto in_bf16 = output.metrics.number("peak_flops_bf16");
  const auto peak = output.metrics.number("peak_flops");
  const std::string precision = output.metrics.text("peak_flops_precision").value_or("");
  if (!in_bf16 || !peak || (precision != "fp32" && precision != "tf32" && precision != "fp32+tf32")) return;
  // The rest of a step goes to launching kernels, to memory and to waiting, which a higher peak does not shorten.
  const double step_mfu = output.metrics.number("train_step_mfu").value_or(0);
  const double in_products = std::min(step_mfu * output.time.step, model_seconds(output));
  const double gain = in_products * (1 - *peak / *in_bf16);
  if (!is_worth_it(gain, output)) return;
  found.push_back({"full_precision", "The model runs in fp32 on a device that has bf16",
                   fmt::format("Its products ran in {}, whose peak is {}/s; in bf16 it is {}/s.", precision,
                               format_flops(*peak), format_flops(*in_bf16)),
                   gain, "Set bf16, or put tt::Autocast around the forward pass."});
}

inline void straggler(const TrainOutput& output, Findings& found) {
  const double score = output.metrics.number("straggler_score").value_or(1);
  const double waited = output.metrics.number("rank_wait_time").value_or(0);
  const double ranks = output.metrics.number("world_size").value_or(2);
  const double whole = output.time.working() + output.time.callbacks;
  // Only the slowest rank's own work can shrink, and not the time that the collectives take in any case.
  const double slowest = std::min(whole, (whole - waited) * ranks * score / (ranks - 1 + score));
  const double gain = slowest * (1 - 1 / score);
  if (!is_at_least(score, 1.2) || !is_worth_it(gain, output)) return;
  found.push_back(
      {"straggler", fmt::format("Rank {} holds the others back", output.metrics.number("straggler_rank").value_or(0)),
       fmt::format("Its own work took {:.2f} times as long as the others', and a rank waited {} on average.", score,
                   format_duration(waited)),
       gain, "Look at that rank's machine and device, the size of its batches, and callbacks that only it has."});
}

}  // namespace torchtally::detail::findings
