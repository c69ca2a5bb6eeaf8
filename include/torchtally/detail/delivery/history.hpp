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
#include "torchtally/detail/delivery/packed_records.hpp"
#include "torchtally/detail/figures/logs_access.hpp"

namespace torchtally::detail {

/// The newest records. Each kind has limits of its own, so that frequent system samples never push out the losses.
class History {
 public:
  static constexpr std::size_t most_per_kind = 100'000;
  static constexpr std::int64_t most_bytes_per_kind = std::int64_t{384} << 20U;

  /// Nobody may change the record afterwards.
  void add(std::shared_ptr<const Record> record) {
    const std::int64_t bytes = bytes_of(*record);
    if (bytes > most_bytes_per_kind) return;
    Shelf& shelf = shelves_.at(static_cast<std::size_t>(record->kind));
    while (shelf.kept.size() == most_per_kind || shelf.bytes + bytes > most_bytes_per_kind) shelf.drop_oldest();
    shelf.kept.push_back({next_, bytes, std::move(record)});
    shelf.bytes += bytes;
    ++next_;
  }

  /// Moves the records to packed(), and frees each one before it takes the next. If it throws, no record is lost.
  void pack() {
    while (Shelf* shelf = shelf_with_oldest()) {
      packed_.add(*shelf->kept.front().record);
      shelf->drop_oldest();
    }
  }

  /// These are older than any of all().
  [[nodiscard]] const PackedRecords& packed() const { return packed_; }

  /// The records that are not packed, in the order in which they were added.
  [[nodiscard]] std::vector<std::shared_ptr<const Record>> all() const {
    std::vector<const Kept*> in_order;
    for (const Shelf& shelf : shelves_) {
      for (const Kept& each : shelf.kept) in_order.push_back(&each);
    }
    std::sort(in_order.begin(), in_order.end(), [](const Kept* a, const Kept* b) { return a->number < b->number; });
    std::vector<std::shared_ptr<const Record>> records;
    records.reserve(in_order.size());
    for (const Kept* each : in_order) records.push_back(each->record);
    return records;
  }

  /// Roughly what the records that are not packed take on the heap.
  [[nodiscard]] std::int64_t bytes() const {
    std::int64_t sum = 0;
    for (const Shelf& shelf : shelves_) sum += shelf.bytes;
    return sum;
  }

 private:
  struct Kept {
    std::uint64_t number;
    std::int64_t bytes;
    std::shared_ptr<const Record> record;
  };

  /// The records of one kind.
  struct Shelf {
    std::deque<Kept> kept;
    std::int64_t bytes = 0;

    void drop_oldest() {
      bytes -= kept.front().bytes;
      kept.pop_front();
    }
  };

  static std::int64_t bytes_of(const Record& record) {
    constexpr std::size_t counts_and_malloc = 32;
    return static_cast<std::int64_t>(sizeof(Kept) + sizeof(Record) + counts_and_malloc +
                                     LogsAccess::heap_bytes(record.logs));
  }

  /// Null if all are empty.
  Shelf* shelf_with_oldest() {
    Shelf* found = nullptr;
    for (Shelf& shelf : shelves_) {
      if (shelf.kept.empty()) continue;
      if (found == nullptr || shelf.kept.front().number < found->kept.front().number) found = &shelf;
    }
    return found;
  }

  std::array<Shelf, record_kind_names.size()> shelves_;
  PackedRecords packed_;
  std::uint64_t next_ = 0;
};

}  // namespace torchtally::detail
