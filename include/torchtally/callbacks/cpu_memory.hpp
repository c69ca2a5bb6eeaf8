#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "torchtally/callbacks/detail/memory_callback.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/host_limits.hpp"
#include "torchtally/system/detail/process_memory.hpp"

namespace torchtally {

/// Logs this process's resident memory, and its peak within each window. The peak is the kernel's own, so no spike
/// is missed; restarting it also restarts what getrusage() reports as ru_maxrss.
class CpuMemory : public detail::MemoryCallback {
 public:
  CpuMemory() : MemoryCallback("cpu_memory", &ModelFootprint::on_host) {}

  [[nodiscard]] std::string name() const override { return "CpuMemory"; }

 private:
  [[nodiscard]] const void* gauge(const Context& /*ctx*/) const override { return nullptr; }

  std::optional<detail::MemoryReading> read_and_restart(const Context& ctx) override {
    if (const auto resident = detail::read_resident_memory()) {
      return {{resident->current_bytes, resident->peak_bytes, detail::reset_resident_peak()}};
    }
    ctx.warn("[CpuMemory] this system does not tell the process's resident memory");
    return std::nullopt;
  }

  std::optional<std::int64_t> bytes_that_should_not_grow(const Context& ctx) override {
    const auto resident = detail::platform::resident_bytes();
    return resident ? std::optional{*resident - ctx.history_bytes()} : std::nullopt;
  }

  [[nodiscard]] std::optional<std::int64_t> limit() const override { return detail::host_limits().memory_bytes; }

  void write_current(Logs& logs, std::int64_t bytes) const override { logs["cpu_memory_gib"] = detail::to_gib(bytes); }
};

}  // namespace torchtally
