#pragma once

// The peak of a step's tensors: what holds it, and how it moves with the size of the batch.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/step_profile.hpp"
#include "torchtally/detail/profile/batch_growth.hpp"
#include "torchtally/detail/profile/memory_log.hpp"
#include "torchtally/detail/support/units.hpp"

namespace torchtally::detail::profile {

/// What tensors hold after so many changes.
struct Level {
  std::int64_t bytes = 0;
  int moment = 0;
};

/// The highest level within the first `end` changes.
inline Level highest_level(const MemoryLog& log, int end) {
  Level now;
  for (const Block& block : log.blocks) now.bytes += block.is_older ? block.bytes : 0;
  Level highest = now;
  while (now.moment < end) {
    const Change& change = row(log.changes, now.moment);
    now.bytes += log.block(change.block).bytes * (change.is_release ? -1 : 1);
    ++now.moment;
    if (now.bytes > highest.bytes) highest = now;
  }
  return highest;
}

inline std::string maker_of(const Block& block, const StepEvents& events) {
  if (block.name != none) return events.name(block.name);
  return block.call != none ? events.name(events.call(block.call).name) : "";
}

/// The row that a block belongs to, without its size.
inline StepProfile::Memory row_for(const Block& block, const StepEvents& events, const ModelTree& model) {
  constexpr std::array<std::string_view, 6> holders{
      "tensors made outside operators",    "weights", "buffers", "optimizer state", "gradients",
      "other tensors from before the step"};
  const std::string maker = block.holder == Holder::step ? maker_of(block, events) : "";
  if (maker.empty()) return {.name = std::string{holders.at(static_cast<std::size_t>(block.holder))}};
  const std::string module = module_name(events, model, block.call);
  return {.name = module.empty() ? maker : maker + " in " + module, .operator_name = maker, .module = module};
}

inline constexpr int most_memory_rows = 100;

/// What is alive after so many changes, the largest first. The rows beyond most_memory_rows share the last.
inline std::vector<StepProfile::Memory> memory_rows(const MemoryLog& log, const StepEvents& events,
                                                    const ModelTree& model, int moment) {
  const std::vector<bool> alive = log.alive_at(moment);
  std::map<std::string, StepProfile::Memory> by_name;
  for (int index = 0; index < size_of(log.blocks); ++index) {
    const Block& block = log.block(index);
    if (!row(alive, index) || block.bytes == 0) continue;
    const StepProfile::Memory own = row_for(block, events, model);
    by_name.try_emplace(own.name, own).first->second.gib += to_gib(block.bytes);
  }
  std::vector<StepProfile::Memory> rows;
  rows.reserve(by_name.size());
  for (auto& [name, each] : by_name) rows.push_back(std::move(each));
  std::ranges::stable_sort(rows, std::ranges::greater{}, &StepProfile::Memory::gib);
  if (size_of(rows) <= most_memory_rows) return rows;
  StepProfile::Memory rest{.name = fmt::format("{} smaller rows", size_of(rows) - most_memory_rows + 1)};
  for (; size_of(rows) >= most_memory_rows; rows.pop_back()) rest.gib += rows.back().gib;
  rows.push_back(std::move(rest));
  return rows;
}

/// The bytes that tensors hold at one moment, for any number of samples. `block` is the last that was made.
struct Line {
  double fixed = 0;
  double per_sample = 0;
  int block = none;

