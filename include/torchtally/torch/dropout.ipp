#pragma once

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include <array>
#include <cstdint>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/torch/detail/kernels/cpu_loops.hpp"
#include "torchtally/torch/dropout.hpp"

namespace torchtally {
namespace detail {

/// Whether an element stays depends on the seed and its index alone. So no mask is stored, and the threads do not
/// matter.
struct SeededDropout : torch::autograd::Function<SeededDropout> {
  static at::Tensor forward(torch::autograd::AutogradContext* ctx, const at::Tensor& input, double p,
                            std::int64_t seed) {
    ctx->saved_data["p"] = p;
    ctx->saved_data["seed"] = seed;
    const at::Tensor source = input.contiguous();
    at::Tensor result = at::empty_like(source, at::MemoryFormat::Contiguous);
    const auto* from = source.const_data_ptr<float>();
    auto* to = result.mutable_data_ptr<float>();
    const auto threshold = static_cast<std::uint64_t>(p * 0x1p64);
    // A table, as a branch would be mispredicted.
    const std::array factors{0.0F, static_cast<float>(1 / (1 - p))};
    for_each_range(result, [=](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) to[i] = from[i] * factors[random_bits(seed, i) >= threshold ? 1 : 0];
    });
    return result;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx,
                                                 const torch::autograd::variable_list& gradients) {
    return {apply(gradients[0], ctx->saved_data["p"].toDouble(), ctx->saved_data["seed"].toInt()), {}, {}};
  }

  /// SplitMix64, less its last step, which changes only the low bits.
  static std::uint64_t random_bits(std::int64_t seed, std::int64_t index) {
    std::uint64_t bits = static_cast<std::uint64_t>(seed) + (static_cast<std::uint64_t>(index) * 0x9E3779B97F4A7C15U);
    bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
    return (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
  }
};

}  // namespace detail

TORCHTALLY_INLINE at::Tensor dropout(const at::Tensor& input, double p, bool train) {
  if (!detail::is_within(p, 0, 1)) detail::fail("dropout", "expected a probability from 0 to 1, got {}", p);
  if (!train || p == 0 || p == 1 || !detail::is_cpu_float(input)) return at::dropout(input, p, train);
  const at::Tensor seed = at::empty({}, at::kLong).random_();
  return detail::SeededDropout::apply(input, p, *seed.const_data_ptr<std::int64_t>());
}

}  // namespace torchtally
