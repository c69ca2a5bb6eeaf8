#pragma once

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <concepts>
#include <type_traits>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"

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

/// Follows a pointer or a holder. `what` names it in an error.
template <class Pointer>
auto& pointee(Pointer& pointer, const char* what) {
  if constexpr (requires { pointer.is_empty(); }) {
    if (pointer.is_empty()) fail("torchtally", "{} is an empty holder", what);
    return *pointer.ptr();  // Like a pointer's, a holder's const does not reach the module.
  } else {
    if constexpr (requires { !pointer; }) {
      if (!pointer) fail("torchtally", "{} is a null pointer", what);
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

inline std::vector<at::Tensor> parameters_of(const torch::nn::Module& module) { return module.parameters(); }
inline std::vector<at::Tensor> buffers_of(const torch::nn::Module& module) { return module.buffers(); }

inline std::vector<at::Tensor> parameters_of(const torch::jit::Module& module) {
  std::vector<at::Tensor> tensors;
  for (const at::Tensor& tensor : module.parameters()) tensors.push_back(tensor);
  return tensors;
}
inline std::vector<at::Tensor> buffers_of(const torch::jit::Module& module) {
  std::vector<at::Tensor> tensors;
  for (const at::Tensor& tensor : module.buffers()) tensors.push_back(tensor);
  return tensors;
}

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

/// Eval mode for a scope. Each part then gets its own mode back, so a batch norm that was frozen stays frozen.
template <class Module>
class EvalMode {
 public:
  explicit EvalMode(Module& module) : module_(&module) {
    for_each_module(module, [this](auto& part) { were_training_.push_back(part.is_training()); });
    module.eval();
  }
  EvalMode(const EvalMode&) = delete;
  EvalMode& operator=(const EvalMode&) = delete;
  ~EvalMode() {
    std::size_t next = 0;
    for_each_module(*module_, [&](auto& part) {
      if (next < were_training_.size() && part.is_training() != were_training_[next]) part.train(were_training_[next]);
      ++next;
    });
  }

 private:
  Module* module_;
  std::vector<bool> were_training_;
};

}  // namespace torchtally::detail