  [[nodiscard]] double at(double samples) const { return fixed + (per_sample * samples); }
};

/// How far `middle` is above the point where its neighbours cross, as a factor.
inline double rise_over(const Line& middle, const Line& flatter, const Line& steeper) {
  const double crossing = (flatter.fixed - steeper.fixed) / (steeper.per_sample - flatter.per_sample);
  return middle.at(crossing) / steeper.at(crossing);
}

/// Leaves out the lines of an envelope that raise it by less than 0.05%, which keeps it short.
inline std::vector<Line> thin_out(const std::vector<Line>& envelope) {
  constexpr double least_rise = 1.0005;
  std::vector<Line> kept;
  std::vector<Line> skipped;
  for (std::size_t index = 0; index < envelope.size(); ++index) {
    skipped.push_back(envelope[index]);
    const auto matters = [&](const Line& line) {
      return rise_over(line, kept.back(), envelope[index + 1]) > least_rise;
    };
    if (kept.empty() || index + 1 == envelope.size() || std::ranges::any_of(skipped, matters)) {
      kept.push_back(envelope[index]);
      skipped.clear();
    }
  }
  return kept;
}

/// The lines that are the highest for some number of samples from 1 on, the flattest first.
inline std::vector<Line> upper_envelope(std::vector<Line> lines) {
  std::ranges::sort(lines, {}, [](const Line& line) { return std::pair{line.per_sample, line.fixed}; });
  std::vector<Line> kept;
  const auto is_last_hidden_by = [&](const Line& steeper) {
    if (kept.back().at(1) <= steeper.at(1)) return true;
    return kept.size() > 1 && rise_over(kept.back(), kept[kept.size() - 2], steeper) <= 1;
  };
  for (const Line& line : lines) {
    while (!kept.empty() && is_last_hidden_by(line)) kept.pop_back();
    kept.push_back(line);
  }
  return thin_out(kept);
}

/// Replays the first `end` changes, and gives a line for each moment before a release. State that the optimizer makes
/// in its first step counts from the start, as it does in every later step.
inline std::vector<Line> replay(const MemoryLog& log, const BatchGrowth& growth, int end) {
  const auto is_there_from_the_start = [](const Block& block) {
    return block.is_older || block.holder == Holder::optimizer_state;
  };
  Line now;
  const auto add = [&](int block, double sign) {
    const double bytes = sign * static_cast<double>(log.block(block).bytes);
    if (growth.grows(block)) {
      now.per_sample += bytes / static_cast<double>(growth.samples_of(block));
    } else {
      now.fixed += bytes;
    }
  };
  for (int block = 0; block < size_of(log.blocks); ++block) {
    if (is_there_from_the_start(log.block(block))) add(block, 1);
  }
  std::vector<Line> lines{now};
  bool is_rising = true;
  for (int moment = 0; moment < end; ++moment) {
    const Change& change = row(log.changes, moment);
    if (!change.is_release && is_there_from_the_start(log.block(change.block))) continue;
    add(change.block, change.is_release ? -1 : 1);
    if (!change.is_release) {
      now.block = change.block;
      if (is_rising) lines.pop_back();
      lines.push_back(now);
    }
    is_rising = !change.is_release;
  }
  return lines;
}

/// The samples of each micro-batch, or nothing unless all are known and above 0.
inline std::vector<std::int64_t> counted_samples(const MemoryLog& log) {
  std::vector<std::int64_t> samples;
  for (const std::optional<std::int64_t>& count : log.samples) {
    if (count.value_or(0) < 1) return {};
    samples.push_back(count.value_or(1));
  }
  return samples;
}

/// What is kept of a whole step.
struct StepMemory {
  std::int64_t step = 0;
  std::int64_t peak_bytes = 0;
  std::vector<StepProfile::Memory> rows{};
  /// These are empty or 0 without counts of samples.
  std::vector<StepProfile::Peak> peaks{};
  /// Of the largest micro-batch.
  std::int64_t samples = 0;
  std::int64_t largest_growing_bytes = 0;
};

inline StepMemory memory_of_step(const MemoryLog& log, const StepEvents& events, const ModelTree& model) {
  const Level peak = highest_level(log, size_of(log.changes));
  StepMemory memory{.peak_bytes = peak.bytes, .rows = memory_rows(log, events, model, peak.moment)};
  const std::vector<std::int64_t> samples = counted_samples(log);
  if (samples.empty()) return memory;
  const BatchGrowth growth{log, events, samples};
  for (const Line& line : upper_envelope(replay(log, growth, size_of(log.changes)))) {
    memory.peaks.push_back({.name = line.block == none ? "" : maker_of(log.block(line.block), events),
                            .fixed_gib = line.fixed * to_gib(1),
                            .gib_per_sample = std::max(line.per_sample, 0.0) * to_gib(1)});
  }
  memory.samples = std::ranges::max(samples);
  for (int block = 0; block < size_of(log.blocks); ++block) {
    if (!growth.grows(block)) continue;
    memory.largest_growing_bytes = std::max(memory.largest_growing_bytes, log.block(block).bytes);
  }
  return memory;
}

}  // namespace torchtally::detail::profile
