#pragma once

#include <array>
#include <string_view>

#include "torchtally/core/precision.hpp"

namespace torchtally::detail {

/// Dense TFLOP/s of one device as its driver shows it; 0 where we have no figure. docs/mfu.md has the sources.
struct ListedPeaks {
  std::string_view device;
  double fp32 = 0;
  double tf32 = 0;
  double bf16 = 0;
  double fp16 = 0;
  double fp8 = 0;

  [[nodiscard]] constexpr double in(Precision precision) const {
    switch (precision) {
      case Precision::fp32:
        return fp32;
      case Precision::tf32:
        return tf32;
      case Precision::bf16:
        return bf16;
      case Precision::fp16:
        return fp16;
      case Precision::fp8:
        return fp8;
      default:
        return 0;
    }
  }
};

inline constexpr auto listed_peaks = std::to_array<ListedPeaks>({
    {.device = "NVIDIA A100-SXM4-40GB", .fp32 = 19.5, .tf32 = 156, .bf16 = 312, .fp16 = 312},
    {.device = "NVIDIA A100-SXM4-80GB", .fp32 = 19.5, .tf32 = 156, .bf16 = 312, .fp16 = 312},
    {.device = "NVIDIA A100-PCIE-40GB", .fp32 = 19.5, .tf32 = 156, .bf16 = 312, .fp16 = 312},
    {.device = "NVIDIA A100 80GB PCIe", .fp32 = 19.5, .tf32 = 156, .bf16 = 312, .fp16 = 312},
    {.device = "NVIDIA H100 80GB HBM3", .fp32 = 67, .tf32 = 494.5, .bf16 = 989.4, .fp16 = 989.4, .fp8 = 1979},
    {.device = "NVIDIA H200", .fp32 = 67, .tf32 = 494.5, .bf16 = 989.4, .fp16 = 989.4, .fp8 = 1979},
    {.device = "NVIDIA H100 PCIe", .fp32 = 51.2, .tf32 = 378, .bf16 = 756, .fp16 = 756, .fp8 = 1513},
    {.device = "NVIDIA H100 NVL", .fp32 = 60, .tf32 = 417.5, .bf16 = 835.5, .fp16 = 835.5, .fp8 = 1671},
    {.device = "NVIDIA H200 NVL", .fp32 = 60, .tf32 = 417.5, .bf16 = 835.5, .fp16 = 835.5, .fp8 = 1671},
    {.device = "NVIDIA GH200 480GB", .fp32 = 67, .tf32 = 494.5, .bf16 = 989.4, .fp16 = 989.4, .fp8 = 1979},
    {.device = "NVIDIA GH200 120GB", .fp32 = 67, .tf32 = 494.5, .bf16 = 989.4, .fp16 = 989.4, .fp8 = 1979},
    {.device = "NVIDIA GH200 144G HBM3e", .fp32 = 67, .tf32 = 494.5, .bf16 = 989.4, .fp16 = 989.4, .fp8 = 1979},
    {.device = "NVIDIA H800", .bf16 = 989.4, .fp16 = 989.4, .fp8 = 1979},
    {.device = "NVIDIA H800 PCIe", .bf16 = 756},
    {.device = "NVIDIA H20", .bf16 = 148, .fp16 = 148, .fp8 = 296},
    {.device = "NVIDIA B200", .fp32 = 80, .tf32 = 1125, .bf16 = 2250, .fp16 = 2250, .fp8 = 4500},
    {.device = "NVIDIA GB200", .fp32 = 80, .tf32 = 1250, .bf16 = 2500, .fp16 = 2500, .fp8 = 5000},
    {.device = "NVIDIA L40S", .fp32 = 91.6, .tf32 = 183, .bf16 = 362, .fp16 = 362, .fp8 = 733},
    {.device = "NVIDIA L40", .fp32 = 90.5, .tf32 = 90.5, .bf16 = 181, .fp16 = 181, .fp8 = 362},
    {.device = "NVIDIA L4", .fp32 = 30.3, .tf32 = 60, .bf16 = 121, .fp16 = 121, .fp8 = 242},
    {.device = "NVIDIA A10", .fp32 = 31.2, .tf32 = 62.5, .bf16 = 125, .fp16 = 125},
    {.device = "NVIDIA A10G", .fp32 = 35, .tf32 = 35, .bf16 = 70, .fp16 = 70},
    {.device = "NVIDIA A40", .fp32 = 37.4, .tf32 = 74.8, .bf16 = 149.7, .fp16 = 149.7},
    {.device = "NVIDIA RTX A6000", .fp32 = 38.7, .tf32 = 77.4, .bf16 = 154.8, .fp16 = 154.8},
    {.device = "NVIDIA RTX 6000 Ada Generation",
     .fp32 = 91.1,
     .tf32 = 182.1,
     .bf16 = 364.2,
     .fp16 = 364.2,
     .fp8 = 728.5},
    {.device = "NVIDIA GeForce RTX 5090", .fp32 = 104.8, .tf32 = 104.8, .bf16 = 209.5, .fp16 = 209.5, .fp8 = 419},
    {.device = "NVIDIA GeForce RTX 4090", .fp32 = 82.6, .tf32 = 82.6, .bf16 = 165.2, .fp16 = 165.2, .fp8 = 330.3},
    {.device = "NVIDIA GeForce RTX 3090", .fp32 = 35.6, .tf32 = 35.6, .bf16 = 71, .fp16 = 71},
    {.device = "Tesla V100-SXM2-16GB", .fp32 = 15.7, .fp16 = 125},
    {.device = "Tesla V100-SXM2-32GB", .fp32 = 15.7, .fp16 = 125},
    {.device = "Tesla V100-PCIE-16GB", .fp32 = 14, .fp16 = 112},
    {.device = "Tesla V100-PCIE-32GB", .fp32 = 14, .fp16 = 112},
    {.device = "Tesla V100S-PCIE-32GB", .fp32 = 16.4, .fp16 = 130},
    {.device = "Tesla T4", .fp32 = 8.1, .fp16 = 65},
    {.device = "AMD Instinct MI250X", .fp32 = 23.9, .bf16 = 191.5, .fp16 = 191.5},
    {.device = "AMD Instinct MI250X/MI250", .bf16 = 191.5, .fp16 = 191.5},
    {.device = "AMD Instinct MI300X", .fp32 = 163.4, .tf32 = 653.7, .bf16 = 1307, .fp16 = 1307, .fp8 = 2610},
    {.device = "AMD Instinct MI325X", .fp32 = 163.4, .tf32 = 653.7, .bf16 = 1307, .fp16 = 1307, .fp8 = 2610},
    {.device = "AMD Instinct MI355X", .fp32 = 157.3, .bf16 = 2500, .fp16 = 2500, .fp8 = 5000},
});

}  // namespace torchtally::detail
