#pragma once

// The figures that ranks exchange, and how they add up. There is no communication here.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "torchtally/core/state.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/counts.hpp"
#include "torchtally/detail/figures/logs_access.hpp"
#include "torchtally/detail/figures/tally.hpp"

namespace torchtally::detail {

/// What one step adds up to, and who asks for what: all that is summed over the ranks once a step.
class StepSums {
 public:
  enum Slot : std::uint8_t {
    moment,  // Equal on all ranks, unless their loops have parted ways.
    stop,
    stop_for_good,
    log,
    evaluate,
    save,
    padding,
    positions,
    has_weight,
    weight,
    loss_weight,
    model_flops,
    recomputed_flops,
    first_count  // Each of the five counts takes two: whether it was given, and the count.
  };

  double& operator[](std::size_t slot) { return numbers.at(slot); }
  double operator[](std::size_t slot) const { return numbers.at(slot); }

  void set_requests(const Control& control) {
    const auto set = [this](Slot slot, bool is_asked) { numbers.at(slot) = is_asked ? 1 : 0; };
    set(stop, control.should_stop);
    set(stop_for_good, control.should_stop && !control.killed);
    set(log, control.should_log);
    set(evaluate, control.should_evaluate);
    set(save, control.should_save);
  }

  [[nodiscard]] Control requests() const {
    return {.should_stop = numbers[stop] > 0,
            .should_log = numbers[log] > 0,
            .should_evaluate = numbers[evaluate] > 0,
            .should_save = numbers[save] > 0,
            .killed = numbers[stop] > 0 && numbers[stop_for_good] == 0};
  }

  void set_step(const StepTallies& tallies) {
    numbers[padding] = static_cast<double>(tallies.step().padding);
    numbers[positions] = static_cast<double>(tallies.step().positions);
    numbers[has_weight] = tallies.step_weight() ? 1 : 0;
    numbers[weight] = tallies.step_weight().value_or(0);
    numbers[loss_weight] = tallies.step_loss().weight();
    std::size_t slot = first_count;
    for_each_count(
        [&](const char* /*name*/, const auto& count) {
          numbers.at(slot++) = count ? 1 : 0;
          numbers.at(slot++) = static_cast<double>(count.value_or(0));
        },
        tallies.step().counts);
  }

  /// Of the sums over all ranks: what the others have done.
  [[nodiscard]] Tally beyond(const Tally& own) const {
    Tally others{.empty_steps = numbers[has_weight] > 0 && numbers[weight] == 0 ? 1 : 0};
    std::size_t slot = first_count;
    for_each_count(
        [&]<class Number>(const char* name, std::optional<Number>& rest, const std::optional<Number>& count) {
          if (numbers.at(slot + 1) >= static_cast<double>(std::numeric_limits<Number>::max())) fail_on_overflow(name);
          if (numbers.at(slot) > 0) rest = static_cast<Number>(numbers.at(slot + 1)) - count.value_or(0);
          slot += 2;
        },
        others.counts, own.counts);
    others.padding = std::llround(numbers[padding]) - own.padding;
    others.positions = std::llround(numbers[positions]) - own.positions;
    return others;
  }

  std::array<double, first_count + 10> numbers{};
};

/// One rank's part in the losses of the steps since the last record. It stays small however many they are.
struct LossShare {
  /// Those that had a loss on any rank.
  std::int64_t steps = 0;
  double sum = 0;
  /// Among them, counted from 0: the first, and the one after the last, of each stretch that was not finite.
  std::vector<std::pair<std::int64_t, std::int64_t>> nonfinite{};
  /// The run's step at which the first of them began, or 0.
  std::int64_t first_nonfinite_step = 0;

  void add(double part, std::int64_t step) {
    if (!is_finite(part)) {
      note_nonfinite(step);
      if (nonfinite.empty() || nonfinite.back().second != steps) nonfinite.emplace_back(steps, steps);
      ++nonfinite.back().second;
    }
    sum += part;
    ++steps;
  }

  /// With another rank's part in the same steps.
  void merge(const LossShare& other) {
    sum += other.sum;
    if (other.first_nonfinite_step > 0) note_nonfinite(other.first_nonfinite_step);
    nonfinite.insert(nonfinite.end(), other.nonfinite.begin(), other.nonfinite.end());
  }

  /// Once every rank's part is in it.
  void add_to(Tally& tally) const {
    tally.steps_with_loss += steps;
    tally.loss_sum += sum;
    if (first_nonfinite_step > 0 && !tally.first_nonfinite_step) tally.first_nonfinite_step = first_nonfinite_step;
    auto stretches = nonfinite;
    std::sort(stretches.begin(), stretches.end());
    std::int64_t counted_until = 0;
    for (const auto& [first, end] : stretches) {
      const std::int64_t start = std::max(first, counted_until);
      counted_until = std::max(counted_until, end);
      if (end > start) tally.nonfinite_steps += end - start;
    }
  }

  void note_nonfinite(std::int64_t step) {
    if (first_nonfinite_step == 0 || step < first_nonfinite_step) first_nonfinite_step = step;
  }

  NLOHMANN_DEFINE_TYPE_INTRUSIVE_WITH_DEFAULT(LossShare, steps, sum, nonfinite, first_nonfinite_step)
};

/// Adds another rank's means, sums, maxima and rates. Its plain values are its own business.
inline void merge_aggregates(Logs& logs, const Logs& other) {
  for (const auto& [key, value] : other) {
    const Aggregate* theirs = LogsAccess::open_aggregate(value);
    if (theirs == nullptr || theirs->is_combined) continue;
    if (const Value* own = logs.find(key); own == nullptr) {
      logs[key] = value;
    } else if (const Aggregate* ours = LogsAccess::open_aggregate(*own);
               ours != nullptr && ours->kind() == theirs->kind()) {
      Aggregate both = *ours;
      both.merge(*theirs);
      logs[key] = Value{std::move(both)};
    }
  }
}

/// One rank's seconds of training.
struct RankTime {
  /// Its data, its steps and its callbacks.
  double own = 0;
  /// In collectives.
  double waiting = 0;
};

/// For two ranks or more.
inline void write_rank_times(Logs& logs, std::span<const RankTime> times) {
  double waiting = 0;
  std::vector<double> own;
  for (const RankTime& time : times) {
    waiting += time.waiting;
    own.push_back(time.own);
  }
  logs["world_size"] = times.size();
  logs["rank_wait_time"] = waiting / static_cast<double>(times.size());
  const auto slowest = std::max_element(own.begin(), own.end()) - own.begin();
  std::sort(own.begin(), own.end());
  const std::size_t others = own.size() - 1;
  const double usual = (own[(others - 1) / 2] + own[others / 2]) / 2;
  if (usual <= 0) return;
  logs["straggler_rank"] = slowest;
  logs["straggler_score"] = own.back() / usual;
}

}  // namespace torchtally::detail
