#pragma once

#include <ATen/ATen.h>
#include <ATen/core/ivalue.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "torchtally/torch/detail/sparse.hpp"
#include "torchtally/torch/operator_arguments.hpp"

/// The FLOPs of LibTorch's own operators. A multiply-add is two; biases and activations are none. A formula throws for
/// arguments that it cannot count.
namespace torchtally::detail::flops {

inline const at::Tensor* first_tensor(c10::ArrayRef<c10::IValue> values) {
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) return &value.toTensor();
  }
  return nullptr;
}

inline double elements(const at::Tensor& tensor) { return static_cast<double>(tensor.numel()); }
inline double extent(const at::Tensor& tensor, std::int64_t dim) { return static_cast<double>(tensor.size(dim)); }
inline double stored_elements(const at::Tensor& tensor) { return elements(sparse::values_of(tensor)); }
inline double flops_a_multiply_add(const at::Tensor& operand) { return operand.is_complex() ? 8 : 2; }

/// Matrices, batches of them, or groups of rows against one matrix each.
template <std::size_t Left>
double product(OperatorArguments args) {
  const at::Tensor& left = args[Left].toTensor();
  const at::Tensor& right = args[Left + 1].toTensor();
  const double each = flops_a_multiply_add(left);
  const bool left_is_dense = left.layout() == at::kStrided;
  const bool right_is_dense = right.layout() == at::kStrided;
  if (sparse::is_sparse(left) && right_is_dense) return each * stored_elements(left) * extent(right, -1);
  if (left_is_dense && sparse::is_sparse(right)) return each * stored_elements(right) * extent(left, -2);
  if (!left_is_dense || !right_is_dense) throw std::invalid_argument{"the work depends on where the values lie"};
  const double batch = left.dim() == 3 && right.dim() == 3 ? extent(left, 0) : 1;
  return each * batch * extent(left, -2) * extent(left, -1) * extent(right, -1);
}

/// A matrix or a vector, times a vector.
template <std::size_t Left>
double vector_product(OperatorArguments args) {
  const at::Tensor& left = args[Left].toTensor();
  return flops_a_multiply_add(left) * stored_elements(left);
}

inline double outer_product(OperatorArguments args) {
  const at::Tensor& left = args[1].toTensor();
  return flops_a_multiply_add(left) * elements(left) * elements(args[2].toTensor());
}

/// Each weight meets each position of the output once; transposed, each position of the input.
inline double convolution_over(const at::Tensor& positions, const at::Tensor& weight) {
  return 2 * elements(weight) * elements(positions) / extent(positions, 1);
}

inline double convolution(OperatorArguments args) {
  const at::Tensor& input = args[0].toTensor();
  const at::Tensor& weight = args[1].toTensor();
  if (input.numel() == 0) return 0;
  if (args[6].toBool()) return convolution_over(input, weight);
  // A list of one number stands for every dimension.
  const auto along = [&](std::size_t argument, std::int64_t dim) {
    const c10::List<std::int64_t> list = args[argument].toIntList();
    return list.get(list.size() == 1 ? 0 : static_cast<std::size_t>(dim - 2));
  };
  double positions = extent(input, 0);
  for (std::int64_t dim = 2; dim < input.dim(); ++dim) {
    const std::int64_t reach = (along(5, dim) * (weight.size(dim) - 1)) + 1;
    const std::int64_t stride = along(3, dim);
    if (stride <= 0) throw std::invalid_argument{"stride"};
    const std::int64_t places = ((input.size(dim) + (2 * along(4, dim)) - reach) / stride) + 1;
    positions *= static_cast<double>(places);
  }
  return 2 * elements(weight) * positions;
}

inline double convolution_backward(OperatorArguments args) {
  const at::Tensor& positions = args[args[7].toBool() ? 1 : 0].toTensor();
  if (positions.numel() == 0) return 0;
  const c10::List<bool> wanted = args[10].toBoolList();
  return ((wanted.get(0) ? 1 : 0) + (wanted.get(1) ? 1 : 0)) * convolution_over(positions, args[2].toTensor());
}

/// In full even where it is causal, as PaLM counts it.
inline double attention(OperatorArguments args) {
  const at::Tensor& query = args[0].toTensor();
  const double queries = extent(query, 0) * extent(query, 1) * extent(query, 2);
  return 2 * queries * extent(args[1].toTensor(), 2) * (extent(query, 3) + extent(args[2].toTensor(), 3));
}

/// What a fused kernel computes a second time is not the model's work.
inline double attention_backward(OperatorArguments args) { return 2 * attention(args.slice(1)); }

/// One direction of one recurrent layer.
struct Recurrence {
  /// Positions in all, and those of the first time step.
  double positions = 0;
  double first_positions = 0;
  /// The input's matrix, the hidden state's, then any projection; biases are passed over.
  c10::ArrayRef<at::Tensor> weights;

  [[nodiscard]] double forward() const {
    double sum = 0;
    for (const at::Tensor& weight : weights) sum += weight.dim() == 2 ? 2 * positions * elements(weight) : 0;
    return sum;
  }

  /// Only the gradients that are needed, as the same layer made of plain products would compute.
  [[nodiscard]] double backward(bool input_needs_grad, bool first_state_needs_grad) const {
    double sum = forward();
    for (const at::Tensor& weight : weights) {
      if (weight.dim() == 2 && weight.requires_grad()) sum += 2 * positions * elements(weight);
    }
    if (!input_needs_grad) sum -= 2 * positions * elements(weights[0]);
    if (!first_state_needs_grad) sum -= 2 * first_positions * elements(weights[1]);
    return sum;
  }
};

