#pragma once

// Finds the elements of a tensor that are not finite.

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/torch/detail/kernels/cpu_loops.hpp"

namespace torchtally::detail::nan_trace {

/// The kinds of value that are not finite. They index arrays.
enum Fault : std::uint8_t { undefined, too_high, too_low };
inline constexpr std::array all_faults{undefined, too_high, too_low};
inline constexpr std::array fault_names{"NaN", "Inf", "-Inf"};
using Faults = std::bitset<all_faults.size()>;

inline Faults faults_in(double number) {
  if (is_finite(number)) return {};
  if (is_nan(number)) return Faults{}.set(undefined);
  return Faults{}.set(std::bit_cast<std::int64_t>(number) < 0 ? too_low : too_high);
}

/// The tensor that has its elements in a storage. Undefined if those cannot be read, or are always finite.
inline at::Tensor elements_of(const at::Tensor& tensor) {
  if (!tensor.defined() || !(tensor.is_floating_point() || tensor.is_complex())) return {};
  if (tensor.is_sparse()) return tensor._values();
  const bool is_readable = tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_meta() &&
                           tensor.has_storage() && !tensor._is_zerotensor();
  return is_readable ? tensor : at::Tensor{};
}

/// In a type that every operator takes.
inline at::Tensor as_plain_numbers(const at::Tensor& elements) {
  if (elements.is_complex()) return at::view_as_real(elements.resolve_conj());
  return elements.element_size() == 1 ? elements.to(at::kFloat) : elements;
}

/// Adding one to the exponent carries into the sign bit only if all its bits are set.
[[gnu::always_inline]] inline bool scan_floats(const float* numbers, std::size_t count) {
  const auto carry_of = [numbers](std::size_t index) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, numbers + index, sizeof bits);
    return (bits & 0x7F800000U) + 0x00800000U;
  };
  constexpr std::size_t block = 64;  // A fixed length is vectorized at -O2 too.
  std::uint32_t carries = 0;
  std::size_t next = 0;
  for (; next + block <= count; next += block) {
#pragma GCC unroll 8
    for (std::size_t lane = 0; lane < block; ++lane) carries |= carry_of(next + lane);
  }
  for (; next < count; ++next) carries |= carry_of(next);
  return carries >> 31U == 0;
}

#ifdef __x86_64__
[[gnu::target("avx2")]] inline bool scan_floats_with_avx2(const float* numbers, std::size_t count) {
  return scan_floats(numbers, count);
}
#endif

inline bool are_finite(const float* numbers, std::size_t count) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return scan_floats_with_avx2(numbers, count);
#endif
  return scan_floats(numbers, count);
}

/// Whether a loop of ours is quicker than an operator, which is slow to call but has threads.
inline bool is_quick_to_scan(const at::Tensor& tensor) {
  constexpr std::int64_t most = 32768;
  return is_cpu_float(tensor) && tensor.numel() <= most && tensor.is_non_overlapping_and_dense() &&
         !tensor._is_zerotensor();
}

inline bool scans_as_finite(const at::Tensor& tensor) {
  return are_finite(static_cast<const float*>(tensor.const_data_ptr()), static_cast<std::size_t>(tensor.numel()));
}

inline at::Tensor places_of(Fault fault, const at::Tensor& numbers) {
  if (fault == undefined) return numbers.isnan();
  return fault == too_high ? numbers.isposinf() : numbers.isneginf();
}

/// It waits for the tensor's device.
inline Faults faults_in(const at::Tensor& tensor) {
  const at::DisableRecordFunctionGuard unrecorded;  // A profile would take these reads for the model's.
  const at::NoGradGuard no_grad;
  const at::Tensor elements = elements_of(tensor);
  if (!elements.defined() || elements.numel() == 0) return {};
  const at::Tensor numbers = as_plain_numbers(elements);
  if (numbers.numel() == 1) return faults_in(numbers.item<double>());
  // A sum may also overflow, so it can only clear the tensor.
  if (is_quick_to_scan(numbers) ? scans_as_finite(numbers) : is_finite(numbers.sum().item<double>())) return {};
  Faults faults;
  for (const Fault fault : all_faults) faults[fault] = places_of(fault, numbers).any().item<bool>();
  return faults;
}

/// True for an undefined tensor. This is the check of a healthy step on a CPU.
inline bool is_all_finite(const at::Tensor& tensor) {
  if (!tensor.defined()) return true;
  return is_quick_to_scan(tensor) ? scans_as_finite(tensor) : faults_in(tensor).none();
}

inline bool has_finite_gradients(const std::vector<at::Tensor>& parameters) {
  return std::ranges::all_of(parameters, [](const at::Tensor& parameter) { return is_all_finite(parameter.grad()); });
}

/// A scalar on `device` that is finite if all the parameters' gradients are. It does not wait for the device.
inline at::Tensor largest_gradient(const std::vector<at::Tensor>& parameters, c10::Device device) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> gradients;
  for (const at::Tensor& parameter : parameters) {
    const at::Tensor elements = elements_of(parameter.grad());
    if (elements.defined() && elements.numel() > 0) gradients.push_back(as_plain_numbers(elements));
  }
  if (gradients.empty()) return at::zeros({}, device);
  std::vector<at::Tensor> largest = at::_foreach_norm(gradients, infinity());
  for (at::Tensor& each : largest) each = each.to(device);
  return at::stack(largest).max();
}

}  // namespace torchtally::detail::nan_trace
