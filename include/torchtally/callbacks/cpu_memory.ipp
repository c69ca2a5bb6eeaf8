#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/callbacks/cpu_memory.hpp"
#include "torchtally/callbacks/detail/memory_meter.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/host_limits.hpp"
#include "torchtally/system/detail/process_memory.hpp"

namespace torchtally {

namespace detail {

class ResidentMemoryGauge final : public MemoryGauge {
 public:
  [[nodiscard]] std::string_view prefix() const override { return "cpu_memory"; }
  [[nodiscard]] const void* identity(const Device& /*device*/) const override { return nullptr; }

  [[nodiscard]] std::optional<MemoryReading> read(Device& /*device*/) const override {
    const auto resident = read_resident_memory();
    if (!resident) return std::nullopt;
    return MemoryReading{.current = resident->current_bytes, .peak = resident->peak_bytes};
  }

  void explain_missing_reading(const Context& ctx) const override {
    ctx.warn("[CpuMemory] this system does not tell the process's resident memory");
  }

  [[nodiscard]] bool restart(Device& /*device*/) const override { return reset_resident_peak(); }

  [[nodiscard]] SizeReader open_size_reader(const Context& run) const override {
    const auto size = std::make_shared<platform::ResidentSize>();
    run.hold_until_over(size);  // Not the callback, which may be kept long after its run.
    return [held = std::weak_ptr{size}](const Context& ctx) {
      const auto open = held.lock();
      const auto resident = open ? open->bytes() : std::nullopt;
      return resident ? std::optional{*resident - ctx.history_bytes()} : std::nullopt;
    };
  }

  [[nodiscard]] std::optional<std::int64_t> limit() const override { return host_limits().memory_bytes; }

  [[nodiscard]] ModelBytes share_of(const ModelFootprint& model) const override {
    return model.on_host ? model.on_host() : ModelBytes{};
  }

  void write_current(Logs& logs, const MemoryReading& reading) const override {
    logs["cpu_memory_gib"] = to_gib(reading.current);
  }
};

}  // namespace detail

TORCHTALLY_INLINE CpuMemory::CpuMemory() : meter_(std::in_place, std::make_shared<detail::ResidentMemoryGauge>()) {}

TORCHTALLY_INLINE void CpuMemory::on_train_begin(Context& ctx) { meter_->begin(ctx, name()); }
TORCHTALLY_INLINE void CpuMemory::on_step_end(Context& ctx) { meter_->watch_growth(ctx); }
TORCHTALLY_INLINE void CpuMemory::on_gather(Context& ctx) { meter_->gather(ctx); }
TORCHTALLY_INLINE void CpuMemory::on_log(Context& ctx) { meter_->log(ctx); }
TORCHTALLY_INLINE void CpuMemory::on_exception(Context& ctx, std::exception_ptr /*error*/) { meter_->log_failure(ctx); }

TORCHTALLY_INLINE std::string CpuMemory::name() const { return "CpuMemory"; }
TORCHTALLY_INLINE nlohmann::json CpuMemory::save_state() const { return meter_->save(); }
TORCHTALLY_INLINE void CpuMemory::load_state(const nlohmann::json& state) { meter_->load(state); }

}  // namespace torchtally
