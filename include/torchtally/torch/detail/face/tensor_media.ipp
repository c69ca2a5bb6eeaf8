#pragma once

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <ATen/record_function.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/media/histogram.hpp"
#include "torchtally/detail/media/image.hpp"
#include "torchtally/torch/detail/device/capture.hpp"
#include "torchtally/torch/detail/face/tensor_media.hpp"

namespace torchtally::detail {

inline void require_readable(std::string_view type, std::string_view key, const at::Tensor& tensor) {
  const auto require = [&](bool holds, std::string_view got) {
    if (!holds) fail("Logs", "the {} '{}' needs a tensor of real numbers, got {}", type, printable(key), got);
  };
  require(tensor.defined(), "an undefined one");
  require(!tensor.is_complex(), "a complex one; take its abs() or its real part");
  require(!tensor.is_meta(), "one on the meta device, which has no values");
  require(!tensor.is_nested(), "a nested one; pad it");
}

/// Gives read(array), where the array is the tensor's copy on the host.
template <class Read>
auto read_as_array(const at::Tensor& tensor, const Read& read) {
  const at::NoGradGuard no_grad;
  const at::DisableRecordFunctionGuard unrecorded;  // A profile would take these calls for the model's.
  at::Tensor plain = tensor.is_quantized() ? tensor.dequantize() : tensor;
  plain = plain.cpu().to_dense().contiguous().view(-1);
  const auto for_each_piece = [&](const NumberArray::Visit& visit) {
    constexpr std::int64_t piece_size = 1 << 14;  // It stays in the cache.
    for (std::int64_t start = 0; start < plain.numel(); start += piece_size) {
      const at::Tensor part = plain.slice(0, start, start + piece_size);
      const at::Tensor piece = part.to(at::kDouble, /*non_blocking=*/false, /*copy=*/true);
      visit({piece.const_data_ptr<double>(), static_cast<std::size_t>(piece.numel())});
    }
  };
  return read(NumberArray{.shape = tensor.sizes().vec(),
                          .is_integer = at::isIntegralType(plain.scalar_type(), /*includeBool=*/false),
                          .for_each_piece = for_each_piece});
}

TORCHTALLY_INLINE std::shared_ptr<const MediaItem> MediaTraits<at::Tensor>::histogram(std::string_view key,
                                                                                      const at::Tensor& tensor) {
  require_readable("histogram", key, tensor);
  if (must_leave_out(tensor)) return nullptr;
  return std::make_shared<const MediaItem>(MediaItem{std::string{key}, read_as_array(tensor, histogram_of)});
}

TORCHTALLY_INLINE std::shared_ptr<const MediaItem> MediaTraits<at::Tensor>::image(std::string_view key,
                                                                                  const at::Tensor& tensor) {
  require_readable("image", key, tensor);
  if (must_leave_out(tensor)) return nullptr;
  const auto draw = [&](const NumberArray& array) { return image_of(key, array); };
  return std::make_shared<const MediaItem>(MediaItem{std::string{key}, read_as_array(tensor, draw)});
}

}  // namespace torchtally::detail
