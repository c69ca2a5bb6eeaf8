#pragma once

#include <ATen/ATen.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "torchtally/core/error.hpp"
#include "torchtally/torch/detail/face/batch_tensors.hpp"
#include "torchtally/torch/detail/face/batches.hpp"
#include "torchtally/torch/detail/face/prefetch_walk.hpp"

namespace torchtally {

/// How far a Prefetch reads ahead, and where it puts the batches.
struct PrefetchOptions {
  /// How many batches to keep ready; at least 0. With 0 there is no thread.
  std::int64_t batches = 2;
  /// Where each batch's tensors go, through pinned memory and without waiting. If unset, they stay where they are.
  /// A GPU gets them ahead, on a stream of their own. They are ready for the stream on which the batch is first read.
  /// Tensors are found in examples, tuples, optionals and containers, and in a struct with a member tensors().
  std::optional<c10::Device> device{};
};

namespace detail {
struct LoaderShapes;
void check_prefetch_options(const PrefetchOptions& options, bool batch_holds_tensors);
[[noreturn]] void fail_on_moved_prefetch();
}  // namespace detail

/// A range that gives the batches of another range, in order, and reads them ahead on a thread.
///
///     tt::Prefetch ahead{batches, {.batches = 2, .device = torch::kCUDA}, collate};
///     tt::Trainer trainer{model, optimizer, ahead, step};
///
/// A run resumes through a Prefetch as it would without it. An error on the thread is thrown where its batch would have
/// come. A Prefetch can be moved but not copied. After a move, the old object throws a std::logic_error when used.
template <class Batches, class Prepare = std::identity>
class Prefetch {
  static_assert(detail::BatchesLike<Batches>, "Prefetch needs something that a range-for walks, or a pointer to it");
  static_assert(
      std::constructible_from<Batches, Batches&&>,
      "Prefetch cannot move the data: pass a loader as the pointer that make_data_loader gives, or as *loader");
  using Source = detail::RangeOf<Batches>;
  static_assert(std::invocable<Prepare&, typename detail::Walk<Source>::Reference>,
                "Prefetch's function must take one batch of the data");
  using Walk = detail::PrefetchWalk<Source, Prepare>;

 public:
  /// One pass over the batches. Its copies share their place, and the thread ends with the last copy.
  class Iterator {
   public:
    /// The type of a batch.
    using value_type = Walk::Batch;
    /// Lets the standard library take this class for an input iterator.
    using difference_type = std::ptrdiff_t;

    /// @private
    explicit Iterator(std::shared_ptr<Walk> walk) : walk_(std::move(walk)) {}

    /// The current batch, which lasts until the iterator moves on. You may move from the batch.
    value_type& operator*() const { return walk_->on_device(); }
    /// Moves on. The next batch is fetched when it is first read, or when the iterator is compared with end().
    Iterator& operator++() {
      walk_->advance();
      return *this;
    }
    /// Moves on as the prefix form does, and returns nothing.
    void operator++(int) { ++*this; }
    /// Whether the batches have ended.
    bool operator==(std::default_sentinel_t /*end*/) const { return walk_->current() == nullptr; }

   private:
    template <class>
    friend class detail::Walk;
    [[nodiscard]] bool skip_unprepared(std::int64_t batches) const { return walk_->skip_unprepared(batches); }

    std::shared_ptr<Walk> walk_;
  };

  /// Borrows `batches` if it is an lvalue, and owns an rvalue. `prepare` runs on the thread, on each batch, and its
  /// result takes the batch's place. Throws an InputError if `options.batches` is negative, or if a device is set and
  /// no tensor can be found in the batch's type.
  explicit Prefetch(Batches&& batches, PrefetchOptions options = {}, Prepare prepare = {})
      : parts_(new Parts{std::forward<Batches>(batches), std::move(prepare), options}) {
    detail::check_prefetch_options(options, detail::HoldsTensors<typename Walk::Batch>);
  }

  /// Begins a pass, and ends any earlier pass. The source's own begin() runs on the calling thread.
  Iterator begin() {
    Parts& held = parts();
    held.stop();
    held.place.reset();
    const auto walk =
        std::make_shared<Walk>(source(), held.prepare, held.options.batches, held.options.device, held.place);
    held.walk = walk;
    return Iterator{walk};
  }
  /// What an iterator equals once the batches have ended.
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

  /// The number of batches in a pass, if the source has a size.
  [[nodiscard]] std::size_t size() const
    requires detail::Sized<Source>
  {
    return static_cast<std::size_t>(detail::length_of(source()).value_or(0));
  }

  /// The source's state as of the last batch that was asked for, as if nothing had been read ahead.
  [[nodiscard]] nlohmann::json save_state() const
    requires detail::SavesItsPlace<Source>
  {
    return parts().place ? *parts().place : nlohmann::json(source().save_state());
  }
  /// Ends the current pass, and hands the state to the source.
  void load_state(const nlohmann::json& state)
    requires detail::SavesItsPlace<Source>
  {
    parts().stop();
    parts().place.reset();
    source().load_state(state);
  }

  /// Tells the Trainer whether the source is a torch::data loader, which may hold a SeededSampler.
  static constexpr bool wraps_a_loader = detail::Loader<Source>;
  /// Tells the Trainer that it may move each batch out, and need not copy it.
  static constexpr bool gives_batches_away = true;

 private:
  friend struct detail::LoaderShapes;

  struct Parts {
    Batches batches;
    Prepare prepare;
    PrefetchOptions options;
    Walk::Place place{};
    std::weak_ptr<Walk> walk{};

    void stop() const {
      if (const auto last = walk.lock()) last->stop();
    }
    ~Parts() { stop(); }
  };

  [[nodiscard]] Parts& parts() const {
    if (!parts_) detail::fail_on_moved_prefetch();
    return *parts_;
  }
  [[nodiscard]] Source& source() const { return detail::range_of(parts().batches); }

  std::unique_ptr<Parts> parts_;  // They stay in place for the thread when this is moved.
};

/// Deduces the template's arguments, so that an lvalue is borrowed and an rvalue is owned.
template <class Batches, class Prepare = std::identity>
Prefetch(Batches&&, PrefetchOptions = {}, Prepare = {}) -> Prefetch<Batches, Prepare>;

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/prefetch.ipp"
#endif
