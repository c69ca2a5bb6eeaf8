#pragma once

// A file does not say which mode its model was in, but most graphs show it.

#include <ATen/core/dispatch/Dispatcher.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/detail/exported/program.hpp"
#include "torchtally/torch/detail/exported/resolver.hpp"

namespace torchtally::detail::exported {

class ModeSigns {
 public:
  /// The first node that eval mode may change, and the first that is set for eval mode. Either may be null.
  const Node* training = nullptr;
  const Node* evaluation = nullptr;
  /// The first whose own flag says that it trains, as a random number alone does not. It may be null.
  const Node* switched_on = nullptr;

  ModeSigns(const Program& program, const std::vector<Call>& calls) : program_(&program), calls_(&calls) {
    search(program.graph);
    if (training == nullptr && evaluation == nullptr) training = asking_;
  }

 private:
  static const Operand* operand(const Call& call, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
      if (const auto index = call.handle->schema().argumentIndexWithName(name)) {
        return &call.operands[static_cast<std::size_t>(*index)];
      }
    }
    return nullptr;
  }

  static bool is_none(const Operand* operand) {
    return operand != nullptr && operand->constant() && operand->constant()->isNone();
  }

  static bool is_zero(const Operand* operand) {
    if (operand == nullptr || !operand->constant() || !operand->constant()->isScalar()) return false;
    return !operand->constant()->toScalar().toBool();
  }

  void search(const Graph& graph) {
    std::vector<bool> is_state;  // A weight, or a view of one.
    is_state.reserve(graph.slots.size());
    for (const SlotKind kind : graph.slots) is_state.push_back(kind == SlotKind::weight);
    for (const Node& node : graph.nodes) {
      for (const Graph& inner : node.graphs) search(inner);
      const Call& call = (*calls_)[node.number];
      if (!call.handle) continue;
      if (writes_state(node, call, is_state)) note(training, node);
      read_flags(node, call);
    }
  }

  static bool writes_state(const Node& node, const Call& call, std::vector<bool>& is_state) {
    bool writes = false;
    for (std::size_t i = 0; i < call.operands.size(); ++i) {
      const c10::AliasInfo* alias = call.handle->schema().arguments()[i].alias_info();
      if (alias == nullptr) continue;
      for_each_slot({call.operands[i].argument()}, [&](std::size_t slot) {
        if (!is_state[slot]) return;
        writes = writes || alias->isWrite();
        for_each_slot(node.outputs, [&](std::size_t made) { is_state[made] = true; });
      });
    }
    return writes;
  }

  void read_flags(const Node& node, const Call& call) {
    const Operand* flag = operand(call, {"train", "training", "use_input_stats"});
    const Operand* rate = operand(call, {"p", "dropout", "dropout_p"});
    const bool is_random = call.handle->hasTag(at::Tag::nondeterministic_seeded);
    const bool is_a_norm_without_memory = is_none(operand(call, {"running_mean"})) || node.target.ends_with("no_stats");
    if (is_a_norm_without_memory || (is_zero(rate) && (flag != nullptr || is_random))) return;
    if (is_zero(flag)) {
      note(evaluation, node);
      return;
    }
    if (flag != nullptr || (is_random && rate != nullptr)) note(switched_on, node);
    if (flag != nullptr || is_random) note(training, node);
    if (program_->places.lines[node.line].find("self.training") != std::string::npos) note(asking_, node);
  }

  static void note(const Node*& first, const Node& node) {
    if (first == nullptr) first = &node;
  }

  const Program* program_;
  const std::vector<Call>* calls_;
  const Node* asking_ = nullptr;  // Its line of Python reads the mode.
};

}  // namespace torchtally::detail::exported
