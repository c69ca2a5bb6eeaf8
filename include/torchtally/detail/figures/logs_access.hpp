#pragma once

#include <cstddef>
#include <optional>
#include <variant>
#include <vector>

#include "torchtally/core/logs.hpp"

namespace torchtally::detail {

struct LogsAccess {
  /// Reads tensors and closes aggregates, which leaves plain numbers and texts. Rates cover `seconds`.
  static void resolve(Logs& logs, double seconds) {
    bool any_absent = false;
    for (Logs::Node* node : logs.nodes_) {
      if (resolve(node->entry.value, seconds)) continue;
      node->entry.key.clear();
      any_absent = true;
    }
    if (!any_absent) return;
    std::erase_if(logs.nodes_, [](const auto& node) { return node->entry.key.empty(); });
    logs.reindex();
  }

  /// What one key takes beside its text, and beside what malloc adds.
  static constexpr std::size_t bytes_per_entry = sizeof(Logs::Node) + sizeof(void*);

  static const Aggregate* open_aggregate(const Value& value) { return std::get_if<Aggregate>(&value.content_); }

 private:
  /// False if there is no value to leave.
  static bool resolve(Value& value, double seconds) {
    const Aggregate* open = open_aggregate(value);
    if (open == nullptr && !std::holds_alternative<Value::Deferred>(value.content_)) return true;
    const std::optional<double> result = open != nullptr ? open->result(seconds) : value.number();
    if (result) value.content_ = *result;
    return result.has_value();
  }
};

}  // namespace torchtally::detail
