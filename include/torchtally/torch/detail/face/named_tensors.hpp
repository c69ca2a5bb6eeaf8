#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "torchtally/detail/face/fail.hpp"

namespace torch::nn {
class Module;
}  // namespace torch::nn

// Finds the tensors, and their names, in whatever a user may give as weights.
namespace torchtally::detail::safetensors {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

struct Collected {
  std::vector<NamedTensor> tensors{};
  bool from_module = false;
  /// Null unless they are those of a torch::nn::Module.
  const torch::nn::Module* module = nullptr;
};

template <class Range>
void append_tensors(const Range& range, std::vector<NamedTensor>& tensors) {
  for (const auto& item : range) {
    if constexpr (requires { item.key(); }) {
      tensors.push_back({item.key(), item.value()});
    } else if constexpr (requires { item.name; }) {
      tensors.push_back({item.name, item.value});
    } else {
      tensors.push_back({item.first, item.second});
    }
  }
}

template <class Weights>
Collected collect(const Weights& weights) {
  Collected collected;
  if constexpr (requires { weights.named_parameters(); }) {
    collected.from_module = true;
    if constexpr (std::is_convertible_v<const Weights*, const torch::nn::Module*>) {
      collected.module = std::addressof(weights);
    }
    append_tensors(weights.named_parameters(), collected.tensors);
    append_tensors(weights.named_buffers(), collected.tensors);
  } else if constexpr (requires { *weights; }) {
    if constexpr (std::is_constructible_v<bool, const Weights&>) {
      if (!weights) fail("safetensors", "expected a module, got an empty pointer or holder");
    }
    collected = collect(*weights);
  } else {
    static_assert(requires { weights.begin(); }, "expected a module, a holder or pointer of one, or named tensors");
    append_tensors(weights, collected.tensors);
  }
  return collected;
}

}  // namespace torchtally::detail::safetensors
