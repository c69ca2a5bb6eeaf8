#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "torchtally/data/detail/shuffle.hpp"
#include "torchtally/data/length_batches.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/thread_notes.hpp"

namespace torchtally {

TORCHTALLY_INLINE LengthBatches::Iterator::value_type LengthBatches::Iterator::operator*() const {
  detail::ThreadNotes::of_this_thread().data.by_length = true;
  batches_->dealt_ = position_ + 1;
  const std::span<const std::size_t> batch = batches_->part(batches_->batch_starts_, batches_->order_[position_]);
  return {batch.begin(), batch.end()};
}

TORCHTALLY_INLINE LengthBatches::Iterator& LengthBatches::Iterator::operator++() {
  ++position_;
  batches_->dealt_ = position_;
  return *this;
}

TORCHTALLY_INLINE bool LengthBatches::Iterator::operator==(std::default_sentinel_t /*end*/) const {
  if (position_ < batches_->size()) return false;
  batches_->dealt_.reset();
  return true;
}

TORCHTALLY_INLINE LengthBatches::LengthBatches(std::span<const std::int64_t> lengths,
                                               const LengthBatchesOptions& options)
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

TORCHTALLY_INLINE LengthBatches::Iterator LengthBatches::begin() {
  detail::ThreadNotes::of_this_thread().data.by_length = true;  // A Prefetch calls only this on the training thread.
  if (!goes_on_) {
    ++epochs_begun_;
    dealt_ = 0;
  }
  goes_on_ = false;
  arrange();
  return {*this, dealt_.value_or(0)};
}

TORCHTALLY_INLINE nlohmann::json LengthBatches::save_state() const {
  return {{"epochs_begun", epochs_begun_},
          {"dealt", dealt_ ? nlohmann::json(*dealt_) : nlohmann::json()},
          {"fingerprint", fingerprint_}};
}

TORCHTALLY_INLINE void LengthBatches::load_state(const nlohmann::json& state) {
  if (state.at("fingerprint") != fingerprint_) {
    detail::fail("LengthBatches", "cannot resume: the lengths, max_tokens or max_samples have changed");
  }
  state.at("epochs_begun").get_to(epochs_begun_);
  goes_on_ = !state.at("dealt").is_null();
  dealt_ = goes_on_ ? std::optional{state.at("dealt").get<std::size_t>()} : std::nullopt;
}

TORCHTALLY_INLINE void LengthBatches::check(std::span<const std::int64_t> lengths,
                                            const LengthBatchesOptions& options) {
  if (!options.max_tokens && !options.max_samples) detail::fail("LengthBatches", "set max_tokens or max_samples");
  for (const auto& [name, most] : {std::pair{"max_tokens", options.max_tokens}, {"max_samples", options.max_samples}}) {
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

TORCHTALLY_INLINE void LengthBatches::cut(std::span<const std::int64_t> lengths, const LengthBatchesOptions& options) {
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
TORCHTALLY_INLINE void LengthBatches::add_to_fingerprint(std::uint64_t number) {
  fingerprint_ = static_cast<std::uint32_t>((fingerprint_ ^ number) * 16'777'619U);
}

TORCHTALLY_INLINE void LengthBatches::arrange() {
  samples_ = by_length_;
  order_.resize(size());
  std::iota(order_.begin(), order_.end(), std::size_t{0});
  if (!seed_) return;
  detail::Shuffler shuffler{*seed_, epochs_begun_ - 1};
  for (std::size_t tie = 0; tie + 1 < tie_starts_.size(); ++tie) shuffler.shuffle(part(tie_starts_, tie));
  shuffler.shuffle(order_);
}

TORCHTALLY_INLINE std::span<std::size_t> LengthBatches::part(const std::vector<std::size_t>& starts,
                                                             std::size_t index) {
  return std::span{samples_}.subspan(starts[index], starts[index + 1] - starts[index]);
}

}  // namespace torchtally
