#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/detail/exported/fields.hpp"
#include "torchtally/detail/exported/graph_reader.hpp"
#include "torchtally/detail/exported/program.hpp"

namespace torchtally::detail::exported {

/// A file that is whole, but that cannot be run. Whoever catches it adds the file's name.
class Unsupported : public InputError {
 public:
  using InputError::InputError;
};

/// That of torch 2.14.
inline constexpr std::pair<std::int64_t, std::int64_t> newest_schema{8, 20};

inline void check_schema_version(const Field& file) {
  const std::pair version{file["schema_version/major"].as<std::int64_t>(),
                          file["schema_version/minor"].as<std::int64_t>()};
  if (version.first == newest_schema.first && version <= newest_schema) return;
  throw Unsupported{fmt::format(
      "its schema version {}.{} (torch {}) is {} than {}.{}, which this version of torchtally reads; export it with "
      "torch 2.11 to 2.14",
      version.first, version.second, excerpt(file["torch_version"].value_or(std::string{"unknown"})),
      version > newest_schema ? "newer" : "older", newest_schema.first, newest_schema.second)};
}

/// Throws a DamagedField or an Unsupported.
class ProgramReader {
 public:
  static Program read(const nlohmann::json& json) {
    const Field file{json};
    check_schema_version(file);
    ProgramReader reader{file};
    Program& program = reader.program_;
    program.graph = GraphReader{program.places, program.nodes}.read(reader.graph_);
    reader.read_inputs(file["graph_module/signature/input_specs"]);
    reader.read_outputs(file["graph_module/signature/output_specs"]);
    reader.read_rules(file);
    for (const Field& entry : file["graph_module/module_call_graph"].items()) {
      program.modules.push_back(entry["fqn"].as<std::string>());
    }
    reader.doubt_twin_inputs();
    reader.defer_last_assignments();
    pass_on_weights(program.graph);
    plan_releases(program.graph);
    return std::move(program);
  }

 private:
  explicit ProgramReader(const Field& file) : graph_(file["graph_module/graph"]) {}

  void read_inputs(const Field& specs) {
    specs.require(specs.items().size() == program_.graph.inputs.size(), "one for each input of the graph");
    std::size_t position = 0;
    for (const Field& spec : specs.items()) {
      const auto [kind, content] = alternative_of(spec);
      const auto* slot = program_.graph.inputs[position].get_if<Slot>();
      if (kind == "custom_obj") {
        throw Unsupported{fmt::format("'{}' is a pickled object, and nothing is unpickled",
                                      excerpt(content["custom_obj_name"].as<std::string>()))};
      }
      if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
        spec.require(slot != nullptr, "a tensor");
        program_.graph.slots[slot->index] = SlotKind::weight;
        add_weight(kind, content, position);
      } else if (kind == "user_input" && slot != nullptr) {
        add_input(content["arg"], position);
      } else {
        spec.require(kind == "user_input" || kind == "constant_input" || kind == "token", "a known kind of input");
      }
      ++position;
    }
    if (program_.home.empty()) program_.home = "cpu";
  }

  void add_weight(const std::string& kind, const Field& spec, std::size_t position) {
    Weight weight{.name = spec[kind + "_name"].as<std::string>(), .role = Role::constant, .position = position};
    if (kind == "parameter") weight.role = Role::parameter;
    if (kind == "buffer") weight.role = spec["persistent"].value_or(true) ? Role::buffer : Role::unsaved_buffer;
    if (weight.role != Role::constant) note_device(tensor_named(spec["arg/name"]));
    positions_[kind + ' ' + weight.name] = position;
    program_.weights.push_back(std::move(weight));
  }

  void add_input(const Field& argument, std::size_t position) {
    Input input{.position = position, .argument = position - program_.weights.size()};
    if (const Field name = argument["as_tensor/name"]; name.is_present()) {
      const Field tensor = tensor_named(name);
      input.name = name.as<std::string>();
      input.type = code_in<ScalarTypeCode>(tensor["dtype"]);
      input.device = device_in(tensor["device"]);
      for (const Field& size : tensor["sizes"].items()) input.sizes.push_back(formula_of(size));
      note_device(tensor);
    } else {
      input.name = argument["as_sym_int/as_name"].as<std::string>();
      input.sizes.push_back(formula_of(graph_["sym_int_values"][input.name]));
    }
    positions_["user_input " + input.name] = position;
    program_.rules.inputs.push_back(std::move(input));
  }

  [[nodiscard]] Field tensor_named(const Field& name) const { return graph_["tensor_values"][name.as<std::string>()]; }

  void note_device(const Field& tensor) {
    if (program_.home.empty()) program_.home = tensor["device/type"].as<std::string>();
  }

  static Formula formula_of(const Field& size) {
    if (size["as_int"].is_present()) return {{Number{integer_in(size["as_int"])}}};
    return FormulaReader::read(size["as_expr/expr_str"].as<std::string>());
  }

