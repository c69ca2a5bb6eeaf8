#pragma once

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/torch/detail/checkpoint/random_state.hpp"
#include "torchtally/torch/detail/face/batch_source.hpp"
#include "torchtally/torch/detail/loop/sampler_place.hpp"

namespace torchtally::detail {

/// Where training stands in its data.
struct DataPlace {
  std::int64_t epochs_done = 0;
  /// Dealt in this epoch.
  std::int64_t windows = 0;
  /// Calls of the range's begin().
  std::int64_t walks = 0;
  /// Whether one of them was in this epoch.
  bool began_walk = false;
  /// Whether the last walk has more to give, as far as is known.
  bool walking = false;
  /// The batches that it has given.
  std::int64_t taken = 0;
  /// The CPU generator's state when it began, in hexadecimal.
  std::string random_state{};
  /// Where its SeededSampler began; epoch -1 for none.
  std::int64_t sampler_epoch = -1;
  std::int64_t sampler_batches = 0;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(DataPlace, epochs_done, windows, walks, began_walk, walking, taken, random_state,
                                 sampler_epoch, sampler_batches)
};

/// Deals a source out in windows, each the micro-batches of one step, epoch after epoch. It finds its place again after
/// a resume. The source holds the batches of the current window.
class BatchWindows {
 public:
  /// A walk that gave another number of batches than the range's size() said, or than the run's first loader had.
  struct Miscount {
    std::int64_t said;
    std::int64_t given;
  };

  /// After `windows_per_epoch`, an epoch ends, and the next goes on from there.
  BatchWindows(BatchSource& source, std::int64_t window_size,
               std::optional<std::int64_t> windows_per_epoch = std::nullopt)
      : source_(&source), window_size_(static_cast<std::size_t>(window_size)), windows_per_epoch_(windows_per_epoch) {}
  BatchWindows(const BatchWindows&) = delete;
  BatchWindows& operator=(const BatchWindows&) = delete;

  ~BatchWindows() {
    drop_window();
    end_walk();
  }

