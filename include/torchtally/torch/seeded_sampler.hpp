#pragma once

#include <torch/data/samplers/base.h>
#include <torch/serialize/archive.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "torchtally/core/group.hpp"
#include "torchtally/data/detail/shuffle.hpp"

namespace torchtally {
namespace detail {

/// How the Trainer reaches a sampler that a loader keeps private: it leaves this for the loader's begin(). The sampler
/// goes where it says, or if it says nothing, writes down where it begins.
struct SamplerPlace {
  std::int64_t epoch = -1;
  std::int64_t batches = 0;
  bool answered = false;

  static SamplerPlace*& pending() {
    thread_local SamplerPlace* place = nullptr;
    return place;
  }
};

}  // namespace detail

/// Shuffles for a torch::data loader, in an order that only the seed and the epoch's number decide, on any platform.
/// Each reset(), which a loader calls at each begin(), starts the next epoch. A Trainer that resumes goes straight to
/// its place, without loading the batches before it.
class SeededSampler : public torch::data::samplers::Sampler<> {
 public:
  SeededSampler(std::size_t size, std::uint64_t seed) : seed_(seed), order_(size) { shuffle(); }
  /// Gives this rank's share of the batches, which are dealt in turn. Every rank needs the same seed.
  SeededSampler(std::size_t size, std::uint64_t seed, const Group& group) : SeededSampler(size, seed) {
    rank_ = static_cast<std::size_t>(group.rank());
    ranks_ = static_cast<std::size_t>(group.size());
  }

  /// The next reset() starts this epoch, after so many batches of it.
  void seek(std::int64_t epoch, std::int64_t batches = 0) {
    next_epoch_ = epoch;
    batches_to_skip_next_ = static_cast<std::size_t>(batches);
  }

  void reset(std::optional<std::size_t> new_size = std::nullopt) override {
    if (detail::SamplerPlace* asked = std::exchange(detail::SamplerPlace::pending(), nullptr)) {
      if (asked->epoch >= 0) seek(asked->epoch, asked->batches);
      *asked = {next_epoch_, static_cast<std::int64_t>(batches_to_skip_next_), true};
    }
    order_.resize(new_size.value_or(order_.size()));
    epoch_ = next_epoch_++;
    batches_to_skip_ = std::exchange(batches_to_skip_next_, 0);
    position_ = 0;
    shuffle();
  }

  std::optional<std::vector<std::size_t>> next(std::size_t batch_size) override {
    const std::size_t round = position_ + (std::exchange(batches_to_skip_, 0) * ranks_ * batch_size);
    const std::size_t first = std::min(order_.size(), round + (rank_ * batch_size));
    const std::size_t end = std::min(order_.size(), first + batch_size);
    position_ = std::min(order_.size(), round + (ranks_ * batch_size));
    if (first == end) return std::nullopt;
    return std::vector<std::size_t>{order_.data() + first, order_.data() + end};
  }

  void save(torch::serialize::OutputArchive& archive) const override {
    archive.write("place", std::vector{epoch_, next_epoch_, static_cast<std::int64_t>(position_)});
  }
  void load(torch::serialize::InputArchive& archive) override {
    c10::IValue value;
    archive.read("place", value);
    const std::vector<std::int64_t> place = value.toIntVector();
    epoch_ = place.at(0);
    next_epoch_ = place.at(1);
    position_ = static_cast<std::size_t>(place.at(2));
    shuffle();
  }

 private:
  void shuffle() {
    std::iota(order_.begin(), order_.end(), std::size_t{0});
    detail::Shuffler{seed_, epoch_}.shuffle(order_);
  }

  std::uint64_t seed_;
  std::vector<std::size_t> order_;
  std::size_t rank_ = 0;
  std::size_t ranks_ = 1;
  std::int64_t epoch_ = 0;
  std::int64_t next_epoch_ = 0;
  std::size_t position_ = 0;
  std::size_t batches_to_skip_ = 0;
  std::size_t batches_to_skip_next_ = 0;
};

}  // namespace torchtally
