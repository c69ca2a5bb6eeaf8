#pragma once

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "torchtally/torch/detail/nan/kernel_check.hpp"
#include "torchtally/torch/detail/nan/origins.hpp"
#include "torchtally/torch/detail/nan/undo_log.hpp"
#include "torchtally/torch/detail/profile/step_recorder.hpp"

namespace torchtally::detail::nan_trace {

/// Follows each value that is not finite through a step, to learn which of them reach a loss or a gradient.
class OriginTracker final : public profile::OperatorInspector {
 public:
  /// Each is the culprit in the first that was not finite, or null.
  struct Culprits {
    OriginPtr of_a_loss{};
    OriginPtr of_a_gradient{};
    /// Stands for the loss where that is not known: the last scalar that was not finite before a backward pass.
    OriginPtr of_a_scalar{};
  };

  /// With an `undo`, it tells that of all that the step changes and has not made.
  OriginTracker(Origins origins, UndoLog* undo) : origins_(std::move(origins)), undo_(undo) {}

  [[nodiscard]] const Culprits& culprits() const { return culprits_; }
  [[nodiscard]] bool has_seen_fp16() const { return has_seen_fp16_; }

  /// Code without operators may be the first to read a batch.
  void look_at_input(const at::Tensor& tensor) {
    const Looking looking{mutex_};
    origins_.trace(tensor, none);
  }

  void look_at_loss(const at::Tensor& loss) {
    const Looking looking{mutex_};
    if (!culprits_.of_a_loss) culprits_.of_a_loss = origins_.trace(loss, none).culprit();
  }

  void end_micro_batch() {
    const Looking looking{mutex_};
    take_last_scalar();
    origins_.end_micro_batch();
  }

  void before(const profile::Observed& observed, Values inputs) override {
    if (observed.is_inside_a_kernel) return;
    const Looking looking{mutex_};
    const OperatorKind& kind = *observed.kind;
    if (undo_ != nullptr && kind.role != Role::composite) prepare_to_undo(kind, inputs);
    if (observed.is_kernel) {
      kernels_.insert_or_assign(at::RecordFunction::currentThreadId(),
                                KernelCheck{origins_, kind, observed.call, inputs});
    } else if (kind.role == Role::node) {
      begin_node(observed.call, inputs);
    } else if (only_allocates(kind) || is_a_custom_composite(kind)) {
      profile::for_each_tensor(inputs, [&](const at::Tensor& tensor) { origins_.trace(tensor, none); });
    }
  }

  void after(const profile::Observed& observed, Values results) override {
    if (observed.is_inside_a_kernel) return;
    const Looking looking{mutex_};
    if (observed.is_kernel) {
      end_kernel(results);
    } else if (observed.kind->role == Role::node) {
      if (const at::Tensor leaf = leaf_of_this_node(); leaf.defined()) look_at_gradient(leaf, leaf.grad(), none);
    } else if (only_allocates(*observed.kind)) {
      profile::for_each_tensor(results, [&](const at::Tensor& tensor) { origins_.note_new(tensor, observed.call); });
    }
  }

 private:
  using Role = OperatorKind::Role;

  /// Our own operators leave no mark on the step, and are not cast.
  struct Looking {
    explicit Looking(std::mutex& mutex) : lock(mutex) {}
    std::scoped_lock<std::mutex> lock;
    at::DisableRecordFunctionGuard unrecorded;
    at::NoGradGuard no_grad;
    c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
  };

  /// It may compute without other operators.
  static bool is_a_custom_composite(const OperatorKind& kind) {
    return kind.role == Role::composite && !kind.text.starts_with("aten::");
  }

  /// Undefined unless the node that is running stores a gradient.
  static at::Tensor leaf_of_this_node() {
    const auto node = torch::autograd::get_current_node();
    const auto* store = dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get());
    return store != nullptr ? store->variable : at::Tensor{};
  }

  void prepare_to_undo(const OperatorKind& kind, Values inputs) {
    Operands{kind, inputs}.for_each_written([&](const c10::IValue& value) {
      profile::for_each_tensor(value, [&](const at::Tensor& tensor) {
        if (origins_.is_new(tensor)) return;
        undo_->keep(tensor);
        if (kind.role == Role::worker) undo_->note_change(tensor, "in place, by " + kind.text);
      });
    });
    for (const c10::IValue& value : inputs) {
      if (value.isGenerator()) undo_->keep(value.toGenerator());
    }
  }

  void begin_node(int call, Values gradients) {
    take_last_scalar();
    const at::Tensor leaf = leaf_of_this_node();
    if (undo_ != nullptr) undo_->set_gradient_aside(leaf);
    profile::for_each_tensor(gradients, [&](const at::Tensor& gradient) {
      if (leaf.defined()) {
        look_at_gradient(leaf, gradient, call);
      } else {
        origins_.trace(gradient, call);
      }
    });
  }

  void end_kernel(Values results) {
    auto kernel = kernels_.extract(at::RecordFunction::currentThreadId());
    if (kernel.empty()) return;
    const OriginPtr of_a_scalar = kernel.mapped().finish(results);
    if (of_a_scalar && !torch::autograd::get_current_node()) last_scalar_ = of_a_scalar;
    profile::for_each_tensor(
        results, [this](const at::Tensor& tensor) { has_seen_fp16_ = has_seen_fp16_ || tensor.dtype() == at::kHalf; });
  }

  void look_at_gradient(const at::Tensor& leaf, const at::Tensor& gradient, int call) {
    if (culprits_.of_a_gradient) return;
    const OriginPtr culprit = origins_.trace(gradient, call).culprit();
    if (culprit && is_trained(leaf)) culprits_.of_a_gradient = culprit;
  }

  /// Where no weights are known, any leaf may be one.
  [[nodiscard]] bool is_trained(const at::Tensor& leaf) const {
    const auto is_a_weight = [](const KnownTensor& known) { return known.source == nonfinite_source::weight; };
    const auto is_the_leaf = [&](const KnownTensor& known) { return is_a_weight(known) && known.tensor.is_same(leaf); };
    return std::ranges::any_of(origins_.known(), is_the_leaf) || std::ranges::none_of(origins_.known(), is_a_weight);
  }

  void take_last_scalar() {
    const OriginPtr& so_far = culprits_.of_a_scalar;
    if (!so_far || (last_scalar_ && so_far->is_intended)) culprits_.of_a_scalar = last_scalar_;
    last_scalar_ = nullptr;
  }

  std::mutex mutex_;
  Origins origins_;
  UndoLog* undo_;
  std::map<std::uint64_t, KernelCheck> kernels_;  // Those that are running, by thread.
  Culprits culprits_;
  OriginPtr last_scalar_;
  bool has_seen_fp16_ = false;
};

}  // namespace torchtally::detail::nan_trace
