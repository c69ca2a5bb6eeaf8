// Matrix products through cuBLAS and cuBLASLt: their shapes, alignment and math.

#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "machine.hpp"

struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

namespace null_cuda {
namespace {

struct Matrix {
  const void* data = nullptr;
  cudaDataType type = CUDA_R_32F;
  std::int64_t leading_dimension = 0;
};

/// What cuBLASLt keeps behind its opaque handles.
struct Layout {
  cudaDataType type = CUDA_R_32F;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t leading_dimension = 0;
  std::int32_t batch = 1;
};
struct Operation {
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
};

struct Type {
  std::string name;
  std::int64_t bytes = 0;
};

Type type_of(cudaDataType type) {
  if (type == CUDA_R_64F) return {"fp64", 8};
  if (type == CUDA_R_32F) return {"fp32", 4};
  if (type == CUDA_R_16F) return {"fp16", 2};
  if (type == CUDA_R_16BF) return {"bf16", 2};
  return {"other", 1};
}

bool is_aligned(const Matrix& matrix) {
  return reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0 &&
         matrix.leading_dimension * type_of(matrix.type).bytes % 16 == 0;
}

cublasStatus_t multiply(cudaStream_t stream, bool allows_tf32, std::array<std::int64_t, 4> sizes,
                        const std::array<Matrix, 3>& matrices) {
  const auto [m, n, k, batch] = sizes;
  const bool is_tf32 = allows_tf32 && matrices[0].type == CUDA_R_32F;
  const Product product{is_tf32 ? "tf32" : type_of(matrices[0].type).name, m, n, k, batch,
                        std::ranges::all_of(matrices, is_aligned)};
  {
    const Lock lock;
    machine().counts.products.push_back(product);
  }
  std::string kernel = product.math;
  for (const std::int64_t size : sizes) kernel += " " + std::to_string(size);
  launch(kernel, stream, product.flops());
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t multiply(cublasHandle_t handle, std::array<std::int64_t, 4> sizes,
                        const std::array<Matrix, 3>& matrices) {
  return multiply(handle->stream, (handle->math & CUBLAS_TF32_TENSOR_OP_MATH) == CUBLAS_TF32_TENSOR_OP_MATH, sizes,
                  matrices);
}

Layout& layout_of(cublasLtMatrixLayout_t handle) { return *reinterpret_cast<Layout*>(handle); }

Matrix matrix_of(const void* data, cublasLtMatrixLayout_t handle) {
  return {data, layout_of(handle).type, layout_of(handle).leading_dimension};
}

}  // namespace

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  open_context();
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  handle->math = math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* math) {
  *math = handle->math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                           const float*, const float* a, int lda, const float* b, int ldb, const float*, float* c,
                           int ldc) {
  return multiply(handle, {m, n, k, 1}, {{{a, CUDA_R_32F, lda}, {b, CUDA_R_32F, ldb}, {c, CUDA_R_32F, ldc}}});
}

cublasStatus_t cublasDgemm(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                           const double*, const double* a, int lda, const double* b, int ldb, const double*, double* c,
                           int ldc) {
  return multiply(handle, {m, n, k, 1}, {{{a, CUDA_R_64F, lda}, {b, CUDA_R_64F, ldb}, {c, CUDA_R_64F, ldc}}});
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n,
                                         int k, const float*, const float* a, int lda, long long, const float* b,
                                         int ldb, long long, const float*, float* c, int ldc, long long, int batch) {
  return multiply(handle, {m, n, k, batch}, {{{a, CUDA_R_32F, lda}, {b, CUDA_R_32F, ldb}, {c, CUDA_R_32F, ldc}}});
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                            const void*, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void*, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t, cublasGemmAlgo_t) {
  return multiply(handle, {m, n, k, 1}, {{{a, a_type, lda}, {b, b_type, ldb}, {c, c_type, ldc}}});
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n,
                                          int k, const void*, const void* a, cudaDataType a_type, int lda, long long,
                                          const void* b, cudaDataType b_type, int ldb, long long, const void*, void* c,
                                          cudaDataType c_type, int ldc, long long, int batch, cublasComputeType_t,
                                          cublasGemmAlgo_t) {
  return multiply(handle, {m, n, k, batch}, {{{a, a_type, lda}, {b, b_type, ldb}, {c, c_type, ldc}}});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute, cudaDataType) {
  *handle = reinterpret_cast<cublasLtMatmulDesc_t>(new Operation{compute});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  delete reinterpret_cast<Operation*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type, std::uint64_t rows,
                                          std::uint64_t columns, std::int64_t leading_dimension) {
  *handle = reinterpret_cast<cublasLtMatrixLayout_t>(
      new Layout{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), leading_dimension});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                std::size_t) {
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
    std::memcpy(&layout_of(handle).batch, value, sizeof(Layout::batch));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  delete &layout_of(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = &lasting<cublasLtMatmulPreferenceOpaque_t>();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int, cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  *results = {};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void*, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void*, const void*, cublasLtMatrixLayout_t, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*, std::size_t,
                              cudaStream_t stream) {
  const Layout& result = layout_of(d_layout);
  const std::int64_t k = layout_of(a_layout).rows * layout_of(a_layout).columns / result.rows;  // Transposed or not.
  return multiply(stream, reinterpret_cast<Operation*>(operation)->compute == CUBLAS_COMPUTE_32F_FAST_TF32,
                  {result.rows, result.columns, k, result.batch},
                  {matrix_of(a, a_layout), matrix_of(b, b_layout), matrix_of(d, d_layout)});
}

}  // extern "C"
}  // namespace null_cuda
