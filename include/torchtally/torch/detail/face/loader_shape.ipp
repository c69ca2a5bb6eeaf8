#pragma once

#include <algorithm>
#include <iterator>

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/face/batches.hpp"
#include "torchtally/torch/detail/face/loader_shape.hpp"
#include "torchtally/torch/detail/private_members.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE std::int64_t LoaderShape::batches_after(std::int64_t dealt) const {
  const std::int64_t left = indices - std::clamp<std::int64_t>(dealt, 0, indices);
  const bool has_a_short_one = left % batch_size != 0 && !drops_the_last;
  return share_of((left / batch_size) + (has_a_short_one ? 1 : 0), rank, ranks);
}

TORCHTALLY_INLINE std::optional<LoaderShape> LoaderShapes::of_sampler(const SeededSampler& sampler) {
  if (sampler.has_a_short_epoch_) return std::nullopt;
  return LoaderShape{.indices = std::ssize(sampler.order_),
                     .rank = static_cast<int>(sampler.rank_),
                     .ranks = static_cast<int>(sampler.ranks_)};
}

TORCHTALLY_INLINE std::optional<LoaderShape> LoaderShapes::of_sampler(
    const torch::data::samplers::RandomSampler& sampler) {
  return LoaderShape{private_members::member<private_members::RandomIndices>(sampler).numel()};
}

TORCHTALLY_INLINE std::optional<LoaderShape> LoaderShapes::of_sampler(
    const torch::data::samplers::SequentialSampler& sampler) {
  return LoaderShape{static_cast<std::int64_t>(private_members::member<private_members::SequenceSize>(sampler))};
}

TORCHTALLY_INLINE std::optional<LoaderShape> LoaderShapes::of_sampler(
    torch::data::samplers::DistributedSampler<>& sampler) {
  struct Access : torch::data::samplers::DistributedSampler<> {
    static auto count() { return &Access::local_sample_count; }
  };
  return LoaderShape{static_cast<std::int64_t>((sampler.*Access::count())())};
}

}  // namespace torchtally::detail
