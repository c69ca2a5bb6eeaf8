#pragma once

// What the page shows of one run. Figures become text here, so that they read as they do in a terminal.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/detail/figures/summary_text.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/detail/time/phases.hpp"
#include "torchtally/report/detail/stored_run.hpp"
#include "torchtally/report/detail/waterfall_page.hpp"

namespace torchtally::detail {

using TextRows = std::vector<std::vector<std::string>>;

/// A name and a value for each leaf, with dots between the names of nested objects.
inline void add_settings(TextRows& rows, const std::string& name, const nlohmann::json& json) {
  if (!json.is_object()) {
    rows.push_back({name, json.is_string() ? json.get<std::string>() : dump(json)});
    return;
  }
  for (const auto& [key, value] : json.items())
    add_settings(rows, name.empty() ? key : fmt::format("{}.{}", name, key), value);
}

inline std::optional<double> last_value(const StoredRun& run, RecordKind kind, std::string_view key) {
  const Curve* curve = run.curves.find(kind, key);
  return curve != nullptr ? std::optional{curve->last} : std::nullopt;
}

inline std::string steps_of(const StoredRun& run) {
  const std::int64_t steps = run.output.global_step;
  const std::int64_t planned = std::max(steps, run.progress.max_steps.value_or(0));
  return fmt::format("{}{} step{}", planned > steps ? format_whole(steps) + " of " : "", format_whole(planned),
                     planned == 1 ? "" : "s");
}

/// Each is a name, a value and a line of detail.
inline TextRows headline_figures(const StoredRun& run) {
  using Format = std::string (*)(double);
  const TrainOutput& output = run.output;
  const auto number = [&](const char* key) { return output.metrics.number(key); };
  const auto detail = [](const char* before, std::optional<double> value, Format format, const char* after) {
    return value ? before + format(*value) + after : std::string{};
  };
  TextRows tiles;
  const auto add = [&](const std::string& name, std::optional<double> value, Format format, const std::string& more) {
    if (value) tiles.push_back({name, format(*value), more});
    return value.has_value();
  };

  if (!add("Last loss", last_value(run, RecordKind::train, "loss"), format_number,
           detail("mean ", output.training_loss, format_number, ""))) {
    add("Mean loss", output.training_loss, format_number, "");
  }
  if (const Curve* curve = run.curves.find(RecordKind::eval, "eval_loss")) {
    const CurvePoint all = curve->whole();
    add("Evaluation loss", curve->last, format_number,
        all.finite > 0 ? fmt::format("best {} at step {}", format_number(all.min), format_whole(all.min_step)) : "");
  }
  add("Runtime", output.train_runtime, format_duration, steps_of(run));
  if (output.global_step > 0) {
    const auto add_rate = [&](const std::string& name, const char* steady_key, const char* overall_key) {
      const auto overall = number(overall_key);
      return add("Steady " + name, number(steady_key), format_count,
                 detail("", overall, format_count, " over the whole run")) ||
             add("Overall " + name, overall, format_count, "over the whole run");
    };
    if (!add_rate("tokens/s", "steady_tokens_per_second", "input_tokens_per_second") &&
        !add_rate("samples/s", "steady_samples_per_second", "train_samples_per_second")) {
      add_rate("steps/s", "steady_steps_per_second", "train_steps_per_second");
    }
    add("Median step", number("step_time_p50"), format_duration,
        detail("p95 ", number("step_time_p95"), format_duration, "") +
            detail(", max ", number("step_time_max"), format_duration, ""));
    const std::string of_peak =
        detail("", number("flops_per_second"), format_flop_rate, " ") + "of " + peak_text(output.metrics);
    if (!add("MFU", number("mfu"), format_percent, of_peak) && !add("MFU", number("train_mfu"), format_percent, "")) {
      add("Arithmetic", number("flops_per_second"), format_flop_rate,
          output.metrics.text("flops_precision").value_or(""));
    }
    add("HFU", number("hfu"), format_percent, "with the recomputed work");
    const auto lost = number("lost_time");
    add("Goodput", number("goodput"), format_percent,
        lost > 0 ? detail("", lost, format_duration, " lost to restarts") : "of the time in steps");
  }
  if (!add("Peak memory", number("gpu_memory_peak_gib"), format_gib,
           detail("GPU; host ", number("cpu_memory_peak_gib"), format_gib, ""))) {
    add("Peak memory", number("cpu_memory_peak_gib"), format_gib,
        "host" + detail("; ", number("cpu_memory_rise_gib"), format_gib, " newly allocated"));
  }
  add("Model load", output.model_load_time, format_duration, load_size_text(output.metrics));
  return tiles;
}

inline std::vector<std::string> facts_of(const StoredRun& run) {
  std::vector<std::string> facts;
  if (!run.manifest) return facts;
  const auto start = from_unix_milliseconds(run.manifest->creation_time);
  const auto day = std::chrono::floor<std::chrono::days>(start);
  const std::chrono::year_month_day date{day};
  const auto minutes = std::chrono::floor<std::chrono::minutes>(start - day).count();
  facts.push_back(fmt::format("{}-{:02}-{:02} {:02}:{:02} UTC", static_cast<int>(date.year()),
                              static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()), minutes / 60,
                              minutes % 60));
  const auto about_machine = [&](const char* key) { return run.manifest->machine.value(key, nlohmann::json{}); };
  if (const auto device = about_machine("device"); device.is_string()) facts.push_back(device.get<std::string>());
  if (const auto ranks = about_machine("ranks"); ranks.is_number() && ranks != 1)
    facts.push_back(dump(ranks) + " ranks");
  return facts;
}

