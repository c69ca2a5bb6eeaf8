#pragma once

#include <ATen/ATen.h>

#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/figures/footprint_sum.hpp"
#include "torchtally/torch/detail/checkpoint/loaded_weight.hpp"
#include "torchtally/torch/detail/sparse.hpp"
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
  ByteCounter(Weighing& weighing, std::optional<c10::Device> device) : weighing_(&weighing), device_(device) {}

  std::int64_t add(const std::vector<at::Tensor>& tensors) {
    std::int64_t bytes = 0;
    for (const at::Tensor& tensor : tensors) {
      if (!tensor.defined() || tensor.is_meta() || (device_ && tensor.device() != *device_)) continue;
      if (sparse::is_sparse(tensor)) {
        bytes += add(sparse::parts_of(tensor));
        continue;
      }
      const void* place = tensor.has_storage() ? tensor.const_data_ptr() : tensor.unsafeGetTensorImpl();
      if (weighing_->seen.emplace(place, tensor.numel()).second) bytes += tensor.numel() * tensor.element_size();
    }
    return bytes;
  }

 private:
  Weighing* weighing_;
  std::optional<c10::Device> device_;
};

template <class Module>
ModelBytes weigh(const Module& module, const torch::optim::Optimizer* optimizer, std::optional<c10::Device> device,
                 Weighing& weighing) {
  ByteCounter counter{weighing, device};
  const std::vector<at::Tensor> parameters = parameters_of(module);
  ModelBytes bytes{.parameters = counter.add(parameters), .buffers = counter.add(buffers_of(module))};
  for (const at::Tensor& parameter : parameters) {
    if (parameter.defined() && parameter.is_leaf()) bytes.gradients += counter.add({parameter.grad()});
  }
  if (optimizer == nullptr) return bytes;
  if (const auto state = state_tensors(*optimizer)) {
    bytes.optimizer_state = counter.add(*state);
  } else {
    weighing.lacks_a_state = true;
  }
  return bytes;
}

template <class Module>
ModelBytes weigh_on_accelerator(const Module& module, const torch::optim::Optimizer* optimizer, Weighing& weighing) {
  const c10::Device own = training_device(parameters_of(module));
  if (own.is_cpu()) return {};
  if (!weighing.accelerator) weighing.accelerator = own.index();
  return weigh(module, optimizer, c10::Device{own.type(), static_cast<c10::DeviceIndex>(*weighing.accelerator)},
               weighing);
}

/// Tells whether a module has been destroyed, which shows only if a holder or a shared_ptr owned it.
template <class Module>
std::function<bool()> watch_lifetime(const Module& module) {
  if constexpr (requires { module.weak_from_this(); }) {
    if (const auto owner = module.weak_from_this(); !owner.expired()) return [owner] { return owner.expired(); };
  }
  return [] { return false; };
}

template <class Module>
ModelFootprint borrowing_footprint(const Module& module, const torch::optim::Optimizer* optimizer) {
  // A set-up that serves one run after another still holds the footprints of their models.
  const auto while_it_lives = [&](auto weigh_it) {
    return Weigher{&module, [is_gone = watch_lifetime(module), weigh_it](Weighing& weighing) {
                     return is_gone() ? ModelBytes{} : weigh_it(weighing);
                   }};
  };
  const auto on = [&module, optimizer](std::optional<c10::Device> device) {
    return [&module, optimizer, device](Weighing& weighing) { return weigh(module, optimizer, device, weighing); };
  };
  const auto on_accelerator = [&module, optimizer](Weighing& weighing) {
    return weigh_on_accelerator(module, optimizer, weighing);
  };
  return {.total = while_it_lives(on(std::nullopt)),
          .on_host = while_it_lives(on(at::kCPU)),
          .on_accelerator = while_it_lives(on_accelerator)};
}

template <class Module>
std::vector<Weight> weigh_each(const Module& module) {
  Weighing alone;
  ByteCounter counter{alone, std::nullopt};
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
