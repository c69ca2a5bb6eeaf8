#pragma once

#include <algorithm>
#include <array>
#include <complex>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/detail/exported/fields.hpp"
#include "torchtally/detail/exported/graph.hpp"
#include "torchtally/detail/exported/places.hpp"

namespace torchtally::detail::exported {

/// Reads one graph and those inside it. In the result, every value is made once, and before it is read.
class GraphReader {
 public:
  /// `nodes` counts on through the file.
  GraphReader(Places& places, std::size_t& nodes) : places_(&places), nodes_(&nodes) {}

  Graph read(const Field& field) && {
    for (const Field& input : field["inputs"].items()) graph_.inputs.push_back(argument(input, Use::makes));
    for (const Field& node : field["nodes"].items()) add_node(node);
    for (const Field& output : field["outputs"].items()) graph_.outputs.push_back(argument(output, Use::reads));
    return std::move(graph_);
  }

 private:
  enum class Use : std::uint8_t { makes, reads };

  /// The kinds of list, and the kind of their items.
  static constexpr auto lists = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"as_tensors", "as_tensor"},
      {"as_optional_tensors", "as_optional_tensor"},
      {"as_nested_tensors", "as_tensors"},
      {"as_ints", "as_int"},
      {"as_int_lists", "as_ints"},
      {"as_floats", "as_float"},
      {"as_float_lists", "as_floats"},
      {"as_bools", "as_bool"},
      {"as_strings", "as_string"},
      {"as_sym_ints", "as_sym_int"},
      {"as_sym_floats", "as_sym_float"},
      {"as_sym_bools", "as_sym_bool"},
  });

  void add_node(const Field& field) {
    Node node{.target = field["target"].as<std::string>(), .number = (*nodes_)++};
    node.stack = places_->add_stack(field["metadata/nn_module_stack"].value_or(std::string{}));
    node.line = places_->add_traceback(field["metadata/stack_trace"].value_or(std::string{}));
    for (const Field& input : field["inputs"].items()) {
      const auto [kind, content] = alternative_of(input["arg"]);
      if (kind == "as_graph") {
        node.inputs.push_back({Subgraph{node.graphs.size()}});
        node.graphs.push_back(GraphReader{*places_, *nodes_}.read(content["graph"]));
      } else {
        node.inputs.push_back(argument(kind, content, Use::reads));
      }
      node.inputs.back().name = input["name"].as<std::string>();
    }
    for (const Field& output : field["outputs"].items()) node.outputs.push_back(argument(output, Use::makes));
    restore_what_decomposing_lost(node, field["metadata/torch_fn"].value_or(std::string{}));
    graph_.nodes.push_back(std::move(node));
  }

  /// run_decompositions() is meant for inference, and drops detach() and no_grad(). `origin` still names them.
  static void restore_what_decomposing_lost(Node& node, std::string_view origin) {
    const bool was_a_detach =
        origin.ends_with(".detach") || origin.ends_with(".detach_") || origin.ends_with(".detach.default");
    if (was_a_detach && node.target == "torch.ops.aten.alias.default") node.target = "torch.ops.aten.detach.default";
    node.has_gradients = !node.graphs.empty() || !origin.starts_with("wrap_with_set_grad_enabled");
  }

  Argument argument(const Field& field, Use use) {
    const auto [kind, content] = alternative_of(field);
    return argument(kind, content, use);
  }

  Argument argument(std::string_view kind, const Field& field, Use use) {
    if (kind == "as_tensor") return {slot(field["name"], SlotKind::tensor, use)};
    if (kind == "as_name") return {slot(field, SlotKind::number, use)};
    if (kind == "as_sym_int" || kind == "as_sym_float" || kind == "as_sym_bool" || kind == "as_optional_tensor") {
      return argument(field, use);
    }
    for (const auto& [list_kind, item_kind] : lists) {
      if (kind != list_kind) continue;
      Argument::List items;
      for (const Field& item : field.items()) items.push_back(argument(item_kind, item, use));
      return {std::move(items)};
    }
    return constant(kind, field);
  }

  static Argument constant(std::string_view kind, const Field& field) {
    if (kind == "as_bool") return {integer_in(field) != 0};
    if (kind == "as_int") return {integer_in(field)};
    if (kind == "as_float") return {real_in(field)};
    if (kind == "as_complex") return {std::complex{real_in(field["real"]), real_in(field["imag"])}};
    if (kind == "as_string" || kind == "as_operator") return {field.as<std::string>()};
    if (kind == "as_scalar_type") return {code_in<ScalarTypeCode>(field)};
    if (kind == "as_layout") return {code_in<LayoutCode>(field)};
    if (kind == "as_memory_format") return {code_in<MemoryFormatCode>(field)};
    if (kind == "as_device") return {device_in(field)};
    // What takes one of the last two is refused later, under a name that says more.
    field.require(kind == "as_none" || kind == "as_custom_obj" || kind == "as_string_to_argument",
                  "a kind of argument that this version of torchtally knows");
    return {};
  }

  Slot slot(const Field& field, SlotKind kind, Use use) {
    const auto name = field.as<std::string>();
    if (use == Use::reads) {
      const auto found = slots_.find(name);
      field.require(found != slots_.end(), "the name of an earlier value");
      return found->second;
    }
    const Slot made{graph_.slots.size()};
    graph_.slots.push_back(kind);
    slots_.insert_or_assign(name, made);
    return made;
  }

  Places* places_;
  std::size_t* nodes_;
  Graph graph_;
  std::map<std::string, Slot> slots_;
};

}  // namespace torchtally::detail::exported
