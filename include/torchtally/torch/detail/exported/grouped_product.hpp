#pragma once

#include <ATen/ATen.h>

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace torchtally::detail::exported {

/// transformers exports each mixture of experts in float32 with this operator, which it defines only in Python.
inline constexpr std::string_view grouped_product_name = "transformers::grouped_mm_fallback";

/// Multiplies each group of `rows` by its own matrix. `ends` says where each group ends; later rows give zeros.
inline at::Tensor grouped_product(const at::Tensor& rows, const at::Tensor& matrices, const at::Tensor& ends) {
  const at::Tensor ends_on_the_host = ends.to(at::kCPU, at::kLong).contiguous();
  const std::vector<at::Tensor> parts = rows.tensor_split(ends_on_the_host);
  const std::vector<at::Tensor> matrix = matrices.unbind();
  std::vector<at::Tensor> products;
  for (std::size_t group = 0; group + 1 < parts.size(); ++group) {
    products.push_back(parts[group].mm(matrix.at(group)).to(rows.scalar_type()));
  }
  products.push_back(rows.new_zeros({parts.back().size(0), matrices.size(-1)}));
  return at::cat(products);
}

}  // namespace torchtally::detail::exported
