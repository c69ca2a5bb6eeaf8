#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "harness.hpp"
#include "torchtally/detail/exported/hook_sites.hpp"
#include "torchtally/detail/exported/program_reader.hpp"
#include "torchtally/detail/exported/stored_tensors.hpp"

namespace fuzz {

namespace exported = detail::exported;

/// Gives the readers' errors the component's name, as the loader does.
template <class Read>
auto unless_not_loaded(const Read& read) {
  return unless_refused([&] {
    try {
      return read();
    } catch (const tt::InputError& error) {
      detail::fail("Exported", "{}", error.what());
    }
  });
}

/// Does with the slots what the interpreter does.
inline void require_every_read_to_find_its_value(const exported::Graph& graph) {
  std::vector<bool> is_filled(graph.slots.size());
  const auto fill = [&](std::size_t slot) { is_filled.at(slot) = true; };
  const auto read = [&](std::size_t slot) { require(is_filled.at(slot)); };
  exported::for_each_slot(graph.inputs, fill);
  for (const exported::Node& node : graph.nodes) {
    exported::for_each_slot(node.inputs, read);
    for (const std::size_t slot : node.last_reads) is_filled.at(slot) = false;
    for (const exported::Graph& inner : node.graphs) require_every_read_to_find_its_value(inner);
    exported::for_each_slot(node.outputs, fill);
    for (const std::size_t slot : node.unread_results) is_filled.at(slot) = false;
  }
  exported::for_each_slot(graph.outputs, read);
}

inline void check_some_shapes(const exported::InputRules& rules, std::int64_t size) {
  std::vector<std::vector<std::int64_t>> sizes;
  sizes.reserve(rules.inputs.size());
  for (const exported::Input& input : rules.inputs) sizes.emplace_back(input.sizes.size(), size);
  const std::vector<exported::Shape> shapes(sizes.begin(), sizes.end());
  unless_refused([&] {
    exported::ShapeCheck{rules, shapes}.run();
    return true;
  });
}

inline bool exported_graph(std::string_view input) {
  auto program =
      unless_not_loaded([&] { return exported::ProgramReader::read(exported::parse_record("model.json", input)); });
  if (!program) return false;
  const exported::Graph& graph = program->graph;
  require_every_read_to_find_its_value(graph);
  exported::for_each_node(graph, [&](const exported::Node& node) {
    require(node.number < program->nodes && node.stack < program->places.stacks.size() &&
            node.line < program->places.lines.size());
  });
  for (const std::size_t result : program->results) require(result < graph.outputs.size());
  for (const exported::Update& update : program->updates) {
    require(update.input < graph.inputs.size() && update.output < graph.outputs.size());
  }
  for (const std::int64_t size : {std::int64_t{0}, std::int64_t{4}, INT64_MAX}) check_some_shapes(program->rules, size);
  unless_refused([&] { return exported::HookSiteFinder{*program, "fc"}.find(); });
  return true;
}

inline bool exported_weights(std::string_view input) {
  const auto tensors = unless_not_loaded([&] {
    exported::StoredTensors all;
    exported::read_stored_tensors(exported::parse_record("config.json", input), "data/", all);
    return all;
  });
  if (!tensors) return false;
  for (const auto& [name, tensor] : *tensors) {
    auto last = static_cast<long double>(tensor.offset);
    for (std::size_t i = 0; i < tensor.sizes.size(); ++i) {
      last += static_cast<long double>(tensor.sizes[i] - 1) * static_cast<long double>(tensor.strides.at(i));
    }
    require(std::ranges::count(tensor.sizes, 0) > 0 || last < static_cast<long double>(tensor.reach));
  }
  return true;
}

inline bool exported_formula(std::string_view input) {
  return exported::FormulaReader::read(input).value({{"s0", 7}, {"x_size_0", INT64_MAX}}).has_value();
}

}  // namespace fuzz
