#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/core/step_profile.hpp"
#include "torchtally/detail/profile/memory_advice.hpp"
#include "torchtally/detail/profile/memory_peak.hpp"

namespace torchtally::detail::profile {

/// Keeps the recorded step whose tensors held the most. So the first step gives way to one that has the optimizer's
/// state, and a short last batch to any other. The calls of all `events` must have their labels.
class RunMemory {
 public:
  void add(std::int64_t step, MemoryLog log, const StepEvents& events, const ModelTree& model) {
    const std::int64_t peak = highest_level(log, size_of(log.changes)).bytes;
    const std::int64_t most = highest_ ? highest_->peak_bytes : 0;
    const bool is_higher = peak > most + (most / 1000);
    const bool brings_counts = !counted_ && !counted_samples(log).empty();
    if (!is_higher && !brings_counts) return;
    find_optimizer_state(log, events);
    StepMemory memory = memory_of_step(log, events, model);
    memory.step = step;
    if (memory.samples > 0) counted_ = memory;
    if (is_higher) highest_ = std::move(memory);
  }

  [[nodiscard]] std::optional<double> peak_gib() const {
    return highest_ ? std::optional{to_gib(highest_->peak_bytes)} : std::nullopt;
  }

  void write(StepProfile& profile) const {
    if (highest_) profile.memory_at_peak = highest_->rows;
    if (counted_) profile.peaks = counted_->peaks;
  }

  /// For a want of memory in a step that was not recorded. Empty if none was.
  [[nodiscard]] std::string explain(const Shortage& shortage) const {
    if (!highest_) return "";
    return fmt::format("At the peak of step {}, the highest that was recorded, tensors held {}. {}", highest_->step,
                       holders_text(highest_->rows), advice_from(counted_ ? *counted_ : *highest_, shortage));
  }

  /// For one in the step that was being recorded.
  [[nodiscard]] std::string explain(const Shortage& shortage, MemoryLog log, const StepEvents& events,
                                    const ModelTree& model) const {
    find_optimizer_state(log, events);
    if (!log.refusal) {
      const Level peak = highest_level(log, size_of(log.changes));
      return fmt::format("No operator asked for the memory. In this step, tensors held up to {}.",
                         holders_text(memory_rows(log, events, model, peak.moment)));
    }
    const Refusal refusal = *log.refusal;
    Block& wanted = row(log.blocks, refusal.block);
    if (wanted.bytes == 0) wanted.bytes = shortage.asked.value_or(0);
    const FailedStep failed{log, events, refusal, shortage};
    const std::string otherwise = counted_ ? advice_from(*counted_, shortage)
                                           : "What the rest of the step needs is unknown, so no batch size is sure to "
                                             "fit. Try half the samples, with twice the gradient_accumulation_steps.";
    return failed.what_held(model) + ' ' + failed.advice().value_or(otherwise);
  }

 private:
  std::optional<StepMemory> highest_;
  std::optional<StepMemory> counted_;  // The highest that has counts of samples.
};

}  // namespace torchtally::detail::profile
