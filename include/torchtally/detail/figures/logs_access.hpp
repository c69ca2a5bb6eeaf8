#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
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

  /// Roughly what a copy of resolved logs takes on the heap, with its long keys and texts.
  static std::size_t heap_bytes(const Logs& logs) {
    std::size_t bytes = allocated(logs.size() * sizeof(Logs::Node)) + allocated(logs.size() * sizeof(void*)) +
                        allocated(logs.buckets_.size() * sizeof(std::uint32_t));
    for (const Logs::Node* node : logs.nodes_) {
      bytes += heap_bytes(node->entry.key);
      if (const auto* text = std::get_if<std::string>(&node->entry.value.content_)) bytes += heap_bytes(*text);
    }
    return bytes;
  }

  static const Aggregate* open_aggregate(const Value& value) { return std::get_if<Aggregate>(&value.content_); }

  /// Whether reading the value would wait for nothing.
  static bool is_on_host(const Value& value) {
    const Aggregate* open = open_aggregate(value);
    return open != nullptr ? open->on_host() : !std::holds_alternative<Value::Deferred>(value.content_);
  }

 private:
  /// With what malloc adds, on average.
  static std::size_t allocated(std::size_t bytes) { return bytes > 0 ? bytes + 16 : 0; }

  /// A short text lies inside the string.
  static std::size_t heap_bytes(const std::string& text) {
    return text.capacity() > std::string{}.capacity() ? allocated(text.capacity() + 1) : 0;
  }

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
