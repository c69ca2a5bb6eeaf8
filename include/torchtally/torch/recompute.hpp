#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

namespace torchtally {

namespace detail {
/// Calls `first` now, and `again` when the backward pass needs what `first` would have kept for it.
void run_segment(const std::vector<at::Tensor>& inputs, c10::function_ref<void()> first,
                 std::function<void(const std::vector<at::Tensor>&)> again);
}  // namespace detail

/// As the other recompute(), for a number of inputs that is known only at run time. `function` takes the whole list.
template <class Function>
auto recompute(Function&& function, const std::vector<at::Tensor>& inputs) {
  const auto kept = std::make_shared<std::decay_t<Function>>(std::forward<Function>(function));
  std::optional<std::decay_t<decltype((*kept)(inputs))>> result;
  detail::run_segment(
      inputs, [&] { result.emplace((*kept)(inputs)); },
      [kept](const std::vector<at::Tensor>& same) { static_cast<void>((*kept)(same)); });
  return std::move(result).value();
}

/// Gives `function(inputs...)`, such as a tensor or a tuple of them, but keeps none of its activations.
///
///     x = tt::recompute([block](const torch::Tensor& x) mutable { return block->forward(x); }, x);
///
/// The backward pass calls the function again to get them. Random numbers and autocast are the same in both runs, and
/// buffers change only once, so training gives the same bits as without it. See docs/memory.md.
///
/// The function is copied. **What it captures by reference must live, unchanged, until the backward pass.** A member or
/// an element of a container lives that long. A loop's index or another local of forward() does not, so capture those
/// by value.
///
/// Throws a std::logic_error, here or from the backward pass, if an input is changed in place or the second run differs
/// from the first.
template <class Function, std::convertible_to<at::Tensor>... Tensors>
auto recompute(Function&& function, const Tensors&... inputs) {
  auto on_a_list = [own = std::forward<Function>(function)](const std::vector<at::Tensor>& list) mutable {
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return own(list[Index]...);
    }(std::make_index_sequence<sizeof...(Tensors)>{});
  };
  return torchtally::recompute(std::move(on_a_list), std::vector<at::Tensor>{at::Tensor{inputs}...});
}

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/recompute.ipp"
#endif
