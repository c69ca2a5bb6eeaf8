#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "torchtally/detail/profile/memory_log.hpp"
#include "torchtally/torch/detail/profile/allocator_tap.hpp"
#include "torchtally/torch/detail/profile/model_map.hpp"
#include "torchtally/torch/detail/profile/operator_values.hpp"

namespace torchtally::detail::profile {

/// Writes the blocks, changes and shapes of a MemoryLog, and tells which block a tensor lies in. It holds no tensor.
/// The CPU's allocator tells it of what the training thread makes. It watches any other storage by a weak pointer.
class BlockFinder {
 public:
  BlockFinder(MemoryLog& log, c10::Device device) : log_(&log), device_(device) {
    if (device.is_cpu()) tap_.emplace();
  }

  /// Takes in what the allocator did since the last call. New blocks are like `made`. False if some of it was lost.
  [[nodiscard]] bool catch_up(const Block& made) {
    passing_.checks_allowed += checks_per_call;
    lasting_.checks_allowed += checks_per_call;
    if (!tap_) return true;
    const bool is_whole = tap_->take(news_);
    for (const AllocatorTap::Event& event : news_) {
      const auto bytes = static_cast<std::int64_t>(std::min<std::size_t>(event.bytes, most_bytes));
      if (event.kind == AllocatorTap::Event::Kind::made) {
        tapped_[event.context] = add(made, bytes);
      } else if (event.kind == AllocatorTap::Event::Kind::refused) {
        refuse(made, bytes);
      } else if (const auto entry = tapped_.extract(event.context)) {
        log_->changes.push_back({.block = entry.mapped(), .is_release = true});
      }
    }
    return is_whole;
  }

  void refuse(Block wanted, std::int64_t bytes) {
    look_for_releases();
    wanted.bytes = bytes;
    log_->refusal = {.block = size_of(log_->blocks), .moment = size_of(log_->changes)};
    log_->blocks.push_back(wanted);
  }

  /// The tensor's block, or `none` if it has no storage. If that is seen for the first time, it is like `unknown`.
  int block_of(const at::Tensor& tensor, Block unknown) {
    const c10::StorageImpl* storage = storage_of(tensor);
    if (storage == nullptr) return none;
    const void* context = storage->data_ptr().get_context();
    if (const auto found = tapped_.find(context); found != tapped_.end()) return found->second;
    if (const auto found = watched_.find(storage); found != watched_.end()) {
      if (found->second.context == context) return found->second.block;
      unknown.is_older = false;  // It was resized.
      unknown.holder = Holder::step;
      const int block = add(unknown, bytes_of_storage(tensor, unknown.holder));
      log_->changes.push_back({.block = found->second.block, .is_release = true});
      passing_.bytes += log_->block(block).bytes - log_->block(found->second.block).bytes;
      found->second = {.block = block, .context = context};
      return block;
    }
    return watch(tensor, unknown);
  }

  Operand operand(const at::Tensor& tensor, int block) {
    std::int64_t repeats = 1;
    for (std::size_t dim = 0; is_plain(tensor) && dim < tensor.sizes().size(); ++dim) {
      if (tensor.strides()[dim] == 0) repeats *= tensor.sizes()[dim];
    }
    return {.block = block,
            .shape = shape_of(tensor),
            .element_bytes = static_cast<int>(tensor.element_size()),
            .repeats = static_cast<int>(std::min<std::int64_t>(repeats, 1 << 30))};
  }

  int shape_of(const at::Tensor& tensor) {
    const std::int64_t elements = tensor.numel();
    const at::IntArrayRef sizes = tensor.is_nested() ? at::IntArrayRef{elements} : tensor.sizes();
    std::size_t key = sizes.size();
    for (const std::int64_t size : sizes) key = c10::hash_combine(key, static_cast<std::size_t>(size));
    for (;; ++key) {
      const auto [found, is_new] = shapes_.try_emplace(key, size_of(log_->shapes));
      if (is_new) log_->shapes.push_back({.sizes = sizes.vec(), .elements = elements});
      if (sizes.equals(log_->shape(found->second).sizes)) return found->second;
    }
  }