/// Empty for a run that did all that it was to do.
inline std::string ending_of(const StoredRun& run) {
  const std::string& reason = run.output.stop_reason;
  const std::string after = "after " + steps_of(run) + (reason.empty() ? "." : ": " + reason);
  if (run.output.status == RunStatus::failed) return "The run failed " + after;
  if (run.output.status == RunStatus::killed) return "The run was stopped, to be resumed, " + after;
  if (run.output.status) {
    return reason.empty() || reason == "completed" || reason == "max_steps" ? "" : "The run ended " + after;
  }
  if (run.is_alive) return fmt::format("The run is still going. Its records reach {}.", steps_of(run));
  return fmt::format("The run's process is gone, and did not close it. Its records reach {}.", steps_of(run));
}

/// Each is a name, its share of `total`, and the two as texts. The largest is first.
inline nlohmann::json time_shares(const SecondsByName& seconds, double total) {
  nlohmann::json shares = nlohmann::json::array();
  for (const auto& [name, time] : seconds) {
    if (!(total > 0 && time >= 0.0005 * total)) continue;
    const double share = time / total;
    const auto smaller = std::find_if(shares.begin(), shares.end(), [&](const auto& each) { return each[1] < share; });
    shares.insert(smaller, nlohmann::json::array({name, share, format_percent(share), format_duration(time)}));
  }
  return shares;
}

inline SecondsByName seconds_by_phase(const TimeLedger& ledger) {
  SecondsByName seconds = ledger.named;
  for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
    seconds[std::string{phase_names.at(phase)}] = ledger.*phase_members.at(phase);
  }
  return seconds;
}

inline TextRows finding_rows(const TrainOutput& output) {
  TextRows rows;
  for (const Finding& finding : output.findings) {
    std::string gain;
    if (finding.gain_seconds) gain = "could save up to " + format_duration(*finding.gain_seconds);
    if (finding.gain_seconds && output.train_runtime > 0) {
      gain += fmt::format(" ({})", format_percent(*finding.gain_seconds / output.train_runtime));
    }
    rows.push_back({finding.title, gain, finding.evidence, finding.advice});
  }
  return rows;
}

inline TextRows log_rows(const Logs& logs) {
  TextRows rows;
  for (const auto& [key, value] : logs)
    rows.push_back({key, value.text() ? std::string{*value.text()} : to_display(value)});
  return rows;
}

/// All but the curves and the profile.
inline nlohmann::json run_to_page(const StoredRun& run) {
  const TrainOutput& output = run.output;
  nlohmann::json page;
  page["name"] = run.name;
  page["status"] = run.status();
  page["step"] = output.global_step;
  page["facts"] = facts_of(run);
  page["ending"] = ending_of(run);
  page["figures"] = headline_figures(run);
  page["notes"] = run.notes;
  page["findings"] = finding_rows(output);
  if (output.findings.empty()) page["without_findings"] = notice_without_findings(output);
  page["warnings"] = output.warnings;
  page["time"] = time_shares(seconds_by_phase(output.time), output.time.total());
  page["step_parts"] = time_shares(output.step_parts, output.time.step);
  page["callback_times"] = time_shares(output.callback_times, output.time.callbacks);
  page["texts"] = log_rows(run.curves.texts());
  page["summary"] = log_rows(output.metrics);

  const RunManifest manifest = run.manifest.value_or(RunManifest{});
  std::vector<std::int64_t> restarts;
  for (const RunManifest::Attempt& attempt : manifest.attempts) {
    if (attempt.resumed_step) add_mark(restarts, *attempt.resumed_step);
  }
  page["marks"]["evaluation"] = run.evaluations;
  page["marks"]["save"] = run.progress.saves;
  page["marks"]["restart"] = restarts;
  const auto add_table = [&](const char* title, const nlohmann::json& settings) {
    TextRows rows;
    add_settings(rows, "", settings);
    page["settings"].push_back(nlohmann::json::array({title, rows}));
  };
  add_table("Arguments", manifest.parameters);
  add_table("Metadata", manifest.metadata);
  add_table("Machine", manifest.machine);
  return page;
}

}  // namespace torchtally::detail
