#pragma once

#include <torch/data/dataloader/base.h>

#include <cstdint>
#include <iterator>
#include <optional>
#include <ranges>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally::detail {
namespace range_for {

// What a range-for does. A DataLoader is no C++20 range, so std::ranges cannot serve.
using std::begin;
using std::end;
template <class Range>
auto first(Range& range) -> decltype(begin(range)) {
  return begin(range);
}
template <class Range>
auto last(Range& range) -> decltype(end(range)) {
  return end(range);
}

}  // namespace range_for

template <class T>
concept Walkable = requires(T& range) { range_for::first(range) != range_for::last(range); };

template <class T>
concept BatchesLike = Walkable<T> || requires(T& pointer) { requires Walkable<decltype(*pointer)>; };

template <BatchesLike Batches>
auto& range_of(Batches& batches) {
  if constexpr (Walkable<Batches>) {
    return batches;
  } else {
    return pointee(batches, "the data");
  }
}

template <class Batches>
using RangeOf = std::remove_reference_t<decltype(range_of(std::declval<Batches&>()))>;

template <class Range>
concept Sized = std::ranges::sized_range<Range> || requires(Range& range) { std::size(range); };

template <class Range>
std::optional<std::int64_t> length_of(Range& range) {
  if constexpr (requires { static_cast<std::int64_t>(std::size(range)); }) {
    return static_cast<std::int64_t>(std::size(range));
  } else if constexpr (std::ranges::sized_range<Range>) {
    return static_cast<std::int64_t>(std::ranges::size(range));
  } else {
    return std::nullopt;
  }
}

/// How many of so many batches a rank gets, if they are dealt in turn.
constexpr std::int64_t share_of(std::int64_t batches, int rank, int ranks) {
  return (batches + ranks - 1 - rank) / ranks;
}

/// A loader with workers refuses a new walk while batches of the last are on their way, and has no public cure.
template <class Dataset, class Batch, class Request>
void abandon_walk(torch::data::DataLoaderBase<Dataset, Batch, Request>* loader) {
  struct Access : torch::data::DataLoaderBase<Dataset, Batch, Request> {
    static auto shuttle() { return &Access::shuttle_; }
  };
  (loader->*Access::shuttle()).drain();
}
inline void abandon_walk(const void* /*any other range*/) {}

template <class Range>
concept Loader = requires { typename Range::BatchRequestType; } || requires { requires Range::wraps_a_loader; };

template <class Range>
concept GivesItsBatchesAway = requires { Range::gives_batches_away; };

template <class Range>
concept SavesItsPlace = requires(Range& range) { range.load_state(range.save_state()); };

[[noreturn]] void fail_on_short_data(std::int64_t missing_batches);
[[noreturn]] void fail_on_immovable_batch(const std::type_info& batch, bool holds_tensors);

/// One pass over a range. It never reads ahead: the next batch may depend on this update, or never come.
template <class Range>
class Walk {
 public:
  using Iterator = decltype(range_for::first(std::declval<Range&>()));
  using Reference = decltype(*std::declval<Iterator&>());

  explicit Walk(Range& range) : range_(&range), position_(range_for::first(range)), end_(range_for::last(range)) {}
  Walk(const Walk&) = delete;
  Walk& operator=(const Walk&) = delete;
  ~Walk() { abandon_walk(range_); }

  /// Moves to the next batch, which must then be read. False at the end.
  bool advance() {
    if (started_) ++position_;
    started_ = true;
    return position_ != end_;
  }
  Reference batch() { return *position_; }

  /// In place of batch(), for one that is not wanted. A stream may move on only when it is read.
  void pass() {
    if constexpr (!std::forward_iterator<Iterator>) static_cast<void>(batch());
  }

  void skip(std::int64_t batches) {
    if constexpr (requires { position_.skip_unprepared(batches); }) {
      if (!started_ && position_.skip_unprepared(batches)) return;
    }
    for (; batches > 0; --batches) {
      if (!advance()) fail_on_short_data(batches);
      pass();
    }
  }

 private:
  Range* range_;
  Iterator position_;
  decltype(range_for::last(std::declval<Range&>())) end_;
  bool started_ = false;
};

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/detail/face/batches.ipp"
#endif
