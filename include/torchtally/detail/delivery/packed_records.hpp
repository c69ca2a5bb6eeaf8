#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "torchtally/core/record.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally::detail {

/// A sequence that grows by large blocks. A vector would need a second copy of itself to grow. A deque's small blocks
/// would land among the records that are being freed, and keep their pages resident.
template <class Item>
class LargeBlocks {
 public:
  void push_back(const Item& item) {
    if (size_ == blocks_.size() * per_block) blocks_.emplace_back(per_block);
    blocks_.back()[size_ % per_block] = item;
    ++size_;
  }

  [[nodiscard]] const Item& operator[](std::size_t index) const {
    return blocks_[index / per_block][index % per_block];
  }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  static constexpr std::size_t per_block = 1024;

  std::vector<std::vector<Item>> blocks_;
  std::size_t size_ = 0;
};

/// Records at 8 bytes a value. Each distinct key, text and list of keys is kept once.
class PackedRecords {
 public:
  PackedRecords() = default;
  PackedRecords(const PackedRecords&) = delete;
  PackedRecords& operator=(const PackedRecords&) = delete;

  /// If it throws, the record is not added and the others are unharmed.
  void add(const Record& record) {
    const std::size_t first_value = values_.size();
    Layout layout;
    layout.reserve(record.logs.size());
    for (const auto& [key, value] : record.logs) layout.push_back(field_of(number_of(key), add_value(value)));
    const Layout& known = *layouts_.insert(layout).first;
    heads_.push_back({record.kind, record.step, record.time, &known, first_value});
  }

  [[nodiscard]] std::size_t size() const { return heads_.size(); }

  void append_to(std::vector<Record>& records) const {
    Logs logs;
    for (std::size_t index = 0; index < size(); ++index) {
      const Head& head = heads_[index];
      logs.clear();
      std::size_t position = head.first_value;
      for (const Field field : *head.layout) {
        logs[words_[field / type_count]] = value_of(static_cast<Type>(field % type_count), values_[position]);
        ++position;
      }
      records.push_back({head.kind, head.step, head.time, logs});
    }
  }

 private:
  enum class Type : std::uint8_t { real, whole, text };
  static constexpr std::uint32_t type_count = 3;
  /// The number of a key and the type of its value. Records that all differ in their keys need one for each value.
  using Field = std::uint32_t;
  using Layout = std::vector<Field>;

  struct Head {
    RecordKind kind;
    std::int64_t step;
    double time;
    const Layout* layout;
    std::size_t first_value;
  };

  static Field field_of(std::uint32_t key, Type type) { return (key * type_count) + static_cast<std::uint32_t>(type); }

  std::uint32_t number_of(std::string_view word) {
    if (const auto found = numbers_.find(word); found != numbers_.end()) return found->second;
    const auto number = static_cast<std::uint32_t>(words_.size());
    words_.emplace_back(word);
    numbers_.emplace(words_.back(), number);
    return number;
  }

  Type add_value(const Value& value) {
    if (const auto text = value.text()) {
      values_.push_back(number_of(*text));
      return Type::text;
    }
    if (const auto whole = value.integer()) {
      values_.push_back(*whole);
      return Type::whole;
    }
    values_.push_back(std::bit_cast<std::int64_t>(value.number().value_or(not_a_number())));
    return Type::real;
  }

  [[nodiscard]] Value value_of(Type type, std::int64_t bits) const {
    if (type == Type::text) return Value{std::string_view{words_[static_cast<std::size_t>(bits)]}};
    return type == Type::whole ? Value{bits} : Value{std::bit_cast<double>(bits)};
  }

  LargeBlocks<Head> heads_;
  LargeBlocks<std::int64_t> values_;
  std::deque<std::string> words_;  // It never moves a word, so numbers_ may point into it.
  std::unordered_map<std::string_view, std::uint32_t> numbers_;
  std::set<Layout> layouts_;
};

}  // namespace torchtally::detail
