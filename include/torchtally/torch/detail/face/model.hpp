#pragma once

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <concepts>
#include <memory>
#include <type_traits>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/torch/detail/face/named_tensors.hpp"

namespace torchtally::detail {

template <class T>
concept ModuleItself = std::derived_from<std::remove_cvref_t<T>, torch::nn::Module> ||
                       std::derived_from<std::remove_cvref_t<T>, torch::jit::Module>;

/// A module, a TorchScript module, or a holder or pointer of one.
template <class T>
concept ModelLike = ModuleItself<T> || requires(T& model) {
  { *model } -> ModuleItself;
} || requires(T& model) {
  { **model } -> ModuleItself;
};

[[noreturn]] void fail_on_empty_holder(const char* what);
[[noreturn]] void fail_on_null_pointer(const char* what);

/// Follows a pointer or a holder. `what` names it in an error.
template <class Pointer>
auto& pointee(Pointer& pointer, const char* what) {
  if constexpr (requires { pointer.is_empty(); }) {
    if (pointer.is_empty()) fail_on_empty_holder(what);
    return *pointer.ptr();  // Like a pointer's, a holder's const does not reach the module.
  } else {
    if constexpr (requires { !pointer; }) {
      if (!pointer) fail_on_null_pointer(what);
    }
    return *pointer;
  }
}

template <ModelLike Model>
auto& module_of(Model& model) {
  if constexpr (ModuleItself<Model>) {
    return model;
  } else {
    return module_of(pointee(model, "the model"));
  }
}

std::vector<at::Tensor> parameters_of(const torch::nn::Module& module);
std::vector<at::Tensor> parameters_of(const torch::jit::Module& module);
std::vector<at::Tensor> buffers_of(const torch::nn::Module& module);
std::vector<at::Tensor> buffers_of(const torch::jit::Module& module);

/// Calls visit on a module and all below it, parents first.
template <class Visitor>
void for_each_module(torch::nn::Module& module, const Visitor& visit) {
  visit(module);
  for (const auto& child : module.children()) for_each_module(*child, visit);
}
template <class Visitor>
void for_each_module(torch::jit::Module& module, const Visitor& visit) {
  for (torch::jit::Module part : module.modules()) visit(part);
}

/// Lists a borrowed module's parameters and buffers by name.
struct WeightsOfModel {
  const void* module;
  safetensors::Collected (*collect)(const void* module);

  safetensors::Collected operator()() const { return collect(module); }
};

template <ModuleItself Module>
WeightsOfModel weights_of(const Module& module) {
  return {std::addressof(module),
          [](const void* whole) { return safetensors::collect(*static_cast<const Module*>(whole)); }};
}

/// Borrows a module of either kind, so that the code which trains the module need not be a template.
class ModelHandle {
 public:
  /// eval() and the lists of named tensors are not virtual, so they are called on the user's own type.
  template <ModuleItself Module>
  explicit ModelHandle(Module& module)
      : whole_(std::addressof(module)),
        eval_([](void* whole) { static_cast<Module*>(whole)->eval(); }),
        weights_(weights_of(module)) {
    if constexpr (std::derived_from<Module, torch::nn::Module>) {
      module_ = std::addressof(module);
    } else {
      script_ = std::addressof(module);
    }
  }

  [[nodiscard]] std::vector<at::Tensor> parameters() const;
  [[nodiscard]] std::vector<at::Tensor> buffers() const;
  [[nodiscard]] bool is_training() const;
  [[nodiscard]] bool is_a_script() const { return script_ != nullptr; }
  /// Shares the module with its holders. Null if it has none.
  [[nodiscard]] std::shared_ptr<const void> owner() const {
    return module_ != nullptr ? module_->weak_from_this().lock() : nullptr;
  }
  void train() const;
  void eval() const { eval_(whole_); }
  [[nodiscard]] const WeightsOfModel& weights() const { return weights_; }

  /// Calls `visitor` with the torch::nn::Module or the torch::jit::Module.
  template <class Visitor>
  auto visit(const Visitor& visitor) const {
    return module_ != nullptr ? visitor(*module_) : visitor(*script_);
  }

 private:
  void* whole_;
  void (*eval_)(void*);
  WeightsOfModel weights_;
  torch::nn::Module* module_ = nullptr;  // Exactly one of the two is set.
  torch::jit::Module* script_ = nullptr;
};

/// A checkpoint takes a const model too, and writes into its tensors on a resume.
template <ModelLike Model>
ModelHandle handle_of(Model& model) {
  auto& module = module_of(model);
  return ModelHandle{const_cast<std::remove_cvref_t<decltype(module)>&>(module)};
}

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/detail/face/model.ipp"
#endif
