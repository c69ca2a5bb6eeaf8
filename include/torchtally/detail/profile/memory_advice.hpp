#pragma once

// What to tell a user whose step has run out of memory.

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/profile/memory_needs.hpp"
#include "torchtally/detail/profile/memory_peak.hpp"
#include "torchtally/detail/support/units.hpp"

namespace torchtally::detail::profile {

/// What is known of a want of memory, apart from the record of the step.
struct Shortage {
  /// The bytes that the allocator refused.
  std::optional<std::int64_t> asked{};
  /// Of the micro-batch that failed.
  std::optional<std::int64_t> samples{};
  /// The tightest limit on memory, and what is left of it now.
  std::optional<double> limit{};
  std::optional<double> room{};
  /// What the allocator takes for each byte of the tensors that come and go.
  double overhead = 1.1;
  OptimizerNeeds optimizer{};
};

/// From "you tried to allocate 4096 bytes", or "Tried to allocate 2.00 GiB".
inline std::optional<std::int64_t> bytes_asked_in(std::string_view error) {
  constexpr std::string_view lead = "ried to allocate ";
  const std::size_t place = error.find(lead);
  if (place == std::string_view::npos) return std::nullopt;
  std::istringstream words{std::string{error.substr(place + lead.size())}};
  words.imbue(std::locale::classic());
  double number = 0;
  std::string unit;
  words >> number >> unit;
  for (const std::string_view known : {"bytes", "KiB", "MiB", "GiB", "TiB"}) {
    if (unit.starts_with(known) && number > 0) return static_cast<std::int64_t>(std::min(number, 0x1p60));
    number *= 1024;
  }
  return std::nullopt;
}

/// "1.20 GiB: 800 MiB weights, 300 MiB aten::mm in head, 100 MiB others"
inline std::string holders_text(const std::vector<StepProfile::Memory>& rows) {
  constexpr std::size_t most_named = 5;
  double total = 0;
  double others = 0;
  std::string text;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    total += rows[index].gib;
    if (index >= most_named) {
      others += rows[index].gib;
    } else {
      text += fmt::format("{} {} {}", index == 0 ? ":" : ",", format_gib(rows[index].gib), printable(rows[index].name));
    }
  }
  return format_gib(total) + text + (others > 0 ? fmt::format(", {} others", format_gib(others)) : "");
}

/// The most samples with which no line is above `capacity`, up to `most`. 0 for none.
inline std::int64_t samples_within(const std::vector<Line>& lines, double capacity, double overhead,
                                   std::int64_t most) {
  auto samples = static_cast<double>(most);
  for (const Line& line : lines) {
    if (line.fixed > capacity) return 0;
    if (line.per_sample > 0) samples = std::min(samples, (capacity - line.fixed) / (line.per_sample * overhead));
  }
  return static_cast<std::int64_t>(samples);
}

/// Prefers a size that divides `samples`, so that accumulation makes up for it exactly.
inline std::int64_t even_part(std::int64_t fitting, std::int64_t samples) {
  constexpr std::int64_t most_tries = 100'000;
  for (std::int64_t size = fitting; 2 * size > fitting && fitting - size < most_tries; --size) {
    if (samples % size == 0) return size;
  }
  return fitting;
}

inline std::string accumulation_text(std::int64_t size, std::int64_t samples) {
  return fmt::format("{} times the gradient_accumulation_steps keeps the effective batch", (samples + size - 1) / size);
}

/// For a step that has not said how many samples it has: the first dimension of the first tensor that it computes with.
inline std::optional<std::int64_t> guess_samples(const MemoryLog& log) {
  for (const Operation& operation : log.operations) {
    if (operation.micro_batch != size_of(log.samples) || operation.is_node) continue;
    for (int index = operation.first_input; index < operation.first_result; ++index) {
      const Block& block = log.block(log.operand(index).block);
      const Shape& used = log.shape(log.operand(index).shape);
      if (block.holder != Holder::earlier || block.shape == none || used.elements <= 1) continue;
      const Shape& first_seen = log.shape(block.shape);
      return (first_seen.elements == used.elements ? first_seen : used).sizes.front();
    }
  }
  // The step may make its batch itself.
  for (const Operation& operation : log.operations) {
    if (operation.first_input < operation.first_result || operation.first_result == operation.end_result) continue;
    const Shape& made = log.shape(log.operand(operation.first_result).shape);
    if (made.elements > 1) return made.sizes.front();
  }
  return std::nullopt;
}

/// For a step that was not recorded, or of which too little ran.
inline std::string advice_from(const StepMemory& recorded, const Shortage& shortage) {
  if (recorded.samples == 0) return "A batch size cannot be advised, as the steps gave no count of samples.";
  const std::string fitted = fmt::format("Step {} had room for {} samples", recorded.step, recorded.samples);
  if (const std::int64_t samples = shortage.samples.value_or(0); samples > recorded.samples) {
    return fmt::format("{}, so a micro-batch of {} should fit in place of {}; {}.", fitted, recorded.samples, samples,
                       accumulation_text(recorded.samples, samples));
  }
  const auto largest = static_cast<double>(std::max<std::int64_t>(recorded.largest_growing_bytes, 1));
  const double growth = std::max(1.0, static_cast<double>(shortage.asked.value_or(0)) / largest);
  const auto fitting = static_cast<std::int64_t>(static_cast<double>(recorded.samples) / (2 * growth));
  const std::string reason = fitted + ", so this batch was larger or longer, or memory has been taken since.";
  if (fitting < 1) return reason + " Fewer samples may not be enough.";
  const std::int64_t size = even_part(fitting, recorded.samples);
  return fmt::format("{} For the longer batch, try a micro-batch of {}; {}.", reason, size,
                     accumulation_text(size, recorded.samples));
}

