#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "torchtally/detail/support/os/fork.hpp"
#include "torchtally/detail/support/os/pages.hpp"
#include "torchtally/system/detail/free_ranges.hpp"

namespace torchtally::detail {

class TensorHeap final : public c10::Allocator {
 public:
  static constexpr std::size_t smallest_block = std::size_t{32} << 10U;

  /// It is never destroyed, because a tensor may outlive any static object.
  static TensorHeap& instance() {
    static auto* const heap = new TensorHeap;
    return *heap;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    void* const block = bytes >= smallest_block && bytes <= largest_block ? take(bytes) : nullptr;
    // LibTorch's allocator also has the usual error for memory that has run out.
    if (block == nullptr) return c10::GetDefaultCPUAllocator()->allocate(bytes);
    c10::profiledCPUMemoryReporter().New(block, bytes);
    return {block, block, &release, c10::kCPU};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* target, const void* source, std::size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  /// Hands the free pages back to the system.
  void trim() {
    const std::scoped_lock lock{mutex_};
    for (const auto& [start, size] : free_.sizes()) platform::discard_pages(start, size);
  }

 private:
  static constexpr std::size_t largest_block = std::size_t{1} << 40U;
  /// A page that nothing has touched takes no memory.
  static constexpr std::size_t smallest_segment = std::size_t{512} << 20U;

  /// A child would else wait for ever for the mutex that another thread held at the fork.
  TensorHeap() {
    platform::around_each_fork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); });
  }

  static void release(void* block) {
    c10::profiledCPUMemoryReporter().Delete(block);
    if (!instance().take_back(static_cast<std::byte*>(block))) c10::GetDefaultCPUAllocator()->raw_deallocate(block);
  }

  std::byte* take(std::size_t bytes) {
    const std::size_t size = (bytes + c10::gAlignment - 1) / c10::gAlignment * c10::gAlignment;
    const std::scoped_lock lock{mutex_};
    std::byte* block = free_.take(size);
    if (block == nullptr && add_segment(std::max(size, smallest_segment))) block = free_.take(size);
    if (block != nullptr) taken_.emplace(block, size);
    return block;
  }

  bool take_back(std::byte* block) {
    const std::scoped_lock lock{mutex_};
    const auto entry = taken_.extract(block);
    if (entry) free_.add({block, entry.mapped()});
    return !entry.empty();
  }

  bool add_segment(std::size_t size) {
    unmap_unused_segments();
    void* const start = platform::map_huge_pages(size + gap);
    if (start == nullptr) return false;
    segments_.emplace_back(static_cast<std::byte*>(start), size);
    free_.add(segments_.back());
    return true;
  }

  /// They have just proved too small, as when the logits grow with the longest batch so far.
  void unmap_unused_segments() {
    std::vector<FreeRanges::Range> in_use;
    for (const FreeRanges::Range segment : segments_) {
      if (free_.remove(segment)) {
        platform::unmap_pages(segment.data(), segment.size() + gap);
      } else {
        in_use.push_back(segment);
      }
    }
    segments_ = in_use;
  }

  /// Unused bytes after each segment, so that the ranges of two segments are never joined.
  static constexpr std::size_t gap = 1;

  std::mutex mutex_;
  std::vector<FreeRanges::Range> segments_;
  FreeRanges free_;
  std::unordered_map<std::byte*, std::size_t> taken_;
};

}  // namespace torchtally::detail
