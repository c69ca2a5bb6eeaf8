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
  void add(std::shared_ptr<Record> record) { keep(std::move(record)); }

  /// For many records in a row, while no other thread reads. It reuses the record that the last one pushed out.
  void add_copy(const Record& record) {
    std::shared_ptr<Record>& spare = shelf_of(record.kind).spare;
    if (spare.use_count() == 1 && LogsAccess::copy_values(record.logs, spare->logs)) {
      spare->step = record.step;
      spare->time = record.time;
    } else {
      spare = std::make_shared<Record>(record);
    }
    spare = keep(std::move(spare));
  }

  /// Moves the records to packed(), and frees each one before it takes the next. If it throws, no record is lost.
  void pack() {
    while (Shelf* shelf = shelf_with_oldest()) {
      packed_.add(*shelf->kept.front().record);
      shelf->take_oldest();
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
    std::shared_ptr<Record> record;
  };

  /// The records of one kind.
  struct Shelf {
    std::deque<Kept> kept;
    std::int64_t bytes = 0;
    std::shared_ptr<Record> spare;

    std::shared_ptr<Record> take_oldest() {
      Kept oldest = std::move(kept.front());
      kept.pop_front();
      bytes -= oldest.bytes;
      return std::move(oldest.record);
    }
  };

  static std::int64_t bytes_of(const Record& record) {
    constexpr std::size_t counts_and_malloc = 32;
    return static_cast<std::int64_t>(sizeof(Kept) + sizeof(Record) + counts_and_malloc +
                                     LogsAccess::heap_bytes(record.logs));
  }

  /// Gives the last record that had to make room, if any did.
  std::shared_ptr<Record> keep(std::shared_ptr<Record> record) {
    const std::int64_t bytes = bytes_of(*record);
    if (bytes > most_bytes_per_kind) return nullptr;
    Shelf& shelf = shelf_of(record->kind);
    std::shared_ptr<Record> pushed_out;
    while (shelf.kept.size() == most_per_kind || shelf.bytes + bytes > most_bytes_per_kind) {
      pushed_out = shelf.take_oldest();
    }
    shelf.kept.push_back({next_, bytes, std::move(record)});
    shelf.bytes += bytes;
    ++next_;
    return pushed_out;
  }

  Shelf& shelf_of(RecordKind kind) { return shelves_.at(static_cast<std::size_t>(kind)); }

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
