#pragma once

#include <c10/util/FunctionRef.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <ranges>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "torchtally/core/context.hpp"
#include "torchtally/torch/detail/face/batch_tensors.hpp"
#include "torchtally/torch/detail/face/batches.hpp"
#include "torchtally/torch/detail/face/loader_shape.hpp"
#include "torchtally/torch/detail/face/prefetch_walk.hpp"
#include "torchtally/torch/step.hpp"

namespace torchtally::detail {

/// A range of batches and the step function for them. It is all that the loop needs to know of the batch's type.
class BatchSource {
 public:
  struct Kind {
    /// Several walks can be under way at once.
    bool is_container;
    /// A torch::data loader, which may hold a SeededSampler.
    bool is_loader;
    /// Whether save_place() and load_place() do anything.
    bool saves_its_place;
  };

  explicit BatchSource(Kind kind) : kind_(kind) {}
  BatchSource(const BatchSource&) = delete;
  BatchSource& operator=(const BatchSource&) = delete;
  virtual ~BatchSource() = default;

  [[nodiscard]] const Kind& kind() const { return kind_; }
  /// Equal for two sources over the same range.
  virtual const void* address() = 0;
  /// The batches in a walk, where the range knows.
  virtual std::optional<std::int64_t> length() = 0;
  /// Absent unless the range is a loader that has no size() and whose length can be worked out.
  virtual std::optional<LoaderShape> loader_shape() = 0;
  /// As length(), or else by loader_shape().
  std::optional<std::int64_t> expected_length() {
    const std::optional<LoaderShape> shape = loader_shape();
    return shape ? shape->batches_after(0) : length();
  }
  /// The samples in a batch, where the range is a loader.
  virtual std::optional<std::int64_t> batch_size() = 0;

  virtual void begin_walk() = 0;
  /// Does nothing if no walk is under way. The held batches stay.
  virtual void end_walk() = 0;
  virtual void skip(std::int64_t batches) = 0;
  /// Adds the walk's next batch to the held batches. False at the end.
  virtual bool hold_next() = 0;
  virtual void drop_held() = 0;

  /// Calls the step function on one of the held batches.
  virtual StepResult call_step(std::size_t position, Context& ctx) = 0;
  /// Visits the tensors of one of the held batches, as far as its type shows them.
  virtual void visit_tensors(std::size_t position, c10::function_ref<void(at::Tensor&)> visit) = 0;
  /// Throws an InputError unless move_to() can serve this type of batch.
  virtual void require_movable() const = 0;
  /// Puts the tensors of one of the held batches on a device. A container's batch stays as it is, and a copy is held.
  virtual void move_to(std::size_t position, c10::Device device) = 0;

  virtual void save_place(nlohmann::json& place) = 0;
  virtual void load_place(const nlohmann::json& place) = 0;

 private:
  Kind kind_;
};

template <class Step, class Batch>
decltype(auto) invoke_step(Step& step, Batch& batch, [[maybe_unused]] Context& ctx) {
  if constexpr (std::invocable<Step&, Batch&, Context&>) {
    return std::invoke(step, batch, ctx);
  } else {
    static_assert(std::invocable<Step&, Batch&>,
                  "the step function must take one batch of the data, and optionally torchtally::Context& second");
    return std::invoke(step, batch);
  }
}

/// Borrows where Batches or Step is a reference, and else owns.
template <class Batches, class Step, bool SavesPlace = SavesItsPlace<RangeOf<Batches>>>
class BatchSourceOf final : public BatchSource {
  using Range = RangeOf<Batches>;
  using Reference = Walk<Range>::Reference;
  /// A container's batches stay where they are; a stream's are gone once it moves on.
  static constexpr bool batches_stay = std::is_lvalue_reference_v<Reference> && std::ranges::forward_range<Range>;
  using Batch = std::conditional_t<batches_stay, std::remove_reference_t<Reference>, std::remove_cvref_t<Reference>>;
  using OwnBatch = std::remove_const_t<Batch>;

