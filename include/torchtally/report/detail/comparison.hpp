#pragma once

// Groups of runs side by side. The first is the baseline. Each row is a name, and a cell for each group.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/report/detail/main_figures.hpp"
#include "torchtally/report/detail/run_group.hpp"
#include "torchtally/report/detail/run_page.hpp"
#include "torchtally/report/detail/run_settings.hpp"
#include "torchtally/report/detail/speed_causes.hpp"
#include "torchtally/report/detail/speed_verdict.hpp"

namespace torchtally::detail {

/// Each cell lists the different texts that the runs of its group have.
template <class TextOfRun>
std::vector<std::string> row_of_texts(std::string name, std::span<const RunGroup> groups, const TextOfRun& text_of) {
  std::vector<std::string> row{std::move(name)};
  for (const RunGroup& group : groups) {
    std::vector<std::string> texts;
    for (const StoredRun& run : group.runs) {
      if (std::string text{text_of(run)}; std::ranges::count(texts, text) == 0) texts.push_back(std::move(text));
    }
    row.push_back(fmt::format("{}", fmt::join(texts, ", ")));
  }
  return row;
}

/// Such as " (-8.0%, -9.1% to -6.9%)". A difference in time is given only with its interval.
inline std::string change_text(const MainFigure& figure, const RunGroup& baseline, const RunGroup& group) {
  if (!baseline.can_be_judged() || !group.can_be_judged()) return "";
  if (figure.kind == MainFigure::Kind::circumstance) return "";
  if (figure.kind == MainFigure::Kind::steady_rate) {
    const SpeedComparison speeds{baseline.summaries(), group.summaries()};
    if (speeds.key() == nullptr || std::string_view{speeds.key()} != figure.key) return "";
    const SpeedDifference difference = speeds.in_working_time();
    if (!difference.margin) return "";
    return fmt::format(" ({}, {})", signed_percent(std::expm1(difference.estimate)), interval_text(difference));
  }
  const std::vector<double> before = values_of(baseline.summaries(), figure.key);
  const std::vector<double> after = values_of(group.summaries(), figure.key);
  if (before.empty() || after.empty() || mean_of(before) == 0) return "";
  const double size = std::abs(mean_of(before));
  const double change = (mean_of(after) - mean_of(before)) / size;
  if (const auto margin = margin_between(before, after)) {
    return fmt::format(" ({}, {} to {})", signed_percent(change), signed_percent(change - (*margin / size)),
                       signed_percent(change + (*margin / size)));
  }
  return figure.kind == MainFigure::Kind::untimed ? fmt::format(" ({})", signed_percent(change)) : "";
}

/// The mean over the runs that have the figure.
inline std::optional<double> mean_figure(const RunGroup& group, const char* key) {
  std::vector<double> values;
  for (const StoredRun& run : group.runs) {
    if (const auto value = run.output.metrics.number(key)) values.push_back(*value);
  }
  return values.empty() ? std::nullopt : std::optional{mean_of(values)};
}

inline TextRows compared_figures(std::span<const RunGroup> groups) {
  TextRows rows;
  if (std::ranges::any_of(groups, [](const RunGroup& group) { return group.runs.size() > 1; }))
    rows.push_back(row_of_texts("runs", groups, [](const StoredRun& run) { return run.name; }));
  rows.push_back(row_of_texts("status", groups, [](const StoredRun& run) { return run.status(); }));
  rows.push_back(
      row_of_texts("global_step", groups, [](const StoredRun& run) { return format_whole(run.output.global_step); }));
  for (const MainFigure& figure : main_figures) {
    if (std::ranges::none_of(groups, [&](const auto& group) { return mean_figure(group, figure.key).has_value(); }))
      continue;
    std::vector<std::string>& row = rows.emplace_back(1, figure.key);
    for (const RunGroup& group : groups) {
      const auto value = mean_figure(group, figure.key);
      row.push_back(value ? figure.format(*value) : "-");
      if (&group != groups.data()) row.back() += change_text(figure, groups.front(), group);
    }
    if (std::string_view{figure.key} != "peak_flops") continue;
    rows.push_back(row_of_texts("peak_flops_precision", groups, [](const StoredRun& run) {
      return run.output.metrics.text("peak_flops_precision").value_or("-");
    }));
  }
  return rows;
}

/// What is not the same in all runs, be it between the groups or within one.
inline TextRows differing_settings(std::span<const RunGroup> groups) {
  std::vector<nlohmann::json> settings;
  for (const RunGroup& group : groups) {
    for (const StoredRun& run : group.runs) settings.push_back(settings_of(run));
  }
  TextRows rows;
  for (const std::string& name : names_that_differ(settings)) {
    auto next = settings.begin();
    rows.push_back(
        row_of_texts(name, groups, [&](const StoredRun& /*run*/) { return setting_text(member_of(*next++, name)); }));
  }
  return rows;
}

/// Such as "32.0 ms (70% of the difference)".
inline std::string cause_text(double seconds, std::optional<double> share = std::nullopt) {
  const std::string time = seconds > 0 ? format_duration(seconds) : "-";
  return share ? fmt::format("{} ({:.0f}% of the difference)", time, *share * 100) : time;
}

/// The parts of a step that account for each group's difference from the baseline, after a row for the whole step.
/// Empty if the profiles name none.
inline TextRows causes_of_differences(std::span<const RunGroup> groups) {
  TextRows rows;
  // Groups share a row where they have the same cause.
  const auto put = [&](const std::string& name, double baseline_seconds, std::size_t group, std::string cell) {
    const std::string before = cause_text(baseline_seconds);
    auto row = std::ranges::find_if(rows, [&](const auto& each) { return each[0] == name && each[1] == before; });
    if (row == rows.end()) row = rows.insert(row, {name, before});
    row->resize(groups.size() + 1);
    row->at(group + 1) = std::move(cell);
  };
  for (std::size_t group = 1; group < groups.size(); ++group) {
    const auto step = differing_step_times(groups.front(), groups[group]);
    if (!step) continue;
    const SpeedCauses causes{groups.front(), groups[group], *step};
    const std::vector<PairedPart> parts = causes.parts();
    if (parts.empty()) continue;
    std::string whole = format_duration(step->candidate);
    if (std::abs(step->candidate_steps - 1) > 0.02) {
      whole += fmt::format(" (the same work is {} of its steps)", three_digits(step->candidate_steps));
    }
    put("a whole step", step->baseline, group, whole);
    for (const PairedPart& part : parts) {
      put(part.name, part.baseline.mean(), group, cause_text(part.candidate.mean(), causes.share_of(part)));
    }
  }
  return rows;
}

/// The group with the highest steady rate, among two or more that worked and have one. Null if all are as fast.
inline const RunGroup* fastest_of(std::span<const RunGroup> groups) {
  const RunGroup* fastest = nullptr;
  bool is_ahead = false;
  for (const RunGroup& group : groups) {
    if (!group.can_be_judged()) continue;
    const SpeedComparison speeds{(fastest != nullptr ? *fastest : group).summaries(), group.summaries()};
    if (speeds.key() == nullptr) continue;
    const double lead = speeds.in_working_time().estimate;
    constexpr double tie = 1e-9;
    if (fastest != nullptr && std::abs(lead) > tie) is_ahead = true;
    if (fastest == nullptr || lead > tie) fastest = &group;
  }
  return is_ahead ? fastest : nullptr;
}

}  // namespace torchtally::detail
