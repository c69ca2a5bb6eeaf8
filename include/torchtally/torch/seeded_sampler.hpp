#pragma once

#include <torch/data/samplers/base.h>
#include <torch/serialize/archive.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "torchtally/core/group.hpp"

namespace torchtally {
namespace detail {
struct LoaderShapes;
struct SamplerStride;
}  // namespace detail

/// Shuffles for a torch::data loader, in an order that only the seed and the epoch's number decide, on any platform.
///
///     auto loader = torch::data::make_data_loader(dataset, tt::SeededSampler{*dataset.size(), 42}, 32);
///
/// A Trainer that resumes goes straight to its place, without loading the batches before it. The place stays
/// right if the batch size has changed.
class SeededSampler : public torch::data::samplers::Sampler<> {
 public:
  /// Gives the indices from 0 to `size` - 1, each once an epoch.
  SeededSampler(std::size_t size, std::uint64_t seed);
  /// Gives this rank's share of the batches, which are dealt to the ranks in turn. Every rank needs the same seed.
  SeededSampler(std::size_t size, std::uint64_t seed, const Group& group);

  /// Makes the next reset() start `epoch`, counted from 0, and pass over this rank's first `batches` batches.
  void seek(std::int64_t epoch, std::int64_t batches = 0);

  /// Starts the next epoch, over `new_size` indices if that is given. A loader calls this at each begin().
  void reset(std::optional<std::size_t> new_size = std::nullopt) override;

  /// The indices of this rank's next batch, or nothing at the end of the epoch. The last batch may be short.
  std::optional<std::vector<std::size_t>> next(std::size_t batch_size) override;

  /// Writes the epoch and the place within the epoch. The size and the seed are not written.
  void save(torch::serialize::OutputArchive& archive) const override;
  /// Goes on from where save() stood. The sampler must have the same size and seed as the sampler that saved.
  void load(torch::serialize::InputArchive& archive) override;

 private:
  friend struct detail::LoaderShapes;

  void shuffle();
  void skip(std::size_t batch_size);

  std::uint64_t seed_;
  std::vector<std::size_t> order_;
  std::size_t rank_ = 0;
  std::size_t ranks_ = 1;
  std::int64_t epoch_ = 0;
  std::int64_t next_epoch_ = 0;
  std::size_t position_ = 0;
  std::size_t batches_to_skip_ = 0;
  std::size_t batches_to_skip_next_ = 0;
  bool has_a_short_epoch_ = false;                 // The program has had it pass over batches.
  std::shared_ptr<detail::SamplerStride> stride_;  // A Trainer's, until the first batch of its walk.
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/seeded_sampler.ipp"
#endif
