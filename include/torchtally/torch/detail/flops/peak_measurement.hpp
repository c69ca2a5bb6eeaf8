#pragma once

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "torchtally/core/device.hpp"
#include "torchtally/core/environment.hpp"
#include "torchtally/detail/support/clock.hpp"

namespace torchtally::detail {

inline std::optional<at::ScalarType> measurable_type(Precision precision) {
  switch (precision) {
    case Precision::fp64:
      return at::kDouble;
    case Precision::fp32:
    case Precision::tf32:
      return at::kFloat;
    case Precision::bf16:
      return at::kBFloat16;
    case Precision::fp16:
      return at::kHalf;
    default:
      return std::nullopt;
  }
}

/// The best FLOP/s of square products, in about a quarter of a second and without the random generator.
inline std::optional<double> measure_product_peak(Device& device, c10::Device place, Precision precision) {
  const std::optional<at::ScalarType> type = measurable_type(precision);
  if (!type) return std::nullopt;
  constexpr double budget = 0.25;
  const std::int64_t largest = place.is_cpu() ? 1024 : 4096;

  const at::NoGradGuard no_grad;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
  std::optional<at::NoTF32Guard> no_tf32;
  if (precision == Precision::fp32) no_tf32.emplace();
  // Convolutions use TF32 even where products do not.
  const bool switch_tf32_on = precision == Precision::tf32 && place.is_cuda() &&
                              at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) !=
                                  at::Float32Precision::TF32;
  if (switch_tf32_on) at::globalContext().setAllowTF32CuBLAS(true);
  const auto restore = c10::make_scope_exit([&] {
    if (switch_tf32_on) at::globalContext().setAllowTF32CuBLAS(false);
  });

  double seconds_left = budget;
  double best = 0;
  for (std::int64_t size = 64;; size *= 2) {
    // Varied values: a GPU multiplies zeros with less power, and so faster than it can train.
    const at::Tensor matrix =
        at::arange(size * size, at::TensorOptions{place}.dtype(at::kFloat)).sin_().view({size, size}).to(*type);
    at::Tensor product = at::empty_like(matrix);
    const auto flops = static_cast<double>(2 * size * size * size);
    // Enough at once that waiting for an accelerator is a small part.
    const int repeats = place.is_cpu() || size < largest ? 1 : std::clamp(static_cast<int>(0.01 * best / flops), 1, 64);
    // Each size may have a kernel of its own, which is loaded or compiled at its first use. That takes no budget.
    at::mm_out(product, matrix, matrix);
    for (int round = 1;; ++round) {
      device.synchronize();
      const double start = steady_seconds();
      for (int repeat = 0; repeat < repeats; ++repeat) at::mm_out(product, matrix, matrix);
      device.synchronize();
      const double seconds = steady_seconds() - start;
      best = std::max(best, repeats * flops / seconds);
      seconds_left -= seconds;
      if (seconds > seconds_left) return best;
      // Twice the size is eight times the work, and should run a few times.
      if (round >= 2 && size < largest && 4 * 8 * flops / best < seconds_left) break;
    }
  }
}

}  // namespace torchtally::detail
