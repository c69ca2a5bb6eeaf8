#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "torchtally/detail/face/read_ahead.hpp"
#include "torchtally/torch/detail/face/batch_tensors.hpp"
#include "torchtally/torch/detail/face/batches.hpp"

namespace torchtally::detail {

class PlacedEvent;

/// An accelerator with no index becomes the current accelerator of this thread.
std::optional<c10::Device> with_current_index(std::optional<c10::Device> device);
/// Moves a dense tensor on the host to pinned memory, if `device` is an accelerator.
void pin_for(c10::Device device, at::Tensor& tensor);
/// Replaces the tensor by its copy on `device`. It waits only for a copy to the host.
void send_to(c10::Device device, at::Tensor& tensor);

/// One batch on its way to a GPU, on a stream that only copies, so that the GPU computes meanwhile.
class Upload {
 public:
  /// Pins the tensor. If it can travel on that stream, replaces it by its copy, which may be used after receive().
  void send(c10::Device device, at::Tensor& tensor);
  /// After the last send().
  void seal();
  /// Has this thread's current stream wait for the copies. The host does not wait.
  void receive();

 private:
  std::vector<at::Tensor> copies_;
  std::shared_ptr<PlacedEvent> arrival_;
};

/// One pass of a Prefetch over its source. It reads nothing until the first batch is asked for.
template <class Source, class Prepare>
class PrefetchWalk {
  using Reference = Walk<Source>::Reference;

 public:
  using Batch = std::remove_cvref_t<std::invoke_result_t<Prepare&, Reference>>;
  using Place = std::optional<std::conditional_t<SavesItsPlace<Source>, nlohmann::json, std::monostate>>;

  /// `place` is kept at what the source's save_state() would give, had nothing been read ahead.
  PrefetchWalk(Source& source, Prepare& prepare, std::int64_t depth, std::optional<c10::Device> device, Place& place)
      : source_(&source),
        prepare_(&prepare),
        depth_(depth),
        device_(with_current_index(device)),
        place_(&place),
        walk_(std::in_place, source) {}

  /// Null at the end.
  Batch* current() {
    if (!fetched_) fetch();
    return batch_ ? &*batch_ : nullptr;
  }

  Batch& on_device() {
    Batch& batch = *current();
    if (device_ && !moved_) {
      moved_ = true;
      upload_.receive();
      for_each_tensor(batch, [this](at::Tensor& tensor) { send_to(*device_, tensor); });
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
    upload_ = {};
  }

 private:
  struct Item {
    Batch batch;
    Place place;
    Upload upload;
  };

  void fetch() {
    batch_.reset();
    if (walk_ && !ahead_ && depth_ > 0) {
      *place_ = place_now();
      ahead_.emplace(static_cast<std::size_t>(depth_), [this] { return read(); });
    }
    if (std::optional<Item> item = ahead_ ? ahead_->next() : read()) {
      batch_.emplace(std::move(item->batch));
      *place_ = std::move(item->place);
      upload_ = std::move(item->upload);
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
    Upload upload;
    if (device_) for_each_tensor(batch, [&](at::Tensor& tensor) { upload.send(*device_, tensor); });
    upload.seal();
    return Item{std::move(batch), depth_ > 0 ? place_now() : std::nullopt, std::move(upload)};
  }

  Place place_now() {
    if constexpr (SavesItsPlace<Source>) {
      return Place{std::in_place, source_->save_state()};
    } else {
      return std::nullopt;
    }
  }

  Source* source_;
  Prepare* prepare_;
  std::int64_t depth_;
  std::optional<c10::Device> device_;
  Place* place_;
  std::optional<Batch> batch_;
  Upload upload_;
  bool fetched_ = false;
  bool moved_ = false;
  std::optional<Walk<Source>> walk_;
  std::optional<ReadAhead<Item>> ahead_;  // Last, as its thread uses the others.
};

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/detail/face/prefetch_walk.ipp"
#endif
