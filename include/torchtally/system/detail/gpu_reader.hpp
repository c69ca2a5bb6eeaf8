#pragma once

#include <fmt/format.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/system/detail/nvml.hpp"
#include "torchtally/system/detail/sample.hpp"

namespace torchtally::detail {

/// Reads one GPU. It is found by UUID, since NVML ignores CUDA_VISIBLE_DEVICES and has an order of its own.
class GpuReader {
 public:
  /// Throws an IoError that gives only the reason, for use in a warning.
  GpuReader(std::shared_ptr<const Nvml> nvml, const std::string& uuid, int index)
      : nvml_(std::move(nvml)), prefix_(fmt::format("gpu_{}_", index)) {
    if (const int status = nvml_->call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device_); status != Nvml::success) {
      throw IoError(fmt::format("NVML does not find '{}': {}", printable(uuid), nvml_->describe(status)));
    }
    if (nvml_->call("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", device_, &board_) != Nvml::success) {
      board_ = device_;
    }
    first_status_ = nvml_->call(energy_query, board_, &first_millijoules_);
  }

  void read(Sample& sample) const {
    read_load(sample);
    read_memory(sample);
    read_power(sample);
    read_temperature(sample);
    read_throttling(sample);
    if (const auto energy = joules()) {
      sample.set(prefix_ + "energy_joules", *energy);
    } else {
      sample.lack(prefix_ + "energy_joules",
                  is_slice() ? "a MIG slice shares its meter with others" : "NVML gives no count of energy");
    }
  }

  /// Since this reader was made.
  [[nodiscard]] std::optional<double> joules() const {
    unsigned long long millijoules = 0;
    if (is_slice() || first_status_ != Nvml::success) return std::nullopt;
    if (nvml_->call(energy_query, board_, &millijoules) != Nvml::success) return std::nullopt;
    if (millijoules < first_millijoules_) return std::nullopt;
    return static_cast<double>(millijoules - first_millijoules_) / 1000;
  }

 private:
  static constexpr const char* energy_query = "nvmlDeviceGetTotalEnergyConsumption";

  [[nodiscard]] bool is_slice() const { return board_ != device_; }

  /// Notes the gap if a query failed.
  bool answered(Sample& sample, std::string_view metrics, int status) const {
    if (status != Nvml::success) sample.lack(prefix_ + std::string{metrics}, "NVML says: " + nvml_->describe(status));
    return status == Nvml::success;
  }

  void read_load(Sample& sample) const {
    Nvml::Utilization busy{};
    if (answered(sample, "utilization_percent", nvml_->call("nvmlDeviceGetUtilizationRates", device_, &busy))) {
      sample.set(prefix_ + "utilization_percent", busy.gpu);
    }
    unsigned megahertz = 0;
    if (answered(sample, "clock_mhz", nvml_->call("nvmlDeviceGetClockInfo", board_, Nvml::sm_clock, &megahertz))) {
      sample.set(prefix_ + "clock_mhz", megahertz);
    }
  }

  /// Only the newer query tells the memory that the driver reserves from the rest.
  void read_memory(Sample& sample) const {
    Nvml::MemoryV2 newer;
    int status = nvml_->call("nvmlDeviceGetMemoryInfo_v2", device_, &newer);
    Nvml::Memory memory{.total = newer.total, .free = newer.free, .used = newer.used};
    if (status != Nvml::success) status = nvml_->call("nvmlDeviceGetMemoryInfo", device_, &memory);
    if (!answered(sample, "memory_*", status)) return;
    sample.set_gib(prefix_ + "memory_gib", static_cast<double>(memory.used));
    sample.set_percent(prefix_ + "memory_percent", static_cast<double>(memory.used), static_cast<double>(memory.total));
  }

  void read_power(Sample& sample) const {
    unsigned milliwatts = 0;
    if (!answered(sample, "power_*", nvml_->call("nvmlDeviceGetPowerUsage", board_, &milliwatts))) return;
    sample.set(prefix_ + "power_watts", milliwatts / 1000.0);
    unsigned limit = 0;
    if (answered(sample, "power_percent", nvml_->call("nvmlDeviceGetEnforcedPowerLimit", board_, &limit))) {
      sample.set_percent(prefix_ + "power_percent", milliwatts, limit);
    }
  }

  void read_temperature(Sample& sample) const {
    Nvml::Temperature newer;
    int status = nvml_->call("nvmlDeviceGetTemperatureV", board_, &newer);
    double celsius = newer.celsius;
    if (status != Nvml::success) {
      unsigned older = 0;
      status = nvml_->call("nvmlDeviceGetTemperature", board_, Nvml::gpu_sensor, &older);
      celsius = older;
    }
    if (answered(sample, "temperature_celsius", status)) sample.set(prefix_ + "temperature_celsius", celsius);
  }

  void read_throttling(Sample& sample) const {
    unsigned long long reasons = 0;
    int status = nvml_->call("nvmlDeviceGetCurrentClocksEventReasons", board_, &reasons);
    if (status == Nvml::function_not_found) {
      status = nvml_->call("nvmlDeviceGetCurrentClocksThrottleReasons", board_, &reasons);
    }
    if (!answered(sample, "throttled", status)) return;
    // A healthy GPU under load sits at the power cap that it was made with.
    const bool is_capped_low = (reasons & Nvml::power_cap_reason) != 0 && has_a_lowered_power_limit();
    sample.set(prefix_ + "throttled", is_capped_low || (reasons & Nvml::throttle_reasons) != 0 ? 1 : 0);
  }

  [[nodiscard]] bool has_a_lowered_power_limit() const {
    unsigned enforced = 0;
    unsigned by_default = 0;
    return nvml_->call("nvmlDeviceGetEnforcedPowerLimit", board_, &enforced) == Nvml::success &&
           nvml_->call("nvmlDeviceGetPowerManagementDefaultLimit", board_, &by_default) == Nvml::success &&
           enforced < by_default;
  }

  std::shared_ptr<const Nvml> nvml_;
  std::string prefix_;
  Nvml::Handle device_ = nullptr;
  Nvml::Handle board_ = nullptr;  ///< The whole GPU, if the device is a MIG slice of one.
  int first_status_ = Nvml::success;
  unsigned long long first_millijoules_ = 0;
};

}  // namespace torchtally::detail
