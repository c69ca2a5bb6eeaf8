#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string_view>

#include "torchtally/core/logs.hpp"

namespace torchtally::detail {

template <>
struct MediaTraits<at::Tensor> {
  /// Both wait for an accelerator.
  static std::shared_ptr<const MediaItem> histogram(std::string_view key, const at::Tensor& tensor);
  static std::shared_ptr<const MediaItem> image(std::string_view key, const at::Tensor& tensor);
};

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/detail/face/tensor_media.ipp"
#endif
