#pragma once

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include "torchtally/detail/support/os/libraries.hpp"

namespace torchtally::detail::profile {

/// While it lives, it lists what the calling thread gets from the CPU's allocator. That shows the scratch space of
/// kernels, which no operator gives as a result. For that time, a wrapper stands in for the allocator.
class AllocatorTap {
 public:
  struct Event {
    enum class Kind : std::uint8_t { made, released, refused };
    Kind kind = Kind::made;
    /// The context of the block's DataPtr. Releases also come for blocks that this tap never saw.
    const void* context = nullptr;
    std::size_t bytes = 0;
  };

  AllocatorTap() {
    const std::scoped_lock lock{shared().mutex};
    shared().taps.push_back(this);
    shared().is_tapped = true;
    wrap();
  }
  AllocatorTap(const AllocatorTap&) = delete;
  AllocatorTap& operator=(const AllocatorTap&) = delete;
  ~AllocatorTap() {
    const std::scoped_lock lock{shared().mutex};
    std::erase(shared().taps, this);
    if (!shared().taps.empty()) return;
    shared().is_tapped = false;
    if (const Wrapper* wrapper = current_wrapper()) install(wrapper->inner);
  }

  /// Replaces `events` with those since the last call. False if some were lost.
  bool take(std::vector<Event>& events) {
    events.clear();
    if (!has_news_.load(std::memory_order_acquire)) return true;
    const std::scoped_lock lock{shared().mutex};
    events.swap(events_);
    has_news_ = false;
    return !has_lost_some_;
  }

 private:
  static constexpr std::size_t most_events = std::size_t{1} << 18U;
  static constexpr std::size_t wrapper_count = 8;

  /// It hands out the inner allocator's own pointers, and changes only their deleter. oneDNN releases a block through
  /// whichever allocator is set by then, so each of the two must be able to release the other's.
  struct Wrapper final : c10::Allocator {
    c10::DataPtr allocate(std::size_t bytes) override {
      c10::DataPtr data;
      try {
        data = inner->allocate(bytes);
      } catch (...) {
        tell({.kind = Event::Kind::refused, .bytes = bytes});
        throw;
      }
      const bool is_heard = shared().is_tapped && data.get_context() != nullptr && inner_deleter != nullptr &&
                            data.compare_exchange_deleter(inner_deleter, deleter);
      if (is_heard) tell({.kind = Event::Kind::made, .context = data.get_context(), .bytes = bytes});
      return data;
    }
    [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override {
      return inner_deleter != nullptr ? deleter : nullptr;
    }
    [[nodiscard]] bool is_simple_data_ptr(const c10::DataPtr& data) const override {
      return inner->is_simple_data_ptr(data);
    }
    void copy_data(void* to, const void* from, std::size_t bytes) const override { inner->copy_data(to, from, bytes); }

    // These are set once, as storages keep their allocator and their deleter for as long as they live.
    c10::Allocator* inner = nullptr;
    c10::DeleterFnPtr inner_deleter = nullptr;
    c10::DeleterFnPtr deleter = nullptr;
  };

  struct Shared {
    std::mutex mutex;
    std::vector<AllocatorTap*> taps;
    std::atomic<bool> is_tapped = false;
    std::array<Wrapper, wrapper_count> wrappers;
  };

  static Shared& shared() {
    static auto* const all = new Shared;  // Never destroyed, as static tensors may be released later.
    return *all;
  }

  static void tell(const Event& event) noexcept {
    if (!shared().is_tapped) return;
    const std::scoped_lock lock{shared().mutex};
    // A kernel's helper threads do not say whom they work for.
    const bool is_for_all =
        event.kind == Event::Kind::released || (shared().taps.size() == 1 && at::in_parallel_region());
    for (AllocatorTap* tap : shared().taps) {
      if (is_for_all || tap->thread_ == std::this_thread::get_id()) tap->add(event);
    }
  }

  void add(const Event& event) noexcept {
    has_lost_some_ = has_lost_some_ || events_.size() >= most_events;
    try {
      if (!has_lost_some_) events_.push_back(event);
    } catch (const std::bad_alloc&) {
      has_lost_some_ = true;
    }
    has_news_.store(true, std::memory_order_release);
  }

  /// A deleter is a plain function, so each wrapper needs its own.
  template <std::size_t Index>
  static void release(void* context) {
    tell({.kind = Event::Kind::released, .context = context});  // First, as another thread may get the address next.
    std::get<Index>(shared().wrappers).inner_deleter(context);
  }
  template <std::size_t... Indices>
  static std::array<c10::DeleterFnPtr, wrapper_count> deleters(std::index_sequence<Indices...> /*indices*/) {
    return {release<Indices>...};
  }

  static const Wrapper* current_wrapper() {
    for (const Wrapper& wrapper : shared().wrappers) {
      if (&wrapper == c10::GetCPUAllocator()) return &wrapper;
    }
    return nullptr;
  }

  /// An allocator beyond the first few, or one without a raw deleter, stays as it is, and the tap hears nothing.
  static void wrap() {
    c10::Allocator* inner = c10::GetCPUAllocator();
    if (current_wrapper() != nullptr || inner->raw_deleter() == nullptr) return;
    for (std::size_t index = 0; index < wrapper_count; ++index) {
      Wrapper& wrapper = shared().wrappers.at(index);
      if (wrapper.inner == nullptr) {
        platform::keep_loaded(&wrapper_count);  // Blocks keep their deleter after this library's run.
        wrapper.inner = inner;
        wrapper.inner_deleter = inner->raw_deleter();
        wrapper.deleter = deleters(std::make_index_sequence<wrapper_count>{}).at(index);
      }
      if (wrapper.inner != inner || wrapper.inner_deleter != inner->raw_deleter()) continue;
      install(&wrapper);
      return;
    }
  }

  /// The priority that is in force cannot be read. The lowest that is accepted is that one, and leaves it unchanged.
  static void install(c10::Allocator* allocator) {
    constexpr int highest = std::numeric_limits<std::uint8_t>::max();
    for (int priority = 0; priority <= highest; ++priority) {
      c10::SetCPUAllocator(allocator, static_cast<std::uint8_t>(priority));
      if (c10::GetCPUAllocator() == allocator) return;
    }
  }

  std::thread::id thread_ = std::this_thread::get_id();
  std::vector<Event> events_;
  std::atomic<bool> has_news_ = false;
  bool has_lost_some_ = false;
};

}  // namespace torchtally::detail::profile
