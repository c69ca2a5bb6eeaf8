#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "torchtally/detail/exported/graph.hpp"
#include "torchtally/detail/exported/input_rules.hpp"
#include "torchtally/detail/exported/places.hpp"

namespace torchtally::detail::exported {

enum class Role : std::uint8_t { parameter, buffer, unsaved_buffer, constant };

struct Weight {
  /// Python's dotted name.
  std::string name{};
  Role role = Role::parameter;
  /// Its place among the graph's inputs.
  std::size_t position = 0;
};

/// An output of the graph that is the new value of one of its inputs.
struct Update {
  std::size_t output = 0;
  std::size_t input = 0;
};

/// All of models/model.json.
struct Program {
  Graph graph{};
  std::size_t nodes = 0;
  Places places{};
  std::vector<Weight> weights{};
  InputRules rules{};
  /// Which of the graph's outputs the caller gets. There is at least one.
  std::vector<std::size_t> results{};
  std::vector<Update> updates{};
  /// The paths of Python's modules, in its order.
  std::vector<std::string> modules{};
  /// The type of device that the model was on, such as "cpu".
  std::string home{};
  /// Warnings, each to follow the file's name.
  std::vector<std::string> doubts{};
};

}  // namespace torchtally::detail::exported