 public:
  BatchSourceOf(Batches&& batches, Step&& step)
      : BatchSource({std::ranges::forward_range<Range>, Loader<Range>, SavesPlace}),
        batches_(std::forward<Batches>(batches)),
        step_(std::forward<Step>(step)) {}

  const void* address() override { return std::addressof(range_of(batches_)); }
  std::optional<std::int64_t> length() override { return length_of(range_of(batches_)); }
  std::optional<LoaderShape> loader_shape() override { return LoaderShapes::of(range_of(batches_)); }

  std::optional<std::int64_t> batch_size() override {
    if constexpr (Loader<Range> && requires(Range& loader) { loader.options().batch_size; }) {
      return static_cast<std::int64_t>(range_of(batches_).options().batch_size);
    } else {
      return std::nullopt;
    }
  }

  void begin_walk() override { walk_.emplace(range_of(batches_)); }
  void end_walk() override { walk_.reset(); }
  void skip(std::int64_t batches) override { walk_->skip(batches); }

  void drop_held() override {
    held_.clear();
    copies_.clear();
  }

  bool hold_next() override {
    if (!walk_->advance()) return false;
    Reference batch = walk_->batch();
    if constexpr (batches_stay) {
      held_.push_back(std::addressof(batch));
    } else if constexpr (std::is_lvalue_reference_v<Reference> && std::is_copy_constructible_v<Batch> &&
                         !GivesItsBatchesAway<Range>) {
      held_.push_back(batch);
    } else {
      held_.push_back(std::move(batch));
    }
    return true;
  }

  StepResult call_step(std::size_t position, Context& ctx) override {
    using Returned = std::remove_cvref_t<decltype(invoke_step(step_, held(position), ctx))>;
    static_assert(std::same_as<Returned, StepResult> || std::same_as<Returned, at::Tensor>,
                  "the step function must return a torchtally::StepResult or a loss tensor, and the function of "
                  "predict() a tensor");
    return StepResult{invoke_step(step_, held(position), ctx)};
  }

  void visit_tensors(std::size_t position, c10::function_ref<void(at::Tensor&)> visit) override {
    // The visitor writes only to undo what the step function did, which cannot have been to a const batch.
    for_each_tensor(const_cast<OwnBatch&>(held(position)), visit);
  }

  void require_movable() const override {
    if constexpr (!is_movable()) fail_on_immovable_batch(typeid(Batch), HoldsTensors<OwnBatch>);
  }

  void move_to([[maybe_unused]] std::size_t position, [[maybe_unused]] c10::Device device) override {
    require_movable();
    if constexpr (is_movable()) {
      bool is_there = true;
      visit_tensors(position, [&](const at::Tensor& tensor) { is_there = is_there && tensor.device() == device; });
      if (is_there) return;
      if constexpr (batches_stay) {
        const auto copy = std::make_shared<OwnBatch>(held(position));
        copies_.push_back(copy);
        held_[position] = copy.get();
      }
      visit_tensors(position, [&](at::Tensor& tensor) {
        pin_for(device, tensor);
        send_to(device, tensor);
      });
    }
  }

  void save_place([[maybe_unused]] nlohmann::json& place) override {
    if constexpr (SavesPlace) place = range_of(batches_).save_state();
  }
  void load_place([[maybe_unused]] const nlohmann::json& place) override {
    if constexpr (SavesPlace) range_of(batches_).load_state(place);
  }

 private:
  static constexpr bool is_movable() {
    if constexpr (HoldsTensors<OwnBatch>) {
      return stands_alone<OwnBatch, /*NeedsACopy=*/batches_stay>();
    } else {
      return false;
    }
  }

  Batch& held(std::size_t position) {
    if constexpr (batches_stay) {
      return *held_[position];
    } else {
      return held_[position];
    }
  }

  Batches batches_;
  Step step_;
  std::optional<Walk<Range>> walk_;
  std::vector<std::conditional_t<batches_stay, Batch*, Batch>> held_;
  std::vector<std::shared_ptr<void>> copies_;  // Of a container's batches, which move_to() has made.
};

}  // namespace torchtally::detail
