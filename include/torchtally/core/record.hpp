#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string_view>

#include "torchtally/core/logs.hpp"

namespace torchtally {

/// What a record covers.
enum class RecordKind : std::uint8_t {
  train,    ///< One window, which is the steps since the last train record.
  eval,     ///< One evaluation.
  system,   ///< One reading of the machine.
  summary,  ///< The whole run.
};
/// How metrics.jsonl spells each RecordKind, in the order of the enum.
inline constexpr std::array<std::string_view, 4> record_kind_names{"train", "eval", "system", "summary"};

/// The name of one RecordKind.
constexpr std::string_view to_string(RecordKind kind) { return record_kind_names.at(static_cast<std::size_t>(kind)); }

/// One entry of a run's history, and one line of metrics.jsonl.
struct Record {
  RecordKind kind = RecordKind::train;  ///< What the record covers.
  std::int64_t step = 0;                ///< The steps done when the record was made.
  double time = 0;                      ///< The runtime when the record was made, in seconds.
  Logs logs{};                          ///< Plain numbers and texts. Tensors have been read, and means have been taken.
};

/// Edits a copy of a record before trackers get it. Returning false keeps the record from them.
using RecordFilter = std::function<bool(Record&)>;

}  // namespace torchtally