/// A step that was being recorded when an allocation failed.
class FailedStep {
 public:
  /// It borrows all that it is given. The size of the refused block must be known, if the allocator has told it.
  FailedStep(const MemoryLog& log, const StepEvents& events, const Refusal& refusal, const Shortage& shortage)
      : log_(&log), events_(&events), refusal_(refusal), shortage_(&shortage) {}

  [[nodiscard]] std::string what_held(const ModelTree& model) const {
    const Block& wanted = log_->block(refusal_.block);
    const std::string size = wanted.bytes > 0 ? format_bytes(static_cast<double>(wanted.bytes)) : "memory";
    return fmt::format("When {} asked for {}, tensors held {}.", printable(asker(wanted, model)), size,
                       holders_text(memory_rows(*log_, *events_, model, refusal_.moment)));
  }

  /// Absent if too little of the step has run to tell.
  [[nodiscard]] std::optional<std::string> advice() const {
    const std::optional<std::int64_t> told = log_->samples.empty() ? std::nullopt : log_->samples.back();
    const std::optional<std::int64_t> counted = shortage_->samples ? shortage_->samples : told;
    const std::int64_t samples = counted ? *counted : guess_samples(*log_).value_or(0);
    if (samples < 1) return std::nullopt;
    std::vector<std::int64_t> all = counted_samples(*log_);
    all.resize(log_->samples.size() + 1, samples);
    const BatchGrowth growth{*log_, *events_, all};
    const Needs needs = needs_after(refusal_, *log_, *events_, growth, shortage_->optimizer);
    if (samples == 1 || needs.least >= nearly_all * ceiling()) {
      return fmt::format(
          "Even a micro-batch of 1 will not fit: with gradients and optimizer state it needs at least {}.",
          format_bytes(needs.least));
    }
    if (needs.most.empty()) return std::nullopt;
    const std::int64_t fitting = samples_within(needs.most, margin * capacity(), overhead(), samples - 1);
    if (fitting < 1) {
      return fmt::format("Try a micro-batch of 1; {}. Even that may not fit, as it needs at least {}.",
                         accumulation_text(1, samples), format_bytes(needs.least));
    }
    const std::int64_t size = even_part(fitting, samples);
    return fmt::format("A micro-batch of {} should fit in place of {}{}; {}.", size, samples,
                       counted ? "" : ", going by the batch's first dimension", accumulation_text(size, samples));
  }

 private:
  static constexpr double margin = 0.95;
  static constexpr double unbounded = std::numeric_limits<double>::max();
  static constexpr double nearly_all = 0.99;

  /// A pass that was cut short has no later weight to tell the module by, so the last one that is known stands in.
  [[nodiscard]] std::string asker(const Block& wanted, const ModelTree& model) const {
    if (wanted.call != none && events_->call(wanted.call).stage == Stage::forward &&
        events_->call(wanted.call).module == ModelTree::root && !events_->call(wanted.call).is_exact) {
      for (int call = wanted.call; call >= 0 && events_->call(call).stage == Stage::forward; --call) {
        if (events_->call(call).module <= ModelTree::root) continue;
        return maker_of(wanted, *events_) + " after " + module_name(*events_, model, call);
      }
    }
    return row_for(wanted, *events_, model).name;
  }

  [[nodiscard]] double held_at(int moment) const {
    const std::vector<bool> alive = log_->alive_at(moment);
    double bytes = 0;
    for (int block = 0; block < size_of(log_->blocks); ++block) {
      if (row(alive, block)) bytes += static_cast<double>(log_->block(block).bytes);
    }
    return bytes;
  }

  /// What tensors cannot have.
  [[nodiscard]] double ceiling() const {
    const auto asked = static_cast<double>(log_->block(refusal_.block).bytes);
    const double refused = asked > 0 ? held_at(refusal_.moment) + asked : unbounded;
    return std::min(refused, shortage_->limit.value_or(refused));
  }

  /// What tensors can have: as much as they had, or what the limit leaves, if it was that limit which was hit.
  [[nodiscard]] double capacity() const {
    const auto had = static_cast<double>(highest_level(*log_, refusal_.moment).bytes);
    const bool was_hit = log_->block(refusal_.block).bytes > 0 && left_by_the_limit() <= ceiling();
    return was_hit ? std::max(had, left_by_the_limit()) : had;
  }

  [[nodiscard]] double left_by_the_limit() const {
    return shortage_->room ? held_at(size_of(log_->changes)) + *shortage_->room : unbounded;
  }

  /// A limit on the process also counts the holes in its heap, where tensors of other sizes were.
  [[nodiscard]] double overhead() const {
    constexpr double with_holes = 1.6;
    const bool is_near_the_limit = left_by_the_limit() / 4 <= ceiling();
    return is_near_the_limit ? with_holes : shortage_->overhead;
  }

  const MemoryLog* log_;
  const StepEvents* events_;
  Refusal refusal_;
  const Shortage* shortage_;
};

}  // namespace torchtally::detail::profile
