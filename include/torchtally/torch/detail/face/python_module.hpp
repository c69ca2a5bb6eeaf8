#pragma once

#include <torch/nn/module.h>

#include <set>
#include <string>
#include <vector>

#include "torchtally/torch/detail/face/named_tensors.hpp"

// What the rest of the library may know of a model from Python.
namespace torchtally::detail {

/// An Exported, or a module below one. Below, name() is Python's class, such as "Linear", where the file gives it.
class PythonModule : public torch::nn::Module {
 public:
  using Module::Module;

  /// Throws an InputError if eval mode would be refused.
  virtual void check_eval_mode() const {}

 private:
  friend struct StateDict;
  friend class PythonTree;

  std::vector<safetensors::NamedTensor> tied_;
  std::set<std::string> unsaved_;
};

/// Where Python's state_dict() differs from a module's own lists. The names have no dots.
struct StateDict {
  /// Weights that this module shares with an earlier one, which alone has registered them.
  static const std::vector<safetensors::NamedTensor>& tied(const PythonModule& module) { return module.tied_; }
  /// Buffers that are not persistent.
  static const std::set<std::string>& unsaved(const PythonModule& module) { return module.unsaved_; }
};

/// The place in Python of the operator that an Exported is calling. All parts are null at any other time, and live
/// as long as that model.
struct PythonPlace {
  static PythonPlace& of_this_thread() {
    thread_local PythonPlace place;
    return place;
  }

  const torch::nn::Module* module = nullptr;
  /// Such as "model.py:42: x = self.fc(x)", as the file has it. Null too where the file has none.
  const std::string* line = nullptr;
  /// The Exported itself.
  const torch::nn::Module* model = nullptr;
};

}  // namespace torchtally::detail