inline double rows(const at::Tensor& tensor) { return elements(tensor) / extent(tensor, -1); }

template <bool Backward>
double cpu_recurrent_layer(OperatorArguments args) {
  const at::Tensor& input = args[0].toTensor();
  const at::Tensor& state = args[5].toTensor();
  const std::array weights{args[1].toTensor(), args[2].toTensor()};
  const Recurrence layer{rows(input), rows(state), weights};
  return Backward ? layer.backward(input.requires_grad(), state.requires_grad()) : layer.forward();
}

/// cuDNN and MIOpen take all layers and directions at once.
template <bool Backward, std::size_t State, std::size_t Bidirectional>
double gpu_recurrent_layers(OperatorArguments args) {
  const at::Tensor& input = args[0].toTensor();
  const at::Tensor& state = args[State].toTensor();
  const std::vector<at::Tensor> weights = args[1].toTensorVector();
  const auto stride = static_cast<std::size_t>(args[2].toInt());
  if (stride < 2) throw std::invalid_argument{"weight_stride0"};
  const std::size_t first_layer = stride * (args[Bidirectional].toBool() ? 2 : 1);
  double sum = 0;
  for (std::size_t start = 0; start < weights.size(); start += stride) {
    const Recurrence layer{rows(input), extent(state, 1), c10::ArrayRef<at::Tensor>{weights}.slice(start, stride)};
    sum += Backward ? layer.backward(start >= first_layer || input.requires_grad(), state.requires_grad())
                    : layer.forward();
  }
  return sum;
}

struct Formula {
  std::string_view name;
  double (*count)(OperatorArguments);
  /// Whose TF32 setting applies.
  at::Float32Op family = at::Float32Op::MATMUL;
};

inline constexpr auto formulas = std::to_array<Formula>({
    {"mm", product<0>},
    {"bmm", product<0>},
    {"_int_mm", product<0>},
    {"_scaled_mm", product<0>},
    {"_scaled_mm_v2", product<0>},
    {"_grouped_mm", product<0>},
    {"_scaled_grouped_mm", product<0>},
    {"_scaled_grouped_mm_v2", product<0>},
    {"addmm", product<1>},
    {"addmm_", product<1>},
    {"_addmm_activation", product<1>},
    {"_sparse_addmm", product<1>},
    {"addbmm", product<1>},
    {"addbmm_", product<1>},
    {"baddbmm", product<1>},
    {"baddbmm_", product<1>},
    {"mv", vector_product<0>},
    {"dot", vector_product<0>},
    {"vdot", vector_product<0>},
    {"addmv", vector_product<1>},
    {"addmv_", vector_product<1>},
    {"addr", outer_product},
    {"addr_", outer_product},
    {"convolution", convolution, at::Float32Op::CONV},
    {"_convolution", convolution, at::Float32Op::CONV},
    {"convolution_backward", convolution_backward, at::Float32Op::CONV},
    {"_scaled_dot_product_flash_attention_for_cpu", attention},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", attention_backward},
    {"_scaled_dot_product_flash_attention", attention},
    {"_scaled_dot_product_flash_attention_backward", attention_backward},
    {"_scaled_dot_product_efficient_attention", attention},
    {"_scaled_dot_product_efficient_attention_backward", attention_backward},
    {"_scaled_dot_product_cudnn_attention", attention},
    {"_scaled_dot_product_cudnn_attention_backward", attention_backward},
    {"_scaled_dot_product_fused_attention_overrideable", attention},
    {"_scaled_dot_product_fused_attention_overrideable_backward", attention_backward},
    {"mkldnn_rnn_layer", cpu_recurrent_layer<false>, at::Float32Op::RNN},
    {"mkldnn_rnn_layer_backward", cpu_recurrent_layer<true>, at::Float32Op::RNN},
    {"_cudnn_rnn", gpu_recurrent_layers<false, 4, 13>, at::Float32Op::RNN},
    {"_cudnn_rnn_backward", gpu_recurrent_layers<true, 4, 17>, at::Float32Op::RNN},
    {"miopen_rnn", gpu_recurrent_layers<false, 3, 11>, at::Float32Op::RNN},
    {"miopen_rnn_backward", gpu_recurrent_layers<true, 4, 16>, at::Float32Op::RNN},
});

/// Operators of aten that have no formula and do more than a few FLOPs an element, by a part of their names.
inline constexpr auto heavy_name_parts = std::to_array<std::string_view>({
    "_mm",
    "addmm",
    "spmm",
    "matmul",
    "linear_backward",
    "_linear",
    "_trilinear",
    "conv2d",
    "conv3d",
    "conv_",
    "convolution",
    "attention",
    "lstm_mps",
    "quantized_gru",
    "quantized_lstm",
    "_transformer",
    "_fft_",
    "cdist",
    "pdist",
    "cholesky",
    "solve",
    "geqrf",
    "ormqr",
    "linalg_det",
    "linalg_slogdet",
    "linalg_eig",
    "linalg_svd",
    "linalg_inv",
    "linalg_pinv",
    "linalg_lu",
    "linalg_ldl",
    "linalg_qr",
    "linalg_lstsq",
    "linalg_polar",
    "linalg_matrix_",
    "linalg_householder",
});

/// Those that such a part matches by accident.
inline constexpr auto light_name_parts = std::to_array<std::string_view>({"upsample", "reorder", "resolve", "fftfreq"});

/// Namespaces whose operators move or annotate data, and compute nothing.
inline constexpr auto light_namespaces =
    std::to_array<std::string_view>({"c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor", "profiler",
                                     "prim", "prims", "static_runtime"});

}  // namespace torchtally::detail::flops
