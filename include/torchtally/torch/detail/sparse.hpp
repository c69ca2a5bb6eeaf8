#pragma once

// What a sparse tensor stores, in any of the sparse layouts. Nothing here calls an operator or makes a node of
// autograd, so it is safe while an operator is being observed.

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/Tensor.h>

#include <vector>

namespace torchtally::detail::sparse {

/// Tensor::is_sparse() is true of the COO layout alone.
inline bool is_sparse(const at::Tensor& tensor) {
  return tensor.is_sparse() || tensor.unsafeGetTensorImpl()->is_sparse_compressed();
}

/// The dense tensors that a sparse one is made of: its indices, and last its values.
inline std::vector<at::Tensor> parts_of(const at::Tensor& tensor) {
  const c10::TensorImpl& whole = *tensor.unsafeGetTensorImpl();
  if (tensor.is_sparse()) {
    const auto& listed = dynamic_cast<const at::SparseTensorImpl&>(whole);
    return {listed.indices(), listed.values()};
  }
  const auto& compressed = dynamic_cast<const at::SparseCsrTensorImpl&>(whole);
  return {compressed.compressed_indices(), compressed.plain_indices(), compressed.values()};
}

/// The stored values of a sparse tensor, sharing their memory. Any other tensor is given back.
inline at::Tensor values_of(const at::Tensor& tensor) { return is_sparse(tensor) ? parts_of(tensor).back() : tensor; }

}  // namespace torchtally::detail::sparse
