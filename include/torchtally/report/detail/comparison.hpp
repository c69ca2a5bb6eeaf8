#pragma once

// Runs side by side. The first is the baseline.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/report/detail/run_page.hpp"

namespace torchtally::detail {

/// Each row is a name, and a cell for each run.
inline TextRows compared_figures(std::span<const StoredRun> runs) {
  TextRows rows{{"status"}, {"global_step"}};
  for (const StoredRun& run : runs) {
    rows[0].emplace_back(run.status());
    rows[1].push_back(format_whole(run.output.global_step));
  }
  const auto add = [&](const char* key, std::string (*format)(double),
                       std::optional<RecordKind> last_of = std::nullopt) {
    const auto value_in = [&](const StoredRun& run) {
      return last_of ? last_value(run, *last_of, key) : run.output.metrics.number(key);
    };
    if (std::none_of(runs.begin(), runs.end(), [&](const StoredRun& run) { return value_in(run).has_value(); })) return;
    std::vector<std::string>& row = rows.emplace_back(1, key);
    for (const StoredRun& run : runs) {
      const auto value = value_in(run);
      std::string& cell = row.emplace_back(value ? format(*value) : "-");
      const double base = value_in(runs.front()).value_or(0);
      const double change = value && &run != runs.data() ? (*value - base) / std::abs(base) : NAN;
      if (std::isfinite(change)) cell += fmt::format(" ({:+.1f}%)", change * 100);
    }
  };
  add("training_loss", format_number);
  add("eval_loss", format_number, RecordKind::eval);
  add("train_runtime", format_duration);
  for (const char* key : {"input_tokens_per_second", "train_samples_per_second", "train_steps_per_second"})
    add(key, format_count);
  for (const char* key : {"mfu", "goodput"}) add(key, format_percent);
  for (const char* key : {"gpu_memory_peak_gib", "cpu_memory_peak_gib"}) add(key, format_gib);
  add("model_load_time", format_duration);
  return rows;
}

/// The arguments, metadata and facts of the machine that are not the same in all runs.
inline TextRows differing_settings(std::span<const StoredRun> runs) {
  std::map<std::string, std::vector<std::string>> values;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const RunManifest manifest = runs[i].manifest.value_or(RunManifest{});
    TextRows own;
    add_settings(own, "", manifest.parameters);
    add_settings(own, "metadata", manifest.metadata);
    add_settings(own, "machine", manifest.machine);
    for (const auto& row : own) values.try_emplace(row[0], runs.size(), "-").first->second[i] = row[1];
  }
  values.erase("output_dir");
  TextRows rows;
  for (auto& [name, cells] : values) {
    if (std::count(cells.begin(), cells.end(), cells.front()) == std::ssize(cells)) continue;
    cells.insert(cells.begin(), name);
    rows.push_back(std::move(cells));
  }
  return rows;
}

/// Whether a run passes, and why. It is judged by wall time, on the finest rate that both runs have.
inline std::pair<bool, std::string> speed_verdict(const StoredRun& baseline, const StoredRun& run, double most_slower) {
  for (const StoredRun* each : {&baseline, &run}) {
    if (each->output.status != RunStatus::failed && (each->output.status || each->is_alive)) continue;
    return {false, fmt::format("{} cannot be judged: {} {}", run.name, each->name, each->status())};
  }
  for (const char* key : {"input_tokens_per_second", "train_samples_per_second", "train_steps_per_second"}) {
    const auto base = baseline.output.metrics.number(key);
    const auto rate = run.output.metrics.number(key);
    if (!(base > 0) || !rate) continue;
    const double slower = 1 - *rate / *base;
    return {slower <= most_slower + 1e-12,
            fmt::format("{} is {} {} than {} in {}; it may be {} slower", run.name, format_percent(std::abs(slower)),
                        slower > 0 ? "slower" : "faster", baseline.name, key, format_percent(most_slower))};
  }
  return {false, fmt::format("{} cannot be judged: it and {} have no rate in common", run.name, baseline.name)};
}

}  // namespace torchtally::detail
