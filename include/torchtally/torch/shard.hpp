#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "torchtally/core/error.hpp"
#include "torchtally/core/group.hpp"
#include "torchtally/torch/detail/face/batches.hpp"
#include "torchtally/torch/detail/face/shard_walk.hpp"

namespace torchtally {
namespace detail {
/// The state of LibTorch's CPU generator. Empty with one rank, whose data may draw from that generator.
std::string shard_generator_state(int ranks);
void require_unused_generator(const std::string& state_before, int ranks);
}  // namespace detail

/// This rank's share of a range that gives every rank the same batches in the same order.
///
///     tt::Trainer trainer{model, optimizer, tt::Shard{batches, *job.group}, step, args, job.environment()};
///
/// The batches are dealt to the ranks in turn, so none is left out or repeated, and the last ranks may get one fewer.
/// A torch::data loader cannot be the source; give the loader a SeededSampler with the group instead.
template <class Batches>
class Shard {
  static_assert(detail::BatchesLike<Batches>, "Shard needs something that a range-for walks, or a pointer to it");
  using Source = detail::RangeOf<Batches>;
  static_assert(!detail::Loader<Source>,
                "a loader would load every rank's batches; give it a torchtally::SeededSampler{size, seed, group}");
  using Walk = detail::ShardWalk<Source>;

 public:
  /// One pass over this rank's batches. Its copies share their place.
  class Iterator {
   public:
    /// The type of a batch.
    using value_type = Walk::Batch;
    /// Lets the standard library take this class for an input iterator.
    using difference_type = std::ptrdiff_t;

    /// @private
    explicit Iterator(std::shared_ptr<Walk> walk) : walk_(std::move(walk)) {}

    /// The current batch, which lasts until the iterator moves on. You may move from the batch.
    value_type& operator*() const { return *walk_->current(); }
    /// Moves on. The next batch is fetched when it is first read, or when the iterator is compared with end().
    Iterator& operator++() {
      walk_->advance();
      return *this;
    }
    /// Moves on as the prefix form does, and returns nothing.
    void operator++(int) { ++*this; }
    /// Whether the batches have ended.
    bool operator==(std::default_sentinel_t /*end*/) const { return !walk_->current(); }

   private:
    template <class>
    friend class detail::Walk;
    [[nodiscard]] bool skip_unprepared(std::int64_t batches) const {
      walk_->skip(batches);
      return true;
    }

    std::shared_ptr<Walk> walk_;
  };

  /// Borrows `batches` if it is an lvalue, and owns an rvalue. Only the rank and the size of `group` are kept.
  Shard(Batches&& batches, const Group& group)
      : batches_(std::forward<Batches>(batches)), rank_(group.rank()), ranks_(group.size()) {}

  /// Begins a pass. With several ranks, throws an InputError if the source's begin() draws from LibTorch's generator,
  /// because the order would then differ between the ranks.
  Iterator begin() {
    const std::string generator = detail::shard_generator_state(ranks_);
    const bool is_at_the_end = resumes_at_the_end_;
    resumes_at_the_end_ = false;
    const auto walk = std::make_shared<Walk>(is_at_the_end ? nullptr : &source(), rank_, ranks_);
    detail::require_unused_generator(generator, ranks_);
    walk_ = walk;
    return Iterator{walk};
  }
  /// What an iterator equals once the batches have ended.
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

  /// The number of batches that this rank gets in a pass, if the source has a size.
  [[nodiscard]] std::size_t size()
    requires detail::Sized<Source>
  {
    return static_cast<std::size_t>(detail::share_of(detail::length_of(source()).value_or(0), rank_, ranks_));
  }

  /// The source's state after the last whole round, in which each rank was dealt one batch.
  [[nodiscard]] nlohmann::json save_state()
    requires detail::SavesItsPlace<Source>
  {
    const auto walk = walk_.lock();
    return {{"source", source().save_state()}, {"at_the_end", walk && walk->is_past_the_source()}};
  }
  /// Takes what save_state() gave. The next begin() goes on from there.
  void load_state(const nlohmann::json& state)
    requires detail::SavesItsPlace<Source>
  {
    source().load_state(state.at("source"));
    state.at("at_the_end").get_to(resumes_at_the_end_);
  }

  /// Tells the Trainer that it may move each batch out, and need not copy it.
  static constexpr bool gives_batches_away = true;

 private:
  Source& source() { return detail::range_of(batches_); }

  Batches batches_;
  int rank_;
  int ranks_;
  std::weak_ptr<Walk> walk_;
  bool resumes_at_the_end_ = false;
};

/// Deduces the template's argument, so that an lvalue is borrowed and an rvalue is owned.
template <class Batches>
Shard(Batches&&, const Group&) -> Shard<Batches>;

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/shard.ipp"
#endif
