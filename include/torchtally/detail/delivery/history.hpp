#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "torchtally/core/record.hpp"
#include "torchtally/detail/figures/logs_access.hpp"

namespace torchtally::detail {

/// The newest records of each kind, so that frequent system samples never push out the losses.
class History {
 public:
  static constexpr std::size_t most_per_kind = 100'000;

  void add(std::shared_ptr<const Record> record) {
    auto& kept = by_kind_.at(static_cast<std::size_t>(record->kind));
    if (kept.size() == most_per_kind) {
      bytes_ -= bytes_of(*kept.front().second);
      kept.pop_front();
    }
    bytes_ += bytes_of(*record);
    kept.emplace_back(next_++, std::move(record));
  }

  /// In the order in which they were added.
  [[nodiscard]] std::vector<std::shared_ptr<const Record>> all() const {
    std::vector<Numbered> numbered;
    for (const auto& kept : by_kind_) numbered.insert(numbered.end(), kept.begin(), kept.end());
    std::sort(numbered.begin(), numbered.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
    std::vector<std::shared_ptr<const Record>> records;
    records.reserve(numbered.size());
    for (auto& entry : numbered) records.push_back(std::move(entry.second));
    return records;
  }

  /// Roughly what the records take on the heap.
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

 private:
  static std::int64_t bytes_of(const Record& record) {
    constexpr std::size_t allocation = 32;
    return static_cast<std::int64_t>(sizeof(Record) + (3 * allocation) +
                                     (record.logs.size() * (LogsAccess::bytes_per_entry + allocation)));
  }

  using Numbered = std::pair<std::uint64_t, std::shared_ptr<const Record>>;
  std::array<std::deque<Numbered>, record_kind_names.size()> by_kind_;
  std::uint64_t next_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace torchtally::detail
