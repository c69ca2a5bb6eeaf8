#pragma once

// A TrainOutput as fmt prints it: plain text that fits 80 columns. Rows have the names of the keys behind them.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/face/step_watch.hpp"
#include "torchtally/detail/figures/evaluation_text.hpp"
#include "torchtally/detail/figures/steady_figures.hpp"
#include "torchtally/detail/figures/waterfall_words.hpp"
#include "torchtally/detail/support/units.hpp"

namespace torchtally::detail {

/// Whole lines, broken at spaces.
inline std::string wrapped(std::string_view text, std::string_view first_indent, std::string_view indent) {
  std::string lines;
  for (std::string_view lead = first_indent; !text.empty(); lead = indent) {
    const std::size_t room = text_columns - lead.size();
    std::size_t end = text.size() <= room ? text.size() : text.rfind(' ', room);
    if (end == std::string_view::npos) end = std::min(text.find(' '), text.size());
    lines.append(lead).append(text.substr(0, end)) += '\n';
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

/// Such as "+-1.2%, after 3 settling steps".
inline std::string steadiness_text(const Logs& summary) {
  const auto margin = summary.number("steady_rate_margin");
  const double settling = summary.number("settling_steps").value_or(1);
  return fmt::format("{}after {:.0f} settling step{}", margin ? fmt::format("+-{:.1f}%, ", *margin * 100) : "",
                     settling, settling == 1 ? "" : "s");
}

/// Such as "312 TFLOP/s in bf16".
inline std::string peak_text(const Logs& summary) {
  const auto peak = summary.number("peak_flops");
  const auto precision = summary.text("peak_flops_precision");
  return (peak ? format_flop_rate(*peak) : "the peak") + (precision ? " in " + printable(*precision) : "");
}

/// `place` is "cpu" or "gpu".
inline std::string rise_text(const Logs& summary, const std::string& place) {
  const auto start = summary.number(place + "_memory_start_gib");
  const auto rise = summary.number(place + "_memory_rise_gib");
  return start && rise ? fmt::format("from {}; {} newly allocated", format_gib(*start), format_gib(*rise)) : "";
}

/// Such as "548 MiB, 80.0% from the page cache".
inline std::string load_size_text(const Logs& summary) {
  const auto bytes = summary.number("model_load_bytes");
  std::string text = bytes ? format_bytes(*bytes) : "";
  const double cached = summary.number("model_load_cached_bytes").value_or(0);
  const double read = cached + summary.number("model_load_storage_bytes").value_or(0);
  if (read > 0) text += fmt::format("{}{} from the page cache", bytes ? ", " : "", format_percent(cached / read));
  return text;
}

inline std::string figures_text(const TrainOutput& output) {
  using Format = std::string (*)(double);
  const Logs& logs = output.metrics;
  const auto note = [&](const char* key, Format format, const char* after) {
    const auto value = logs.number(key);
    return value ? format(*value) + after : std::string{};
  };
  std::string text;
  const auto row = [&](std::string_view name, std::optional<double> value, Format format,
                       const std::string& more = "") {
    if (value) text += summary_row(name, format(*value), more);
    return value.has_value();
  };
  const auto logged = [&](const char* key, Format format, const std::string& more = "") {
    return row(key, logs.number(key), format, more);
  };

  const std::string steps = fmt::format("{:<25}{:>10}   ", "global_step", format_whole(output.global_step));
  text += output.stop_reason.empty() ? steps + '\n'
                                     : wrapped(printable(output.stop_reason), steps, std::string(steps.size(), ' '));
  row("train_runtime", output.train_runtime, format_duration, note("train_steps_per_second", format_count, " steps/s"));
  row("training_loss", output.training_loss, format_number);
  text += evaluation_text(output);
  if (!row("input_tokens_per_second", output.input_tokens_per_second, format_count,
           "over the whole runtime; " + note("num_input_tokens_seen", format_count, " tokens"))) {
    row("train_samples_per_second", output.train_samples_per_second, format_count, "over the whole runtime");
  }
  for (const char* key : steady_rate_keys) {
    if (logged(key, format_count, steadiness_text(logs))) break;
  }
  logged("step_time_p50", format_duration,
         fmt::format("p95 {}, max {}", note("step_time_p95", format_duration, ""),
                     note("step_time_max", format_duration, "")));
  if (logs.number("padding_fraction") > 0) logged("padding_fraction", format_percent);
  const std::string source = logs.text("peak_flops_source").value_or("");
  logged("mfu", format_percent,
         fmt::format("of {} ({})", peak_text(logs), source == "table" ? "listed" : printable(source)));
  logged("hfu", format_percent, "with the recomputed work");
  const auto precision = logs.text("flops_precision");
  logged("flops_per_second", format_flop_rate, precision ? "in " + printable(*precision) : "");
  logged("total_flops", format_flops, printable(logs.text("flops_source").value_or("")));
  logged("gpu_memory_peak_gib", format_gib, rise_text(logs, "gpu"));
  logged("cpu_memory_peak_gib", format_gib, rise_text(logs, "cpu"));
  row("model_load_time", output.model_load_time, format_duration, load_size_text(logs));
  for (const char* key : {"model_load_read_time", "model_load_convert_time", "model_load_build_time"}) {
    if (logs.number(key) > 0) logged(key, format_duration);
  }
  logged("predicted_load_time", format_duration, "for the trained weights");
  logged("energy_joules", format_count, note("tokens_per_joule", format_count, " tokens a joule"));
  logged("world_size", format_count, note("rank_wait_time", format_duration, " waiting for each other"));
  if (logs.number("lost_time") > 0)
    logged("goodput", format_percent, note("lost_time", format_duration, " lost to restarts"));
  return text;
}

/// One bar, and a line for each of its parts that shows.
inline std::string ledger_text(const TimeLedger& ledger) {
  struct Part {
    char mark;
    std::string name;
    double seconds;
  };
  std::vector<Part> parts{{'#', "step", ledger.step}};
  for (const auto& [name, seconds] : ledger.named) parts.push_back({'=', printable(name), seconds});
  parts.insert(parts.end(), {{'d', "data", ledger.data},
                             {'e', "evaluate", ledger.evaluate},
                             {'s', "checkpoint", ledger.checkpoint},
                             {'c', "callbacks", ledger.callbacks},
                             {'.', "other", ledger.other}});
  const double total = ledger.total();
  if (!(total > 0) || !is_finite(total)) return "";
  constexpr double cells = 60;
  std::string bar;
  std::string legend;
  double so_far = 0;
  for (const auto& [mark, name, seconds] : parts) {
    if (!(seconds > 0)) continue;
    so_far += seconds;
    bar.resize(static_cast<std::size_t>(std::lround(cells * std::min(so_far / total, 1.0))), mark);
    if (seconds / total < 0.0005) continue;
    legend += fmt::format(" {} {:<22}{:>10}   {:>5}\n", mark, name, format_duration(seconds),
                          format_percent(seconds / total));
  }
  return fmt::format("\n[{}]\n{}", bar, legend);
}

/// The largest rows, in the ledger's columns.
inline std::string waterfall_text(std::vector<StepProfile::Share> rows) {
  constexpr std::size_t most_rows = 5;
  std::erase_if(rows, [](const StepProfile::Share& row) { return !is_at_least(row.share, 0.01); });
  std::ranges::stable_sort(rows, std::ranges::greater{}, &StepProfile::Share::share);
  rows.resize(std::min(rows.size(), most_rows));
  std::string text;
  for (const StepProfile::Share& row : rows) {
    const WaterfallWords words = words_for_row(row.name);
    text += fmt::format("   {:<22}{:>10}   {:>5}{}{}\n", printable(words.label), format_duration(row.seconds),
                        format_percent(row.share), words.meaning.empty() ? "" : "   ", words.meaning);
  }
  return text;
}

/// A dotted name has no space to break at. Its end tells the most.
inline std::string shortened(const std::string& name) {
  constexpr std::size_t most_bytes = 72;
  if (name.size() <= most_bytes) return name;
  std::size_t start = name.size() - most_bytes;
  while ((static_cast<unsigned char>(name[start]) & 0xC0U) == 0x80) ++start;  // To the start of a character.
  return "..." + name.substr(start);
}

/// Where no peak is known, nothing tells what an operator loses. The one that takes longest is named instead.
inline std::string worst_operator_text(const std::vector<StepProfile::Operator>& operators) {
  if (operators.empty()) return "";
  const auto lost = [](const StepProfile::Operator& row) { return row.seconds_lost.value_or(0); };
  auto worst = std::ranges::max_element(operators, {}, lost);
  const bool is_a_loss = is_above(lost(*worst), 0);
  if (!is_a_loss) worst = std::ranges::max_element(operators, {}, &StepProfile::Operator::seconds);
  const std::string place =
      worst->module.empty() ? "" : ", used most by " + shortened(printable(module_in_words(worst->module))) + ',';
  const std::string taken = format_duration(worst->seconds);
  const std::string cost = is_a_loss ? fmt::format("loses the most: {} of its {}", format_duration(lost(*worst)), taken)
                                     : "takes the longest: " + taken;
  const std::string line = line_in_words(printable(worst->line));
  return wrapped(fmt::format("{}{} {}.{}", shortened(printable(worst->name)), place, cost, line), "   ", "   ");
}

/// A low MFU that nothing explains must not pass for a clean bill of health.
inline bool wants_a_profile(const TrainOutput& output) {
  constexpr double low_mfu = 0.25;
  // A Profile has no result while the run goes on, or if it had to stand back.
  const bool has_the_callback = output.callback_times.contains(profile_account);
  return is_above(low_mfu, output.metrics.number("mfu").value_or(1)) && output.findings.empty() && !has_the_callback;
}

inline std::string profile_text(const TrainOutput& output) {
  if (!output.profile) {
    return wants_a_profile(output) ? "\nThe MFU is low. Add tt::Profile to see where the rest of the peak goes.\n" : "";
  }
  const std::string text = waterfall_text(output.profile->waterfall) + worst_operator_text(output.profile->operators);
  return text.empty() ? "" : "\nThe largest parts of the working time:\n" + text;
}

inline std::string findings_text(const TrainOutput& output) {
  std::string text;
  for (const Finding& finding : output.findings) {
    const std::string gain =
        finding.gain_seconds ? fmt::format(" (could save up to {})", format_duration(*finding.gain_seconds)) : "";
    text += '\n' + wrapped(printable(finding.title) + gain, "! ", "  ");
    text += wrapped(printable(finding.evidence + ' ' + finding.advice), "  ", "  ");
  }
  for (const TrackerReport& tracker : output.trackers) {
    if (tracker.undelivered > 0)
      text += fmt::format("\n! {} records did not reach {}\n", tracker.undelivered, printable(tracker.name));
  }
  return text;
}

inline std::string summary_text(const TrainOutput& output) {
  std::string text = figures_text(output) + ledger_text(output.time) + profile_text(output) + findings_text(output);
  text.pop_back();
  return text;
}

}  // namespace torchtally::detail
