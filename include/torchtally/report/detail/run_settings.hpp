#pragma once

// All that is known about how a run was set up.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/report/detail/steady_from_records.hpp"
#include "torchtally/report/detail/stored_run.hpp"
#include "torchtally/trackers/detail/text.hpp"

namespace torchtally::detail {

/// The means of what the steps reported, which no argument states.
inline nlohmann::json shape_of_work(const TrainOutput& output) {
  nlohmann::json shape = nlohmann::json::object();
  const auto add = [&](const char* name, std::optional<double> total, std::optional<double> count) {
    if (!total || !(count > 0) || !is_finite(*total / *count)) return;
    const double mean = std::round(*total / *count * 100) / 100;
    shape[name] = mean == std::round(mean) && mean < 0x1p62 ? nlohmann::json(std::llround(mean)) : nlohmann::json(mean);
  };
  const auto steps = static_cast<double>(output.global_step);
  const auto samples = samples_a_step(output) ? std::optional{*samples_a_step(output) * steps} : std::nullopt;
  const auto padded = output.metrics.number("tokens_with_padding");
  const auto positions = padded ? padded : output.metrics.number("num_input_tokens_seen");
  add("batch.samples_per_step", samples, steps);
  add(samples ? "batch.tokens_per_sample" : "batch.tokens_per_step", positions, samples.value_or(steps));
  add("batch.flops_per_step", output.metrics.number("total_flops"), steps);
  return shape;
}

/// One flat object: the arguments, the metadata, the machine, the threads, the precision and the shape of a batch.
inline nlohmann::json settings_of(const StoredRun& run) {
  nlohmann::json settings = shape_of_work(run.output);
  if (run.manifest) {
    flatten_into(settings, run.manifest->parameters);
    flatten_into(settings, run.manifest->metadata, "", "metadata.");
    flatten_into(settings, run.manifest->machine, "", "machine.");
  }
  for (const char* key : {"cpu_threads", "cpu_cores", "peak_flops_source", "flops_source"}) {
    if (const Value* value = run.output.metrics.find(key)) settings[key] = *value;
  }
  // A summary of torchtally 0.1.0 has only the second.
  for (const char* key : {"flops_precision", "peak_flops_precision"}) {
    if (const auto precision = run.output.metrics.text(key)) settings.emplace("flops_precision", *precision);
  }
  settings.erase("output_dir");
  settings.erase("run_name");
  return settings;
}

/// The means of uneven batches are never quite the same, and a few percent are no other setting.
inline bool is_the_same_setting(const std::string& name, const nlohmann::json& one, const nlohmann::json& other) {
  if (!name.starts_with("batch.") || !one.is_number() || !other.is_number()) return one == other;
  return std::abs(one.get<double>() - other.get<double>()) <= 0.02 * one.get<double>();
}

inline std::set<std::string> names_that_differ(std::span<const nlohmann::json> settings) {
  std::set<std::string> names;
  for (const nlohmann::json& each : settings) {
    for (const nlohmann::json* side : {&settings.front(), &each}) {
      for (const auto& item : side->items()) {
        const std::string& name = item.key();
        if (!is_the_same_setting(name, member_of(settings.front(), name), member_of(each, name))) names.insert(name);
      }
    }
  }
  return names;
}

inline std::string setting_text(const nlohmann::json& value) { return value.is_null() ? "-" : plain_text(value); }

}  // namespace torchtally::detail
