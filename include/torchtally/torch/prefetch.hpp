#pragma once

#include <ATen/ATen.h>
#include <c10/core/DeviceGuard.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <type_traits>
#include <utility>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/read_ahead.hpp"
#include "torchtally/torch/detail/face/batch_tensors.hpp"
#include "torchtally/torch/detail/face/batches.hpp"

namespace torchtally {

struct PrefetchOptions {
  /// How many batches to keep ready. With 0 there is no thread.
  std::int64_t batches = 2;
  /// Where each batch's tensors go, through pinned memory and without waiting. Unset: they stay where they are.
  std::optional<c10::Device> device{};
};

namespace detail {

/// One pass of a Prefetch over its source. It reads nothing until the first batch is asked for.
template <class Source, class Prepare>
class PrefetchWalk {
  using Reference = Walk<Source>::Reference;

 public:
  using Batch = std::remove_cvref_t<std::invoke_result_t<Prepare&, Reference>>;

  /// `place` is kept at what the source's save_state() would give, had nothing been read ahead.
  PrefetchWalk(Source& source, Prepare& prepare, const PrefetchOptions& options, std::optional<nlohmann::json>& place)
      : source_(&source), prepare_(&prepare), options_(options), place_(&place), walk_(std::in_place, source) {
    if (options_.device && !options_.device->is_cpu() && !options_.device->has_index()) {
      options_.device = c10::impl::VirtualGuardImpl{options_.device->type()}.getDevice();  // This thread's.
    }
  }

  /// Null at the end.
  Batch* current() {
    if (!fetched_) fetch();
    return batch_ ? &*batch_ : nullptr;
  }

  Batch& on_device() {
    Batch& batch = *current();
    if (options_.device && !std::exchange(moved_, true)) {
      const c10::Device device = *options_.device;
      // A copy to the host that does not wait could be read too early.
      for_each_tensor(batch, [&](at::Tensor& tensor) { tensor = tensor.to(device, !device.is_cpu()); });
    }
    return batch;
  }

  void advance() {
    current();
    fetched_ = false;
  }

  bool skip_unprepared(std::int64_t batches) {
    if (ahead_ || fetched_ || !walk_) return false;
    walk_->skip(batches);
    return true;
  }

  void stop() {
    ahead_.reset();
    walk_.reset();
    batch_.reset();
  }

 private:
  struct Item {
    Batch batch;
    std::optional<nlohmann::json> place;
  };

  void fetch() {
    batch_.reset();
    if (walk_ && !ahead_ && options_.batches > 0) {
      *place_ = place_now();
      ahead_.emplace(static_cast<std::size_t>(options_.batches), [this] { return read(); });
    }
    if (std::optional<Item> item = ahead_ ? ahead_->next() : read()) {
      batch_.emplace(std::move(item->batch));
      *place_ = std::move(item->place);
    } else if (walk_) {
      stop();
      place_->reset();
    }
    fetched_ = true;
    moved_ = false;
  }

  std::optional<Item> read() {
    if (!walk_ || !walk_->advance()) return std::nullopt;
    Batch batch = std::invoke(*prepare_, walk_->batch());
    if (options_.device && !options_.device->is_cpu() && !options_.device->is_meta()) {
      const c10::DeviceGuard guard{*options_.device};  // Or pinning would make a context on the first GPU.
      for_each_tensor(batch, [](at::Tensor& tensor) {
        if (tensor.is_cpu() && tensor.layout() == at::kStrided)
          tensor = tensor.contiguous(tensor.suggest_memory_format()).pin_memory();
      });
    }
    return Item{std::move(batch), options_.batches > 0 ? place_now() : std::nullopt};
  }

  std::optional<nlohmann::json> place_now() {
    if constexpr (SavesItsPlace<Source>) {
      return std::optional<nlohmann::json>{std::in_place, source_->save_state()};
    } else {
      return std::nullopt;
    }
  }

