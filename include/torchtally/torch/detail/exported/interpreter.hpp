#pragma once

#include <ATen/core/ivalue.h>
#include <c10/core/GradMode.h>
#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/exported/program.hpp"
#include "torchtally/torch/detail/exported/resolver.hpp"
#include "torchtally/torch/detail/face/python_module.hpp"
#include "torchtally/torch/recompute.hpp"

namespace torchtally::detail::exported {

/// A program, with all that was looked up for it.
struct Code {
  Program program{};
  /// By the number of a node.
  std::vector<Call> calls{};
  /// By the number of a module stack. Null stands for the model itself.
  std::vector<std::shared_ptr<const torch::nn::Module>> modules{};

  /// Such as "aten.dropout.default in 'blocks.0.drop' (model.py:12: x = self.drop(x))".
  [[nodiscard]] std::string describe(const Node& node) const {
    std::string text = node.target.substr(node.target.starts_with("torch.ops.") ? 10 : 0);
    const std::vector<ModuleCall>& stack = program.places.stacks[node.stack];
    const std::string& line = program.places.lines[node.line];
    if (!stack.empty() && !stack.back().path.empty()) text += fmt::format(" in '{}'", stack.back().path);
    if (!line.empty()) text += fmt::format(" ({})", line);
    return printable(text.substr(0, 400));
  }
};

/// Runs graphs for one call of a model. Autograd records the operators as it would Python's.
class Interpreter {
 public:
  Interpreter(std::shared_ptr<const Code> code, const torch::nn::Module& model, c10::Device device)
      : code_(std::move(code)), model_(&model), move_{code_->program.home, device} {}

  [[nodiscard]] Values run(const Graph& graph, Values inputs) const {
    if (inputs.size() != graph.inputs.size()) {
      fail(component, "the file is damaged: a graph takes {} values, and gets {}", graph.inputs.size(), inputs.size());
    }
    Values slots(graph.slots.size());
    store(graph.inputs, inputs, slots);
    Values stack = std::move(inputs);
    for (std::span<const Node> rest = graph.nodes; !rest.empty();) {
      const std::size_t layer_length = c10::GradMode::is_enabled() ? rest.front().layer_length : 0;
      if (layer_length > 0) {
        run_layer(graph, graph.nodes.size() - rest.size(), slots);
      } else {
        step(rest.front(), slots, stack);
      }
      rest = rest.subspan(std::max<std::size_t>(layer_length, 1));
    }
    Values outputs;
    for (const Argument& output : graph.outputs)
      outputs.push_back(value_of(output, *c10::AnyType::get(), slots, move_));
    return outputs;
  }

 private:
  static std::span<const Node> layer_at(const Graph& graph, std::size_t first) {
    return std::span{graph.nodes}.subspan(first, graph.nodes[first].layer_length);
  }

  /// The layer works on slots of its own. The activations that it reads are its inputs, and it captures the rest.
  void run_layer(const Graph& graph, std::size_t first, Values& slots) const {
    std::set<std::size_t> made;
    std::map<std::size_t, c10::IValue> captured;
    std::vector<std::size_t> input_slots;
    std::vector<at::Tensor> inputs;
    for (const Node& node : layer_at(graph, first)) {
      for_each_slot(node.inputs, [&](std::size_t slot) {
        if (made.contains(slot) || std::ranges::count(input_slots, slot) > 0) return;
        if (graph.slots[slot] == SlotKind::tensor && slots[slot].isTensor()) {
          input_slots.push_back(slot);
          inputs.push_back(slots[slot].toTensor());
        } else {
          captured.try_emplace(slot, slots[slot]);
        }
      });
      for_each_slot(node.outputs, [&](std::size_t slot) { made.insert(slot); });
    }
    const auto layer = [*this, &graph, first, captured, input_slots](const std::vector<at::Tensor>& tensors) {
      Values own(graph.slots.size());
      for (const auto& [slot, value] : captured) own[slot] = value;
      for (std::size_t index = 0; index < tensors.size(); ++index) own[input_slots[index]] = tensors[index];
      Values stack;
      for (const Node& node : layer_at(graph, first)) step(node, own, stack);
      return own;
    };
    Values after = recompute(layer, inputs);
    for (const Node& node : layer_at(graph, first)) {
      for (const std::size_t slot : node.last_reads) slots[slot] = {};
    }
    for (const std::size_t slot : made) slots[slot] = std::move(after[slot]);
  }

  void step(const Node& node, Values& slots, Values& stack) const {
    const Call& call = code_->calls[node.number];
    stack.clear();
    for (const Operand& operand : call.operands) stack.push_back(operand.value(slots, move_));
    for (const std::size_t slot : node.last_reads) slots[slot] = {};
    if (!call.run) return;
    invoke(node, call, stack);
    // Control flow gives its results one by one, where the file may have them as one list.
    const bool is_one_list = !node.graphs.empty() && node.outputs.size() == 1;
    const auto* list = is_one_list ? node.outputs[0].get_if<Argument::List>() : nullptr;
    store(list != nullptr ? *list : node.outputs, stack, slots);
    for (const std::size_t slot : node.unread_results) slots[slot] = {};
  }

  void invoke(const Node& node, const Call& call, Values& stack) const {
    const torch::nn::Module* module = code_->modules[node.stack].get();
    const std::string& line = code_->program.places.lines[node.line];
    PythonPlace& place = PythonPlace::of_this_thread();
    const auto restore = c10::make_scope_exit([&place, outer = place] { place = outer; });
    // The nodes inside torch.cond and its kin say nothing, and so keep the place of the node around them.
    if (!code_->program.places.stacks[node.stack].empty() || place.model != model_) {
      place = {.module = module != nullptr ? module : model_, .line = line.empty() ? nullptr : &line, .model = model_};
    }
    const auto run_inner = [&](std::size_t graph, Values inputs) { return run(node.graphs[graph], std::move(inputs)); };
    const c10::AutoGradMode mode{c10::GradMode::is_enabled() && node.has_gradients};
    try {
      call.run(stack, {run_inner, move_});
    } catch (c10::Error& error) {
      if (node.graphs.empty()) error.add_context("while running " + code_->describe(node));
      throw;
    }
  }

  static void store(const Argument::List& places, Values& values, Values& slots) {
    for (std::size_t i = 0; i < places.size(); ++i) {
      const auto* slot = places[i].get_if<Slot>();
      const auto* list = places[i].get_if<Argument::List>();
      if (slot == nullptr && list == nullptr) continue;
      if (i >= values.size())
        fail(component, "expected {} results of an operator, got {}", places.size(), values.size());
      if (slot != nullptr) slots[slot->index] = std::move(values[i]);
      if (list != nullptr) store_items(*list, values[i], slots);
    }
  }

  static void store_items(const Argument::List& places, const c10::IValue& list, Values& slots) {
    Values items = list.toListRef().vec();
    if (items.size() != places.size()) {
      fail(component, "the graph was exported with a tensor split into {} parts, and these inputs give {}",
           places.size(), items.size());
    }
    store(places, items, slots);
  }

  std::shared_ptr<const Code> code_;
  const torch::nn::Module* model_;
  Move move_;
};

}  // namespace torchtally::detail::exported
