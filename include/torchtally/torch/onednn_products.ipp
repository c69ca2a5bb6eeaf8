#pragma once

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/kernels/product_kernels.hpp"
#include "torchtally/torch/onednn_products.hpp"

namespace torchtally {

TORCHTALLY_INLINE bool use_onednn_products() {
  static const bool is_used = detail::product_kernels::install();
  return is_used;
}

}  // namespace torchtally
