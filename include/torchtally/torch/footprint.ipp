#pragma once

#include <ATen/ATen.h>

#include <optional>
#include <set>
#include <type_traits>
#include <utility>

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/checkpoint/loaded_weight.hpp"
#include "torchtally/torch/detail/update/optimizer_fields.hpp"
#include "torchtally/torch/footprint.hpp"

namespace torchtally::detail {

/// Absent for an optimizer that LibTorch does not ship.
inline std::optional<std::vector<at::Tensor>> state_tensors(const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> tensors;
  const auto keep = [&]<class Field>(const char* /*name*/, const Field& field) {
    if constexpr (std::is_same_v<Field, at::Tensor>) tensors.push_back(field);
  };
  for (const auto& [parameter, state] : optimizer.state()) {
    if (!visit_fields(*state, keep)) return std::nullopt;
  }
  if (tensors.empty() && !stock_name(optimizer)) return std::nullopt;  // It may keep its state elsewhere.
  return tensors;
}

/// Sums the bytes of tensors, each piece of memory once.
class ByteCounter {
 public:
  /// Without a device, tensors count wherever they are.
  explicit ByteCounter(std::optional<c10::Device> device = std::nullopt) : device_(device) {}

  std::int64_t add(const std::vector<at::Tensor>& tensors) {
    std::int64_t bytes = 0;
    for (const at::Tensor& tensor : tensors) {
      if (!tensor.defined() || tensor.is_meta() || (device_ && tensor.device() != *device_)) continue;
      if (tensor.is_sparse()) {
        bytes += add({tensor._indices(), tensor._values()});
      } else if (!tensor.has_storage() || seen_.emplace(tensor.const_data_ptr(), tensor.numel()).second) {
        bytes += tensor.numel() * tensor.element_size();
      }
    }
    return bytes;
  }

 private:
  std::optional<c10::Device> device_;
  std::set<std::pair<const void*, std::int64_t>> seen_;
};

template <class Module>
ModelBytes weigh(const Module& module, const torch::optim::Optimizer* optimizer, std::optional<c10::Device> device) {
  ByteCounter counter{device};
  const std::vector<at::Tensor> parameters = parameters_of(module);
  ModelBytes bytes{.parameters = counter.add(parameters), .buffers = counter.add(buffers_of(module))};
  for (const at::Tensor& parameter : parameters) {
    if (parameter.defined() && parameter.is_leaf()) bytes.gradients += counter.add({parameter.grad()});
  }
  if (const auto state = optimizer != nullptr ? state_tensors(*optimizer) : std::nullopt) {
    bytes.optimizer_state = counter.add(*state);
  }
  return bytes;
}

template <class Module>
ModelFootprint borrowing_footprint(const Module& module, const torch::optim::Optimizer* optimizer) {
  return {.total = [&module, optimizer] { return weigh(module, optimizer, std::nullopt); },
          .on_host = [&module, optimizer] { return weigh(module, optimizer, at::kCPU); },
          .on_accelerator =
              [&module, optimizer] {
                const c10::Device device = training_device(parameters_of(module));
                return device.is_cpu() ? ModelBytes{} : weigh(module, optimizer, device);
              }};
}

template <class Module>
std::vector<Weight> weigh_each(const Module& module) {
  ByteCounter counter;
  std::vector<Weight> weights;
  for (const std::vector<at::Tensor>& tensors : {parameters_of(module), buffers_of(module)}) {
    for (const at::Tensor& tensor : tensors) {
      if (const std::int64_t bytes = counter.add({tensor}); bytes > 0) weights.push_back(weight_of(tensor, bytes));
    }
  }
  return weights;
}

TORCHTALLY_INLINE c10::Device training_device(const std::vector<at::Tensor>& tensors) {
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined() && !tensor.is_cpu()) return tensor.device();
  }
  return at::kCPU;
}

TORCHTALLY_INLINE ModelFootprint footprint_of(const torch::nn::Module& module,
                                              const torch::optim::Optimizer* optimizer) {
  return borrowing_footprint(module, optimizer);
}

TORCHTALLY_INLINE ModelFootprint footprint_of(const torch::jit::Module& module,
                                              const torch::optim::Optimizer* optimizer) {
  return borrowing_footprint(module, optimizer);
}

TORCHTALLY_INLINE std::vector<Weight> module_weights(const torch::nn::Module& module) { return weigh_each(module); }

TORCHTALLY_INLINE std::vector<Weight> script_module_weights(const torch::jit::Module& module) {
  return weigh_each(module);
}

}  // namespace torchtally::detail
