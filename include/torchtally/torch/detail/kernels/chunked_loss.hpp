#pragma once

// The cross-entropy of a linear layer, a chunk of rows at a time. A "slope" is the gradient of one row's own loss by a
// logit: the class's probability, less 1 for the target.

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "torchtally/torch/detail/kernels/head.hpp"

namespace torchtally::detail::chunked_loss {

/// Each chunk adds to the whole gradient of the weight, so with fewer rows that pass would outweigh the products.
inline constexpr std::int64_t least_chunk_rows = 2048;
inline constexpr std::int64_t least_chunk_logits = std::int64_t{1} << 25;
/// The logits whose softmax is taken at once, in two float32 copies.
inline constexpr std::int64_t softmax_logits = std::int64_t{1} << 23;

inline at::ScalarType at_least_float(at::ScalarType type) { return c10::promoteTypes(type, at::kFloat); }

/// With LibTorch's own operators, which keep three copies of the logits.
inline at::Tensor plain(const at::Tensor& rows, const at::Tensor& weight, const at::Tensor& bias,
                        const at::Tensor& labels, std::int64_t ignore_index) {
  const at::Tensor logits = at::linear(rows, weight, bias);
  return at::cross_entropy_loss(logits.element_size() < 4 ? logits.to(at::kFloat) : logits, labels, {},
                                at::Reduction::Mean, ignore_index);
}

/// The log-probability of each row's label, as [rows, 1] like the labels. The logits may give way to their slopes.
inline at::Tensor score(const at::Tensor& logits, const at::Tensor& labels, bool leaves_slopes) {
  const std::int64_t rows = std::max<std::int64_t>(softmax_logits / logits.size(1), 1);
  std::vector<at::Tensor> parts;
  for (std::int64_t first = 0; first < logits.size(0); first += rows) {
    at::Tensor part = logits.slice(0, first, first + rows);
    // LibTorch's own kernel, as Adam magnifies even the rounding of this sum, and training would part from PyTorch's.
    const at::Tensor log_probabilities = part.to(at_least_float(part.scalar_type())).log_softmax(1);
    parts.push_back(log_probabilities.gather(1, labels.slice(0, first, first + rows)));
    if (leaves_slopes) at::exp_out(part, log_probabilities);
  }
  at::Tensor scores = at::cat(parts);
  if (leaves_slopes) logits.scatter_(1, labels, scores.expm1().to(logits.scalar_type()));
  return scores;
}

/// Those of the rows, the weight and the bias, added up over the chunks in at least float32.
class Gradients {
 public:
  using Wanted = std::array<bool, 3>;

  explicit Gradients(Wanted wanted) : wanted_(wanted) {}

  /// `shares` is [rows, 1], and says how much each row's loss counts.
  void add(const Head& head, const at::Tensor& slopes, const at::Tensor& rows, const at::Tensor& shares) {
    if (wanted_[0]) of_rows_.push_back(head.input_gradient(slopes) * shares);
    if (wanted_[1]) add_to(of_weight_, head.weight_gradient(slopes, rows * shares));
    if (wanted_[2]) add_to(of_bias_, (head.without_padding(slopes) * shares).sum(0));
  }

  [[nodiscard]] std::vector<at::Tensor> sums() const {
    return {of_rows_.empty() ? at::Tensor{} : at::cat(of_rows_), of_weight_, of_bias_};
  }

 private:
  static void add_to(at::Tensor& sum, const at::Tensor& part) {
    sum = sum.defined() ? sum.add_(part) : part.to(at_least_float(part.scalar_type()));
  }

  Wanted wanted_;
  std::vector<at::Tensor> of_rows_;
  at::Tensor of_weight_;
  at::Tensor of_bias_;
};

struct Settings {
  at::ScalarType type;  // Of the products.
  std::int64_t ignore_index;
  Gradients::Wanted wanted;
};

/// One chunk leaves its slopes for backward. Of several, each gives its gradients at once and is freed, except in
/// float16, whose gradients have to wait for the loss scale.
struct Function : torch::autograd::Function<Function> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;

  static at::Tensor forward(Context* ctx, const at::Tensor& rows, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias, const at::Tensor& labels, const Settings& settings) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
    const Head head{weight, settings.type};
    const at::Tensor padded_bias = bias ? Head::padded(*bias, settings.type) : at::Tensor{};
    const at::Tensor is_ignored = labels.eq(settings.ignore_index).unsqueeze(1);
    const at::Tensor classes = labels.unsqueeze(1).masked_fill(is_ignored, 0);
    const at::Tensor counts = is_ignored.logical_not().to(at_least_float(settings.type));
    const at::Tensor count = counts.sum();
    const at::Tensor shares = counts / count.clamp_min(1);

