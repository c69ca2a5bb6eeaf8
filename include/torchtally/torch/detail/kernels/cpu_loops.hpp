#pragma once

#include <ATen/ATen.h>
#include <ATen/TensorIterator.h>

#include <cstdint>

namespace torchtally::detail {

/// Whether a loop of ours may read its elements.
inline bool is_cpu_float(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat && tensor.layout() == at::kStrided &&
         !tensor.is_nested() && tensor.has_storage();
}

/// Shares the elements of a contiguous float tensor out among LibTorch's threads, as ranges from a first index to an
/// end. at::parallel_for would use one thread in a program that was compiled without OpenMP.
inline void for_each_range(const at::Tensor& tensor, c10::function_ref<void(std::int64_t, std::int64_t)> visit) {
  const at::Tensor flat = tensor.view(-1);
  const auto* first = flat.const_data_ptr<float>();
  at::TensorIterator::borrowing_nullary_op(flat).for_each(
      [&](char** data, const std::int64_t* /*strides*/, std::int64_t count, std::int64_t /*one_row*/) {
        const std::int64_t begin = reinterpret_cast<const float*>(data[0]) - first;
        visit(begin, begin + count);
      });
}

}  // namespace torchtally::detail
