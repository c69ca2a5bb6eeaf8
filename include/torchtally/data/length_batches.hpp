#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/data/detail/shuffle.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally {

struct LengthBatchesOptions {
  /// The most that a batch may hold once it is padded: its samples times the longest one's length.
  std::optional<std::int64_t> max_tokens{};
  std::optional<std::int64_t> max_samples{};
  /// With a seed, each epoch shuffles the batches, and the samples of equal length. Without, the longest come first.
  std::optional<std::uint64_t> seed{};
};

/// Puts samples of like length together, so that little is padding. It is a range of batches, each a vector of indices
/// into `lengths`. Each begin() starts the next epoch, and all epochs have the same number of batches.
class LengthBatches {
 public:
  class Iterator {
   public:
    using value_type = std::vector<std::size_t>;
    using difference_type = std::ptrdiff_t;

    Iterator(LengthBatches& batches, std::size_t position) : batches_(&batches), position_(position) {}

    value_type operator*() const { return batches_->deal(position_); }
    Iterator& operator++() {
      batches_->pass(position_++);
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const {
      if (position_ < batches_->size()) return false;
      batches_->dealt_.reset();
      return true;
    }

   private:
    LengthBatches* batches_;
    std::size_t position_;
  };

  LengthBatches(std::span<const std::int64_t> lengths, const LengthBatchesOptions& options)
      : seed_(options.seed), by_length_(lengths.size()) {
    check(lengths, options);
    std::iota(by_length_.begin(), by_length_.end(), std::size_t{0});
    std::ranges::stable_sort(by_length_, [&](std::size_t a, std::size_t b) { return lengths[a] > lengths[b]; });
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      if (i == 0 || lengths[by_length_[i]] != lengths[by_length_[i - 1]]) tie_starts_.push_back(i);
    }
    tie_starts_.push_back(lengths.size());
    cut(lengths, options);
    for (const std::int64_t length : lengths) add_to_fingerprint(static_cast<std::uint64_t>(length));
    for (const std::size_t start : batch_starts_) add_to_fingerprint(start);
  }

  [[nodiscard]] std::size_t size() const { return batch_starts_.size() - 1; }

  Iterator begin() {
    if (!std::exchange(goes_on_, false)) {
      ++epochs_begun_;
      dealt_ = 0;
    }
    arrange();
    return {*this, dealt_.value_or(0)};
  }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

  [[nodiscard]] nlohmann::json save_state() const {
    return {{"epochs_begun", epochs_begun_},
            {"dealt", dealt_ ? nlohmann::json(*dealt_) : nlohmann::json()},
            {"fingerprint", fingerprint_}};
  }

  /// If the state was saved within an epoch, the next begin() gives the rest of that one.
  void load_state(const nlohmann::json& state) {
    if (state.at("fingerprint") != fingerprint_) {
      detail::fail("LengthBatches", "cannot resume: the lengths, max_tokens or max_samples have changed");
    }
    state.at("epochs_begun").get_to(epochs_begun_);
    goes_on_ = !state.at("dealt").is_null();
    dealt_ = goes_on_ ? std::optional{state.at("dealt").get<std::size_t>()} : std::nullopt;
  }

 private:
  static void check(std::span<const std::int64_t> lengths, const LengthBatchesOptions& options) {
    if (!options.max_tokens && !options.max_samples) detail::fail("LengthBatches", "set max_tokens or max_samples");
    for (const auto& [name, most] :
         {std::pair{"max_tokens", options.max_tokens}, {"max_samples", options.max_samples}}) {
      if (most && *most < 1) detail::fail("LengthBatches", "{} must be at least 1, got {}", name, *most);
    }
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      if (lengths[i] < 0) detail::fail("LengthBatches", "the sample at index {} has length {}", i, lengths[i]);
      if (options.max_tokens && lengths[i] > *options.max_tokens) {
        detail::fail("LengthBatches", "the sample at index {} has {} tokens, but max_tokens is {}", i, lengths[i],
                     *options.max_tokens);
      }
    }
  }

  void cut(std::span<const std::int64_t> lengths, const LengthBatchesOptions& options) {
    for (std::size_t start = 0; start < lengths.size();) {
      batch_starts_.push_back(start);
      const std::int64_t longest = std::max<std::int64_t>(lengths[by_length_[start]], 1);
      const std::int64_t all = std::ssize(lengths);
      const std::int64_t fit = options.max_tokens ? *options.max_tokens / longest : all;
      start += static_cast<std::size_t>(std::min({fit, options.max_samples.value_or(all), all}));
    }
    batch_starts_.push_back(lengths.size());
  }

  /// FNV-1a, a number at a time.
  void add_to_fingerprint(std::uint64_t number) {
    fingerprint_ = static_cast<std::uint32_t>((fingerprint_ ^ number) * 16'777'619U);
  }

  void arrange() {
    samples_ = by_length_;
    order_.resize(size());
    std::iota(order_.begin(), order_.end(), std::size_t{0});
    if (!seed_) return;
    detail::Shuffler shuffler{*seed_, epochs_begun_ - 1};
    for (std::size_t tie = 0; tie + 1 < tie_starts_.size(); ++tie) shuffler.shuffle(part(tie_starts_, tie));
    shuffler.shuffle(order_);
  }

  std::span<std::size_t> part(const std::vector<std::size_t>& starts, std::size_t index) {
    return std::span{samples_}.subspan(starts[index], starts[index + 1] - starts[index]);
  }

  void pass(std::size_t position) { dealt_ = position + 1; }

  std::vector<std::size_t> deal(std::size_t position) {
    pass(position);
    const std::span<const std::size_t> batch = part(batch_starts_, order_[position]);
    return {batch.begin(), batch.end()};
  }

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
