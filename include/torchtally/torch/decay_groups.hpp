#pragma once

#include <torch/nn/modules/normalization.h>
#include <torch/optim/adamw.h>

#include <memory>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally {
namespace detail {

inline bool is_norm(torch::nn::Module& part) { return part.as<torch::nn::LayerNormImpl>() != nullptr; }
inline bool is_norm(torch::jit::Module& part) {
  const auto& name = part.type()->name();
  return name && name->name().ends_with("Norm");
}

inline auto own_parameters(const torch::nn::Module& part) { return part.named_parameters(/*recurse=*/false).pairs(); }
inline auto own_parameters(const torch::jit::Module& part) {
  std::vector<std::pair<std::string, at::Tensor>> pairs;
  for (const auto& named : part.named_parameters(/*recurse=*/false)) pairs.emplace_back(named.name, named.value);
  return pairs;
}

}  // namespace detail

/// A model's trainable parameters as groups for an AdamW: those that decay, then the biases and norms, which do not.
/// These are all with fewer than two dimensions, those with "bias" in their own name, and those of a LayerNorm.
template <detail::ModelLike Model>
std::vector<torch::optim::OptimizerParamGroup> decay_groups(Model& model,
                                                            const torch::optim::AdamWOptions& options = {}) {
  std::vector<at::Tensor> decaying;
  std::vector<at::Tensor> exempt;
  std::unordered_set<const void*> seen;
  detail::for_each_module(detail::module_of(model), [&](auto& part) {
    for (const auto& [name, parameter] : detail::own_parameters(part)) {
      if (!parameter.defined() || !parameter.requires_grad() || !seen.insert(parameter.unsafeGetTensorImpl()).second)
        continue;
      const bool decays = parameter.dim() > 1 && name.find("bias") == std::string::npos && !detail::is_norm(part);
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
  if (groups.empty()) detail::fail("decay_groups", "the model has no parameter that requires a gradient");
  return groups;
}

}  // namespace torchtally
