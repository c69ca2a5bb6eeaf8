#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/exported/model.hpp"
#include "torchtally/torch/exported.hpp"

namespace torchtally {

TORCHTALLY_INLINE Exported::Exported(const std::filesystem::path& file, const ExportedOptions& options)
    : model_(std::make_shared<detail::exported::Model>(*this, file, options.eval_file)) {
  if (options.recompute_layers) model_->recompute_layers();
}

TORCHTALLY_INLINE std::vector<at::Tensor> Exported::outputs(const std::vector<at::Tensor>& inputs) {
  return model_->run(inputs, *this);
}

TORCHTALLY_INLINE void Exported::register_forward_hook(const std::string& module, const ForwardHook& hook) {
  model_->add_hook(*this, module, hook);
}

TORCHTALLY_INLINE void Exported::to(torch::Device device, torch::Dtype dtype, bool non_blocking) {
  to(dtype, non_blocking);
  to(device, non_blocking);
}

TORCHTALLY_INLINE void Exported::to(torch::Dtype dtype, bool non_blocking) {
  model_->convert_to(*this, dtype, non_blocking);
}

TORCHTALLY_INLINE void Exported::to(torch::Device device, bool non_blocking) {
  Module::to(device, non_blocking);
  model_->move_to(device, non_blocking);  // The constants too.
}

TORCHTALLY_INLINE void Exported::check_eval_mode() const { model_->check_eval_mode(); }

}  // namespace torchtally
