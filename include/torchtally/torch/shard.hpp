#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <type_traits>
#include <utility>

#include "torchtally/core/group.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/torch/detail/checkpoint/random_state.hpp"
#include "torchtally/torch/detail/face/batches.hpp"

namespace torchtally {
namespace detail {

/// One pass of a Shard. It goes a whole round at a time, so the source stands at the same place on every rank.
template <class Source>
class ShardWalk {
 public:
  using Batch = std::remove_cvref_t<typename Walk<Source>::Reference>;

  /// With no source, it is empty.
  ShardWalk(Source* source, int rank, int ranks) : rank_(rank), ranks_(ranks) {
    if (source != nullptr) walk_.emplace(*source);
  }

  /// Empty at the end.
  std::optional<Batch>& current() {
    if (!std::exchange(is_dealt_, true)) deal(rank_);
    return batch_;
  }

  void advance() {
    current();
    is_dealt_ = false;
  }

  void skip(std::int64_t rounds) {
    for (; rounds > 0; --rounds) deal(-1);
  }

  /// Whether the source has told of its end, and this walk has not yet.
  [[nodiscard]] bool is_past_the_source() const { return !walk_ && (batch_ || !is_dealt_); }

 private:
  void deal(int wanted) {
    batch_.reset();
    for (int turn = 0; turn < ranks_ && walk_; ++turn) {
      if (!walk_->advance()) {
        walk_.reset();
      } else if (turn == wanted) {
        batch_.emplace(walk_->batch());
      } else {
        walk_->pass();
      }
    }
  }

  std::optional<Walk<Source>> walk_;  // Absent: the source has ended.
  int rank_;
  int ranks_;
  std::optional<Batch> batch_;
  bool is_dealt_ = false;
};

}  // namespace detail

/// This rank's share of a range that gives every rank the same batches in the same order. They are dealt in turn, so
/// none is left out or repeated. It borrows an lvalue and owns an rvalue.
template <class Batches>
class Shard {
  static_assert(detail::BatchesLike<Batches>, "Shard needs something that a range-for walks, or a pointer to it");
  using Source = std::remove_reference_t<decltype(detail::range_of(std::declval<Batches&>()))>;
  static_assert(!detail::Loader<Source>,
                "a loader would load every rank's batches; give it a torchtally::SeededSampler{size, seed, group}");
  using Walk = detail::ShardWalk<Source>;

 public:
  class Iterator {
   public:
    using value_type = Walk::Batch;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(std::shared_ptr<Walk> walk) : walk_(std::move(walk)) {}

    value_type& operator*() const { return *walk_->current(); }
    Iterator& operator++() {
      walk_->advance();
      return *this;
    }
    void operator++(int) { ++*this; }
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

  Shard(Batches&& batches, const Group& group)
      : batches_(std::forward<Batches>(batches)), rank_(group.rank()), ranks_(group.size()) {}

  Iterator begin() {
    const auto random_state = [this] { return ranks_ > 1 ? detail::RandomState::now().cpu_as_text() : ""; };
    const auto before = random_state();
    const auto walk =
        std::make_shared<Walk>(std::exchange(resumes_at_the_end_, false) ? nullptr : &source(), rank_, ranks_);
    if (random_state() != before) {
      detail::fail(
          "Shard",
          "the data shuffles with LibTorch's generator, which differs between ranks; give it a seed of its own");
    }
    walk_ = walk;
    return Iterator{walk};
  }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

  [[nodiscard]] std::size_t size()
    requires detail::Sized<Source>
  {
    return static_cast<std::size_t>(detail::share_of(detail::length_of(source()).value_or(0), rank_, ranks_));
  }

  [[nodiscard]] nlohmann::json save_state()
    requires detail::SavesItsPlace<Source>
  {
    const auto walk = walk_.lock();
    return {{"source", source().save_state()}, {"at_the_end", walk && walk->is_past_the_source()}};
  }
  void load_state(const nlohmann::json& state)
    requires detail::SavesItsPlace<Source>
  {
    source().load_state(state.at("source"));
    state.at("at_the_end").get_to(resumes_at_the_end_);
  }

  static constexpr bool gives_batches_away = true;

 private:
  Source& source() { return detail::range_of(batches_); }

  Batches batches_;
  int rank_;
  int ranks_;
  std::weak_ptr<Walk> walk_;
  bool resumes_at_the_end_ = false;
};

template <class Batches>
Shard(Batches&&, const Group&) -> Shard<Batches>;

}  // namespace torchtally
