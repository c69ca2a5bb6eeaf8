#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <concepts>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/torch/detail/face/python_module.hpp"

namespace torchtally {

namespace detail::exported {
class Model;
}

/// The optional inputs of Exported.
struct ExportedOptions {
  /// The same model, exported after `model.eval()`. In eval mode this file's graph runs, on the weights of the first
  /// file.
  ///
  /// Without this file, eval mode is refused if the graph shows that it was exported in training mode, as dropout does.
  /// A graph that shows neither mode runs with a warning.
  std::filesystem::path eval_file{};
  /// Runs each layer in training mode through recompute(), to save memory. A layer is the outermost module that has a
  /// number for its name, such as "model.layers.3". A model without any is refused.
  /// Forward hooks inside a layer then run twice.
  bool recompute_layers = false;
};

/// A model that Python wrote with `torch.export.save`, as a module that autograd trains. See docs/exported.md.
///
/// Its modules, parameters and buffers have Python's dotted names. A tied weight is listed once, under its first name.
/// Several threads may call it at once, unless it changes a buffer.
class Exported : public detail::PythonModule {
 public:
  /// Gets what went into a module and what came out, and gives what the rest of the model sees instead.
  using ForwardHook = std::function<at::Tensor(const at::Tensor& input, const at::Tensor& output)>;

  /// Loads the model. The weights are on the CPU, wherever they were exported. Nothing in the file is unpickled or run
  /// as code.
  ///
  /// Throws an InputError if the file is damaged, is of another kind, or has a newer schema. It also throws one if the
  /// model needs operators that this program has not registered, or that reach files or the network. The error names
  /// all such operators.
  explicit Exported(const std::filesystem::path& file, const ExportedOptions& options = {});
  /// An Exported cannot be copied, because a copy would share its modules, and so their mode.
  Exported(const Exported&) = delete;
  Exported& operator=(const Exported&) = delete;
  /// Takes the model over.
  Exported(Exported&&) = default;
  /// Replaces this model by another.
  Exported& operator=(Exported&&) = default;
  ~Exported() override = default;

  /// Runs the model, and gives its first output. The inputs are the tensors of Python's call, in the same order, with
  /// lists and dicts flattened. Throws an InputError that names an input of a wrong type, shape or device.
  template <std::convertible_to<at::Tensor>... Tensors>
  at::Tensor forward(const Tensors&... inputs) {
    return outputs({inputs...}).front();
  }

  /// Runs the model, and gives all outputs, flattened as the inputs are. A number becomes a tensor without dimensions,
  /// and None becomes an undefined tensor.
  std::vector<at::Tensor> outputs(const std::vector<at::Tensor>& inputs);

  /// Calls `hook` after each call of a module under this dotted name, as for an adapter or to read its features.
  /// Throws an InputError unless that module runs, and takes one tensor and gives one.
  void register_forward_hook(const std::string& module, const ForwardHook& hook);

  /// Moves the weights, the constants and all that the graph makes to a device, and gives them a new type. Only
  /// floating-point tensors get the new type. It is refused if the graph itself names the old type.
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override;
  /// Gives the floating-point tensors a new type. It is refused if the graph itself names the old type.
  void to(torch::Dtype dtype, bool non_blocking = false) override;
  /// Moves the weights, the constants and all that the graph makes to a device.
  void to(torch::Device device, bool non_blocking = false) override;

 private:
  void check_eval_mode() const override;  // NOLINT(misc-override-with-different-visibility): not for users.

  std::shared_ptr<detail::exported::Model> model_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/exported.ipp"
#endif
