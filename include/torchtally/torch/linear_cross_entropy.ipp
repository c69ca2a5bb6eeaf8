#pragma once

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <fmt/ranges.h>

#include <cstdint>
#include <optional>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/face/prefetch_walk.hpp"
#include "torchtally/torch/detail/kernels/chunked_loss.hpp"
#include "torchtally/torch/detail/profile/on_the_host.hpp"
#include "torchtally/torch/linear_cross_entropy.hpp"

namespace torchtally {
namespace detail {

/// From ordinary memory, a copy to a GPU may wait for the work that is queued.
inline at::Tensor sent_to(c10::Device device, at::Tensor on_host) {
  if (device.is_cuda()) pin_for(device, on_host);
  send_to(device, on_host);
  return on_host;
}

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

/// The type in which at::linear would multiply them. Absent for operands that it would refuse or treat specially.
inline std::optional<at::ScalarType> type_of_linear(const at::Tensor& rows, const at::Tensor& weight,
                                                    const at::Tensor& bias) {
  const c10::DeviceType device = rows.device().type();
  const bool lowers = at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device);
  const auto type_of = [&](const at::Tensor& operand) {
    const bool is_lowered = lowers && at::autocast::is_autocast_eligible(operand, device);
    return is_lowered ? at::autocast::get_autocast_dtype(device) : operand.scalar_type();
  };
  for (const at::Tensor& operand : {rows, weight, bias}) {
    if (!operand.defined()) continue;
    const bool is_plain = operand.is_floating_point() && operand.layout() == at::kStrided && operand.numel() > 0;
    if (!is_plain || operand.device() != rows.device() || type_of(operand) != type_of(rows)) return std::nullopt;
  }
  return type_of(rows);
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
      rows = rows.index_select(0, detail::sent_to(rows.device(), labelled));
      labels = labels.index_select(0, labelled);
    }
    const at::Tensor wrong =
        detail::on_the_host([&] { return labels.masked_select(labels.lt(0) | labels.ge(weight.size(0))); });
    if (wrong.numel() > 0) {
      detail::fail("linear_cross_entropy", "expected targets from 0 to {}, or {} for none, got {}", weight.size(0) - 1,
                   options.ignore_index, wrong[0].item<std::int64_t>());
    }
    labels = detail::sent_to(rows.device(), labels);
  }
  const std::optional<at::ScalarType> type = detail::type_of_linear(rows, weight, bias);
  if (!type) return detail::chunked_loss::plain(rows, weight, bias, labels, options.ignore_index);
  const auto is_trained = [](const at::Tensor& operand) {
    return at::GradMode::is_enabled() && operand.defined() && operand.requires_grad();
  };
  const detail::chunked_loss::Settings settings{
      *type, options.ignore_index, {is_trained(rows), is_trained(weight), is_trained(bias)}};
  return detail::chunked_loss::Function::apply(rows, weight, bias.defined() ? std::optional{bias} : std::nullopt,
                                               labels, settings);
}

}  // namespace torchtally
