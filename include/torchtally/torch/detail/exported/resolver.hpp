#pragma once

// Finds, once, the code that each node calls.

#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "torchtally/detail/exported/arithmetic.hpp"
#include "torchtally/detail/exported/program_reader.hpp"
#include "torchtally/torch/detail/exported/control_flow.hpp"
#include "torchtally/torch/detail/exported/operands.hpp"
#include "torchtally/torch/detail/exported/stand_ins.hpp"

namespace torchtally::detail::exported {

struct Call {
  std::vector<Operand> operands{};
  /// Replaces the arguments by the results. Empty for a node that is left out.
  std::function<void(Values&, const Surroundings&)> run{};
  /// For an operator of LibTorch's dispatcher. Its schema has one argument for each operand.
  std::optional<c10::OperatorHandle> handle{};
};

/// Operators do not say so themselves, so this goes by their namespace, their name and the names of their arguments.
inline bool reaches_outside(std::string_view space, std::string_view name, const c10::FunctionSchema* schema) {
  constexpr auto spaces = std::to_array<std::string_view>(
      {"c10d", "dtensor", "symm_mem", "debugprims", "distributed", "rpc", "torchcodec", "video_reader", "fsdp"});
  constexpr auto words = std::to_array<std::string_view>(
      {"file", "filename", "fname", "filepath", "path", "dir", "directory", "folder", "url", "uri", "host", "socket"});
  const auto has_a_word = [&](std::string_view text) {
    return std::ranges::any_of(pieces_of(text, '_'), [&](auto piece) { return std::ranges::count(words, piece) > 0; });
  };
  const auto names_a_place = [&](const c10::Argument& formal) {
    return formal.type()->str().starts_with("str") && has_a_word(formal.name());
  };
  if (std::ranges::any_of(spaces, [&](auto each) { return space.find(each) != std::string_view::npos; })) return true;
  if (name == "save" || name == "load" || std::ranges::count(pieces_of(name, '_'), "file") > 0) return true;
  return schema != nullptr && std::ranges::any_of(schema->arguments(), names_a_place);
}

class Resolver {
 public:
  /// One for each node, by its number. Throws an Unsupported that names every operator which cannot be called.
  static std::vector<Call> calls_of(const Program& program) {
    Resolver resolver;
    std::vector<Call> calls(program.nodes);
    for_each_node(program.graph, [&](const Node& node) { calls[node.number] = resolver.resolve(node); });
    resolver.report();
    return calls;
  }

 private:
  Call resolve(const Node& node) {
    const StandIn* stand_in = stand_in_for(node.target);
    if (stand_in != nullptr && node.inputs.size() >= stand_in->least_arguments) return of_a_stand_in(node, *stand_in);
    const std::vector<std::string_view> parts = pieces_of(node.target, '.');
    const bool is_an_operator = node.target.starts_with("torch.ops.");
    if (is_an_operator && parts.size() == 5) return of_the_dispatcher(node, parts[2], parts[3], parts[4]);
    if (is_an_operator && parts.size() == 4 && parts[2] == "higher_order") return of_control_flow(node, parts[3]);
    const bool is_pythons =
        parts[0] == "_operator" || parts[0] == "math" || parts[0] == "builtins" || parts[0] == "torch";
    const NumberFunction* function = is_pythons && !is_an_operator ? number_function(node.target) : nullptr;
    if (function != nullptr && function->arguments == node.inputs.size()) return of_arithmetic(node, *function);
    missing_.insert(excerpt(node.target));
    return {};
  }

  Call of_the_dispatcher(const Node& node, std::string_view space, std::string_view name, std::string_view overload) {
    const std::string plain = fmt::format("{}::{}", space, name);
    // It holds the types and the device of the export, which mixed precision and a move change.
    if (plain == "aten::_assert_tensor_metadata") return {};
    if (plain == "aten::_print" || space == "profiler") return {};
    // Export drops a contiguous() that its example did not need, but other inputs or other kernels may need it.
    const bool is_a_view = plain == "aten::view" && overload == "default";
    const auto handle =
        c10::Dispatcher::singleton().findSchema({plain, std::string{overload == "default" ? "" : overload}});
    const std::string shown = excerpt(fmt::format("{} ({}.{}.{})", plain, space, name, overload));
    if (reaches_outside(space, name, handle ? &handle->schema() : nullptr)) {
      forbidden_.insert(shown);
    } else if (!handle) {
      missing_.insert(shown);
    } else {
      const c10::OperatorHandle called =
          is_a_view ? c10::Dispatcher::singleton().findSchemaOrThrow("aten::reshape", "") : *handle;
      std::vector<Operand> operands = operands_for(node, handle->schema());
      const bool has_an_extreme = std::ranges::any_of(operands, [](const Operand& operand) {
        return operand.constant() && is_an_extreme_of_float32(*operand.constant());
      });
      const auto run = [called, has_an_extreme](Values& stack, const Surroundings& /*around*/) {
        if (has_an_extreme) narrow_extremes(stack);
        called.callBoxed(stack);
      };
      return {.operands = std::move(operands), .run = run, .handle = handle};
    }
    return {};
  }