  Source* source_;
  Prepare* prepare_;
  PrefetchOptions options_;
  std::optional<nlohmann::json>* place_;
  std::optional<Batch> batch_;
  bool fetched_ = false;
  bool moved_ = false;
  std::optional<Walk<Source>> walk_;
  std::optional<ReadAhead<Item>> ahead_;  // Last, as its thread uses the others.
};

}  // namespace detail

/// A range that gives the batches of another, in order, and reads them ahead on a thread. `prepare` runs there on each.
/// It borrows an lvalue and owns an rvalue, and a run resumes through it as it would without it.
template <class Batches, class Prepare = std::identity>
class Prefetch {
  static_assert(detail::BatchesLike<Batches>, "Prefetch needs something that a range-for walks, or a pointer to it");
  using Source = std::remove_reference_t<decltype(detail::range_of(std::declval<Batches&>()))>;
  static_assert(std::invocable<Prepare&, typename detail::Walk<Source>::Reference>,
                "Prefetch's function must take one batch of the data");
  using Walk = detail::PrefetchWalk<Source, Prepare>;

 public:
  /// The thread ends with the last copy of the iterator.
  class Iterator {
   public:
    using value_type = Walk::Batch;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(std::shared_ptr<Walk> walk) : walk_(std::move(walk)) {}

    value_type& operator*() const { return walk_->on_device(); }
    Iterator& operator++() {
      walk_->advance();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return walk_->current() == nullptr; }

   private:
    template <class>
    friend class detail::Walk;
    [[nodiscard]] bool skip_unprepared(std::int64_t batches) const { return walk_->skip_unprepared(batches); }

    std::shared_ptr<Walk> walk_;
  };

  explicit Prefetch(Batches&& batches, PrefetchOptions options = {}, Prepare prepare = {})
      : parts_(new Parts{std::forward<Batches>(batches), std::move(prepare), options}) {
    if (options.batches < 0) detail::fail("Prefetch", "batches must be at least 0, got {}", options.batches);
    if (options.device && !detail::HoldsTensors<typename Walk::Batch>) {
      detail::fail("Prefetch",
                   "a device is set, but the batch's tensors cannot be found; give its type a member such as "
                   "`auto tensors() {{ return std::tie(input, target); }}`");
    }
  }

  /// Ends any earlier walk. The source's own begin() runs on the calling thread.
  Iterator begin() {
    parts_->stop();
    parts_->place.reset();
    const auto walk = std::make_shared<Walk>(source(), parts_->prepare, parts_->options, parts_->place);
    parts_->walk = walk;
    return Iterator{walk};
  }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

  [[nodiscard]] std::size_t size() const
    requires detail::Sized<Source>
  {
    return static_cast<std::size_t>(detail::length_of(source()).value_or(0));
  }

  /// The source's state as of the last batch that was asked for.
  [[nodiscard]] nlohmann::json save_state() const
    requires detail::SavesItsPlace<Source>
  {
    return parts_->place ? *parts_->place : nlohmann::json(source().save_state());
  }
  void load_state(const nlohmann::json& state)
    requires detail::SavesItsPlace<Source>
  {
    parts_->stop();
    parts_->place.reset();
    source().load_state(state);
  }

  static constexpr bool wraps_a_loader = detail::Loader<Source>;
  static constexpr bool gives_batches_away = true;

 private:
  struct Parts {
    Batches batches;
    Prepare prepare;
    PrefetchOptions options;
    std::optional<nlohmann::json> place{};
    std::weak_ptr<Walk> walk{};

    void stop() const {
      if (const auto last = walk.lock()) last->stop();
    }
    ~Parts() { stop(); }
  };

  [[nodiscard]] Source& source() const { return detail::range_of(parts_->batches); }

  std::unique_ptr<Parts> parts_;  // They stay in place for the thread when this is moved.
};

template <class Batches, class Prepare = std::identity>
Prefetch(Batches&&, PrefetchOptions = {}, Prepare = {}) -> Prefetch<Batches, Prepare>;

}  // namespace torchtally
