#pragma once

// Functions that graphs often call, and that LibTorch lacks or cannot differentiate.

#include <ATen/ATen.h>
#include <ATen/functorch/DynamicLayer.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "torchtally/torch/detail/exported/operands.hpp"

// From ATen/functorch/PlumbingHelper.h, which does not compile after autograd's accumulate_grad.h.
// NOLINTBEGIN(readability-identifier-naming)
namespace at::functorch {
TORCH_API Tensor makeBatched(Tensor tensor, std::optional<std::int64_t> bdim, std::int64_t level);
TORCH_API std::tuple<Tensor, std::optional<std::int64_t>> unwrapTensorAtLevel(const Tensor& tensor, std::int64_t level);
}  // namespace at::functorch
// NOLINTEND(readability-identifier-naming)

namespace torchtally::detail::exported {

namespace stand_ins {

/// (rows, matrices, ends): multiplies each group of rows by its own matrix. Rows after the last end give zeros.
inline c10::IValue grouped_product(const Values& arguments) {
  const at::Tensor& rows = arguments[0].toTensor();
  const at::Tensor& matrices = arguments[1].toTensor();
  const std::vector<at::Tensor> parts = rows.tensor_split(arguments[2].toTensor().to(at::kCPU, at::kLong));
  const std::vector<at::Tensor> matrix = matrices.unbind();
  std::vector<at::Tensor> products;
  for (std::size_t group = 0; group + 1 < parts.size(); ++group) {
    products.push_back(parts[group].mm(matrix.at(group)).to(rows.scalar_type()));
  }
  products.push_back(rows.new_zeros({parts.back().size(0), matrices.size(-1)}));
  return at::cat(products);
}

/// (target, source)
inline c10::IValue copy(const Values& arguments) {
  return at::empty_like(arguments[0].toTensor()).copy_(arguments[1].toTensor());
}

/// (batch size, randomness)
inline c10::IValue enter_vmap(const Values& arguments) {
  using enum at::functorch::RandomnessType;
  const std::string& name = arguments[1].toStringRef();
  const auto unless_the_same = name == "different" ? Different : Error;
  return at::functorch::initAndPushDynamicLayer(at::functorch::TransformType::Vmap, arguments[0].toInt(),
                                                name == "same" ? Same : unless_the_same);
}

inline c10::IValue leave_vmap(const Values& /*arguments*/) {
  return at::functorch::popDynamicLayerAndDeleteMetadata().layerId();
}

/// (tensor, dimension, level)
inline c10::IValue hide_batch_dimension(const Values& arguments) {
  return at::functorch::makeBatched(arguments[0].toTensor(), arguments[1].toInt(), arguments[2].toInt());
}

/// (tensor, level, batch size, dimension)
inline c10::IValue show_batch_dimension(const Values& arguments) {
  const auto [tensor, hidden] = at::functorch::unwrapTensorAtLevel(arguments[0].toTensor(), arguments[1].toInt());
  const std::int64_t dimension = arguments[3].toInt();
  if (hidden) return tensor.movedim(*hidden, dimension);
  std::vector<std::int64_t> sizes = tensor.sizes().vec();  // It does not depend on what was mapped.
  sizes.insert(sizes.begin(), arguments[2].toInt());
  return tensor.expand(sizes).movedim(0, dimension);
}

}  // namespace stand_ins

/// Leaves each vmap that an error has left open.
class VmapGuard {
 public:
  VmapGuard() = default;
  VmapGuard(const VmapGuard&) = delete;
  VmapGuard& operator=(const VmapGuard&) = delete;
  ~VmapGuard() {
    while (at::functorch::getDynamicLayerStack().size() > levels_) at::functorch::popDynamicLayerAndDeleteMetadata();
  }

 private:
  std::size_t levels_ = at::functorch::getDynamicLayerStack().size();
};

struct StandIn {
  std::string_view target;
  std::size_t least_arguments;
  c10::IValue (*call)(const Values& arguments);
};

/// Null where there is none.
inline const StandIn* stand_in_for(std::string_view target) {
  static constexpr auto all = std::to_array<StandIn>({
      // transformers exports its mixtures of experts with this operator, which it defines only in Python.
      {"torch.ops.transformers.grouped_mm_fallback.default", 3, stand_ins::grouped_product},
      {"torch.ops.aten.copy.default", 2, stand_ins::copy},
      {"torch._functorch.predispatch.lazy_load_decompositions", 0, [](const Values&) { return c10::IValue{}; }},
      {"torch._functorch.predispatch._vmap_increment_nesting", 2, stand_ins::enter_vmap},
      {"torch._functorch.predispatch._vmap_decrement_nesting", 0, stand_ins::leave_vmap},
      {"torch._functorch.predispatch._add_batch_dim", 3, stand_ins::hide_batch_dimension},
      {"torch._functorch.predispatch._remove_batch_dim", 4, stand_ins::show_batch_dimension},
  });
  const auto* const found = std::ranges::find(all, target, &StandIn::target);
  return found != all.end() ? found : nullptr;
}

}  // namespace torchtally::detail::exported