  void read_outputs(const Field& specs) {
    specs.require(specs.items().size() == program_.graph.outputs.size(), "one for each output of the graph");
    std::size_t output = 0;
    for (const Field& spec : specs.items()) {
      const auto [kind, content] = alternative_of(spec);
      if (kind.starts_with("gradient_to")) throw Unsupported{"it holds a backward pass; use torch.export.export"};
      if (kind.ends_with("_mutation")) {
        const std::string target = kind.substr(0, kind.rfind('_'));
        const auto found = positions_.find(target + ' ' + content[target + "_name"].as<std::string>());
        spec.require(found != positions_.end(), "the name of an input");
        program_.updates.push_back({.output = output, .input = found->second});
      } else if (kind != "token") {
        spec.require(kind == "user_output" || kind == "loss_output", "a known kind of output");
        program_.results.push_back(output);
      }
      ++output;
    }
    if (program_.results.empty()) throw Unsupported{"the model returns nothing"};
  }

  void read_rules(const Field& file) {
    for (const auto& [symbol, range] : file["range_constraints"].members()) {
      SizeRange& sizes = program_.rules.ranges[symbol];
      if (range["min_val"].is_present()) sizes.least = integer_in(range["min_val"]);
      if (range["max_val"].is_present()) sizes.most = integer_in(range["max_val"]);
    }
    for (const Field& guard : file["guards_code"].items()) {
      const auto text = guard.as<std::string>();
      const bool is_on_the_layout =
          text.find(".stride()") != std::string::npos || text.find(".storage_offset()") != std::string::npos;
      if (auto read = guard_on(program_.rules.inputs, text)) {
        program_.rules.guards.push_back(std::move(*read));
      } else if (!is_on_the_layout) {
        program_.doubts.push_back(fmt::format("holds only for inputs with {}, which cannot be checked", excerpt(text)));
      }
    }
  }

  /// Where one example tensor stood for two inputs, as in `labels=input_ids`, the graph reads one of them for both.
  void doubt_twin_inputs() {
    const Graph& graph = program_.graph;
    std::vector<bool> is_read(graph.slots.size());
    const auto note = [&](std::size_t slot) { is_read[slot] = true; };
    for (const Node& node : graph.nodes) {
      if (node.target != "torch.ops.aten.sym_size.int") for_each_slot(node.inputs, note);
    }
    for_each_slot(graph.outputs, note);
    const auto is_used = [&](const Input& input) {
      return is_read[std::get<Slot>(graph.inputs[input.position].value).index];
    };
    for (const Input& input : program_.rules.inputs) {
      if (!input.type || is_used(input)) continue;
      const auto twin = std::ranges::find_if(program_.rules.inputs, [&](const Input& other) {
        return other.type == input.type && other.sizes.size() == input.sizes.size() && is_used(other);
      });
      if (twin == program_.rules.inputs.end()) continue;
      program_.doubts.push_back(
          fmt::format("never reads its input '{}'. If one example tensor stood for that and for '{}', export it again "
                      "with a clone()",
                      excerpt(input.name), excerpt(twin->name)));
    }
  }

  /// `self.buffer = new` is exported as a copy_ at the end. That would spoil the old value for the backward pass.
  void defer_last_assignments() {
    Graph& graph = program_.graph;
    while (!graph.nodes.empty()) {
      const std::optional<std::size_t> buffer = buffer_assigned_by(graph.nodes.back());
      if (!buffer) return;
      program_.updates.insert(program_.updates.begin(), {.output = graph.outputs.size(), .input = *buffer});
      graph.outputs.push_back(graph.nodes.back().inputs[1]);
      graph.nodes.pop_back();
    }
  }

  [[nodiscard]] std::optional<std::size_t> buffer_assigned_by(const Node& node) const {
    if (node.target != "torch.ops.aten.copy_.default" || node.inputs.size() < 2) return std::nullopt;
    bool is_returned = false;
    for_each_slot(node.outputs, [&](std::size_t made) {
      for_each_slot(program_.graph.outputs, [&](std::size_t output) { is_returned = is_returned || output == made; });
    });
    const auto* target = node.inputs[0].get_if<Slot>();
    if (is_returned || target == nullptr || node.inputs[1].get_if<Slot>() == nullptr) return std::nullopt;
    for (const Weight& weight : program_.weights) {
      const bool is_a_buffer = weight.role == Role::buffer || weight.role == Role::unsaved_buffer;
      const Slot slot = std::get<Slot>(program_.graph.inputs[weight.position].value);
      if (is_a_buffer && slot.index == target->index) return weight.position;
    }
    return std::nullopt;
  }

  static void pass_on_weights(Graph& graph) {
    for (Node& node : graph.nodes) {
      for (Graph& inner : node.graphs) {
        for_each_passed_slot(node, inner, [&](std::size_t from, std::size_t to) {
          if (graph.slots[from] == SlotKind::weight) inner.slots[to] = SlotKind::weight;
        });
        pass_on_weights(inner);
      }
    }
  }

  Field graph_;
  Program program_;
  std::map<std::string, std::size_t> positions_;  // By kind and name.
};

}  // namespace torchtally::detail::exported
