#pragma once

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/exported/hook_sites.hpp"
#include "torchtally/detail/exported/layers.hpp"
#include "torchtally/torch/detail/exported/interpreter.hpp"

namespace torchtally::detail::exported {

/// One file's graph with its weights: what a call of the model runs.
class Routine {
 public:
  using Hook = std::function<at::Tensor(const at::Tensor&, const at::Tensor&)>;

  /// `weights` has one for each of the program's.
  Routine(Code code, std::vector<at::Tensor> weights)
      : code_(std::make_shared<Code>(std::move(code))), weights_(std::move(weights)) {
    for (const Input& input : code_->program.rules.inputs)
      types_.push_back(input.type ? decoded(*input.type) : at::kLong);
  }

  [[nodiscard]] const Code& code() const { return *code_; }

  [[nodiscard]] std::vector<at::Tensor> run(const std::vector<at::Tensor>& inputs, const torch::nn::Module& model,
                                            c10::Device device) const {
    check(inputs, device);
    const Program& program = code_->program;
    const Values given = graph_inputs(inputs);
    Values passed = given;
    // The backward pass may need the values from before the update.
    for (const Update& update : program.updates) {
      const at::Tensor& tensor = given[update.input].toTensor();
      if (!tensor.requires_grad()) passed[update.input] = tensor.clone();
    }
    const VmapGuard leaves_vmaps;
    const Values outputs = Interpreter{code_, model, device}.run(program.graph, std::move(passed));
    for (const Update& update : program.updates) {
      const c10::NoGradGuard no_grad;
      given[update.input].toTensor().copy_(outputs[update.output].toTensor());
    }
    std::vector<at::Tensor> results;
    results.reserve(program.results.size());
    for (const std::size_t output : program.results) results.push_back(as_tensor(outputs[output]));
    return results;
  }

  /// Gives the number of layers.
  std::size_t recompute_layers() {
    recomputes_layers_ = true;
    return LayerFinder::mark(code_->program.graph, code_->program.places);
  }

  [[nodiscard]] std::vector<HookSite> hook_sites(const std::string& module) {
    return HookSiteFinder{code_->program, module}.find();
  }

  /// A hook is one more node, which puts its result in the place of the module's.
  void add_hook(const std::vector<HookSite>& sites, const std::shared_ptr<const torch::nn::Module>& module,
                const Hook& hook) {
    const std::size_t no_line = code_->program.places.add_traceback("");
    for (const HookSite& site : sites) {
      const auto last = site.graph->nodes.begin() + static_cast<std::ptrdiff_t>(site.last_node);
      const Node node{.target = "a forward hook",
                      .inputs = {{site.input}, {site.output}},
                      .outputs = {{site.output}},
                      .number = code_->calls.size(),
                      .stack = code_->modules.size(),
                      .line = no_line};
      code_->program.places.stacks.push_back(site.stack);
      code_->modules.push_back(module);
      code_->calls.push_back({.operands = {Operand{node.inputs[0]}, Operand{node.inputs[1]}},
                              .run = [hook](Values& stack, const Surroundings& /*around*/) {
                                stack = {hook(stack[0].toTensor(), stack[1].toTensor())};
                              }});
      site.graph->nodes.insert(last + 1, node);
    }
    plan_releases(code_->program.graph);
    if (recomputes_layers_) recompute_layers();
  }

  void expect_floats_as(at::ScalarType type) {
    std::ranges::replace_if(types_, [](at::ScalarType each) { return at::isFloatingType(each); }, type);
  }

 private:
  static at::Tensor as_tensor(const c10::IValue& value) {
    if (value.isTensor()) return value.toTensor();
    return value.isScalar() ? c10::scalar_to_tensor(value.toScalar()) : at::Tensor{};
  }

  [[nodiscard]] Values graph_inputs(const std::vector<at::Tensor>& inputs) const {
    const Program& program = code_->program;
    Values values(program.graph.inputs.size());
    for (std::size_t i = 0; i < weights_.size(); ++i) values[program.weights[i].position] = weights_[i];
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Input& input = program.rules.inputs[i];
      values[input.position] = input.type ? c10::IValue{inputs[i]} : c10::IValue{inputs[i].item<std::int64_t>()};
    }
    return values;
  }

  void check(const std::vector<at::Tensor>& inputs, c10::Device device) const {
    const InputRules& rules = code_->program.rules;
    check_input_count(rules, inputs.size());
    std::vector<std::int64_t> numbers(inputs.size());
    std::vector<Shape> shapes;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      check_kind(rules.inputs[i], types_[i], inputs[i], device);
      if (rules.inputs[i].type) {
        shapes.emplace_back(inputs[i].sizes().data(), inputs[i].sizes().size());
      } else {
        numbers[i] = inputs[i].item<std::int64_t>();
        shapes.emplace_back(&numbers[i], 1);
      }
    }
    ShapeCheck{rules, shapes}.run();
  }

  void check_kind(const Input& input, at::ScalarType type, const at::Tensor& given, c10::Device device) const {
    const auto refuse = [&](const std::string& expected, const std::string& got) {
      fail(component, "input '{}': expected {}, got {}", excerpt(input.name), expected, got);
    };
    if (!given.defined()) refuse("a tensor", "an undefined one");
    const bool may_be_cast = at::isFloatingType(type) && given.is_floating_point() &&
                             at::autocast::is_autocast_available(device.type()) &&
                             at::autocast::is_autocast_enabled(device.type());
    if (given.scalar_type() != type && !may_be_cast) {
      refuse(fmt::format("dtype {}", c10::toString(type)), c10::toString(given.scalar_type()));
    }
    if (!input.type && given.numel() != 1) refuse("one number", std::to_string(given.numel()));
    const bool follows_the_model = type_of(input.device) == code_->program.home && given.dim() > 0;
    if (follows_the_model && given.device() != device) refuse("it on " + device.str(), given.device().str());
  }

  std::shared_ptr<Code> code_;  // A layer that is still to be recomputed shares it.
  std::vector<at::Tensor> weights_;
  std::vector<at::ScalarType> types_;  // Of the inputs.
  bool recomputes_layers_ = false;
};

}  // namespace torchtally::detail::exported
