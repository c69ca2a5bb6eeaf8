#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "torchtally/callbacks/detail/memory_callback.hpp"
#include "torchtally/detail/support/units.hpp"

namespace torchtally {

/// Logs what the accelerator's caching allocator has allocated and reserved, and the peak of allocated memory within
/// each window. It never waits for the device, and writes nothing on a CPU.
class GpuMemory : public detail::MemoryCallback {
 public:
  GpuMemory() : MemoryCallback("gpu_memory", &ModelFootprint::on_accelerator) {}

  [[nodiscard]] std::string name() const override { return "GpuMemory"; }

 private:
  [[nodiscard]] const void* gauge(const Context& ctx) const override { return &ctx.device; }

  std::optional<detail::MemoryReading> read_and_restart(const Context& ctx) override {
    const auto memory = ctx.device.memory();
    if (!memory) return std::nullopt;
    ctx.device.reset_peak_memory();
    reserved_ = memory->reserved;
    return {{memory->allocated, memory->peak, true}};
  }

  std::optional<std::int64_t> bytes_that_should_not_grow(const Context& ctx) override {
    const auto memory = ctx.device.memory();
    return memory ? std::optional{memory->allocated} : std::nullopt;
  }

  void write_current(Logs& logs, std::int64_t bytes) const override {
    logs["gpu_memory_allocated_gib"] = detail::to_gib(bytes);
    logs["gpu_memory_reserved_gib"] = detail::to_gib(reserved_);
  }

  std::int64_t reserved_ = 0;
};

}  // namespace torchtally
