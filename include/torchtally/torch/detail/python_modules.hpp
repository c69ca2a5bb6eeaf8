#pragma once

#include <torch/nn/module.h>

#include <string>
#include <vector>

#include "torchtally/torch/detail/face/python_module.hpp"

namespace torchtally::detail {

struct NamedPythonModule {
  /// Its dotted name. Empty for the model itself.
  std::string path;
  const PythonModule* module;

  /// The dotted name of one of its own weights.
  [[nodiscard]] std::string name_of(const std::string& weight) const {
    return path.empty() ? weight : path + '.' + weight;
  }
};

/// The parts of a model that came from Python, parents first.
inline std::vector<NamedPythonModule> python_modules_in(const torch::nn::Module& model) {
  std::vector<NamedPythonModule> found;
  const auto look_at = [&](const std::string& path, const torch::nn::Module& module) {
    if (const auto* from_python = dynamic_cast<const PythonModule*>(&module)) found.push_back({path, from_python});
  };
  model.apply(look_at);
  return found;
}

}  // namespace torchtally::detail
