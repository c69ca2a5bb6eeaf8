#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "input/dataset.hpp"
#include "torchtally/core/counts.hpp"
#include "torchtally/data/length_batches.hpp"

namespace finetune {

/// A micro-batch on the host: [rows, positions], padded on the right to its longest row.
struct Batch {
  std::int64_t rows = 0;
  std::int64_t positions = 0;
  std::vector<std::int64_t> input_ids{};
  /// The labels, shifted: what should follow each position.
  std::vector<std::int64_t> targets{};
  torchtally::Counts counts{};
  /// Of each row, without its padding.
  std::vector<std::int64_t> lengths{};
};

/// What decides the shapes that a model computes for a batch.
struct BatchShape {
  std::int64_t rows = 0;
  std::int64_t positions = 0;
  /// Up to the last target of any row.
  std::int64_t needed_positions = 0;

  auto operator<=>(const BatchShape&) const = default;
};

BatchShape shape_of(const Batch& batch);

/// A data set as a range of micro-batches, the last of which may be short. Each begin() starts the next epoch.
class Batches {
 public:
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    Iterator(const Batches& batches, std::size_t index) : batches_(&batches), index_(index) {}

    Batch operator*() const { return batches_->collate(index_); }
    Iterator& operator++() { return *this = {*batches_, index_ + 1}; }
    Iterator operator++(int) { return std::exchange(*this, {*batches_, index_ + 1}); }
    bool operator==(const Iterator&) const = default;

   private:
    const Batches* batches_ = nullptr;
    std::size_t index_ = 0;
  };

  /// With a seed, each epoch has an order of its own that only the seed and the epoch's number decide.
  Batches(Dataset dataset, std::int64_t batch_size, std::optional<std::uint64_t> shuffle_seed = {});
  /// Rows of like length go together, as many as `max_tokens` allows once they are padded.
  static Batches by_length(Dataset dataset, std::int64_t max_tokens, std::optional<std::uint64_t> shuffle_seed = {});

  [[nodiscard]] std::size_t size() const { return starts_.size() - 1; }
  [[nodiscard]] const Dataset& dataset() const { return dataset_; }
  /// That of a full batch of the longest rows, if at least this share of all rows is like them.
  [[nodiscard]] std::optional<BatchShape> usual_shape(double least_share) const;
  Iterator begin();
  [[nodiscard]] Iterator end() const { return {*this, size()}; }

 private:
  [[nodiscard]] Batch collate(std::size_t index) const;

  Dataset dataset_;
  std::int64_t batch_size_;  // By length: of the longest rows.
  std::optional<torchtally::LengthBatches> by_length_;
  std::optional<std::uint64_t> shuffle_seed_;
  std::uint64_t epoch_ = 0;
  std::vector<std::size_t> order_;
  std::vector<std::size_t> starts_;  // In order_, where each batch begins, and then the end.
};

}  // namespace finetune