  void look_for_releases() {
    sweep(passing_);
    sweep(lasting_);
  }

 private:
  static constexpr std::int64_t checks_per_call = 512;
  static constexpr std::size_t most_bytes = std::size_t{1} << 60U;

  struct Watched {
    int block = none;
    const void* context = nullptr;
  };

  /// Storages that are checked together, once a share of their size has been allocated since the last check. The
  /// peak is too high by that share at most. With very many of them, the checks are also spaced by calls.
  struct Group {
    double share = 0;
    /// While a weak pointer is held, no other storage can get the address.
    std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> storages{};
    std::int64_t bytes = 0;
    std::int64_t allocated_since = 0;
    std::int64_t checks_allowed = 0;
  };

  /// from_blob() borrows memory that is no tensor's, or another's. Weights count even so, as they may be mapped.
  [[nodiscard]] std::int64_t bytes_of_storage(const at::Tensor& tensor, Holder holder) const {
    const c10::StorageImpl* storage = storage_of(tensor);
    const bool is_borrowed = storage->data_ptr().get_context() == nullptr && holder != Holder::weights;
    const c10::Device place = storage->device();
    const bool is_here = place.type() == device_.type() && (!device_.has_index() || place.index() == device_.index());
    return is_borrowed || !is_here ? 0 : static_cast<std::int64_t>(storage->nbytes());
  }

  int add(Block block, std::int64_t bytes) {
    block.bytes = bytes;
    const int index = size_of(log_->blocks);
    log_->blocks.push_back(block);
    if (block.is_older) return index;
    for (Group* group : {&passing_, &lasting_}) {
      group->allocated_since += bytes;
      const bool is_due =
          static_cast<double>(group->allocated_since) > group->share * static_cast<double>(group->bytes);
      if (is_due && group->checks_allowed >= size_of(group->storages)) sweep(*group);
    }
    log_->changes.push_back({.block = index});
    return index;
  }

  int watch(const at::Tensor& tensor, Block block) {
    // Asking a view for its node could make one.
    const bool is_trained = tensor.requires_grad() && !tensor.is_view() && tensor.is_leaf();
    if (block.holder == Holder::earlier && is_trained) block.holder = Holder::weights;
    const c10::StorageImpl* storage = storage_of(tensor);
    if (block.holder == Holder::earlier) {
      block.shape = shape_of(tensor);
      block.is_whole = bytes_of(tensor) >= 0.75 * static_cast<double>(storage->nbytes());
    }
    const int index = add(block, bytes_of_storage(tensor, block.holder));
    const bool lasts =
        block.holder == Holder::weights || block.holder == Holder::buffers || block.holder == Holder::optimizer_state;
    Group& group = lasts ? lasting_ : passing_;
    group.storages.push_back(tensor.storage().getWeakStorageImpl());
    group.bytes += log_->block(index).bytes;
    watched_[storage] = {.block = index, .context = storage->data_ptr().get_context()};
    return index;
  }

  void sweep(Group& group) {
    group.allocated_since = 0;
    group.checks_allowed = 0;
    std::erase_if(group.storages, [&](const c10::weak_intrusive_ptr<c10::StorageImpl>& storage) {
      if (!storage.expired()) return false;
      const int block = watched_.extract(storage._unsafe_get_target()).mapped().block;
      log_->changes.push_back({.block = block, .is_release = true});
      group.bytes -= log_->block(block).bytes;
      return true;
    });
  }

  MemoryLog* log_;
  c10::Device device_;
  std::optional<AllocatorTap> tap_;
  std::vector<AllocatorTap::Event> news_;
  std::unordered_map<const void*, int> tapped_;  // Blocks by the context of their DataPtr.
  std::unordered_map<const c10::StorageImpl*, Watched> watched_;
  Group passing_{.share = 0.002};
  Group lasting_{.share = 0.25};                 // Weights, buffers and state are all but never released in a step.
  std::unordered_map<std::size_t, int> shapes_;  // By a hash of the sizes.
};

}  // namespace torchtally::detail::profile
