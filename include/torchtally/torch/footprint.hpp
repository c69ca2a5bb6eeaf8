#pragma once

#include <ATen/core/Tensor.h>
#include <torch/optim/optimizer.h>

#include <cstdint>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/core/footprint.hpp"
#include "torchtally/detail/face/weights.hpp"
#include "torchtally/torch/adamw.hpp"  // Programs written against 0.1 may get AdamW from here.
#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally {
namespace detail {

/// The first accelerator among the tensors' devices, or else the CPU.
c10::Device training_device(const std::vector<at::Tensor>& tensors);

/// `optimizer` may be null.
ModelFootprint footprint_of(const torch::nn::Module& module, const torch::optim::Optimizer* optimizer);
ModelFootprint footprint_of(const torch::jit::Module& module, const torch::optim::Optimizer* optimizer);

std::vector<Weight> module_weights(const torch::nn::Module& module);
std::vector<Weight> script_module_weights(const torch::jit::Module& module);

// Set here and not in the .ipp file, which a linker leaves out of a program that uses nothing else of it.
inline const bool module_weigher_is_set = (module_weigher = module_weights) != nullptr;
inline const bool script_module_weigher_is_set = (script_module_weigher = script_module_weights) != nullptr;

}  // namespace detail

/// Lets callbacks weigh a model and its optimizer in your own loop: `run.attach(tt::footprint(model, optimizer))`.
/// The memory callbacks then split their peak, and ModelLoadTimer predicts a load. The Trainer attaches its own.
///
/// Attach a footprint for each model or optimizer. The footprints add up, and memory that they share counts once. A
/// footprint that is attached during training replaces the footprints of the same model, as when the optimizer changes.
/// A footprint that is attached between two runs of a Trainer or a RunSetup replaces all earlier footprints.
///
/// `model` is a module, a TorchScript module, or a holder or pointer of one. The module and the optimizer are borrowed,
/// and must outlive the run. Throws an InputError for an empty holder or a null pointer.
template <detail::ModelLike Model>
ModelFootprint footprint(const Model& model, const torch::optim::Optimizer& optimizer) {
  return detail::footprint_of(detail::module_of(model), &optimizer);
}

/// The footprint of a model alone. The size of the optimizer's state is absent.
template <detail::ModelLike Model>
ModelFootprint footprint(const Model& model) {
  return detail::footprint_of(detail::module_of(model), nullptr);
}

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/footprint.ipp"
#endif
