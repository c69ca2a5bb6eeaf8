#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string_view>

#include "torchtally/core/logs.hpp"

namespace torchtally {

/// What a record covers: the steps since the last train record, an evaluation, a sample of the machine, or the run.
enum class RecordKind : std::uint8_t { train, eval, system, summary };
/// How metrics.jsonl spells each RecordKind, in the order of the enum.
inline constexpr std::array<std::string_view, 4> record_kind_names{"train", "eval", "system", "summary"};

/// The name of one RecordKind.
constexpr std::string_view to_string(RecordKind kind) { return record_kind_names.at(static_cast<std::size_t>(kind)); }

/// One entry of a run's history, and one line of metrics.jsonl.
struct Record {
  /// What the record covers.
  RecordKind kind = RecordKind::train;
  /// The steps done when the record was made.
  std::int64_t step = 0;
  /// The runtime when the record was made, in seconds.
  double time = 0;
  /// Plain numbers and texts: tensors have been read, and means taken.
  Logs logs{};
};

/// Edits a copy of a record before trackers get it. Returning false keeps the record from them.
using RecordFilter = std::function<bool(Record&)>;

}  // namespace torchtally
