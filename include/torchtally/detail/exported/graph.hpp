#pragma once

// A graph of torch.export, with its values numbered.

#include <complex>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace torchtally::detail::exported {

inline constexpr std::string_view component = "Exported";

/// A value that is known only while the graph runs.
struct Slot {
  std::size_t index = 0;
};
/// One of the graphs of the node that has this argument.
struct Subgraph {
  std::size_t index = 0;
};
/// These three hold the file's numbers, which are not LibTorch's.
enum class ScalarTypeCode : std::uint8_t {};
enum class LayoutCode : std::uint8_t {};
enum class MemoryFormatCode : std::uint8_t {};
/// Such as "cuda:0".
struct DeviceName {
  std::string text{};
};

struct Argument {
  using List = std::vector<Argument>;

  std::variant<std::monostate, Slot, bool, std::int64_t, double, std::complex<double>, std::string, ScalarTypeCode,
               LayoutCode, MemoryFormatCode, DeviceName, Subgraph, List>
      value{};
  /// In the operator's schema. Empty in a list, and for the positional arguments of control flow.
  std::string name{};

  template <class T>
  [[nodiscard]] const T* get_if() const {
    return std::get_if<T>(&value);
  }
};

enum class SlotKind : std::uint8_t { number, tensor, weight };

struct Graph {
  struct Node {
    /// Such as "torch.ops.aten.add.Tensor".
    std::string target{};
    Argument::List inputs{};
    Argument::List outputs{};
    std::vector<Graph> graphs{};
    bool has_gradients = true;
    /// The nodes of a file are numbered from 0, through all its graphs.
    std::size_t number = 0;
    /// Entries of Places.
    std::size_t stack = 0;
    std::size_t line = 0;
    /// The slots that it is the last to read, and those that it fills for nobody.
    std::vector<std::size_t> last_reads{};
    std::vector<std::size_t> unread_results{};
    /// Above 0 in the first node of a layer that is to be recomputed: the number of its nodes.
    std::size_t layer_length = 0;
  };

  /// An input that was a constant in Python has no slot.
  Argument::List inputs{};
  std::vector<Node> nodes{};
  Argument::List outputs{};
  /// A weight is a parameter, a buffer or a constant tensor of the model.
  std::vector<SlotKind> slots{};
};

using Node = Graph::Node;

/// With the items of each list in its place.
inline Argument::List flattened(const Argument::List& arguments) {
  Argument::List flat;
  for (const Argument& argument : arguments) {
    const auto* list = argument.get_if<Argument::List>();
    const Argument::List items = list != nullptr ? flattened(*list) : Argument::List{argument};
    flat.insert(flat.end(), items.begin(), items.end());
  }
  return flat;
}

template <class Visit>
void for_each_slot(const Argument::List& arguments, const Visit& visit) {
  for (const Argument& argument : arguments) {
    if (const auto* slot = argument.get_if<Slot>()) visit(slot->index);
    if (const auto* list = argument.get_if<Argument::List>()) for_each_slot(*list, visit);
  }
}

inline bool makes_a_tensor(const Graph& graph, const Node& node) {
  bool found = false;
  for_each_slot(node.outputs, [&](std::size_t slot) { found = found || graph.slots[slot] != SlotKind::number; });
  return found;
}

/// Also those of subgraphs.
template <class Visit>
void for_each_node(const Graph& graph, const Visit& visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for (const Graph& inner : node.graphs) for_each_node(inner, visit);
  }
}

/// Calls visit(outer slot, inner slot) for each value that a node passes to a graph of its own. Every kind of control
/// flow passes its last positional arguments.
template <class Visit>
void for_each_passed_slot(const Node& node, const Graph& inner, const Visit& visit) {
  Argument::List given = node.inputs;
  std::erase_if(given, [](const Argument& argument) { return !argument.name.empty(); });
  given = flattened(given);
  auto outer = given.rbegin();
  for (auto input = inner.inputs.rbegin(); input != inner.inputs.rend() && outer != given.rend(); ++input, ++outer) {
    const auto* from = outer->get_if<Slot>();
    const auto* to = input->get_if<Slot>();
    if (from != nullptr && to != nullptr) visit(from->index, to->index);
  }
}

/// Notes in each node the values that are not needed after it.
inline void plan_releases(Graph& graph) {
  std::vector<bool> is_needed(graph.slots.size());
  for_each_slot(graph.outputs, [&](std::size_t slot) { is_needed[slot] = true; });
  for (Node& node : std::views::reverse(graph.nodes)) {
    node.last_reads.clear();
    node.unread_results.clear();
    for_each_slot(node.outputs, [&](std::size_t slot) {
      if (!is_needed[slot]) node.unread_results.push_back(slot);
      is_needed[slot] = false;
    });
    for_each_slot(node.inputs, [&](std::size_t slot) {
      if (!is_needed[slot]) node.last_reads.push_back(slot);
      is_needed[slot] = true;
    });
    for (Graph& inner : node.graphs) plan_releases(inner);
  }
}

}  // namespace torchtally::detail::exported
