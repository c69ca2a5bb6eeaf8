#pragma once

#include <ATen/ATen.h>

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/torch/detail/checkpoint/saved_checkpoint.hpp"
#include "torchtally/torch/detail/checkpoint/tensor_form.hpp"

namespace torchtally::detail {

/// A Tensor variable of the user's in a checkpoint. It is restored the way in which training changes it. If training
/// writes into the tensor, so does a resume, and other handles to the tensor follow. If training assigns to the
/// variable, so does a resume, and a tensor that the variable only began with, such as an initial state, stays as it
/// is.
class TensorVariable {
 public:
  TensorVariable(std::string name, at::Tensor& variable) : name_(std::move(name)), variable_(&variable) {}

  [[nodiscard]] const at::Tensor& value() const { return *variable_; }
  [[nodiscard]] at::Tensor* address() const { return variable_; }

  /// Notes which tensor the variable begins with. Only the first call counts.
  void note_start() {
    if (!first_) first_.emplace(variable_->getIntrusivePtr());
  }

  /// `is_optimized` says whether an optimizer of the checkpoint holds the tensor.
  void save(CheckpointContent& content, bool is_optimized) {
    note_start();
    const at::Tensor& tensor = *variable_;
    nlohmann::json& description = content.state["tensors"][name_];
    content.files[name_] = {};
    content.files_of_each_rank.push_back(name_);
    if (!tensor.defined()) return;
    content.files[name_][name_] = tensor;
    description = {{"form", form_of(tensor)},
                   {"on_cpu", tensor.is_cpu()},
                   {"requires_grad", is_trained(tensor)},
                   {"optimized", is_optimized},
                   {"assigned", first_->_unsafe_get_target() != tensor.unsafeGetTensorImpl()}};
  }

  [[nodiscard]] bool is_in(const SavedCheckpoint& saved) const {
    return member_of(saved.own(), "tensors").contains(name_);
  }

  /// `device` is for a tensor that was not on the CPU, where the variable does not tell.
  void load(const SavedCheckpoint& saved, c10::Device device, bool is_optimized) const {
    const nlohmann::json& description = saved.own().at("tensors").at(name_);
    at::Tensor& tensor = *variable_;
    at::Tensor value = description.is_null() ? at::Tensor{} : saved.read_own(name_).at(name_);
    if (!value.defined()) {
      if (description.is_null()) tensor = value;
      return;
    }
    const bool needs_gradient = description.at("requires_grad").get<bool>();
    // An optimizer holds the tensor itself, and would not see another one in the variable.
    const bool is_a_parameter =
        (needs_gradient || description.value("optimized", false)) && (is_optimized || is_trained(tensor));
    const bool in_place = tensor.defined() && (is_a_parameter || !description.at("assigned").get<bool>());
    if (description.at("on_cpu").get<bool>()) device = at::kCPU;
    if (in_place) device = tensor.device();
    const nlohmann::json& form = description.at("form");
    value = form.is_null() ? value.to(device) : empty_of_form(form, device).copy_(value);
    if (in_place) {
      assign(tensor, value);
    } else {
      tensor = value;
    }
    if (tensor.is_leaf()) tensor.set_requires_grad(needs_gradient);
  }

 private:
  static bool is_trained(const at::Tensor& tensor) {
    return tensor.defined() && tensor.requires_grad() && tensor.is_leaf();
  }

  std::string name_;
  at::Tensor* variable_;
  // Weak, which frees the tensor's memory and still keeps its address from being used again.
  std::optional<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> first_;
};

}  // namespace torchtally::detail
