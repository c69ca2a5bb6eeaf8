#pragma once

// The entries of a W&B log. Each is a `Record` of W&B's wandb_internal.proto, whose field numbers these are.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/record.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/bytes.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/words.hpp"
#include "torchtally/trackers/detail/event_file.hpp"
#include "torchtally/trackers/detail/series.hpp"
#include "torchtally/trackers/wandb_options.hpp"

namespace torchtally::detail::wandb {

using tfevents::Message;

namespace field {
inline constexpr unsigned history = 2;
inline constexpr unsigned summary = 3;
inline constexpr unsigned stats = 7;
inline constexpr unsigned metric = 12;
inline constexpr unsigned run = 17;
inline constexpr unsigned exit = 18;
/// Ours, and far from W&B's. A protobuf reader passes over a field that it does not know.
inline constexpr unsigned origin = 100'000;
}  // namespace field

/// W&B's own `_step` must rise with each row, whereas a train and an eval record share a step.
inline constexpr std::string_view step_key = "global_step";

constexpr bool is_a_row(RecordKind kind) { return kind == RecordKind::train || kind == RecordKind::eval; }

/// The record that an entry came from, by which a resume tells what to keep. An entry without it belongs to the entry
/// before.
struct Origin {
  RecordKind kind = RecordKind::summary;
  std::int64_t step = 0;
  double time = 0;
};

/// The beginning of an entry: three numbers, which always take the same room.
inline Message marked(const Origin& origin) {
  Message mark;
  mark.float64(field::origin, static_cast<int>(origin.kind));
  mark.float64(field::origin, static_cast<double>(origin.step));
  mark.float64(field::origin, origin.time);
  return mark;
}

inline Message marked(const Record& record) { return marked(Origin{record.kind, record.step, record.time}); }

inline std::optional<Origin> origin_of(std::string_view entry) {
  static const std::string one_field = Message{}.float64(field::origin, 0).bytes();
  const std::string_view tag = std::string_view{one_field}.substr(0, one_field.size() - sizeof(double));
  if (!entry.starts_with(tag) || entry.size() < 3 * one_field.size()) return std::nullopt;
  const auto number = [&](std::size_t index) {
    const std::size_t start = (index * one_field.size()) + tag.size();
    return std::bit_cast<double>(from_little_endian(entry.substr(start, sizeof(double))));
  };
  const auto kind = static_cast<std::size_t>(std::llround(number(0)));
  if (kind >= record_kind_names.size()) return std::nullopt;
  return Origin{static_cast<RecordKind>(kind), std::llround(number(1)), number(2)};
}

inline Message item(std::string_view key, std::string_view json) { return Message{}.text(1, key).text(16, json); }

inline Message timestamp(std::int64_t milliseconds) {
  return Message{}.integer(1, milliseconds / 1000).integer(2, milliseconds % 1000 * 1'000'000);
}

/// W&B's JSON has NaN and Infinity without quotes.
inline std::string json_of(double number) {
  if (!is_finite(number)) return std::string{non_finite_name(number)};
  std::string json;
  append_json_number(json, number);
  return json;
}

inline std::string json_of(const Value& value) {
  constexpr std::size_t longest_text = 1'000'000;  // `wandb sync` leaves out a whole row of 10 MB.
  if (const auto text = value.text()) return dump(whole_characters_in(*text, longest_text));
  if (const auto whole = value.integer()) return std::to_string(*whole);
  const auto number = value.number();
  return number ? json_of(*number) : "null";
}

/// The run with its settings, and then `global_step` as the x axis of every chart.
inline std::vector<std::string> opening_entries(const RunInfo& run, const WandbOptions& options) {
  Message config;
  const nlohmann::json parameters = flat_parameters(run);
  for (const auto& [key, value] : parameters.items()) config.message(1, item(key, dump(value)));
  Message described;
  described.text(1, run.id).text(2, options.entity).text(3, options.project).message(4, config);
  described.text(6, options.group).text(8, name_of_run(run, options.run_name));
  for (const std::string& tag : options.tags) described.text(10, tag);
  described.message(17, timestamp(unix_milliseconds(run.creation_time)));
  return {Message{}.message(field::run, described).bytes(),
          Message{}.message(field::metric, Message{}.text(1, step_key)).bytes(),
          Message{}.message(field::metric, Message{}.text(2, "*").text(4, step_key)).bytes()};
}

/// A train or an eval record as row number `row`. The history and the summary hold their items in the same field.
inline Message row_items(const RunInfo& run, const Record& record, std::int64_t row) {
  constexpr std::array<std::string_view, 5> taken{step_key, "_step", "_runtime", "_timestamp", "_wandb"};
  Message items;
  items.message(1, item(step_key, std::to_string(record.step)));
  items.message(1, item("_step", std::to_string(row)));
  items.message(1, item("_runtime", json_of(record.time)));
  items.message(1, item("_timestamp", json_of(in_seconds(timestamp_of(run, record)))));
  for (const auto& [key, value] : record.logs) {
    const std::string name = series_name(record.kind, key);
    items.message(1, item(std::ranges::count(taken, name) > 0 ? "train/" + name : name, json_of(value)));
  }
  return items;
}

inline std::string history_entry(const Record& record, Message items, std::int64_t row) {
  return marked(record).message(field::history, items.message(2, Message{}.integer(1, row))).bytes();
}

/// W&B's table of runs shows each key's last value, which `wandb sync` does not take from the history.
inline std::string last_values_entry(const Message& items) { return Message{}.message(field::summary, items).bytes(); }

inline std::string summary_entry(const Record& record) {
  Message items;
  for (const auto& [key, value] : record.logs) items.message(1, item(series_name(record.kind, key), json_of(value)));
  return marked(record).message(field::summary, items).bytes();
}

/// The name under which W&B's page of system metrics plots a figure, where it has one of the same meaning and unit.
inline std::string system_name(std::string_view key) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> names{
      {{"process_memory_percent", "proc.memory.percent"},
       {"process_threads", "proc.cpu.threads"},
       {"gpu_utilization_percent", "gpu"},
       {"gpu_memory_percent", "memoryAllocated"},
       {"gpu_power_watts", "powerWatts"},
       {"gpu_power_percent", "powerPercent"},
       {"gpu_temperature_celsius", "temp"},
       {"gpu_clock_mhz", "smClock"}}};
  const SystemKey split = split_system_key(key);
  for (const auto& [ours, theirs] : names) {
    if (ours != split.name) continue;
    if (split.gpu) return fmt::format("gpu.{}.{}", *split.gpu, theirs);
    if (!ours.starts_with("gpu_")) return std::string{theirs};
  }
  return std::string{key};
}

inline std::string system_entry(const RunInfo& run, const Record& record) {
  Message sample;
  sample.message(2, timestamp(timestamp_of(run, record)));
  for (const auto& [key, value] : record.logs) sample.message(3, item(system_name(key), json_of(value)));
  return marked(record).message(field::stats, sample).bytes();
}

/// It is marked as the summary is, so that a resume drops it.
inline std::string exit_entry(RunStatus status, double runtime) {
  constexpr std::array<int, 3> exit_codes{0, 1, 255};  // W&B's Python client gives 255 to a run that was interrupted.
  const double seconds = is_above(runtime, 0) ? std::min(runtime, 2e9) : 0;
  Message ending;
  ending.integer(1, exit_codes.at(static_cast<std::size_t>(status))).integer(2, std::llround(seconds));
  return marked(Origin{}).message(field::exit, ending).bytes();
}

}  // namespace torchtally::detail::wandb
