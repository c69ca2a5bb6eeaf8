#pragma once

#include <torch/optim/adamw.h>

#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally {
namespace detail {

std::vector<torch::optim::OptimizerParamGroup> decay_groups_of(torch::nn::Module& module,
                                                               const torch::optim::AdamWOptions& options);
std::vector<torch::optim::OptimizerParamGroup> decay_groups_of(torch::jit::Module& module,
                                                               const torch::optim::AdamWOptions& options);

}  // namespace detail

/// Splits a model's trainable parameters into groups for an AdamW: first the parameters that decay, then the biases and
/// norms, which do not. Both groups get `options`, the second with a weight decay of 0. An empty group is left out.
///
/// A parameter does not decay if it has fewer than two dimensions, has "bias" in its own name, or belongs to a
/// LayerNorm. In TorchScript and in an Exported, any module whose class ends in "Norm" counts as a LayerNorm. In an
/// Exported, there is also no decay for the dotted names that Hugging Face's Trainer leaves out, such as
/// "relative_attention_bias.weight" and "q_norm.weight". A tied weight is listed once.
///
/// `model` is a module, a TorchScript module, or a holder or pointer of one. Throws an InputError if no parameter
/// requires a gradient.
template <detail::ModelLike Model>
std::vector<torch::optim::OptimizerParamGroup> decay_groups(Model& model,
                                                            const torch::optim::AdamWOptions& options = {}) {
  return detail::decay_groups_of(detail::module_of(model), options);
}

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/decay_groups.ipp"
#endif
