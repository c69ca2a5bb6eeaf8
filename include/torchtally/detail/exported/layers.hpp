#pragma once

// Finds the calls of a model's repeated layers in its graph, for ExportedOptions::recompute_layers.

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/detail/exported/graph.hpp"
#include "torchtally/detail/exported/places.hpp"

namespace torchtally::detail::exported {

/// Sets Node::layer_length throughout a graph.
class LayerFinder {
 public:
  /// Gives the number of layers.
  static std::size_t mark(Graph& graph, const Places& places) {
    LayerFinder finder{graph};
    for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
      Node& node = graph.nodes[index];
      node.layer_length = 0;
      // Export moves the arithmetic on sizes about, so that neither begins nor ends a layer.
      if (!makes_a_tensor(graph, node)) continue;
      const ModuleCall* layer = layer_in(places.stacks[node.stack]);
      if (layer == nullptr || layer->key != finder.key_) finder.end_layer();
      if (layer == nullptr) {
        for (Graph& inner : node.graphs) finder.count_ += mark(inner, places);
      } else if (finder.changes_an_input(node)) {
        finder.end_layer();
      } else {
        finder.add(index, layer->key);
      }
    }
    finder.end_layer();
    return finder.count_;
  }

 private:
  explicit LayerFinder(Graph& graph) : graph_(&graph) {}

  /// The outermost call of a module that has a number for its name, as those in a ModuleList or a Sequential do.
  static const ModuleCall* layer_in(const std::vector<ModuleCall>& stack) {
    const auto found = std::ranges::find_if(stack, [](const ModuleCall& call) {
      const std::string_view name = pieces_of(call.path, '.').back();
      return !name.empty() && name.find_first_not_of("0123456789") == std::string_view::npos;
    });
    return found != stack.end() ? &*found : nullptr;
  }

  /// Such as "torch.ops.aten.relu_.default" at the start of a layer. That could not run twice.
  [[nodiscard]] bool changes_an_input(const Node& node) const {
    const std::vector<std::string_view> parts = pieces_of(node.target, '.');
    if (parts.size() < 2 || !parts[parts.size() - 2].ends_with('_') || node.inputs.empty()) return false;
    const auto* first = node.inputs.front().get_if<Slot>();
    return first != nullptr && graph_->slots[first->index] == SlotKind::tensor && !made_.contains(first->index);
  }

  void add(std::size_t index, const std::string& key) {
    key_ = key;
    nodes_.push_back(index);
    for_each_slot(graph_->nodes[index].outputs, [&](std::size_t slot) { made_.insert(slot); });
  }

  /// A single operator keeps its input in any case.
  void end_layer() {
    if (nodes_.size() > 1) {
      graph_->nodes[nodes_.front()].layer_length = nodes_.back() + 1 - nodes_.front();
      ++count_;
    }
    nodes_.clear();
    made_.clear();
  }

  Graph* graph_;
  std::string key_;
  std::vector<std::size_t> nodes_;
  std::set<std::size_t> made_;
  std::size_t count_ = 0;
};

}  // namespace torchtally::detail::exported
