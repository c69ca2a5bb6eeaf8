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
#include "torchtally/system/detail/heap_trimmer.hpp"
#include "torchtally/system/detail/memory_limit.hpp"
#include "torchtally/system/detail/process_memory.hpp"

namespace torchtally {

namespace detail {

class ResidentMemoryGauge final : public MemoryGauge {
 public:
  [[nodiscard]] std::string_view prefix() const override { return "cpu_memory"; }
  [[nodiscard]] const void* identity(const Device& /*device*/) const override { return nullptr; }

  [[nodiscard]] std::optional<MemoryReading> read(Device& /*device*/) const override {
    return reading_of(read_resident_memory());
  }

  void explain_missing_reading(const Context& ctx) const override {
    ctx.warn("[CpuMemory] this system does not tell the process's resident memory");
  }

  [[nodiscard]] bool restart(Device& /*device*/) const override { return reset_resident_peak(); }

  /// A run would else reuse what the heaps have kept of an earlier one, and seem to need nothing.
  void drop_freed_memory() const override {
    if (const auto trim = tensor_heap_trimmer.load()) trim();
    platform::return_free_memory();
  }

  [[nodiscard]] Sampler open_sampler(const Context& run) const override {
    const auto file = std::make_shared<ResidentMemoryFile>();
    run.hold_until_over(file);  // Not the callback, which may be kept long after its run.
    return [held = std::weak_ptr{file}](const Context& /*ctx*/) {
      const auto open = held.lock();
      return reading_of(open ? open->read() : std::nullopt);
    };
  }

  [[nodiscard]] std::int64_t own_bytes(const Context& ctx) const override { return ctx.history_bytes(); }

  [[nodiscard]] LimitReader open_limit_reader() const override {
    return [earlier = read_address_peak()](std::int64_t unreclaimable_peak) {
      return tightest_memory_limit({.unreclaimable_peak = unreclaimable_peak, .earlier_address_peak = earlier});
    };
  }

  [[nodiscard]] ModelBytes share_of(const ModelFootprint& model) const override {
    return model.on_host ? model.on_host() : ModelBytes{};
  }

  void write_current(Logs& logs, const MemoryReading& reading) const override {
    logs["cpu_memory_gib"] = to_gib(reading.current);
  }

 private:
  static std::optional<MemoryReading> reading_of(const std::optional<ResidentMemory>& resident) {
    if (!resident) return std::nullopt;
    return MemoryReading{
        .current = resident->current_bytes, .peak = resident->peak_bytes, .reclaimable = resident->file_bytes};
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
