#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "torchtally/data/detail/shuffle.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/loop/sampler_place.hpp"
#include "torchtally/torch/seeded_sampler.hpp"

namespace torchtally {

TORCHTALLY_INLINE SeededSampler::SeededSampler(std::size_t size, std::uint64_t seed) : seed_(seed), order_(size) {
  shuffle();
}

TORCHTALLY_INLINE SeededSampler::SeededSampler(std::size_t size, std::uint64_t seed, const Group& group)
    : SeededSampler(size, seed) {
  rank_ = static_cast<std::size_t>(group.rank());
  ranks_ = static_cast<std::size_t>(group.size());
}

TORCHTALLY_INLINE void SeededSampler::seek(std::int64_t epoch, std::int64_t batches) {
  next_epoch_ = epoch;
  batches_to_skip_next_ = static_cast<std::size_t>(batches);
  has_a_short_epoch_ = batches > 0;
}

TORCHTALLY_INLINE void SeededSampler::reset(std::optional<std::size_t> new_size) {
  stride_.reset();
  if (detail::SamplerPlace* asked = detail::SamplerPlace::pending()) {
    detail::SamplerPlace::pending() = nullptr;
    if (asked->epoch >= 0) {
      next_epoch_ = asked->epoch;
      batches_to_skip_next_ = static_cast<std::size_t>(asked->batches);
    }
    *asked = {next_epoch_, static_cast<std::int64_t>(batches_to_skip_next_), asked->stride, true};
    stride_ = asked->stride;
  }
  order_.resize(new_size.value_or(order_.size()));
  epoch_ = next_epoch_++;
  batches_to_skip_ = std::exchange(batches_to_skip_next_, 0);
  position_ = 0;
  shuffle();
  if (!stride_) return;
  stride_->size = order_.size();
  stride_->seed = seed_;
}

/// The batches to skip had the size that the stride tells, if it tells one.
TORCHTALLY_INLINE void SeededSampler::skip(std::size_t batch_size) {
  const auto batches = static_cast<std::int64_t>(batches_to_skip_ * ranks_);
  const auto size = static_cast<std::int64_t>(batch_size);
  std::int64_t samples = batches * size;
  if (stride_) {
    if (stride_->batch_size > 0) samples = stride_->offset + (batches * stride_->batch_size);
    stride_->batch_size = size;
    stride_->offset = samples - (batches * size);
  }
  position_ += static_cast<std::size_t>(std::max<std::int64_t>(samples, 0));
  batches_to_skip_ = 0;
  stride_.reset();
}

TORCHTALLY_INLINE std::optional<std::vector<std::size_t>> SeededSampler::next(std::size_t batch_size) {
  skip(batch_size);
  const std::size_t round = position_;
  const std::size_t first = std::min(order_.size(), round + (rank_ * batch_size));
  const std::size_t end = std::min(order_.size(), first + batch_size);
  position_ = std::min(order_.size(), round + (ranks_ * batch_size));
  if (first == end) return std::nullopt;
  return std::vector<std::size_t>{order_.data() + first, order_.data() + end};
}

TORCHTALLY_INLINE void SeededSampler::save(torch::serialize::OutputArchive& archive) const {
  archive.write("place", std::vector{epoch_, next_epoch_, static_cast<std::int64_t>(position_)});
}

TORCHTALLY_INLINE void SeededSampler::load(torch::serialize::InputArchive& archive) {
  c10::IValue value;
  archive.read("place", value);
  const std::vector<std::int64_t> place = value.toIntVector();
  epoch_ = place.at(0);
  next_epoch_ = place.at(1);
  position_ = static_cast<std::size_t>(place.at(2));
  shuffle();
}

TORCHTALLY_INLINE void SeededSampler::shuffle() {
  std::iota(order_.begin(), order_.end(), std::size_t{0});
  detail::Shuffler{seed_, epoch_}.shuffle(order_);
}

}  // namespace torchtally
