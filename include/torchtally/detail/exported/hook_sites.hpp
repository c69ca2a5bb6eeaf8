#pragma once

// A graph has no calls of modules, only nodes that say which call they were part of. This finds the calls again.

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "torchtally/detail/exported/program.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/json_text.hpp"

namespace torchtally::detail::exported {

/// The end of one call of a module.
struct HookSite {
  Graph* graph = nullptr;
  std::size_t last_node = 0;
  Slot input{};
  Slot output{};
  /// The calls that are under way there, with this one last.
  std::vector<ModuleCall> stack{};
};

class HookSiteFinder {
 public:
  HookSiteFinder(Program& program, std::string module) : program_(&program), module_(std::move(module)) {}

  /// Last to first, so that adding a node at one leaves the rest as they are. Throws an InputError for a call that
  /// does not take one tensor and give one.
  std::vector<HookSite> find() && {
    refuse_unseen_calls();
    search(program_->graph);
    std::ranges::reverse(sites_);
    return std::move(sites_);
  }

 private:
  [[nodiscard]] const ModuleCall* call_of(const Node& node) const {
    const std::vector<ModuleCall>& calls = program_->places.stacks[node.stack];
    const auto found = std::ranges::find(calls, module_, &ModuleCall::path);
    return found != calls.end() ? &*found : nullptr;
  }

  /// The nodes inside torch.cond and its kin do not say their module, so only its weights show that it runs there.
  void refuse_unseen_calls() const {
    std::set<std::size_t> weights;
    for (const Weight& weight : program_->weights) {
      const Slot slot = std::get<Slot>(program_->graph.inputs[weight.position].value);
      if (weight.name.starts_with(module_ + '.')) weights.insert(slot.index);
    }
    for (const Node& node : program_->graph.nodes) {
      if (node.graphs.empty() || node.target.find(".wrap_with_") != std::string::npos || call_of(node)) continue;
      for_each_slot(node.inputs, [&](std::size_t slot) {
        if (weights.contains(slot))
          fail(component, "no hook can reach '{}' in {}", excerpt(module_), excerpt(node.target));
      });
    }
  }

  /// Export moves the arithmetic on sizes about, so that neither begins nor ends a call.
  void search(Graph& graph) {
    std::vector<std::size_t> nodes;
    std::string key;
    for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
      if (!makes_a_tensor(graph, graph.nodes[index])) continue;
      const ModuleCall* call = call_of(graph.nodes[index]);
      if (!nodes.empty() && (call == nullptr || call->key != key)) add_site(graph, std::exchange(nodes, {}));
      if (call != nullptr) {
        key = call->key;
        nodes.push_back(index);
      } else {
        for (Graph& inner : graph.nodes[index].graphs) search(inner);
      }
    }
    if (!nodes.empty()) add_site(graph, nodes);
  }

  void add_site(Graph& graph, const std::vector<std::size_t>& nodes) {
    std::set<std::size_t> made;
    std::set<std::size_t> inputs;
    for (const std::size_t index : nodes) {
      for_each_slot(graph.nodes[index].inputs, [&](std::size_t slot) {
        if (graph.slots[slot] == SlotKind::tensor && !made.contains(slot)) inputs.insert(slot);
      });
      for_each_slot(graph.nodes[index].outputs, [&](std::size_t slot) { made.insert(slot); });
    }
    std::set<std::size_t> outputs;
    const auto note_use = [&](std::size_t slot) {
      if (graph.slots[slot] == SlotKind::tensor && made.contains(slot)) outputs.insert(slot);
    };
    for (std::size_t later = nodes.back() + 1; later < graph.nodes.size(); ++later) {
      if (makes_a_tensor(graph, graph.nodes[later])) for_each_slot(graph.nodes[later].inputs, note_use);
    }
    for_each_slot(graph.outputs, note_use);
    if (outputs.empty()) for_each_slot(graph.nodes[nodes.back()].outputs, note_use);
    if (inputs.size() != 1 || outputs.size() != 1) {
      fail(component, "a hook needs a module that takes one tensor and gives one, but '{}' takes {} and gives {}",
           excerpt(module_), inputs.size(), outputs.size());
    }
    const Node& last = graph.nodes[nodes.back()];
    const ModuleCall* outermost = program_->places.stacks[last.stack].data();
    const std::vector<ModuleCall> stack(outermost, call_of(last) + 1);
    sites_.push_back({&graph, nodes.back(), Slot{*inputs.begin()}, Slot{*outputs.begin()}, stack});
  }

  Program* program_;
  std::string module_;
  std::vector<HookSite> sites_;
};

}  // namespace torchtally::detail::exported
