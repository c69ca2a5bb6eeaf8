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
  /// The same model, exported after `model.eval()`. Its graph runs in eval mode, on the weights of the first file.
  /// Without it, eval mode is refused for a graph that shows it was exported in training mode, as by its dropout.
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

  /// The weights are on the CPU, wherever they were exported. Nothing in the file is unpickled or run as code.
  /// Throws an InputError for a file that is damaged, is of another kind, has a newer schema, or needs operators
  /// that this program has not registered or that reach files or the network. It names all such operators.
  explicit Exported(const std::filesystem::path& file, const ExportedOptions& options = {});
  /// A copy would share its modules, and so their mode.
  Exported(const Exported&) = delete;
  Exported& operator=(const Exported&) = delete;
  Exported(Exported&&) = default;
  Exported& operator=(Exported&&) = default;
  ~Exported() override = default;

  /// The first output. The inputs are the tensors of Python's call, in its order, with lists and dicts flattened.
  /// Throws an InputError that names an input of a wrong type, shape or device.
  template <std::convertible_to<at::Tensor>... Tensors>
  at::Tensor forward(const Tensors&... inputs) {
    return outputs({inputs...}).front();
  }

  /// All outputs, flattened as the inputs are. A number is a tensor without dimensions, and None an undefined one.
  std::vector<at::Tensor> outputs(const std::vector<at::Tensor>& inputs);

  /// Calls `hook` after each call of a module under this dotted name, as for an adapter or to read its features.
  /// Throws an InputError unless that module runs, and takes one tensor and gives one.
  void register_forward_hook(const std::string& module, const ForwardHook& hook);

  /// Moves the weights, the constants and all that the graph makes. A new type goes to the floating-point tensors
  /// alone, and is refused where the graph itself names the old type.
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override;
  void to(torch::Dtype dtype, bool non_blocking = false) override;
  void to(torch::Device device, bool non_blocking = false) override;

 private:
  void check_eval_mode() const override;  // NOLINT(misc-override-with-different-visibility): not for users.

  std::shared_ptr<detail::exported::Model> model_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/exported.ipp"
#endif
