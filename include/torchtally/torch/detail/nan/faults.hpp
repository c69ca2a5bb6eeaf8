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
#include <optional>
#include <vector>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/torch/detail/sparse.hpp"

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
  if (sparse::is_sparse(tensor)) return sparse::values_of(tensor);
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
  std::array<std::uint32_t, 8> lanes{};  // A fixed number of them is vectorized at -O2 too.
  std::size_t next = 0;
#pragma GCC unroll 4
  for (; next + lanes.size() <= count; next += lanes.size()) {
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane] |= carry_of(next + lane);
  }
  std::uint32_t carries = 0;
  for (const std::uint32_t lane : lanes) carries |= lane;
  for (; next < count; ++next) carries |= carry_of(next);
  return carries >> 31U == 0;
}

#ifdef __x86_64__
[[gnu::target("avx2")]] inline bool scan_floats_with_avx2(const float* numbers, std::size_t count) {
  return scan_floats(numbers, count);
}
#endif

inline bool are_finite(const float* numbers, std::size_t count) {
  if (count == 1) return scan_floats(numbers, 1);
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return scan_floats_with_avx2(numbers, count);
#endif
  return scan_floats(numbers, count);
}

/// Absent unless a loop of ours is quicker than an operator, which is slow to call but has threads. It asks the tensor
/// little, as each question would cost a small model's step a miss of the instruction cache.
inline std::optional<bool> scans_as_finite(const at::Tensor& tensor) {
  constexpr std::int64_t most = 32768;
  constexpr c10::DispatchKeySet plain{c10::DispatchKey::CPU, c10::DispatchKey::ADInplaceOrView,
                                      c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutocastCPU};
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (impl.key_set() != plain || impl.dtype() != caffe2::TypeMeta::Make<float>()) return std::nullopt;
  const std::int64_t count = impl.numel();
  if (count > most || (count != 1 && !impl.is_contiguous())) return std::nullopt;
  return are_finite(static_cast<const float*>(impl.data()), static_cast<std::size_t>(count));
}

inline at::Tensor places_of(Fault fault, const at::Tensor& numbers) {
  if (fault == undefined) return numbers.isnan();
  return fault == too_high ? numbers.isposinf() : numbers.isneginf();
}

/// It waits for the tensor's device.
[[gnu::noinline]] inline Faults faults_in(const at::Tensor& tensor) {
  const at::DisableRecordFunctionGuard unrecorded;  // A profile would take these reads for the model's.
  const at::NoGradGuard no_grad;
  const at::Tensor elements = elements_of(tensor);
  if (!elements.defined() || elements.numel() == 0) return {};
  const at::Tensor numbers = as_plain_numbers(elements);
  if (numbers.numel() == 1) return faults_in(numbers.item<double>());
  // A sum may also overflow, so it can only clear the tensor.
  const std::optional<bool> scanned = scans_as_finite(numbers);
  if (scanned ? *scanned : is_finite(numbers.sum().item<double>())) return {};
  Faults faults;
  for (const Fault fault : all_faults) faults[fault] = places_of(fault, numbers).any().item<bool>();
  return faults;
}

/// True for an undefined tensor. This is the check of a healthy step on a CPU.
[[gnu::noinline]] inline bool is_all_finite(const at::Tensor& tensor) {
  const std::optional<bool> scanned = scans_as_finite(tensor);
  return scanned ? *scanned : !tensor.defined() || faults_in(tensor).none();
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
