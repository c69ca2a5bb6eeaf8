#pragma once

// The parts of GPT-2 that LibTorch computes slowly in float32 on a CPU. Anywhere else they are LibTorch's.

#include <ATen/TensorIterator.h>
#include <ATen/autocast_mode.h>
#include <torch/torch.h>

#include <cstdint>
#include <limits>
#include <numbers>
#include <torchtally/torch/dropout.hpp>
#include <utility>

namespace finetune {
namespace cpu {

inline bool is_float(const torch::Tensor& tensor) { return tensor.is_cpu() && tensor.scalar_type() == torch::kFloat; }

inline bool multiplies_as_float(const torch::Tensor& tensor) {
  return is_float(tensor) && !at::autocast::is_autocast_enabled(at::kCPU);
}

/// Shares the elements of a contiguous float tensor out among LibTorch's threads, as ranges from a first index to an
/// end. at::parallel_for would use one thread in a program that was compiled without OpenMP.
inline void for_each_range(const torch::Tensor& tensor, c10::function_ref<void(std::int64_t, std::int64_t)> visit) {
  const torch::Tensor flat = tensor.view(-1);
  const auto* first = flat.const_data_ptr<float>();
  at::TensorIterator::borrowing_nullary_op(flat).for_each(
      [&](char** data, const std::int64_t* /*strides*/, std::int64_t count, std::int64_t /*one_row*/) {
        const std::int64_t begin = reinterpret_cast<const float*>(data[0]) - first;
        visit(begin, begin + count);
      });
}

/// x * sigmoid(2u) equals x * (1 + tanh(u)) / 2, and exp is much cheaper than tanh. Forward also takes the slope, while
/// it has the sigmoid, and keeps that in place of x.
struct TanhGelu : torch::autograd::Function<TanhGelu> {
  static torch::Tensor forward(torch::autograd::AutogradContext* ctx, const torch::Tensor& input) {
    constexpr float linear = 1.5957691216F;  // 2 * sqrt(2 / pi)
    constexpr float cubic = 0.044715F * linear;
    const torch::Tensor source = input.contiguous();
    torch::Tensor result = torch::empty_like(source);
    const torch::Tensor slopes = torch::empty_like(source);
    const auto* x = source.const_data_ptr<float>();
    auto* y = result.mutable_data_ptr<float>();
    auto* slope = slopes.mutable_data_ptr<float>();
    for_each_range(result, [=](std::int64_t begin, std::int64_t end) {
      constexpr float factor = -std::numbers::log2e_v<float>;
      for (std::int64_t i = begin; i < end; ++i) y[i] = x[i] * ((factor * linear) + (factor * cubic * x[i] * x[i]));
    });
    result.exp2_();
    for_each_range(result, [=](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const float value = x[i];
        const float gate = 1 / (1 + y[i]);
        y[i] = value * gate;
        slope[i] = gate + (value * gate * (1 - gate) * (linear + (3 * cubic * value * value)));
      }
    });
    ctx->save_for_backward({slopes});
    return result;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx,
                                                 const torch::autograd::variable_list& gradients) {
    TORCH_CHECK(!torch::GradMode::is_enabled(), "this GELU has no second derivative");
    return {gradients[0] * ctx->get_saved_variables()[0]};
  }
};

/// Gives the table's rows, and the table itself for the head. Backward thus gets the head's gradient and adds a few
/// rows to it, where autograd would fill a second table with zeros and add that.
struct TiedLookup : torch::autograd::Function<TiedLookup> {
  static torch::autograd::variable_list forward(torch::autograd::AutogradContext* ctx, const torch::Tensor& table,
                                                const torch::Tensor& ids) {
    ctx->save_for_backward({ids});
    return {torch::embedding(table, ids), table};
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx,
                                                 const torch::autograd::variable_list& gradients) {
    return {gradients[1].index_add_(0, ctx->get_saved_variables()[0], gradients[0]), {}};
  }
};

}  // namespace cpu

/// The rows of `table` for [tokens] ids, and the weight that the head multiplies by, once and for nothing else.
inline std::pair<torch::Tensor, torch::Tensor> tied_lookup(const torch::Tensor& table, const torch::Tensor& ids) {
  if (!cpu::multiplies_as_float(table)) return {torch::embedding(table, ids), table};
  const torch::autograd::variable_list both = cpu::TiedLookup::apply(table, ids);
  return {both[0], both[1]};
}

inline torch::Tensor tanh_gelu(const torch::Tensor& x) {
  return cpu::is_float(x) ? cpu::TanhGelu::apply(x) : torch::gelu(x, "tanh");
}

/// From [rows, positions, 3, heads, head size] queries, keys and values to [rows, positions, heads, head size].
inline torch::Tensor causal_attention(const torch::Tensor& qkv, double scale, double dropout) {
  // The CPU's fused attention has no dropout, and what LibTorch does instead spends most of its time drawing the mask.
  if (dropout == 0 || !cpu::multiplies_as_float(qkv)) {
    const auto parts = qkv.unbind(2);
    return torch::scaled_dot_product_attention(parts[0].transpose(1, 2), parts[1].transpose(1, 2),
                                               parts[2].transpose(1, 2), /*attn_mask=*/{}, dropout,
                                               /*is_causal=*/true, scale)
        .transpose(1, 2);
  }
  const std::int64_t positions = qkv.size(1);
  const auto parts = qkv.permute({2, 0, 3, 1, 4}).flatten(1, 2).unbind(0);
  const auto future = qkv.new_full({positions, positions}, -std::numeric_limits<float>::infinity()).triu_(1);
  const auto weights = torch::baddbmm(future, parts[0], parts[1].transpose(1, 2), 1, scale).softmax(-1);
  const auto mixed = torchtally::dropout(weights, dropout, /*train=*/true).bmm(parts[2]);
  return mixed.unflatten(0, {qkv.size(0), -1}).transpose(1, 2);
}

}  // namespace finetune
