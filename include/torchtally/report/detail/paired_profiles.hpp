#pragma once

// The profiles of two sets of runs, paired up by operator, by module and by row of the waterfall.

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/step_profile.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/statistics.hpp"
#include "torchtally/detail/figures/waterfall_words.hpp"
#include "torchtally/report/detail/run_group.hpp"

namespace torchtally::detail {

/// An operator, a module or a row of the waterfall, on both sides of a comparison.
struct PairedPart {
  struct Side {
    /// In one step of each run. 0 for a run that lacks the part.
    std::vector<double> seconds;
    /// An operator's main module, or a module's class.
    std::string note{};

    [[nodiscard]] double mean() const { return mean_of(seconds); }
  };

  std::string name;
  Side baseline;
  Side candidate;

  [[nodiscard]] double change() const { return candidate.mean() - baseline.mean(); }
  [[nodiscard]] const Side& slower_side() const { return change() > 0 ? candidate : baseline; }
};

class PairedProfiles {
 public:
  /// Runs without a profile are left out. The candidate's times are multiplied by `scale`.
  PairedProfiles(const RunGroup& baseline, const RunGroup& candidate, double scale)
      : baseline_(profiles_of(baseline, 1)), candidate_(profiles_of(candidate, scale)) {}

  [[nodiscard]] std::vector<PairedPart> operators() const { return pair_up(&StepProfile::operators); }
  [[nodiscard]] std::vector<PairedPart> modules() const { return pair_up(&StepProfile::modules); }

  /// The rows of the waterfall that the model's operators do not explain.
  [[nodiscard]] std::vector<PairedPart> overheads() const {
    std::vector<PairedPart> rows = pair_up(&StepProfile::waterfall);
    std::erase_if(rows, [](const PairedPart& row) { return words_for_row(row.name).splits_operators; });
    return rows;
  }

 private:
  struct Profiled {
    const StepProfile* profile;
    /// Turns a figure for the whole run into one for a step.
    double to_a_step;
  };

  static std::vector<Profiled> profiles_of(const RunGroup& group, double scale) {
    std::vector<Profiled> all;
    for (const StoredRun& run : group.runs) {
      const TrainOutput& output = run.output;
      if (!output.profile || output.global_step < 1) continue;
      all.push_back({&*output.profile, scale / static_cast<double>(output.global_step)});
    }
    return all;
  }

  static double seconds_of(const StepProfile::Share& row) { return row.seconds; }
  static double seconds_of(const StepProfile::Operator& row) { return row.seconds; }
  static double seconds_of(const StepProfile::Module& row) { return row.forward_seconds + row.backward_seconds; }
  static std::string note_of(const StepProfile::Share& /*row*/) { return ""; }
  static std::string note_of(const StepProfile::Operator& row) { return row.module; }
  static std::string note_of(const StepProfile::Module& row) { return row.type; }

  /// An empty list was not measured, as the modules are not without a model. So it is no evidence of a change.
  template <class Row>
  [[nodiscard]] std::vector<PairedPart> pair_up(std::vector<Row> StepProfile::* list) const {
    const auto those_with_the_list = [&](std::vector<Profiled> runs) {
      std::erase_if(runs, [&](const Profiled& run) { return (run.profile->*list).empty(); });
      return runs;
    };
    const std::vector<Profiled> before = those_with_the_list(baseline_);
    const std::vector<Profiled> after = those_with_the_list(candidate_);
    if (before.empty() || after.empty()) return {};

    const PairedPart blank{"", {std::vector<double>(before.size())}, {std::vector<double>(after.size())}};
    std::map<std::string, PairedPart> by_name;
    const auto add = [&](std::span<const Profiled> runs, PairedPart::Side PairedPart::* which) {
      for (std::size_t run = 0; run < runs.size(); ++run) {
        for (const Row& row : runs[run].profile->*list) {
          if (!is_within(seconds_of(row), 0, 1e30)) continue;  // Only a damaged file holds such a time.
          PairedPart::Side& side = by_name.try_emplace(row.name, blank).first->second.*which;
          side.seconds[run] += seconds_of(row) * runs[run].to_a_step;
          side.note = note_of(row);
        }
      }
    };
    add(before, &PairedPart::baseline);
    add(after, &PairedPart::candidate);

    std::vector<PairedPart> parts;
    for (auto& [name, part] : by_name) {
      part.name = name;
      parts.push_back(std::move(part));
    }
    return parts;
  }

  std::vector<Profiled> baseline_;
  std::vector<Profiled> candidate_;
};

}  // namespace torchtally::detail