  std::vector<Operand> operands_for(const Node& node, const c10::FunctionSchema& schema) {
    std::vector<Operand> operands;
    std::size_t used = 0;
    for (const c10::Argument& formal : schema.arguments()) {
      const bool is_positional = used < node.inputs.size() && node.inputs[used].name.empty();
      const auto given = is_positional ? node.inputs.begin() + static_cast<std::ptrdiff_t>(used)
                                       : std::ranges::find(node.inputs, formal.name(), &Argument::name);
      if (given != node.inputs.end()) {
        operands.emplace_back(*given, formal.type(), static_cast<std::size_t>(formal.N().value_or(1)));
        ++used;
      } else if (formal.default_value()) {
        operands.emplace_back(*formal.default_value());
      }
    }
    if (operands.size() != schema.arguments().size() || used != node.inputs.size()) {
      missing_.insert(fmt::format("{} with the arguments that the file gives it", schema.name()));
    }
    return operands;
  }

  /// with_effects(token, operator, arguments...) keeps a call in its place, and gives a token before its results.
  Call of_an_effect(const Node& node, const std::string& target) {
    Call call = resolve({.target = target, .inputs = {node.inputs.begin() + 2, node.inputs.end()}});
    if (!call.run) return call;
    call.run = [inner = call.run](Values& stack, const Surroundings& around) {
      inner(stack, around);
      stack.emplace(stack.begin());
    };
    return call;
  }

  Call of_control_flow(const Node& node, std::string_view name) {
    const auto* effect =
        name == "with_effects" && node.inputs.size() >= 2 ? node.inputs[1].get_if<std::string>() : nullptr;
    if (effect != nullptr && !effect->ends_with("with_effects")) return of_an_effect(node, *effect);
    Call call;
    for (const Argument& input : node.inputs) {
      if (input.name.empty()) call.operands.emplace_back(input);
    }
    const ControlFlow* flow = control_flow_named(name);
    if (flow == nullptr || node.graphs.size() != flow->graphs || call.operands.size() < flow->least_arguments) {
      missing_.insert(excerpt(fmt::format("higher_order::{}", name)) + operators_given_to(node));
      return {};
    }
    call.run = [flow](Values& stack, const Surroundings& around) { stack = flow->call(std::move(stack), around); };
    return call;
  }

  static std::string operators_given_to(const Node& node) {
    std::string names;
    for (const Argument& input : node.inputs) {
      const auto* text = input.get_if<std::string>();
      if (text != nullptr && text->starts_with("torch.ops.")) names += " of " + excerpt(*text);
    }
    return names;
  }

  static std::vector<Operand> operands_as_given(const Node& node) { return {node.inputs.begin(), node.inputs.end()}; }

  static Call of_a_stand_in(const Node& node, const StandIn& stand_in) {
    return {.operands = operands_as_given(node),
            .run = [&stand_in](Values& stack, const Surroundings& /*around*/) { stack = {stand_in.call(stack)}; }};
  }

  static Call of_arithmetic(const Node& node, const NumberFunction& function) {
    Call call{.operands = operands_as_given(node)};
    call.run = [&function](Values& stack, const Surroundings& /*around*/) {
      std::vector<Number> numbers;
      for (const c10::IValue& value : stack) {
        if (value.isBool()) {
          numbers.emplace_back(value.toBool());
        } else {
          numbers.push_back(value.isDouble() ? Number{value.toDouble()} : Number{value.toInt()});
        }
      }
      stack = {std::visit([](auto number) { return c10::IValue{number}; }, function.call(numbers))};
    };
    return call;
  }

  void report() const {
    std::vector<std::string> problems;
    if (!forbidden_.empty()) {
      problems.push_back(fmt::format("it has operators that reach files or the network, which are never called: {}",
                                     fmt::join(forbidden_, ", ")));
    }
    if (!missing_.empty()) {
      problems.push_back(fmt::format(
          "it needs operators that are not registered: {}. Export without them, or link the library of a custom one",
          fmt::join(missing_, ", ")));
    }
    if (!problems.empty()) throw Unsupported{fmt::format("{}", fmt::join(problems, "; and "))};
  }

  std::set<std::string> missing_;
  std::set<std::string> forbidden_;
};

}  // namespace torchtally::detail::exported
