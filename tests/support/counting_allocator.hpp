#pragma once

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <mutex>
#include <unordered_map>

namespace support {

/// While it lives, it counts what LibTorch takes from the CPU's allocator, and refuses to go beyond a limit.
class CountingAllocator {
 public:
  static constexpr std::int64_t unlimited = std::numeric_limits<std::int64_t>::max();

  explicit CountingAllocator(std::int64_t limit = unlimited) : before_(c10::GetCPUAllocator()) {
    const std::scoped_lock lock{counter().mutex};
    counter().sizes.clear();
    counter().held = counter().peak = 0;
    counter().limit = limit;
    c10::SetCPUAllocator(&counter(), priority);
  }
  CountingAllocator(const CountingAllocator&) = delete;
  CountingAllocator& operator=(const CountingAllocator&) = delete;
  ~CountingAllocator() {
    counter().limit = unlimited;
    c10::SetCPUAllocator(before_, priority);
  }

  [[nodiscard]] static double peak_gib() { return static_cast<double>(counter().peak) / 0x1p30; }
  [[nodiscard]] static bool is_set() { return c10::GetCPUAllocator() == &counter(); }
  static void forget_the_peak() { counter().peak = counter().held; }
  static void set_limit(std::int64_t bytes) { counter().limit = bytes; }

 private:
  static constexpr std::uint8_t priority = 3;

  struct Counter final : c10::Allocator {
    c10::DataPtr allocate(std::size_t size) override {
      const auto bytes = static_cast<std::int64_t>(size);
      const std::scoped_lock lock{mutex};
      TORCH_CHECK(bytes <= limit - held, "DefaultCPUAllocator: can't allocate memory: you tried to allocate ", bytes,
                  " bytes.");
      void* data = c10::GetDefaultCPUAllocator()->raw_allocate(size);
      if (data != nullptr) sizes[data] = bytes;
      held += bytes;
      peak = std::max(peak, held);
      return {data, data, release, c10::DeviceType::CPU};
    }
    [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release; }
    void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

    std::mutex mutex;
    std::unordered_map<void*, std::int64_t> sizes;
    std::int64_t held = 0;
    std::int64_t peak = 0;
    std::int64_t limit = unlimited;
  };

  static Counter& counter() {
    static auto* const only = new Counter;  // Tensors may outlive any other object.
    return *only;
  }

  static void release(void* data) {
    const std::scoped_lock lock{counter().mutex};
    if (const auto entry = counter().sizes.extract(data)) counter().held -= entry.mapped();
    c10::GetDefaultCPUAllocator()->raw_deallocate(data);
  }

  c10::Allocator* before_;
};

}  // namespace support
