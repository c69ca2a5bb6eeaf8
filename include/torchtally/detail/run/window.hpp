#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "torchtally/core/ledger.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/resume_point.hpp"
#include "torchtally/detail/figures/logs_access.hpp"
#include "torchtally/detail/figures/summary.hpp"
#include "torchtally/detail/figures/tally.hpp"
#include "torchtally/detail/ranks/rank_figures.hpp"

namespace torchtally::detail {

/// A record that hooks may still write to.
struct Draft {
  Record record;
  /// What its rates are measured over.
  double seconds = 0;

  /// Reads tensors and closes aggregates.
  void resolve() { LogsAccess::resolve(record.logs, seconds); }
};

/// The steps since the last train record, and what was written during them. It turns them into records.
struct Window {
  StepTallies tallies;
  /// ctx.logs.
  Logs logs;
  /// This rank's means, sums, maxima and rates of all earlier windows. Absent if a resumed state did not have them.
  std::optional<Logs> earlier = Logs{};
  /// The working time at the last train record, and the evaluation time at the last eval record.
  double start = 0;
  double evaluation_start = 0;
  /// How many records the last step has so far.
  ResumePoint records{.train_records = 0, .eval_records = 0};
  /// Whether `logs` is, for the length of a hook, the record being made.
  bool holds_a_record = false;

  /// Call it again to trade back.
  void trade_logs_with(Logs& record) {
    std::swap(logs, record);
    holds_a_record = !holds_a_record;
  }

  [[nodiscard]] bool has_steps() const { return tallies.window.steps > 0; }

  void forget_records_of_step() {
    records.train_records = 0;
    records.eval_records = 0;
  }

  [[nodiscard]] Logs aggregates() const {
    Logs own;
    merge_aggregates(own, logs);
    return own;
  }

  void keep_for_the_summary(const Logs& window_aggregates) {
    // A program that makes up new keys as it goes must not fill the memory with them.
    constexpr std::size_t most_keys = 100'000;
    if (earlier) merge_aggregates(*earlier, window_aggregates);
    if (earlier && earlier->size() > most_keys) earlier.reset();
  }

  /// For the length of `action`, `logs` has the aggregates of the whole run, so that the ranks can combine them.
  template <class Action>
  void while_it_spans_the_run(const Action& action) {
    Logs own = logs;
    std::optional<Logs> kept = earlier;
    if (earlier) merge_aggregates(logs, std::exchange(*earlier, {}));
    action();
    logs = std::move(own);
    earlier = std::move(kept);
  }

  /// Makes a train record of these steps, and opens the next window.
  Draft close(const TimeLedger& ledger, std::optional<double> epoch, int ranks) {
    tallies.read_losses();
    const double seconds = ledger.working() - start;
    Draft draft{
        {RecordKind::train, tallies.run.steps, ledger.total(), window_logs(tallies, logs, epoch, seconds, ranks)},
        seconds};
    draft.resolve();
    start = ledger.working();
    logs.clear();
    tallies.window = {};
    ++records.train_records;
    return draft;
  }

  Draft evaluation(Logs figures, const TimeLedger& ledger) {
    Draft draft{{RecordKind::eval, tallies.run.steps, ledger.total(), std::move(figures)},
                ledger.evaluate - evaluation_start};
    draft.resolve();
    evaluation_start = ledger.evaluate;
    ++records.eval_records;
    return draft;
  }

  /// As plain values: the aggregates of the whole run, and what else was written and is in no record yet.
  [[nodiscard]] Logs for_the_summary(const TimeLedger& ledger) const {
    Logs copy = holds_a_record ? Logs{} : logs;
    if (earlier) merge_aggregates(copy, *earlier);
    LogsAccess::resolve(copy, ledger.working() - (earlier ? 0 : start));
    return copy;
  }
};

}  // namespace torchtally::detail