    const std::int64_t chunk = std::max(least_chunk_rows, least_chunk_logits / weight.size(0));
    const bool needs_slopes = settings.wanted != Gradients::Wanted{};
    const bool keeps_slopes = rows.size(0) <= chunk || settings.type == at::kHalf;
    Tensors saved{rows, weight, bias.value_or(at::Tensor{}), labels, shares, {}};
    // As with at::linear, a fixed bias may change before backward, or be an inference tensor.
    if (bias && needs_slopes && !bias->requires_grad()) saved[bias_at] = bias->clone();
    Gradients gradients{settings.wanted};
    Tensors scores;
    for (std::int64_t first = 0; first < rows.size(0); first += chunk) {
      const auto part = [&](const at::Tensor& by_row) { return by_row.slice(0, first, first + chunk); };
      const at::Tensor logits = head.logits(part(rows), padded_bias);
      scores.push_back(score(head.without_padding(logits), part(classes), needs_slopes));
      if (needs_slopes && keeps_slopes) saved.push_back(logits);
      if (!keeps_slopes) gradients.add(head, logits, part(rows), part(shares));
    }
    if (keeps_slopes) {
      saved[padded_weight_at] = head.padded_weight();
    } else {
      for (const at::Tensor& sum : gradients.sums()) saved.push_back(sum);
    }
    ctx->save_for_backward(saved);
    ctx->saved_data["type"] = settings.type;
    ctx->saved_data["ignore_index"] = settings.ignore_index;
    return -at::cat(scores).masked_fill(is_ignored, 0).sum() / count;
  }

  static Tensors backward(Context* ctx, const Tensors& of_loss) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
    const Tensors saved = ctx->get_saved_variables();
    const Settings settings{
        ctx->saved_data["type"].toScalarType(),
        ctx->saved_data["ignore_index"].toInt(),
        {ctx->needs_input_grad(0), ctx->needs_input_grad(1), saved[bias_at].defined() && ctx->needs_input_grad(2)}};
    Tensors gradients;
    if (at::GradMode::is_enabled()) {
      gradients = differentiable(saved, settings, of_loss[0]);
    } else if (saved[padded_weight_at].defined()) {
      gradients = from_slopes(saved, settings.wanted, of_loss[0]);
    } else {
      gradients = from_sums(saved, of_loss[0]);
    }
    gradients.resize(5);
    return gradients;
  }

 private:
  /// What is saved. The rest is the slopes of each chunk or, with no padded weight, the three sums.
  static constexpr std::size_t rows_at = 0;
  static constexpr std::size_t weight_at = 1;
  static constexpr std::size_t bias_at = 2;
  static constexpr std::size_t labels_at = 3;
  static constexpr std::size_t shares_at = 4;
  static constexpr std::size_t padded_weight_at = 5;
  static constexpr std::size_t rest_at = 6;

  static Tensors from_slopes(const Tensors& saved, Gradients::Wanted wanted, const at::Tensor& of_loss) {
    const Head head{saved[padded_weight_at], saved[weight_at].size(0)};
    const at::Tensor shares = saved[shares_at] * of_loss;
    Gradients gradients{wanted};
    std::int64_t first = 0;
    for (const at::Tensor& slopes : at::TensorList{saved}.slice(rest_at)) {
      const std::int64_t count = slopes.size(0);
      gradients.add(head, slopes, saved[rows_at].narrow(0, first, count), shares.narrow(0, first, count));
      first += count;
    }
    return gradients.sums();
  }

  static Tensors from_sums(const Tensors& saved, const at::Tensor& of_loss) {
    const bool is_needed_again = torch::autograd::get_current_graph_task_keep_graph();
    Tensors gradients = at::TensorList{saved}.slice(rest_at).vec();
    for (at::Tensor& gradient : gradients) {
      if (gradient.defined()) gradient = is_needed_again ? gradient * of_loss : gradient.mul_(of_loss);
    }
    return gradients;
  }

  /// For a second derivative, the loss is computed again with plain operators.
  static Tensors differentiable(const Tensors& saved, const Settings& settings, const at::Tensor& of_loss) {
    Tensors operands(settings.wanted.size());
    Tensors wanted;
    for (std::size_t index = 0; index < operands.size(); ++index) {
      // An alias has a gradient of its own, where the rows were made from a tied weight.
      if (saved[index].defined()) operands[index] = saved[index].alias().to(settings.type);
      if (settings.wanted.at(index)) wanted.push_back(operands[index]);
    }
    const at::Tensor loss =
        plain(operands[rows_at], operands[weight_at], operands[bias_at], saved[labels_at], settings.ignore_index);
    const Tensors found =
        torch::autograd::grad({loss}, wanted, {of_loss}, /*retain_graph=*/true, /*create_graph=*/true);
    Tensors gradients(operands.size());
    for (std::size_t index = 0, next = 0; index < gradients.size(); ++index) {
      if (settings.wanted.at(index)) gradients[index] = found[next++];
    }
    return gradients;
  }
};

}  // namespace torchtally::detail::chunked_loss
