#pragma once

// What the page shows of a profile. Times and calls are those of one step.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/report/detail/module_tree_page.hpp"
#include "torchtally/report/detail/page_rows.hpp"
#include "torchtally/report/detail/stored_run.hpp"
#include "torchtally/report/detail/waterfall_page.hpp"

namespace torchtally::detail {

/// 18.5 GB/s: in powers of ten, as makers list a memory's bandwidth.
inline std::string format_byte_rate(double bytes) {
  return in_suitable_unit<5>(bytes, 1000, {" B/s", " kB/s", " MB/s", " GB/s", " TB/s"});
}

/// A count that came out of a division, so that 11.999999 reads as 12.
inline std::string format_calls(double calls) {
  const double rounded = std::round(calls);
  return format_count(std::abs(calls - rounded) < 1e-3 * rounded ? rounded : calls);
}

/// Its "dot" is in the roofline plot if it is a product: FLOPs a byte and FLOP/s. Otherwise: bytes a call and bytes/s.
inline nlohmann::json operator_to_page(const TrainOutput& output, const StepProfile::Operator& op, double longest) {
  const bool is_product = as_amount(op.flops) > 0;
  const auto rate = quotient_of_amounts(is_product ? op.flops : op.bytes, op.seconds);
  const auto size = is_product ? quotient_of_amounts(op.flops, op.bytes) : quotient_of_amounts(op.bytes, op.calls);
  nlohmann::json row{{"name", op.name},
                     {"module", op.module},
                     {"shapes", op.shapes},
                     {"is_product", is_product},
                     {"calls", format_calls(per_step(op.calls, output))},
                     {"time", format_duration(per_step(op.seconds, output))},
                     {"time_bar", bar_length(op.seconds, longest)},
                     {"lost_bar", bar_length(std::min(op.seconds_lost.value_or(0), op.seconds), longest)}};
  if (!op.line.empty()) row["line"] = op.line;
  if (op.seconds_lost) row["lost"] = format_duration(per_step(*op.seconds_lost, output));
  if (rate) row["rate"] = is_product ? format_flop_rate(*rate) : format_byte_rate(*rate);
  if (rate && size) row["dot"] = nlohmann::json::array({short_number(*size), short_number(*rate)});
  return row;
}

inline nlohmann::json operators_to_page(const TrainOutput& output, const std::vector<StepProfile::Operator>& all) {
  double longest = 0;
  for (const StepProfile::Operator& op : all) longest = std::max(longest, as_amount(op.seconds));
  std::vector<nlohmann::json> rows;
  rows.reserve(all.size());
  for (const StepProfile::Operator& op : all) rows.push_back(operator_to_page(output, op, longest));
  return rows_within(std::move(rows), 120'000);
}

/// Those that are known, each as a number and as text.
inline nlohmann::json roofs_to_page(const Logs& summary) {
  nlohmann::json roofs = nlohmann::json::object();
  if (const double peak = as_amount(summary.number("peak_flops").value_or(0)); peak > 0) {
    roofs["peak"] = {{"rate", peak}, {"text", format_flop_rate(peak)}};
  }
  if (const double bandwidth = as_amount(summary.number("memory_bandwidth").value_or(0)); bandwidth > 0) {
    roofs["bandwidth"] = {{"rate", bandwidth}, {"text", format_byte_rate(bandwidth)}};
  }
  return roofs;
}

inline double gib_at_peak(const StepProfile& profile) {
  double gib = 0;
  for (const StepProfile::Memory& held : profile.memory_at_peak) gib += as_amount(held.gib);
  return gib;
}

inline nlohmann::json memory_to_page(const StepProfile& profile) {
  const double whole = gib_at_peak(profile);
  double largest = 0;
  for (const StepProfile::Memory& held : profile.memory_at_peak) largest = std::max(largest, as_amount(held.gib));
  std::vector<nlohmann::json> rows;
  rows.reserve(profile.memory_at_peak.size());
  for (const StepProfile::Memory& held : profile.memory_at_peak) {
    rows.push_back({{"name", held.name},
                    {"is_from_before", held.operator_name.empty()},
                    {"bar", bar_length(held.gib, largest)},
                    {"size", format_gib(held.gib)},
                    {"share", format_percent(quotient_of_amounts(held.gib, whole).value_or(0))}});
  }
  nlohmann::json page = rows_within(std::move(rows), 50'000);
  page["total"] = format_gib(whole);
  return page;
}

/// The samples in a micro-batch of this run, going by its totals. Absent unless the prediction for that size is the
/// peak that was measured, as it need not be where sizes vary.
inline std::optional<std::int64_t> own_micro_batch(const StoredRun& run, const StepProfile& profile) {
  const TrainOutput& output = run.output;
  const nlohmann::json accumulation =
      run.manifest ? run.manifest->parameters.value("gradient_accumulation_steps", nlohmann::json{}) : nlohmann::json{};
  const double micro_batches =
      (accumulation.is_number() ? accumulation.get<double>() : 1) * output.metrics.number("world_size").value_or(1);
  const double samples = per_step(output.train_samples_per_second.value_or(0) * output.train_runtime, output);
  const double each = quotient_of_amounts(samples, micro_batches).value_or(0);
  if (each < 0.5 || each > 1e12) return std::nullopt;
  const std::int64_t size = std::llround(each);
  const double measured = gib_at_peak(profile);
  const double error = std::abs(profile.tensor_peak_gib(size).value_or(0) - measured);
  return is_above(0.02 * measured, error) ? std::optional{size} : std::nullopt;
}

/// The peak of tensors at sizes around the run's own, or else at a wide range of sizes.
inline nlohmann::json predictions_to_page(const StoredRun& run, const StepProfile& profile) {
  nlohmann::json rows = nlohmann::json::array();
  if (profile.peaks.empty()) return rows;
  const std::optional<std::int64_t> own = own_micro_batch(run, profile);
  std::vector<std::int64_t> sizes{1, 4, 16, 64, 256, 1024};
  if (own) sizes = {*own / 4, *own / 2, *own, *own * 2, *own * 4, *own * 8};
  std::erase(sizes, 0);
  const double largest = profile.tensor_peak_gib(sizes.back()).value_or(0);
  for (const std::int64_t size : sizes) {
    const double gib = profile.tensor_peak_gib(size).value_or(0);
    rows.push_back({{"samples", format_whole(size)},
                    {"is_own", size == own},
                    {"bar", bar_length(gib, largest)},
                    {"size", format_gib(gib)}});
  }
  return rows;
}

inline nlohmann::json waits_to_page(const StepProfile& profile) {
  std::vector<nlohmann::json> rows;
  rows.reserve(profile.device_waits.size());
  for (const StepProfile::Wait& wait : profile.device_waits) {
    rows.push_back({{"name", wait.name}, {"module", wait.module}, {"calls", format_calls(wait.calls)}});
    if (!wait.line.empty()) rows.back()["line"] = wait.line;
  }
  return rows_within(std::move(rows), 20'000);
}

/// Null for a run without a profile. The lists' limits add up to less than half of the page's 2 MB.
inline nlohmann::json profile_to_page(const StoredRun& run) {
  const TrainOutput& output = run.output;
  if (!output.profile) return nullptr;
  const StepProfile& profile = *output.profile;
  nlohmann::json page;
  if (const auto steps = output.metrics.number("profiled_steps")) {
    page["basis"] = fmt::format("from {} profiled step{}", format_count(*steps), *steps == 1 ? "" : "s");
  }
  page["waterfall"] = waterfall_to_page(output, profile.waterfall);
  page["operators"] = operators_to_page(output, profile.operators);
  page["roofs"] = roofs_to_page(output.metrics);
  page["modules"] = modules_to_page(output, profile.modules);
  page["memory"] = memory_to_page(profile);
  page["predictions"] = predictions_to_page(run, profile);
  page["waits"] = waits_to_page(profile);
  return page;
}

}  // namespace torchtally::detail
