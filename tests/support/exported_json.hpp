#pragma once

// Writes the JSON of torch.export, for graphs that no committed file has.

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

namespace support::exported {

using Json = nlohmann::json;
using Arguments = std::vector<std::pair<std::string, Json>>;

inline Json one(const std::string& kind, const Json& value) { return Json::object({{kind, value}}); }
inline Json tensor(const std::string& name) { return one("as_tensor", one("name", name)); }
inline Json tensors(const std::string& name) { return one("as_tensors", Json::array({one("name", name)})); }
inline Json size(const std::string& name) { return one("as_sym_int", one("as_name", name)); }
inline Json integer(std::int64_t value) { return one("as_int", value); }
inline Json formula(const std::string& text) { return one("as_expr", one("expr_str", text)); }
inline Json symbol(const std::string& name) { return formula("Symbol('" + name + "', positive=True, integer=True)"); }

/// Of float32.
inline Json form(const std::vector<Json>& sizes, const std::string& device = "cpu") {
  return {{"dtype", 7},
          {"sizes", sizes},
          {"strides", std::vector<Json>(sizes.size(), integer(1))},
          {"storage_offset", integer(0)},
          {"requires_grad", false},
          {"device", {{"type", device}, {"index", nullptr}}},
          {"layout", 7}};
}

/// A target without a dot in front is an operator, such as "aten.add.Tensor".
inline Json node(const std::string& target, const Arguments& inputs, const std::vector<Json>& outputs,
                 const std::string& stack = "") {
  Json given = Json::array();
  for (const auto& [name, argument] : inputs) given.push_back({{"name", name}, {"arg", argument}});
  return {{"target", target.starts_with('.') ? target.substr(1) : "torch.ops." + target},
          {"inputs", given},
          {"outputs", outputs},
          {"metadata", one("nn_module_stack", stack)}};
}

inline Json graph(const std::vector<Json>& inputs, const std::vector<Json>& nodes, const std::vector<Json>& outputs) {
  return {{"inputs", inputs}, {"nodes", nodes}, {"outputs", outputs}};
}

inline Json subgraph(const std::vector<Json>& inputs, const std::vector<Json>& nodes,
                     const std::vector<Json>& outputs) {
  return one("as_graph", one("graph", graph(inputs, nodes, outputs)));
}

/// A model without weights. `inputs` has the name and the form of each.
inline Json program(const Arguments& inputs, const std::vector<Json>& nodes, const std::vector<Json>& outputs) {
  Json whole{{"graph", graph({}, nodes, outputs)}};
  for (const auto& [name, input] : inputs) {
    whole["graph"]["inputs"].push_back(tensor(name));
    whole["graph"]["tensor_values"][name] = input;
    whole["signature"]["input_specs"].push_back(one("user_input", one("arg", tensor(name))));
  }
  for (const Json& output : outputs)
    whole["signature"]["output_specs"].push_back(one("user_output", one("arg", output)));
  return {{"graph_module", whole}, {"schema_version", {{"major", 8}, {"minor", 17}}}, {"torch_version", "2.11.0"}};
}

}  // namespace support::exported
