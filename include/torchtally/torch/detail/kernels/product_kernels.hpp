#pragma once

// CPU kernels for the matrix products, which give to oneDNN what it is faster at and leave the rest to LibTorch's own.

#include <ATen/ATen.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <ATen/record_function.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "torchtally/detail/support/os/libraries.hpp"
#include "torchtally/system/detail/cpu_units.hpp"
#include "torchtally/torch/detail/kernels/cpu_loops.hpp"

namespace torchtally::detail::product_kernels {

/// Smaller products gain less than a call of oneDNN costs.
inline constexpr std::int64_t least_size = 16;
inline constexpr std::int64_t least_multiplications = std::int64_t{1} << 22;

/// at::native::mkldnn_matmul, which LibTorch exports but declares in no installed header. The name holds the signature,
/// so a LibTorch with another one gives null.
inline auto* library_product() {
  using Product = void(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, float beta, float alpha);
  static auto* const product = platform::find_loaded<Product>("_ZN2at6native13mkldnn_matmulERKNS_6TensorES3_S3_ff");
  return product;
}

/// Whether the products are MKL's, on a CPU whose AVX-512 it leaves unused, and oneDNN can take them.
inline bool would_gain() {
  if (!at::hasMKL() || !at::hasMKLDNN() || library_product() == nullptr || !is_amd_with_avx512()) return false;
  try {
    const at::Tensor matrix = at::zeros({least_size, least_size}, at::kFloat);
    library_product()(matrix, matrix, at::empty_like(matrix), 0, 1);
    return true;
  } catch (const c10::Error&) {
    return false;  // ONEDNN_MAX_CPU_ISA excludes AVX-512.
  }
}

/// oneDNN compiles a kernel for each shape, and keeps a thousand of them at 0.6 MiB each. So sizes that vary, such as
/// the tokens of a batch, are rounded up to one of eight in each doubling.
inline std::int64_t rounded_size(std::int64_t size) {
  const auto doubling = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(size)));
  const std::int64_t step = std::max(doubling / 8, least_size);
  return (size + step - 1) / step * step;
}

inline bool is_dense(const at::Tensor& matrices) {
  return is_cpu_float(matrices) && (matrices.is_contiguous() || matrices.mT().is_contiguous());
}

/// It depends on the operands' form alone, never on a timing, so that a run can be repeated bit for bit.
inline bool suits(const at::Tensor& left, const at::Tensor& right, std::int64_t dimensions) {
  if (left.dim() != dimensions || right.dim() != dimensions || left.size(-1) != right.size(-2)) return false;
  if (left.numel() * right.size(-1) < least_multiplications || !at::globalContext().userEnabledMkldnn()) return false;
  const std::array sizes{left.size(-2), left.size(-1), right.size(-1)};
  if (std::ranges::min(sizes) < least_size || !is_dense(left) || !is_dense(right)) return false;
  if (dimensions == 2) return true;
  // Attention varies in two sizes at once, and its products are too small to repay padding. One less than a round
  // size is as common, since a row's last token predicts nothing.
  return left.size(0) == right.size(0) &&
         std::ranges::all_of(sizes, [](std::int64_t size) { return size + 1 >= rounded_size(size); });
}

inline at::DimVector sizes_of_product(const at::Tensor& left, const at::Tensor& right) {
  at::DimVector sizes{left.sizes()};
  sizes.back() = right.size(-1);
  return sizes;
}

/// It is never asked to add to the result: the oneDNN of LibTorch 2.14 then writes out of bounds for a single row.
inline at::Tensor unpadded_product(const at::Tensor& left, const at::Tensor& right) {
  at::Tensor result = at::empty(sizes_of_product(left, right), left.options());
  library_product()(left, right, result, /*beta=*/0, /*alpha=*/1);
  return result;
}

inline at::Tensor with_rounded_rows(const at::Tensor& matrix) {
  const std::int64_t missing = rounded_size(matrix.size(0)) - matrix.size(0);
  return missing == 0 ? matrix : at::cat({matrix, matrix.new_zeros({missing, matrix.size(1)})});
}

/// The operators that a kernel calls in this scope are seen by neither a profile nor autograd.
struct PartOfTheKernel {
  at::DisableRecordFunctionGuard unrecorded;
  at::AutoDispatchBelowADInplaceOrView below_autograd;
};

/// In each product of a linear layer, the rows that the left operand has in memory are the samples or tokens.
inline at::Tensor product(const at::Tensor& left, const at::Tensor& right) {
  const PartOfTheKernel hidden;
  if (left.dim() == 3) return unpadded_product(left, right);
  if (!left.is_contiguous()) return unpadded_product(with_rounded_rows(left.t()).t(), with_rounded_rows(right));
  return unpadded_product(with_rounded_rows(left), right).resize_({left.size(0), right.size(1)});
}

/// A factor of 0 has to hide the NaN of its operand.
inline bool is_plain_factor(const at::Scalar& factor) {
  return !factor.isBoolean() && !factor.isComplex() && !factor.equal(0);
}

using Multiply = at::Tensor(const at::Tensor&, const at::Tensor&);
using MultiplyAdd = at::Tensor(const at::Tensor&, const at::Tensor&, const at::Tensor&, const at::Scalar&,
                               const at::Scalar&);

template <Multiply* Stock, std::int64_t Dimensions>
at::Tensor multiply(const at::Tensor& left, const at::Tensor& right) {
  return suits(left, right, Dimensions) ? product(left, right) : Stock(left, right);
}

template <MultiplyAdd* Stock, std::int64_t Dimensions>
at::Tensor multiply_add(const at::Tensor& addend, const at::Tensor& left, const at::Tensor& right,
                        const at::Scalar& beta, const at::Scalar& alpha) {
  const bool is_plain = suits(left, right, Dimensions) && is_cpu_float(addend) && is_plain_factor(beta) &&
                        is_plain_factor(alpha) && at::is_expandable_to(addend.sizes(), sizes_of_product(left, right));
  if (!is_plain) return Stock(addend, left, right, beta, alpha);
  const PartOfTheKernel hidden;
  at::Tensor result = product(left, right);
  if (!alpha.equal(1)) result.mul_(alpha);
  return result.add_(addend, beta);
}

/// The kernels are never removed, as that would race with other threads. False where they would gain nothing.
inline bool install() {
  if (!would_gain()) return false;
  struct Silence final : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;  // LibTorch warns that a kernel is replaced.
  const c10::WarningUtils::WarningHandlerGuard silenced{&silence};
  platform::keep_loaded(&least_size);
  static auto* const library =
      new torch::Library{torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__};
  library->impl("mm", &multiply<at::cpu::mm, 2>);
  library->impl("bmm", &multiply<at::cpu::bmm, 3>);
  library->impl("addmm", &multiply_add<at::cpu::addmm, 2>);
  library->impl("baddbmm", &multiply_add<at::cpu::baddbmm, 3>);
  return true;
}

}  // namespace torchtally::detail::product_kernels
