#pragma once

#include <torch/nn/modules/normalization.h>
#include <torch/optim/adamw.h>

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/words.hpp"
#include "torchtally/torch/decay_groups.hpp"
#include "torchtally/torch/detail/face/model.hpp"
#include "torchtally/torch/detail/python_modules.hpp"

namespace torchtally::detail {

inline bool is_norm(torch::nn::Module& part) { return part.as<torch::nn::LayerNormImpl>() != nullptr; }
inline bool is_norm(torch::jit::Module& part) {
  const auto& name = part.type()->name();
  return name && name->name().ends_with("Norm");
}

/// Whether Hugging Face's Trainer would spare a parameter for its dotted name.
inline bool is_spared_by_name(const std::string& name) {
  const std::string lower = '.' + in_lower_case(name) + '.';
  return std::ranges::any_of(std::initializer_list<const char*>{"bias", "layernorm", "rmsnorm", ".norm.", "_norm."},
                             [&](const char* part) { return lower.find(part) != std::string::npos; });
}

/// Of a module from Python, only the names of its class and its parameters are known.
inline std::unordered_set<const void*> spared_in_python(const torch::nn::Module& model) {
  std::unordered_set<const void*> spared;
  for (const NamedPythonModule& part : python_modules_in(model)) {
    for (const auto& own : part.module->named_parameters(/*recurse=*/false)) {
      if (part.module->name().ends_with("Norm") || is_spared_by_name(part.name_of(own.key()))) {
        spared.insert(own.value().unsafeGetTensorImpl());
      }
    }
  }
  return spared;
}

inline auto own_parameters(const torch::nn::Module& part) { return part.named_parameters(/*recurse=*/false).pairs(); }
inline auto own_parameters(const torch::jit::Module& part) {
  std::vector<std::pair<std::string, at::Tensor>> pairs;
  for (const auto& named : part.named_parameters(/*recurse=*/false)) pairs.emplace_back(named.name, named.value);
  return pairs;
}

template <class Module>
std::vector<torch::optim::OptimizerParamGroup> split_by_decay(Module& module, const torch::optim::AdamWOptions& options,
                                                              const std::unordered_set<const void*>& spared) {
  std::vector<at::Tensor> decaying;
  std::vector<at::Tensor> exempt;
  std::unordered_set<const void*> seen;
  for_each_module(module, [&](auto& part) {
    for (const auto& [name, parameter] : own_parameters(part)) {
      if (!parameter.defined() || !parameter.requires_grad()) continue;
      const bool is_new = seen.insert(parameter.unsafeGetTensorImpl()).second;
      if (!is_new) continue;
      const bool decays = parameter.dim() > 1 && name.find("bias") == std::string::npos && !is_norm(part) &&
                          !spared.contains(parameter.unsafeGetTensorImpl());
      (decays ? decaying : exempt).push_back(parameter);
    }
  });
  std::vector<torch::optim::OptimizerParamGroup> groups;
  const auto add = [&](std::vector<at::Tensor> parameters, double weight_decay) {
    if (parameters.empty()) return;
    auto own_options = std::make_unique<torch::optim::AdamWOptions>(options);
    own_options->weight_decay(weight_decay);
    groups.emplace_back(std::move(parameters), std::move(own_options));
  };
  add(std::move(decaying), options.weight_decay());
  add(std::move(exempt), 0);
  if (groups.empty()) fail("decay_groups", "the model has no parameter that requires a gradient");
  return groups;
}

TORCHTALLY_INLINE std::vector<torch::optim::OptimizerParamGroup> decay_groups_of(
    torch::nn::Module& module, const torch::optim::AdamWOptions& options) {
  return split_by_decay(module, options, spared_in_python(module));
}

TORCHTALLY_INLINE std::vector<torch::optim::OptimizerParamGroup> decay_groups_of(
    torch::jit::Module& module, const torch::optim::AdamWOptions& options) {
  return split_by_decay(module, options, {});
}

}  // namespace torchtally::detail
