#pragma once

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <c10/util/Exception.h>
#include <fmt/format.h>

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/exported/loader.hpp"
#include "torchtally/torch/detail/exported/mode_signs.hpp"

namespace torchtally::detail::exported {

/// What is behind an Exported: a graph for each mode, and the tensors that they share.
class Model {
 public:
  /// Registers the modules and weights in `root`. `eval_file` may be empty.
  Model(PythonModule& root, const std::filesystem::path& file, const std::filesystem::path& eval_file)
      : name_(printable(file.string())) {
    Loader loader{root};
    routines_.push_back(loader.load(file));
    if (!eval_file.empty()) routines_.push_back(loader.load(eval_file));
    tensors_ = std::move(loader.tensors);
    read_mode();
    if (!eval_file.empty()) warn_of_a_training_graph(eval_file);
  }

  void check_eval_mode() const {
    if (routines_.size() > 1 || !sign_of_training_) return;
    fail(component,
         "{}: eval mode needs a graph of its own, because this one has {}. In Python, also call "
         "torch.export.save(torch.export.export(model.eval(), inputs), \"eval.pt2\"), and pass "
         "{{.eval_file = \"eval.pt2\"}}",
         name_, *sign_of_training_);
  }

  std::vector<at::Tensor> run(const std::vector<at::Tensor>& inputs, const torch::nn::Module& root) {
    refuse_mixed_modes(root);
    if (root.is_training()) {
      warn_of_an_eval_graph();
    } else {
      check_eval_mode();
      warn_of_an_unknown_mode();
    }
    return (root.is_training() ? routines_.front() : routines_.back()).run(inputs, root, device_for(inputs));
  }

  void recompute_layers() {
    if (routines_.front().recompute_layers() > 0) return;
    fail(component,
         "{}: there is no layer to recompute: expected modules of several operators in a ModuleList or a Sequential",
         name_);
  }

  void add_hook(const torch::nn::Module& root, const std::string& module, const Routine::Hook& hook) {
    if (!hook) fail(component, "the hook for '{}' is empty", excerpt(module));
    const auto modules = root.named_modules("", /*include_self=*/false);
    std::vector<std::vector<HookSite>> sites;
    sites.reserve(routines_.size());
    for (Routine& routine : routines_) sites.push_back(routine.hook_sites(module));
    if (!modules.contains(module) || (sites.front().empty() && sites.back().empty())) {
      fail(component, "{}: expected the name of a module that runs, got '{}'", name_, excerpt(module));
    }
    for (std::size_t i = 0; i < routines_.size(); ++i) routines_[i].add_hook(sites[i], modules[module], hook);
  }

  void move_to(c10::Device device, bool non_blocking) {
    for (const at::Tensor& tensor : tensors_) tensor.set_data(tensor.detach().to(device, non_blocking));
  }

  /// `root` may have more tensors than the file gave it.
  void convert_to(const torch::nn::Module& root, at::ScalarType type, bool non_blocking) {
    if (!at::isFloatingType(type)) fail(component, "expected a floating-point dtype, got {}", c10::toString(type));
    for (const Routine& routine : routines_) refuse_a_named_type(routine.code(), type);
    for (const std::vector<at::Tensor>& tensors : {tensors_, root.parameters(), root.buffers()}) {
      for (const at::Tensor& tensor : tensors) {
        if (tensor.defined() && tensor.is_floating_point()) tensor.set_data(tensor.detach().to(type, non_blocking));
      }
    }
    for (Routine& routine : routines_) routine.expect_floats_as(type);
  }

 private:
  void read_mode() {
    const Code& code = routines_.front().code();
    const ModeSigns signs{code.program, code.calls};
    if (signs.training != nullptr) {
      sign_of_training_ = code.describe(*signs.training);
    } else if (updates_a_weight(code.program)) {
      sign_of_training_ = "an update of a buffer";
    } else if (signs.evaluation != nullptr) {
      sign_of_evaluation_ = code.describe(*signs.evaluation);
    }
  }

  /// Not refused, as some models keep their dropout in eval mode.
  void warn_of_a_training_graph(const std::filesystem::path& eval_file) const {
    const Code& code = routines_.back().code();
    const Node* node = ModeSigns{code.program, code.calls}.switched_on;
    if (node == nullptr) return;
    TORCH_WARN("[Exported] the eval_file ", printable(eval_file.string()), " has ", code.describe(*node),
               " switched on. Call model.eval() before exporting it.");
  }

  static bool updates_a_weight(const Program& program) {
    return std::ranges::any_of(program.updates, [&](const Update& update) {
      return std::ranges::count(program.weights, update.input, &Weight::position) > 0;
    });
  }

  /// from_pretrained() gives a model in eval mode, so this is easily done by mistake.
  void warn_of_an_eval_graph() {
    if (!sign_of_evaluation_ || !c10::GradMode::is_enabled() || has_warned_.exchange(true)) return;
    TORCH_WARN(
        "[Exported] ", name_, " trains with ", *sign_of_evaluation_,
        " switched off, as if exported in eval mode. Unless that is meant, call model.train() before the export.");
  }

  /// A branch on self.training leaves no trace in a graph.
  void warn_of_an_unknown_mode() {
    if (routines_.size() > 1 || sign_of_evaluation_ || has_warned_.exchange(true)) return;
    TORCH_WARN("[Exported] ", name_, " does not show which mode it was exported in, and now runs in eval mode. If the ",
               "model reads self.training, export it after model.eval() for eval_file. If not, give this file there.");
  }

  void refuse_mixed_modes(const torch::nn::Module& root) const {
    const Code& code = routines_.front().code();
    for (std::size_t stack = 0; stack < code.modules.size(); ++stack) {
      if (code.modules[stack] == nullptr || code.modules[stack]->is_training() == root.is_training()) continue;
      fail(component, "{}: '{}' is in another mode than the whole model. Set its mode in Python, before the export",
           name_, excerpt(code.program.places.stacks[stack].back().path));
    }
  }

  /// A model without tensors is wherever its inputs are.
  [[nodiscard]] c10::Device device_for(const std::vector<at::Tensor>& inputs) const {
    if (!tensors_.empty()) return tensors_.front().device();
    return !inputs.empty() && inputs.front().defined() ? inputs.front().device() : c10::Device{c10::kCPU};
  }

  /// The file does not tell `x.float()` from `x.to(weight.dtype)`, so neither can follow the weights.
  void refuse_a_named_type(const Code& code, at::ScalarType type) const {
    const auto is_given_up = [&](at::ScalarType named) {
      const auto has_it = [&](const at::Tensor& tensor) { return tensor.scalar_type() == named; };
      return named != type && at::isFloatingType(named) && std::ranges::any_of(tensors_, has_it);
    };
    for_each_node(code.program.graph, [&](const Node& node) {
      for (const Operand& operand : code.calls[node.number].operands) {
        const auto* named = operand.argument().get_if<ScalarTypeCode>();
        if (named == nullptr || !is_given_up(decoded(*named))) continue;
        fail(component,
             "{}: cannot change to {}, because {} asks for {}. Export it in that dtype, or use mixed precision", name_,
             c10::toString(type), code.describe(node), c10::toString(decoded(*named)));
      }
    });
  }

  std::string name_;
  std::vector<Routine> routines_;  // The one for eval mode is last.
  std::vector<at::Tensor> tensors_;
  std::optional<std::string> sign_of_training_;
  std::optional<std::string> sign_of_evaluation_;
  std::atomic<bool> has_warned_ = false;
};

}  // namespace torchtally::detail::exported
