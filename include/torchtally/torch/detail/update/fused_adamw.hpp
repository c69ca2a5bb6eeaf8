#pragma once

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <torch/optim/adamw.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <typeinfo>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/system/detail/single_threaded.hpp"

// Brings an optimizer's parameters and state into the form that LibTorch's fused AdamW kernel takes, and calls it.
namespace torchtally::detail::fused_adamw {

struct State : torch::optim::AdamWParamState {
  State() = default;
  explicit State(const torch::optim::AdamWParamState& loaded) : AdamWParamState(loaded) {}
  at::Tensor count;  // step(), as the kernel wants it.
  std::uint64_t last_pass = 0;
};

/// The arguments of one call of the kernel, which wants one device and type.
struct Lists {
  std::vector<at::Tensor> weights, gradients, averages, squares, largest_squares, counts;
  /// Parameters with gaps in their memory, and the copies that are updated in their stead.
  std::vector<std::pair<at::Tensor, at::Tensor>> stand_ins;
};

inline bool has_strides_of(const at::Tensor& weight, const at::Tensor& tensor) {
  for (std::size_t dim = 0; dim < weight.sizes().size(); ++dim) {
    if (weight.sizes()[dim] > 1 && weight.strides()[dim] != tensor.strides()[dim]) return false;
  }
  return true;
}

/// The kernel walks all its tensors as flat memory, so each must be laid out as the weight is.
inline void lay_out_like(const at::Tensor& weight, at::Tensor& tensor) {
  if (!tensor.defined()) {
    tensor = at::zeros_like(weight);
  } else if (tensor.sizes() != weight.sizes()) {
    fail("AdamW", "a parameter of shape {} has a state of shape {}", c10::str(weight.sizes()),
         c10::str(tensor.sizes()));
  } else if (!has_strides_of(weight, tensor) || tensor.dtype() != weight.dtype() ||
             tensor.device() != weight.device()) {
    tensor = at::empty_like(weight).copy_(tensor);
  }
}

inline State& state_of(torch::optim::Optimizer& optimizer, const at::Tensor& parameter) {
  auto& stored = optimizer.state()[parameter.unsafeGetTensorImpl()];
  if (!stored) {
    stored = std::make_unique<State>();
  } else if (const auto& loaded = *stored; typeid(loaded) != typeid(State)) {
    stored = std::make_unique<State>(dynamic_cast<const torch::optim::AdamWParamState&>(loaded));
  }
  auto& fused = static_cast<State&>(*stored);
  if (!fused.count.defined()) {
    fused.count = at::full({}, fused.step(), at::device(parameter.device()).dtype(at::kFloat));
  } else if (fused.count.device() != parameter.device()) {
    fused.count = fused.count.to(parameter.device());
  }
  return fused;
}

inline Lists& lists_for(const at::Tensor& parameter, std::vector<Lists>& launches, std::size_t most) {
  for (Lists& lists : launches) {
    const at::Tensor& first = lists.weights.front();
    if (first.device() == parameter.device() && first.dtype() == parameter.dtype()) return lists;
  }
  Lists& lists = launches.emplace_back();
  for (auto* list : {&lists.weights, &lists.gradients, &lists.averages, &lists.squares, &lists.counts}) {
    list->reserve(most);
  }
  return lists;
}

/// Counts a step for each parameter that has a gradient. `pass` numbers the update, so that a tied weight is taken
/// once.
inline std::vector<Lists> gather(torch::optim::Optimizer& optimizer, const std::vector<at::Tensor>& parameters,
                                 bool amsgrad, std::uint64_t pass) {
  std::vector<Lists> launches;
  for (const at::Tensor& parameter : parameters) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined()) continue;
    if (parameter.is_complex()) fail("AdamW", "the fused kernel takes no complex weights");
    if (gradient.layout() != at::kStrided) {
      fail("AdamW",
           "the fused kernel takes no sparse gradients; make the embedding without sparse(true), or use LibTorch's SGD "
           "or Adagrad");
    }
    State& fused = state_of(optimizer, parameter);
    if (fused.last_pass == pass) continue;
    fused.last_pass = pass;
    fused.step(fused.step() + 1);
    parameter.unsafeGetTensorImpl()->bump_version();

    Lists& lists = lists_for(parameter, launches, parameters.size());
    const bool is_dense = parameter.is_non_overlapping_and_dense();
    const at::Tensor& weight = lists.weights.emplace_back(is_dense ? parameter : parameter.contiguous());
    if (!is_dense) lists.stand_ins.emplace_back(parameter, weight);
    const auto add = [&](std::vector<at::Tensor>& list, at::Tensor& tensor) {
      lay_out_like(weight, tensor);
      list.push_back(tensor);
    };
    add(lists.gradients, gradient);
    add(lists.averages, fused.exp_avg());
    add(lists.squares, fused.exp_avg_sq());
    if (amsgrad) add(lists.largest_squares, fused.max_exp_avg_sq());
    lists.counts.push_back(fused.count);
  }
  return launches;
}

/// The CPU kernel wakes every thread for each tensor. Below this size, that takes longer than the arithmetic.
inline bool is_small(const at::Tensor& weight) { return weight.numel() <= 8192; }

inline void launch(Lists& lists, const torch::optim::AdamWOptions& options, const at::Tensor& divisor,
                   const at::Tensor& skip) {
  const c10::Device device = lists.weights.front().device();
  const auto for_kernel = [&](const at::Tensor& scalar) -> std::optional<at::Tensor> {
    if (!scalar.defined()) return std::nullopt;
    return scalar.reshape({}).to(device, at::kFloat, /*non_blocking=*/!device.is_cpu());
  };
  const std::optional<at::Tensor> found_inf = for_kernel(skip.defined() ? skip.ne(0) : skip);
  std::optional<SingleThreaded> alone;
  if (device.is_cpu()) {
    for (const at::Tensor& count : lists.counts) ++*count.mutable_data_ptr<float>();
    if (at::get_num_threads() > 1 && std::ranges::all_of(lists.weights, is_small)) alone.emplace();
  } else {
    at::_foreach_add_(lists.counts, 1);
  }
  at::_fused_adamw_(lists.weights, lists.gradients, lists.averages, lists.squares, lists.largest_squares, lists.counts,
                    options.lr(), std::get<0>(options.betas()), std::get<1>(options.betas()), options.weight_decay(),
                    options.eps(), options.amsgrad(), /*maximize=*/false, for_kernel(divisor), found_inf);
  if (found_inf) at::_foreach_sub_(lists.counts, std::vector<at::Tensor>(lists.counts.size(), *found_inf));
  for (const auto& [parameter, stand_in] : lists.stand_ins) parameter.copy_(stand_in);
}

}  // namespace torchtally::detail::fused_adamw
