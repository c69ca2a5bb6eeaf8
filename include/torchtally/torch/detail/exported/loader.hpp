#pragma once

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <exception>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/torch/allocation_failure.hpp"
#include "torchtally/torch/detail/exported/archive.hpp"
#include "torchtally/torch/detail/exported/python_tree.hpp"
#include "torchtally/torch/detail/exported/routine.hpp"

namespace torchtally::detail::exported {

/// Reads the files of one model. The first gives it its modules and weights, and a later one shares them.
class Loader {
 public:
  /// Every tensor that goes where the model goes, once each, parameters first.
  std::vector<at::Tensor> tensors;

  explicit Loader(PythonModule& root) : tree_(root) {}

  /// Its errors name the file.
  Routine load(const std::filesystem::path& file) try { return read(file); } catch (const Unsupported& error) {
    fail(component, "{}: {}", printable(file.string()), error.what());
  } catch (const DamagedField& error) {
    fail(component, "{}: the file is damaged: {}", printable(file.string()), error.what());
  } catch (const c10::Error& error) {
    if (allocation_failure(std::current_exception())) throw;
    fail(component, "{}: the file is damaged: {}", printable(file.string()), excerpt(error.msg()));
  }

 private:
  Routine read(const std::filesystem::path& file) {
    Archive archive{file};
    Code code{.program = archive.take_program()};
    code.calls = Resolver::calls_of(code.program);
    if (is_first_) tree_.add_modules(code.program);
    std::vector<at::Tensor> weights;
    for (const Weight& weight : code.program.weights) {
      if (weight.role == Role::constant) {
        weights.push_back(constant(archive, weight, code.program.home));
      } else {
        weights.push_back(is_first_ ? own(archive, weight) : shared(archive, weight));
      }
    }
    refuse_changed_parameters(code.program, weights);
    for (const Weight& weight : archive.state()) {
      if (is_first_ && !by_name_.contains(weight.name)) own(archive, weight);
    }
    for (const auto& stack : code.program.places.stacks) code.modules.push_back(tree_.innermost(stack));
    for (const std::string& doubt : code.program.doubts)
      TORCH_WARN("[Exported] ", printable(file.string()), " ", doubt);
    is_first_ = false;
    return {std::move(code), std::move(weights)};
  }

  /// A decomposed graph computes with the changed copy, through which the parameter gets a wrong gradient or none.
  static void refuse_changed_parameters(const Program& program, const std::vector<at::Tensor>& weights) {
    for (std::size_t i = 0; i < weights.size(); ++i) {
      if (!weights[i].requires_grad()) continue;
      if (std::ranges::count(program.updates, program.weights[i].position, &Update::input) == 0) continue;
      throw Unsupported{fmt::format("it changes the trained parameter '{}'; export it without run_decompositions()",
                                    excerpt(program.weights[i].name))};
    }
  }

  at::Tensor constant(Archive& archive, const Weight& weight, const std::string& home) {
    at::Tensor tensor = archive.tensor(weight.name);
    if (archive.stored(weight.name).device_type == home) tensors.push_back(tensor);
    return tensor;
  }

  at::Tensor own(Archive& archive, const Weight& weight) {
    const StoredTensor& stored = archive.stored(weight.name);
    const bool is_a_parameter = weight.role == Role::parameter;
    at::Tensor& tensor = by_place_[stored];
    const bool is_tied = tensor.defined() && stored.reach > 0;
    if (!is_tied) {
      tensor = archive.tensor(weight.name).requires_grad_(is_a_parameter && stored.requires_grad);
      tensors.push_back(tensor);
    }
    tree_.add_weight(weight, tensor, is_tied);
    by_name_[weight.name] = tensor;
    return tensor;
  }

  [[nodiscard]] at::Tensor shared(const Archive& archive, const Weight& weight) const {
    const StoredTensor& stored = archive.stored(weight.name);
    const auto found = by_name_.find(weight.name);
    if (found != by_name_.end() && found->second.sizes() == stored.sizes &&
        found->second.scalar_type() == decoded(stored.type)) {
      return found->second;
    }
    throw Unsupported{fmt::format("it is of another model: the first file has no '{}' of shape {} and dtype {}",
                                  excerpt(weight.name), stored.sizes, c10::toString(decoded(stored.type)))};
  }

  PythonTree tree_;
  bool is_first_ = true;
  std::map<StoredTensor, at::Tensor> by_place_;
  std::map<std::string, at::Tensor> by_name_;
};

}  // namespace torchtally::detail::exported
