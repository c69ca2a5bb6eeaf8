#pragma once

#include <vector>

#include "torchtally/core/logs.hpp"

namespace torchtally::detail {

struct LogsAccess {
  /// Reads tensors and closes aggregates, which leaves plain numbers and texts. Rates cover `seconds`.
  static void resolve(Logs& logs, double seconds) {
    bool any_absent = false;
    for (Logs::Entry& entry : logs.entries_) {
      if (entry.value.resolve(seconds)) continue;
      entry.key.clear();
      any_absent = true;
    }
    if (!any_absent) return;
    std::erase_if(logs.entries_, [](const Logs::Entry& entry) { return entry.key.empty(); });
    logs.reindex();
  }

  static void shrink(Logs& logs) {
    logs.entries_.shrink_to_fit();
    logs.spare_keys_ = {};
  }

  static const Aggregate* open_aggregate(const Value& value) { return value.aggregate(); }
};

}  // namespace torchtally::detail
