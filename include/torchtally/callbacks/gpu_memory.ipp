#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/callbacks/detail/memory_meter.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/units.hpp"

namespace torchtally {

namespace detail {

class AllocatorGauge final : public MemoryGauge {
 public:
  [[nodiscard]] std::string_view prefix() const override { return "gpu_memory"; }
  [[nodiscard]] const void* identity(const Device& device) const override { return &device; }

  [[nodiscard]] std::optional<MemoryReading> read(Device& device) const override {
    const auto memory = device.memory();
    if (!memory) return std::nullopt;
    return MemoryReading{.current = memory->allocated, .peak = memory->peak, .reserved = memory->reserved};
  }

  [[nodiscard]] bool restart(Device& device) const override {
    device.reset_peak_memory();
    return true;
  }

  [[nodiscard]] Sampler open_sampler(const Context& /*run*/) const override {
    return [this](const Context& ctx) { return read(ctx.device); };
  }

  [[nodiscard]] ModelBytes share_of(const ModelFootprint& model) const override {
    return model.on_accelerator ? model.on_accelerator() : ModelBytes{};
  }

  void write_current(Logs& logs, const MemoryReading& reading) const override {
    logs["gpu_memory_allocated_gib"] = to_gib(reading.current);
    logs["gpu_memory_reserved_gib"] = to_gib(reading.reserved);
  }
};

}  // namespace detail

TORCHTALLY_INLINE GpuMemory::GpuMemory() : meter_(std::in_place, std::make_shared<detail::AllocatorGauge>()) {}

TORCHTALLY_INLINE void GpuMemory::on_train_begin(Context& ctx) { meter_->begin(ctx, name()); }
TORCHTALLY_INLINE void GpuMemory::on_step_end(Context& ctx) { meter_->watch_growth(ctx); }
TORCHTALLY_INLINE void GpuMemory::on_gather(Context& ctx) { meter_->gather(ctx); }
TORCHTALLY_INLINE void GpuMemory::on_log(Context& ctx) { meter_->log(ctx); }
TORCHTALLY_INLINE void GpuMemory::on_exception(Context& ctx, std::exception_ptr /*error*/) { meter_->log_failure(ctx); }

TORCHTALLY_INLINE std::string GpuMemory::name() const { return "GpuMemory"; }
TORCHTALLY_INLINE nlohmann::json GpuMemory::save_state() const { return meter_->save(); }
TORCHTALLY_INLINE void GpuMemory::load_state(const nlohmann::json& state) { meter_->load(state); }

}  // namespace torchtally
