#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/core/device.hpp"

namespace support {

inline constexpr std::int64_t gib = std::int64_t{1} << 30;

/// A device whose name, peak FLOP/s and memory the test sets.
struct PretendDevice : torchtally::Device {
  explicit PretendDevice(std::string device_name = "pretend") : called(std::move(device_name)) {}

  [[nodiscard]] std::string name() const override { return called; }
  std::optional<double> measure_peak_flops(torchtally::Precision /*precision*/) override {
    ++measurements;
    return measurable_peak;
  }
  std::optional<torchtally::DeviceMemory> memory() override { return figures; }
  void reset_peak_memory() override { figures.peak = figures.allocated; }

  void allocate(std::int64_t bytes) {
    figures.allocated += bytes;
    figures.peak = std::max(figures.peak, figures.allocated);
    figures.reserved = std::max(figures.reserved, figures.allocated);
  }
  void spike_to(std::int64_t bytes) {
    const std::int64_t more = bytes - figures.allocated;
    allocate(more);
    allocate(-more);
  }

  std::string called;
  std::optional<double> measurable_peak;
  int measurements = 0;
  torchtally::DeviceMemory figures;
};

}  // namespace support
