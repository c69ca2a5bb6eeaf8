#pragma once

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <cstddef>
#include <exception>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/device/capture.hpp"
#include "torchtally/torch/detail/layers/layer_sample.hpp"
#include "torchtally/torch/detail/update/loss_scale_note.hpp"

namespace torchtally::detail::layers {

/// Takes the norms of gradients as the backward passes of a user's own step leave them. By the time that such a loop
/// calls the Run again, it may have clipped them or dropped them.
class GradientTaps {
 public:
  /// Taps the weights that are `wanted`, for as long as this object lives. `copies` are those of a LayerSample, or
  /// none.
  GradientTaps(const std::vector<Weight>& weights, std::vector<bool> wanted, const std::vector<at::Tensor>& copies)
      : wanted_(std::move(wanted)), taps_(weights.size()) {
    const auto loss_scale = std::make_shared<at::Tensor>();
    loss_scale_note() = loss_scale;
    for (std::size_t place = 0; place < weights.size(); ++place) {
      if (!wanted_[place]) continue;
      const at::Tensor& weight = weights[place].tensor;
      const auto tap = std::make_shared<Tap>(Tap{weight, copies.empty() ? at::Tensor{} : copies[place], loss_scale});
      auto hook = std::make_unique<Hook>(tap);
      tap->hook = hook.get();
      tap->earlier_hook = std::move(torch::autograd::impl::post_acc_grad_hooks(weight));
      torch::autograd::impl::set_post_acc_grad_hooks(weight, std::move(hook));
      taps_[place] = tap;
    }
  }
  GradientTaps(const GradientTaps&) = delete;
  GradientTaps& operator=(const GradientTaps&) = delete;

  ~GradientTaps() {
    for (const auto& tap : taps_) {
      if (!tap) continue;
      const at::Tensor weight = tap->weight;
      // The program may have set a hook of its own meanwhile, which then may keep this one.
      if (torch::autograd::impl::post_acc_grad_hooks(weight).get() == tap->hook) {
        torch::autograd::impl::set_post_acc_grad_hooks(weight, std::move(tap->earlier_hook));
      }
      tap->is_closed = true;
      tap->weight.reset();
      tap->copy.reset();
    }
  }

  /// Takes the gradients as they are now, and ignores any later backward pass.
  void read_now() {
    for (const auto& tap : taps_) {
      if (!tap) continue;
      tap->norm.reset();
      tap->read({});
      tap->is_closed = true;
    }
  }

  /// Throws what a tap has kept from the backward pass.
  [[nodiscard]] StepGradients gradients() const {
    StepGradients found{.are_due = wanted_};
    for (const auto& tap : taps_) {
      if (tap && tap->failure) std::rethrow_exception(tap->failure);
      found.tensors.push_back(tap ? tap->norm : at::Tensor{});
    }
    return found;
  }

 private:
  struct Tap {
    at::Tensor weight;
    at::Tensor copy;
    std::shared_ptr<at::Tensor> loss_scale;
    at::Tensor norm{};
    bool is_closed = false;
    std::exception_ptr failure{};
    const torch::autograd::PostAccumulateGradHook* hook = nullptr;
    std::unique_ptr<torch::autograd::PostAccumulateGradHook> earlier_hook{};

    /// A gradient that comes after the weight's update is another loss's, as a critic gets from its generator's. Only
    /// the values tell of that update, as LibTorch's SGD leaves a weight's version as it is.
    void read(const at::Tensor& scale) noexcept {
      const at::DisableRecordFunctionGuard is_no_work_of_the_model;
      const at::NoGradGuard no_grad;
      try {
        if (!weight.grad().defined()) return;
        if (is_capturing_on(weight.device())) throw std::runtime_error{"the backward pass is captured in a graph"};
        at::Tensor now = norms_of({weight.grad()}).front();
        if (scale.defined()) now = now / scale.to(now.device());
        norm = norm.defined() && can_be_compared(copy, weight) ? at::where(weight.eq(copy).all(), now, norm) : now;
      } catch (...) {
        failure = std::current_exception();
      }
    }
  };

  struct Hook final : torch::autograd::PostAccumulateGradHook {
    explicit Hook(std::shared_ptr<Tap> own) : tap(std::move(own)) {}

    void operator()(const at::Tensor& weight) override {
      if (!tap->is_closed) tap->read(*tap->loss_scale);
      if (tap->earlier_hook) (*tap->earlier_hook)(weight);
    }

    std::shared_ptr<Tap> tap;
  };

  std::vector<bool> wanted_;
  std::vector<std::shared_ptr<Tap>> taps_;  // Null for a weight that is not wanted.
};

}  // namespace torchtally::detail::layers
