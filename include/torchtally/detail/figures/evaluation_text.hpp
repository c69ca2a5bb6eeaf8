#pragma once

// The rows of the printed summary for the last evaluation and the best one.

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/figures/library_keys.hpp"
#include "torchtally/detail/support/columns.hpp"
#include "torchtally/detail/support/units.hpp"

namespace torchtally::detail {

inline constexpr std::size_t text_columns = 80;
/// The column at which the figure of each row ends.
inline constexpr std::size_t figure_end = 35;

/// A name, a figure and a note. A long name pushes its figure to the right.
inline std::string summary_row(std::string_view name, std::string_view figure, std::string_view note = "") {
  const std::size_t used = columns_of(name) + columns_of(figure);
  const std::string gap(used < figure_end ? figure_end - used : 1, ' ');
  return fmt::format("{}{}{}{}{}\n", name, gap, figure, note.empty() ? "" : "   ", note);
}

/// Rows for the keys that `logs` has, the first with `note`. Those past the first few are only counted.
inline std::string metric_rows(const Logs& logs, std::vector<std::string> keys, std::string note) {
  constexpr std::size_t most_rows = 8;
  constexpr std::size_t name_columns = 40;
  constexpr std::size_t figure_columns = 16;
  std::erase_if(keys, [&](const std::string& key) { return !logs.contains(key); });
  const std::size_t rows = keys.size() <= most_rows + 1 ? keys.size() : most_rows;
  std::string text;
  for (std::size_t row = 0; row < rows; ++row) {
    const auto number = logs.number(keys[row]);
    const std::string figure =
        number ? format_number(*number) : fitted_text(logs.text(keys[row]).value_or(""), figure_columns);
    text += summary_row(fitted_text(keys[row], name_columns), figure, note);
    note.clear();
  }
  if (rows < keys.size()) text += fmt::format("  and {} more\n", keys.size() - rows);
  return text;
}

/// `eval_loss` and the metric that decides come first, so that no number of others hides them.
inline std::vector<std::string> metric_keys(const Logs& evaluation, const std::string& deciding) {
  std::vector<std::string> keys{"eval_loss"};
  if (deciding != "eval_loss") keys.push_back(deciding);
  for (const auto& entry : evaluation) {
    if (entry.key != "eval_loss" && entry.key != deciding && !is_library_key(entry.key)) keys.push_back(entry.key);
  }
  return keys;
}

/// The eval records of the last step that has any metric, as one. A loop may log a record for each of its data sets,
/// and others that hold only images.
inline std::optional<Record> last_evaluation(const std::vector<Record>& history, const std::string& deciding) {
  const auto has_metrics = [&](const Record& record) {
    const auto is_there = [&](const std::string& key) { return record.logs.contains(key); };
    return record.kind == RecordKind::eval && std::ranges::any_of(metric_keys(record.logs, deciding), is_there);
  };
  const auto last = std::find_if(history.rbegin(), history.rend(), has_metrics);
  if (last == history.rend()) return std::nullopt;
  Record all{.kind = RecordKind::eval, .step = last->step};
  for (const Record& record : history) {
    if (record.step != all.step || !has_metrics(record)) continue;
    for (const auto& [key, value] : record.logs) all.logs[key] = value;
  }
  return all;
}

inline std::string evaluation_text(const TrainOutput& output) {
  const Logs& summary = output.metrics;
  const std::string deciding = summary.text("best_metric_name").value_or("");
  const Record last = last_evaluation(output.log_history, deciding).value_or(Record{.step = -1});
  const std::vector<std::string> keys = metric_keys(last.logs, deciding);
  std::string text = metric_rows(last.logs, keys, "at step " + format_whole(last.step));

  const auto best_step = summary.number("best_step");
  if (!best_step) return text;
  const std::string at = fmt::format("at step {:.0f}", *best_step);
  if (const auto best = summary.number("best_metric"); best && deciding != "eval_loss") {
    constexpr std::size_t name_columns = 24;
    text += summary_row("best_metric", format_number(*best),
                        deciding.empty() ? at : fitted_text(deciding, name_columns) + ' ' + at);
  }
  const bool is_the_last = *best_step == static_cast<double>(last.step);  // Then the rows above say it all.
  std::vector<std::string> best_keys;
  for (const std::string& key : keys) {
    if (key == "eval_loss" || (key != deciding && !is_the_last)) best_keys.push_back("best_" + key);
  }
  return text + metric_rows(summary, best_keys, at);
}

}  // namespace torchtally::detail
