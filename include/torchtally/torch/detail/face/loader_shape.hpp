#pragma once

#include <torch/data/dataloader/stateless.h>
#include <torch/data/samplers.h>

#include <concepts>
#include <cstdint>
#include <optional>
#include <typeinfo>

#include "torchtally/torch/seeded_sampler.hpp"

namespace torchtally::detail {

/// What decides how many batches a torch::data loader gives.
struct LoaderShape {
  /// The sampler's, which need not be as many as the dataset has.
  std::int64_t indices = 0;
  /// A SeededSampler deals its batches to so many ranks in turn.
  int rank = 0;
  int ranks = 1;
  std::int64_t batch_size = 1;
  bool drops_the_last = false;

  /// This rank's batches, once so many indices have been dealt.
  [[nodiscard]] std::int64_t batches_after(std::int64_t dealt) const;
};

/// Finds the shape of a loader. It neither resets the sampler nor draws from it, as either would change the order.
struct LoaderShapes {
  /// Absent unless the range is a loader whose sampler's way of dealing is known, or a Prefetch of one.
  template <class Range>
  static std::optional<LoaderShape> of([[maybe_unused]] Range& range) {
    if constexpr (requires { requires Range::wraps_a_loader; } && requires { range.source(); }) {
      return of(range.source());
    } else {
      return std::nullopt;
    }
  }

  template <class Dataset, class Sampler>
  static std::optional<LoaderShape> of(torch::data::StatelessDataLoader<Dataset, Sampler>& loader) {
    using Loader = torch::data::StatelessDataLoader<Dataset, Sampler>;
    // The sampler is private, and the way of private_members.hpp is closed to a template. A class with the same base
    // and the same single member has that member at the same place.
    struct Twin : Loader::super {
      Sampler sampler;
    };
    if constexpr (sizeof(Twin) == sizeof(Loader) && is_known<Sampler>) {
      if (typeid(loader) != typeid(Loader) || loader.options().batch_size == 0) return std::nullopt;
      std::optional<LoaderShape> shape = of_sampler(loader.*static_cast<Sampler Loader::super::*>(&Twin::sampler));
      if (!shape) return std::nullopt;
      shape->batch_size = static_cast<std::int64_t>(loader.options().batch_size);
      shape->drops_the_last = loader.options().drop_last;
      return shape;
    } else {
      return std::nullopt;
    }
  }

 private:
  /// A class that is derived from one of these may deal in another way.
  template <class Sampler>
  static constexpr bool is_known =
      std::same_as<Sampler, SeededSampler> || std::same_as<Sampler, torch::data::samplers::RandomSampler> ||
      std::same_as<Sampler, torch::data::samplers::SequentialSampler> ||
      std::same_as<Sampler, torch::data::samplers::DistributedRandomSampler> ||
      std::same_as<Sampler, torch::data::samplers::DistributedSequentialSampler>;

  static std::optional<LoaderShape> of_sampler(const SeededSampler& sampler);
  static std::optional<LoaderShape> of_sampler(const torch::data::samplers::RandomSampler& sampler);
  static std::optional<LoaderShape> of_sampler(const torch::data::samplers::SequentialSampler& sampler);
  static std::optional<LoaderShape> of_sampler(torch::data::samplers::DistributedSampler<>& sampler);
};

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/detail/face/loader_shape.ipp"
#endif