  /// False at the end of the epoch; or, unless it `may_begin` a new walk, at the end of this one.
  bool next(bool may_begin = true) {
    drop_window();
    if (place_.windows == windows_per_epoch_) return false;
    fill();
    if (size_ == 0 && may_begin && !place_.began_walk) {
      place_.began_walk = true;
      walk_random_state_ = RandomState::now();
      const SamplerPlace sampler = begin_walk();
      place_.sampler_epoch = sampler.epoch;
      place_.sampler_batches = sampler.batches;
      stride_ = sampler.stride;
      ++place_.walks;
      place_.taken = 0;
      fill();
    }
    if (size_ > 0) ++place_.windows;
    return size_ > 0;
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  /// length(), less the batches that the last walk has left. After a resume with another batch size or other ranks, a
  /// loader may have given more or fewer than that.
  [[nodiscard]] std::int64_t taken() const {
    if (shape_ && !walking_) return shape_->batches_after(0);
    if (!shape_ || place_.sampler_epoch < 0 || stride_->batch_size == 0) return place_.taken;
    const std::int64_t batches = (place_.sampler_batches + place_.taken) * shape_->ranks;
    return shape_->batches_after(0) - shape_->batches_after(stride_->offset + (batches * stride_->batch_size));
  }
  [[nodiscard]] bool has_begun_a_walk() const { return place_.began_walk; }
  [[nodiscard]] std::optional<std::int64_t> length() const { return source_->expected_length(); }
  /// What a checkpoint holds the data to: its size(), or -1. A loader has none, so its batch size may change.
  [[nodiscard]] std::int64_t binding_length() const { return source_->length().value_or(-1); }
  [[nodiscard]] bool is_a_loader() const { return source_->kind().is_loader; }

  /// The first, if there was one.
  [[nodiscard]] const std::optional<Miscount>& miscount() const { return miscount_; }

  /// What a loader does otherwise than before the resume, once it has given a batch. Empty for nothing.
  [[nodiscard]] std::string change_of_the_loader() const {
    const std::int64_t size = batch_size();
    if (saved_batch_size_ > 0 && size > 0 && size != saved_batch_size_) {
      return fmt::format("batch size was {} and is now {}", saved_batch_size_, size);
    }
    if (saved_stride_.batch_size == 0 || place_.sampler_epoch < 0) {
      if (!shape_ || saved_indices_.value_or(shape_->indices) == shape_->indices) return "";
      return fmt::format("size was {} and is now {}", *saved_indices_, shape_->indices);
    }
    if (saved_stride_.size != stride_->size)
      return fmt::format("size was {} and is now {}", saved_stride_.size, stride_->size);
    if (saved_stride_.seed != stride_->seed)
      return fmt::format("seed was {} and is now {}", saved_stride_.seed, stride_->seed);
    return "";
  }

  [[nodiscard]] bool epoch_is_empty() const { return place_.windows == 0; }
  [[nodiscard]] std::int64_t whole_epochs() const { return place_.epochs_done; }
  [[nodiscard]] double epochs() const { return static_cast<double>(place_.epochs_done) + fraction(); }

  /// An epoch that a stop cut short stays open, for a resumed run to finish.
  void end_epoch() {
    if (fraction() == 1) close_epoch();
  }

  void close_epoch() {
    ++place_.epochs_done;
    place_.windows = 0;
    place_.began_walk = false;
  }

  [[nodiscard]] nlohmann::json save_state() {
    nlohmann::json state{{"place", place_}, {"length", binding_length()}};
    state["place"]["walking"] = walking_;
    state["place"]["random_state"] = walk_random_state_.cpu_as_text();
    if (batch_size() > 0) state["batch_size"] = batch_size();
    if (shape_) state["indices"] = shape_->indices;
    if (stride_->batch_size > 0) state["stride"] = *stride_;
    if (source_->kind().saves_its_place) source_->save_place(state["range"]);
    return state;
  }

  void load_state(const nlohmann::json& state) {
    if (const std::int64_t batches = binding_length(); state.at("length") != batches) {
      const auto shown = [](std::int64_t count) { return count < 0 ? "an unknown number of" : std::to_string(count); };
      fail("Trainer", "the data had {} batches and now has {}: the data or the batch size has changed",
           shown(state.at("length").get<std::int64_t>()), shown(batches));
    }
    state.at("place").get_to(place_);
    saved_batch_size_ = state.value("batch_size", std::int64_t{0});
    if (state.contains("indices")) saved_indices_ = state.at("indices").get<std::int64_t>();
    saved_stride_ = state.value("stride", SamplerStride{});
    *stride_ = saved_stride_;
    // Without a SeededSampler, the place is the last whole batch of the new size that holds only samples that were
    // used.
    if (place_.sampler_epoch < 0 && saved_batch_size_ > 0 && batch_size() > 0) {
      place_.taken = place_.taken * saved_batch_size_ / batch_size();
    }
    walk_random_state_ = RandomState::cpu_from_text(place_.random_state);
    if (source_->kind().saves_its_place) source_->load_place(state.at("range"));
  }

  /// After load_state() of a place that other ranks had, whose share of the data may have been longer.
  void keep_within_its_length() { place_.taken = std::min(place_.taken, length().value_or(place_.taken)); }

  /// After load_state(): brings the range to the saved place. It draws random numbers.
  void return_to_place() {
    if (source_->kind().saves_its_place) {
      if (place_.walking) begin_walk();
    } else if (place_.walks > 0) {
      replay_walks();
      if (!place_.walking) end_walk();
    }
  }

 private:
  /// 0 where it is unknown.
  [[nodiscard]] std::int64_t batch_size() const { return source_->batch_size().value_or(stride_->batch_size); }

  /// How much of the epoch has been dealt; 0 until its end where its length is unknown.
  [[nodiscard]] double fraction() const {
    const auto share = [](std::int64_t part, std::int64_t whole) {
      return std::min(1.0, static_cast<double>(part) / static_cast<double>(whole));
    };
    if (place_.windows == 0) return 0;
    if (!walking_ && place_.began_walk) return 1;
    if (windows_per_epoch_) return share(place_.windows, *windows_per_epoch_);
    const std::int64_t batches = shape_ ? shape_->batches_after(0) : length_.value_or(0);
    return batches > 0 ? share(taken(), batches) : 0;
  }

  SamplerPlace begin_walk(SamplerPlace sampler = {}) {
    if (source_->kind().is_loader) SamplerPlace::pending() = &sampler;
    const auto withdraw = c10::make_scope_exit([] { SamplerPlace::pending() = nullptr; });
    end_walk();
    source_->begin_walk();
    walking_ = true;
    length_ = source_->length();
    shape_ = source_->loader_shape();
    if (!miscount_ && shape_ && first_shape_ && shape_->batches_after(0) != first_shape_->batches_after(0)) {
      miscount_ = {first_shape_->batches_after(0), shape_->batches_after(0)};
    }
    return sampler;
  }

  /// A range may shuffle at each begin(), by its own count of them or by the global generator. So it is begun as often
  /// as it had been, from the same random state, unless a SeededSampler inside it can go there at once.
  void replay_walks() {
    if (place_.sampler_epoch >= 0) {
      if (begin_walk({place_.sampler_epoch, place_.sampler_batches + place_.taken, stride_}).answered) return;
      fail("Trainer", "cannot resume: the loader had a SeededSampler, and now has none");
    }
    for (std::int64_t walk = 0; walk < place_.walks; ++walk) {
      walk_random_state_.restore();
      begin_walk();
    }
    if (place_.walking) source_->skip(place_.taken);
  }

  void end_walk() {
    source_->end_walk();
    walking_ = false;
  }

  void fill() {
    while (walking_ && size_ < window_size_) {
      if (!source_->hold_next()) {
        if (!miscount_ && length_ && length_ != place_.taken) miscount_ = {length_.value_or(0), place_.taken};
        end_walk();
        return;
      }
      ++size_;
      ++place_.taken;
      // A callback may change a container between epochs, so no iterator into it is kept past its end.
      if (place_.taken == length_ && source_->kind().is_container) end_walk();
    }
  }

  void drop_window() {
    source_->drop_held();
    size_ = 0;
  }

  BatchSource* source_;
  std::size_t window_size_;
  std::optional<std::int64_t> windows_per_epoch_;
  bool walking_ = false;
  std::optional<std::int64_t> length_;
  std::optional<LoaderShape> first_shape_ = source_->loader_shape();  // A hook may put another loader in its place.
  std::optional<LoaderShape> shape_;
  DataPlace place_;
  std::shared_ptr<SamplerStride> stride_ = std::make_shared<SamplerStride>();
  SamplerStride saved_stride_;
  std::int64_t saved_batch_size_ = 0;
  std::optional<std::int64_t> saved_indices_;
  std::optional<Miscount> miscount_;
  RandomState walk_random_state_;
  std::size_t size_ = 0;
};

}  // namespace torchtally::detail
