#pragma once

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/InferenceMode.h>
#include <fmt/ranges.h>

#include <memory>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/device/capture.hpp"
#include "torchtally/torch/detail/device/scalar_shelf.hpp"
#include "torchtally/torch/detail/face/tensor_scalar.hpp"
#include "torchtally/torch/detail/profile/on_the_host.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE void require_one_real_element(const at::Tensor& tensor, std::string_view what) {
  if (!tensor.defined())
    fail("torchtally", "{} must be a tensor of one element, got an undefined one", printable(what));
  if (tensor.numel() != 1) {
    fail("torchtally", "{} must be a scalar (a tensor of one element), got shape [{}]; reduce it, as with mean()",
         printable(what), fmt::join(tensor.sizes().begin(), tensor.sizes().end(), ", "));
  }
  if (tensor.is_complex()) fail("torchtally", "{} must be real, got a complex tensor", printable(what));
}

TORCHTALLY_INLINE Scalar ScalarTraits<at::Tensor>::convert(const at::Tensor& tensor, std::string_view what) {
  require_one_real_element(tensor, what);
  if (tensor.is_cpu()) {
    // item() is several operator calls, which a tiny model would notice.
    const bool plain =
        tensor.scalar_type() == at::kFloat && tensor.has_storage() && !tensor.is_neg() && !tensor._is_zerotensor();
    return {.host = plain ? *tensor.const_data_ptr<float>() : on_the_host([&] { return tensor.item<double>(); })};
  }
  // A copy would also become part of the graph, and each replay would write to a shelf that is long gone.
  if (must_leave_out(tensor)) return {.is_absent = true};
  const c10::InferenceMode shelves_outlive_it{false};
  const at::NoGradGuard no_grad;
  return {.deferred = std::make_shared<ShelvedNumber>(tensor)};
}

}  // namespace torchtally::detail
