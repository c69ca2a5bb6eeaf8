#pragma once

#include <ATen/ATen.h>
#include <fmt/ranges.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/kernels/cpu_loops.hpp"
#include "torchtally/torch/detail/profile/on_the_host.hpp"
#include "torchtally/torch/linear_cross_entropy.hpp"

namespace torchtally {
namespace detail {

/// Keeps only the log-probabilities, in the logits' place. Backward works through the classes in blocks, which are
/// still in the cache for its products.
struct BlockwiseCrossEntropy : torch::autograd::Function<BlockwiseCrossEntropy> {
  static constexpr std::int64_t block_classes = 2048;

  /// Every row has a target.
  static at::Tensor forward(torch::autograd::AutogradContext* ctx, const at::Tensor& input, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias, const at::Tensor& targets) {
    at::Tensor logits = bias ? at::addmm(*bias, input, weight.t()) : at::mm(input, weight.t());
    // LibTorch's own kernel, as Adam magnifies even the rounding of this sum, and training would part from PyTorch's.
    at::_log_softmax_out(logits, logits, 1, /*half_to_float=*/false);
    ctx->save_for_backward({input, weight, targets, logits});
    ctx->saved_data["has_bias"] = bias.has_value();
    return at::nll_loss(logits, targets, {}, at::Reduction::Mean, /*ignore_index=*/-1);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx,
                                                 const torch::autograd::variable_list& gradients) {
    if (at::GradMode::is_enabled()) {
      fail<std::logic_error>("linear_cross_entropy", "it has no second derivative; use linear and cross_entropy");
    }
    const c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
    const std::vector<at::Tensor> saved = ctx->get_saved_variables();
    const at::Tensor& input = saved[0];
    const at::Tensor& weight = saved[1];
    const at::Tensor& targets = saved[2];
    const float scale = on_the_host([&] { return gradients[0].item<float>(); }) / static_cast<float>(input.size(0));

    at::Tensor input_gradient;
    at::Tensor weight_gradient;
    at::Tensor bias_gradient;
    if (ctx->needs_input_grad(0)) input_gradient = at::zeros(input.sizes(), input.options());
    if (ctx->needs_input_grad(1)) weight_gradient = at::empty(weight.sizes(), weight.options());
    if (ctx->saved_data["has_bias"].toBool() && ctx->needs_input_grad(2)) {
      bias_gradient = at::empty({weight.size(0)}, weight.options());
    }
    for (std::int64_t first = 0; first < weight.size(0); first += block_classes) {
      const at::Tensor slopes = saved[3].slice(1, first, first + block_classes).exp().mul_(scale);
      for_each_target(slopes, first, targets, [&](std::int64_t /*row*/, float& slope) { slope -= scale; });
      if (input_gradient.defined()) input_gradient.addmm_(slopes, block_of(weight, first));
      if (weight_gradient.defined()) {
        at::Tensor part = block_of(weight_gradient, first);
        at::mm_out(part, slopes.t(), input);
      }
      if (bias_gradient.defined()) block_of(bias_gradient, first).copy_(slopes.sum(0));
    }
    return {input_gradient, weight_gradient, bias_gradient, {}};
  }

 private:
  static at::Tensor block_of(const at::Tensor& by_class, std::int64_t first) {
    return by_class.slice(0, first, first + block_classes);
  }

  /// Visits each row whose target is among the block's classes, with its element.
  template <class Visitor>
  static void for_each_target(const at::Tensor& block, std::int64_t first, const at::Tensor& targets,
                              const Visitor& visit) {
    auto elements = block.accessor<float, 2>();
    const auto target = targets.accessor<std::int64_t, 1>();
    for (std::int64_t row = 0; row < elements.size(0); ++row) {
      const std::int64_t column = target[row] - first;
      if (column >= 0 && column < elements.size(1)) visit(row, elements[row][column]);
    }
  }
};

inline void check_linear_cross_entropy(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& targets,
                                       const at::Tensor& bias) {
  constexpr const char* name = "linear_cross_entropy";
  if (input.dim() == 0 || weight.dim() != 2 || input.size(-1) != weight.size(1) ||
      input.sizes().slice(0, input.sizes().size() - 1) != targets.sizes()) {
    fail(name, "expected input [..., width], weight [classes, width] and targets [...], got [{}], [{}] and [{}]",
         fmt::join(input.sizes(), ", "), fmt::join(weight.sizes(), ", "), fmt::join(targets.sizes(), ", "));
  }
  if (bias.defined() && (bias.dim() != 1 || bias.size(0) != weight.size(0))) {
    fail(name, "expected bias [{}], got [{}]", weight.size(0), fmt::join(bias.sizes(), ", "));
  }
  if (targets.scalar_type() != at::kLong) {
    fail(name, "expected targets of type Long, got {}", c10::toString(targets.scalar_type()));
  }
}

}  // namespace detail

TORCHTALLY_INLINE at::Tensor linear_cross_entropy(const at::Tensor& input, const at::Tensor& weight,
                                                  const at::Tensor& targets, const LinearCrossEntropyOptions& options) {
  const at::Tensor& bias = options.bias;
  detail::check_linear_cross_entropy(input, weight, targets, bias);
  at::Tensor rows = input.reshape({targets.numel(), input.size(-1)});
  at::Tensor labels = targets.reshape({targets.numel()});
  if (labels.is_cpu()) {
    const at::Tensor labelled =
        detail::on_the_host([&] { return labels.ne(options.ignore_index).nonzero().squeeze(1); });
    if (labelled.numel() < labels.numel()) {
      rows = rows.index_select(0, labelled.to(rows.device(), at::kLong, /*non_blocking=*/true));
      labels = labels.index_select(0, labelled);
    }
    const at::Tensor wrong =
        detail::on_the_host([&] { return labels.masked_select(labels.lt(0) | labels.ge(weight.size(0))); });
    if (wrong.numel() > 0) {
      detail::fail("linear_cross_entropy", "expected targets from 0 to {}, or {} for none, got {}", weight.size(0) - 1,
                   options.ignore_index, wrong[0].item<std::int64_t>());
    }
    if (labels.numel() > 0 && detail::multiplies_as_cpu_float(rows) && detail::is_cpu_float(weight) &&
        (!bias.defined() || detail::is_cpu_float(bias))) {
      return detail::BlockwiseCrossEntropy::apply(rows, weight, bias.defined() ? std::optional{bias} : std::nullopt,
                                                  labels);
    }
    labels = labels.to(rows.device(), at::kLong, /*non_blocking=*/true);
  }
  const at::Tensor logits = at::linear(rows, weight, bias);
  return at::cross_entropy_loss(logits.element_size() < 4 ? logits.to(at::kFloat) : logits, labels, {},
                                at::Reduction::Mean, options.ignore_index);
}

}  // namespace torchtally
