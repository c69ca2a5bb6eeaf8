#pragma once

// What a step would have needed, from the part of it that ran before memory ran out.

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "torchtally/detail/profile/batch_growth.hpp"
#include "torchtally/detail/profile/memory_log.hpp"
#include "torchtally/detail/profile/memory_peak.hpp"

namespace torchtally::detail::profile {

/// What an optimizer needs, in copies of a weight. The defaults suit most that are not known.
struct OptimizerNeeds {
  /// For every trained weight.
  double state = 2;
  /// For one weight at a time.
  double temporaries = 3;
  bool is_known = false;
};

/// How far a forward pass got, by the widths of the layers: a layer's results take about its width for each row.
struct Progress {
  double width_passed = 0;
  double width_ahead = 0;
  double widest_passed = 0;
  double widest_ahead = 0;

  void add(double width, bool is_passed) {
    (is_passed ? width_passed : width_ahead) += width;
    double& widest = is_passed ? widest_passed : widest_ahead;
    widest = std::max(widest, width);
  }
};

/// A cell that runs once for each position says nothing of how many positions are left.
inline bool loops_over_weights(const StepEvents& events, int micro_batch) {
  std::map<int, int> uses;
  for (const Call& call : events.calls) {
    const bool counts = call.stage == Stage::forward && call.micro_batch == micro_batch && !call.has_only_weights;
    if (!counts || call.weight == none) continue;
    uses[call.weight] += call.count;
    if (uses[call.weight] > 2) return true;
  }
  return false;
}

/// For each block, how a micro-batch has read it.
struct Reads {
  std::vector<bool> is_looked_up;
  std::vector<bool> is_applied;
};

inline Reads reads_in(const MemoryLog& log, const StepEvents& events, int micro_batch) {
  std::vector<bool> is_looked_up(log.blocks.size());
  std::vector<bool> is_applied(log.blocks.size());
  for (const Operation& operation : log.operations) {
    if (operation.micro_batch != micro_batch) continue;
    const bool looks_up = events.name(operation.name).starts_with("aten::embedding") ||
                          events.name(operation.name) == "aten::index_select";
    for (int index = operation.first_input; index < operation.first_result; ++index) {
      row(looks_up ? is_looked_up : is_applied, log.operand(index).block) = true;
    }
  }
  return {is_looked_up, is_applied};
}

/// Of the last micro-batch. Absent where the weights cannot tell.
inline std::optional<Progress> progress_of(const MemoryLog& log, const StepEvents& events) {
  const int micro_batch = size_of(log.samples);
  const auto [is_looked_up, is_applied] = reads_in(log, events, micro_batch);
  Progress progress;
  std::optional<std::int64_t> channels;
  std::int64_t last_width = 0;
  for (const WeightBlock& weight : log.weights) {
    const std::vector<std::int64_t>& sizes = log.shape(weight.shape).sizes;
    if (sizes.size() < 2) continue;
    // Later convolutions have more channels, but on smaller maps.
    if (sizes.size() > 2 && !channels) channels = sizes[0];
    last_width = sizes.size() > 2 ? channels.value_or(0) : sizes[row(is_looked_up, weight.block) ? 1 : 0];
    progress.add(static_cast<double>(last_width), row(is_looked_up, weight.block) || row(is_applied, weight.block));
  }
  for (const WeightBlock& weight : log.weights) {
    const std::vector<std::int64_t>& sizes = log.shape(weight.shape).sizes;
    const bool may_be_the_head = row(is_looked_up, weight.block) && sizes.size() == 2 && sizes[1] == last_width;
    if (may_be_the_head) progress.add(static_cast<double>(sizes[0]), row(is_applied, weight.block));
  }
  if (progress.width_passed == 0 || loops_over_weights(events, micro_batch)) return std::nullopt;
  return progress;
}

/// Bounds on the peak of tensors in steps to come, for any number of samples.
struct Needs {
  /// The step needs no less than this with one sample.
  double least = 0;
  /// It should need no more than the highest of these. Empty if that cannot be said.
  std::vector<Line> most{};
};

/// The bytes that were alive or asked for at the refusal. Those that grow are for one sample.
struct Held {
  double lasting = 0;  // Weights, buffers, and older tensors other than the batch.
  double state = 0;
  double gradients = 0;
  double made_fixed = 0;
  double made_growing = 0;
  double batch = 0;
  /// Of all the blocks so far.
  double largest_growing = 0;
};

inline Held held_at(const Refusal& refusal, const MemoryLog& log, const BatchGrowth& growth) {
  const std::vector<bool> alive = log.alive_at(refusal.moment);
  Held held;
  for (int index = 0; index < size_of(log.blocks); ++index) {
    const Block& block = log.block(index);
    const bool grows = growth.grows(index);
    const double bytes = static_cast<double>(block.bytes) / (grows ? static_cast<double>(growth.samples_of(index)) : 1);
    if (grows) held.largest_growing = std::max(held.largest_growing, bytes);
    if (!row(alive, index) && index != refusal.block) continue;
    if (block.holder == Holder::optimizer_state) {
      held.state += bytes;
    } else if (block.holder == Holder::gradients) {
      held.gradients += bytes;
    } else if (block.is_older) {
      (grows ? held.batch : held.lasting) += bytes;
    } else {
      (grows ? held.made_growing : held.made_fixed) += bytes;
    }
  }
  return held;
}

/// What the pass holds at its peak, beyond the batch and what lasts.
inline std::optional<Line> rest_of_the_pass(const Held& held, Stage stage, const MemoryLog& log,
                                            const StepEvents& events) {
  // The backward pass holds a gradient on either side of an operator, and a loss keeps a copy of its input.
  if (stage == Stage::backward) return Line{held.made_fixed, held.made_growing + (2 * held.largest_growing)};
  if (stage != Stage::forward) return Line{held.made_fixed, held.made_growing};
  const std::optional<Progress> progress = progress_of(log, events);
  if (!progress || held.made_growing == 0) return std::nullopt;
  constexpr double layers_ahead_may_keep = 1.5;  // Times what those that were passed did.
  const double whole = 1 + (layers_ahead_may_keep * progress->width_ahead / progress->width_passed);
  const double largest = held.largest_growing * std::max(1.0, progress->widest_ahead / progress->widest_passed);
  return Line{held.made_fixed * whole, (held.made_growing * whole) + (3 * largest)};
}

inline Needs needs_after(const Refusal& refusal, const MemoryLog& log, const StepEvents& events,
                         const BatchGrowth& growth, const OptimizerNeeds& optimizer) {
  const Held held = held_at(refusal, log, growth);
  double trained = 0;
  double largest_weight = 0;
  for (const WeightBlock& weight : log.weights) {
    if (!weight.is_trained) continue;
    trained += static_cast<double>(weight.bytes);
    largest_weight = std::max(largest_weight, static_cast<double>(weight.bytes));
  }
  const double lasting = held.lasting + std::max(held.gradients, trained);
  const double state = std::max(held.state, optimizer.state * trained);
  const double sure_state = optimizer.is_known ? state : held.state;
  Needs needs;
  needs.least = std::max(lasting + sure_state,
                         held.lasting + held.gradients + held.state + held.made_fixed + held.made_growing + held.batch);
  const std::optional<Line> pass = rest_of_the_pass(held, stage_at(events, log.block(refusal.block).call), log, events);
  if (!pass || log.weights.empty()) return needs;
  double per_sample = held.batch + pass->per_sample;
  for (const Line& line : replay(log, growth, refusal.moment)) {
    per_sample = std::max(per_sample, line.per_sample + held.largest_growing);
  }
  // A gradient may be there twice, before it is added to that of an earlier use.
  needs.most = {{.fixed = lasting + state + pass->fixed + largest_weight, .per_sample = per_sample},
                {.fixed = lasting + state + (optimizer.temporaries * largest_weight), .per_sample = held.batch}};
  return needs;
}

}  // namespace torchtally::detail::profile
