#pragma once

#include <ATen/core/Tensor.h>
#include <fmt/format.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/profile/model_tree.hpp"
#include "torchtally/torch/detail/face/model.hpp"
#include "torchtally/torch/detail/face/python_module.hpp"

namespace torchtally::detail::profile {

/// Null for a tensor without one, such as a sparse one.
inline const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.defined() && tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

/// `given`, or else the module that is attached to the run, as the Trainer's is.
inline std::optional<ModelHandle> model_of(const std::optional<ModelHandle>& given, const Context& ctx) {
  if (given) return given;
  if (const auto* module = ctx.find<const torch::nn::Module>()) return handle_of(*module);
  if (const auto* script = ctx.find<const torch::jit::Module>()) return handle_of(*script);
  return std::nullopt;
}

/// A model as it is at one moment: its modules, and where in memory their weights are. It holds no tensor.
class ModelMap {
 public:
  ModelMap() = default;
  explicit ModelMap(const ModelHandle& model) : is_a_script_(model.is_a_script()) {
    model.visit([this](const auto& module) { add(module, "", none); });
  }

  /// Empty if model_of() finds none.
  static ModelMap of(const std::optional<ModelHandle>& given, const Context& ctx) {
    const std::optional<ModelHandle> model = model_of(given, ctx);
    return model ? ModelMap{*model} : ModelMap{};
  }

  [[nodiscard]] const ModelTree& tree() const { return tree_; }
  [[nodiscard]] bool is_a_script() const { return is_a_script_; }

  /// `none` unless it is a module from Python in this model.
  [[nodiscard]] int index_of(const torch::nn::Module* module) const {
    const auto found = from_python_.find(module);
    return found != from_python_.end() ? found->second : none;
  }

  /// Takes in an Exported that is no part of the model, such as a teacher. It is named after its class, in brackets.
  /// Where there is no model, it becomes the model.
  void adopt(const torch::nn::Module& exported) {
    if (from_python_.contains(&exported)) return;
    if (tree_.modules.empty()) {
      add(exported, "", none);
      return;
    }
    const std::string type = class_of(exported.name(), ':');
    std::string path = fmt::format("({})", type);
    for (int number = 2; std::ranges::count(tree_.modules, path, &ModelTree::Module::path) > 0; ++number) {
      path = fmt::format("({} {})", type, number);
    }
    add(exported, path, ModelTree::root);
    row(tree_.modules, ModelTree::root).end = size_of(tree_.modules);
  }

  /// The weight that the tensor is, or is a view of; or `none`. Weights may lie side by side in one storage.
  [[nodiscard]] int weight_of(const at::Tensor& tensor) const {
    const c10::StorageImpl* storage = storage_of(tensor);
    auto after = weights_.upper_bound({storage, storage != nullptr ? offset_of(tensor) : 0});
    if (storage == nullptr || after == weights_.begin()) return none;
    --after;
    return after->first.first == storage ? after->second : none;
  }

 private:
  static std::int64_t offset_of(const at::Tensor& tensor) {
    return tensor.is_nested() ? 0 : tensor.storage_offset() * tensor.element_size();
  }

  /// "Linear" for "torch::nn::LinearImpl", and "Block" for "(anonymous namespace)::Block<float>".
  static std::string class_of(std::string_view name, char separator) {
    name = name.substr(0, name.find('<'));
    name.remove_prefix(name.rfind(separator) + 1);
    if (name.size() > 4 && name.ends_with("Impl")) name.remove_suffix(4);
    return std::string{name};
  }

  static std::string joined(const std::string& path, const std::string& name) {
    return path.empty() ? name : path + '.' + name;
  }

  void add(const torch::nn::Module& module, const std::string& path, int parent) {
    const int index = size_of(tree_.modules);
    const std::string& name = module.name();
    tree_.modules.push_back(
        {.path = path, .type = class_of(name, ':'), .parent = parent, .is_stock = name.starts_with("torch::nn::")});
    for (const at::Tensor& parameter : module.parameters(/*recurse=*/false)) add_weight(parameter, index);
    for (const at::Tensor& buffer : module.buffers(/*recurse=*/false)) add_weight(buffer, index);
    if (const auto* from_python = dynamic_cast<const PythonModule*>(&module)) {
      row(tree_.modules, index).is_from_python = true;
      from_python_.emplace(&module, index);
      for (const auto& tied : StateDict::tied(*from_python)) add_weight(tied.tensor, index);
    }
    for (const auto& child : module.named_children()) add(*child.value(), joined(path, child.key()), index);
    row(tree_.modules, index).end = size_of(tree_.modules);
  }

  void add(const torch::jit::Module& module, const std::string& path, int parent) {
    const int index = size_of(tree_.modules);
    const std::string name = module.type()->name().value_or(c10::QualifiedName{"Module"}).qualifiedName();
    tree_.modules.push_back({.path = path,
                             .type = class_of(name, '.'),
                             .parent = parent,
                             .is_stock = name.starts_with("__torch__.torch.nn.")});
    for (const at::Tensor& parameter : module.parameters(/*recurse=*/false)) add_weight(parameter, index);
    for (const at::Tensor& buffer : module.buffers(/*recurse=*/false)) add_weight(buffer, index);
    for (const auto& child : module.named_children()) add(child.value, joined(path, child.name), index);
    row(tree_.modules, index).end = size_of(tree_.modules);
  }

  void add_weight(const at::Tensor& tensor, int owner) {
    if (storage_of(tensor) == nullptr) return;
    const auto [found, is_new] = weights_.try_emplace({storage_of(tensor), offset_of(tensor)}, size_of(tree_.weights));
    if (is_new) tree_.weights.push_back({.is_trained = tensor.requires_grad()});
    std::vector<int>& owners = row(tree_.weights, found->second).owners;
    if (std::ranges::count(owners, owner) == 0) owners.push_back(owner);
    row(tree_.modules, owner).has_own_weights = true;
  }

  bool is_a_script_ = false;
  ModelTree tree_;
  std::unordered_map<const torch::nn::Module*, int> from_python_;
  std::map<std::pair<const c10::StorageImpl*, std::int64_t>, int> weights_;  // By storage and first byte.
};

}  // namespace torchtally::detail::profile
