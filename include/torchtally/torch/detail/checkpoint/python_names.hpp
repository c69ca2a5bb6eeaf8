#pragma once

#include <set>
#include <string>
#include <vector>

#include "torchtally/torch/detail/face/named_tensors.hpp"
#include "torchtally/torch/detail/python_modules.hpp"

namespace torchtally::detail::safetensors {

/// Weights by the names of Python's state_dict(), as far as they belong to modules from Python.
struct PythonNames {
  explicit PythonNames(const Collected& weights) : tensors(weights.tensors) {
    if (weights.module == nullptr) return;
    for (const NamedPythonModule& part : python_modules_in(*weights.module)) add(part);
    std::erase_if(tensors, [this](const NamedTensor& named) { return unsaved.contains(named.name); });
  }

  /// With every name of a tied weight, and without the buffers that are not persistent.
  std::vector<NamedTensor> tensors;
  /// The names of those buffers.
  std::set<std::string> unsaved;
  /// All names within the modules from Python.
  std::set<std::string> from_python;

 private:
  void add(const NamedPythonModule& part) {
    const PythonModule& module = *part.module;
    for (const auto& own : {module.named_parameters(/*recurse=*/false), module.named_buffers(/*recurse=*/false)}) {
      for (const std::string& name : own.keys()) from_python.insert(part.name_of(name));
    }
    for (const auto& [name, tensor] : StateDict::tied(module)) {
      tensors.push_back({part.name_of(name), tensor});
      from_python.insert(part.name_of(name));
    }
    for (const std::string& name : StateDict::unsaved(module)) unsaved.insert(part.name_of(name));
  }
};

}  // namespace torchtally::detail::safetensors
