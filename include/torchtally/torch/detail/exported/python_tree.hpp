#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/exported/program_reader.hpp"
#include "torchtally/torch/detail/face/python_module.hpp"

namespace torchtally::detail {

/// Rebuilds Python's modules below a root, so that dotted names come out as they were.
class PythonTree {
 public:
  explicit PythonTree(PythonModule& root) : root_(&root) {}

  void add_modules(const exported::Program& program) {
    for (const auto& stack : program.places.stacks) {
      for (const exported::ModuleCall& call : stack) types_.try_emplace(call.path, call.type);
    }
    for (const std::string& path : program.modules) module_at(path);
  }

  /// `is_tied` says that it is registered under an earlier name.
  void add_weight(const exported::Weight& weight, const at::Tensor& tensor, bool is_tied) {
    const auto [path, name] = split(weight.name);
    PythonModule& owner = module_at(path);
    if (weight.role == exported::Role::unsaved_buffer) owner.unsaved_.insert(name);
    if (is_tied) {
      owner.tied_.push_back({name, tensor});
    } else if (weight.role == exported::Role::parameter) {
      owner.register_parameter(name, tensor, tensor.requires_grad());
    } else {
      owner.register_buffer(name, tensor);
    }
  }

  /// The innermost module of a stack that the tree has. Null stands for the root, which may be copied or moved.
  [[nodiscard]] std::shared_ptr<const torch::nn::Module> innermost(
      const std::vector<exported::ModuleCall>& stack) const {
    for (const exported::ModuleCall& call : std::views::reverse(stack)) {
      if (const auto found = modules_.find(call.path); found != modules_.end()) return found->second;
    }
    return nullptr;
  }

 private:
  static constexpr std::ptrdiff_t deepest = 100;

  static std::pair<std::string, std::string> split(const std::string& path) {
    const std::size_t dot = path.rfind('.');
    return {dot == std::string::npos ? "" : path.substr(0, dot), path.substr(dot + 1)};
  }

  PythonModule& module_at(const std::string& path) {
    if (path.empty()) return *root_;
    if (const auto found = modules_.find(path); found != modules_.end()) return *found->second;
    if (std::ranges::count(path, '.') >= deepest) {
      throw exported::Unsupported{fmt::format("its modules nest deeper than the limit of {} levels", deepest)};
    }
    const auto [parent, name] = split(path);
    const auto type = types_.find(path);
    const auto module = std::make_shared<PythonModule>(type != types_.end() ? type->second : "Module");
    module_at(parent).register_module(name, module);
    modules_.emplace(path, module);
    return *module;
  }

  PythonModule* root_;
  std::map<std::string, std::string> types_;
  std::map<std::string, std::shared_ptr<PythonModule>> modules_;
};

}  // namespace torchtally::detail
