#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <vector>

#include "torchtally/core/error.hpp"

namespace torchtally {

/// The size and order of the batches. Set `max_tokens`, `max_samples` or both.
struct LengthBatchesOptions {
  /// The most tokens that a batch may hold once it is padded: its samples times the length of its longest. At least 1.
  std::optional<std::int64_t> max_tokens{};
  /// The most samples that a batch may hold. At least 1.
  std::optional<std::int64_t> max_samples{};
  /// With a seed, each epoch shuffles the batches, and the samples of equal length. Without a seed, the longest
  /// samples come first in every epoch.
  std::optional<std::uint64_t> seed{};
};

/// Puts samples of like length together, so that little of a batch is padding.
///
///     tt::LengthBatches batches{lengths, {.max_tokens = 4096, .seed = 42}};
///     for (const std::vector<std::size_t>& indices : batches) train_on(collate(indices));
///
/// It is a range of batches, and each batch is a vector of indices into `lengths`.
class LengthBatches {
 public:
  /// Walks through one epoch, once. The next begin() invalidates it, and so does moving the LengthBatches.
  class Iterator {
   public:
    /// A batch: indices into `lengths`.
    using value_type = std::vector<std::size_t>;
    /// For std::iterator_traits.
    using difference_type = std::ptrdiff_t;

    /// Stands on the batch at `position` of the current epoch. Call begin() to get an iterator.
    Iterator(LengthBatches& batches, std::size_t position) : batches_(&batches), position_(position) {}

    /// Gives the batch, which save_state() then counts as used.
    value_type operator*() const;
    /// Moves on to the next batch. The batch that it leaves counts as used.
    Iterator& operator++();
    /// Moves on as the prefix form does, and returns nothing.
    void operator++(int) { ++*this; }
    /// True past the last batch. The epoch then counts as over.
    bool operator==(std::default_sentinel_t end) const;

   private:
    LengthBatches* batches_;
    std::size_t position_;
  };

  /// `lengths` holds each sample's tokens, and is not kept. Throws an InputError if neither limit is set, if a limit is
  /// below 1, or if a length is negative or above `max_tokens`.
  LengthBatches(std::span<const std::int64_t> lengths, const LengthBatchesOptions& options);

  /// The number of batches, which is the same in every epoch.
  [[nodiscard]] std::size_t size() const { return batch_starts_.size() - 1; }

  /// Starts the next epoch. After load_state() of a state from within an epoch, it gives the rest of that epoch.
  Iterator begin();
  /// What an iterator equals once the epoch is over.
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

  /// The epoch and the place in it, so that a resumed run gets exactly the batches that were still to come.
  [[nodiscard]] nlohmann::json save_state() const;
  /// Goes to the saved place. Throws an InputError if the lengths or the batches' sizes have changed since the save.
  void load_state(const nlohmann::json& state);

 private:
  static void check(std::span<const std::int64_t> lengths, const LengthBatchesOptions& options);
  void cut(std::span<const std::int64_t> lengths, const LengthBatchesOptions& options);
  void add_to_fingerprint(std::uint64_t number);
  void arrange();
  std::span<std::size_t> part(const std::vector<std::size_t>& starts, std::size_t index);

  std::optional<std::uint64_t> seed_;
  std::vector<std::size_t> by_length_;     // Samples, the longest first.
  std::vector<std::size_t> tie_starts_;    // In by_length_, where each length begins, and then the end.
  std::vector<std::size_t> batch_starts_;  // Likewise, each batch.
  std::uint32_t fingerprint_ = 2'166'136'261U;

  std::int64_t epochs_begun_ = 0;
  std::vector<std::size_t> samples_;  // This epoch's by_length_.
  std::vector<std::size_t> order_;    // This epoch's batches.
  std::optional<std::size_t> dealt_;  // Absent between epochs.
  bool goes_on_ = false;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/data/length_batches.ipp"
#endif
