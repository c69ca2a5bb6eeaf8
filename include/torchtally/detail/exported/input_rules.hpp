#pragma once

// What a graph asks of its inputs. It was traced on these terms, and may be wrong on any other.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "torchtally/detail/exported/fields.hpp"
#include "torchtally/detail/exported/formula.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally::detail::exported {

using Shape = std::span<const std::int64_t>;

struct Input {
  std::string name{};
  /// Its place among the graph's inputs.
  std::size_t position = 0;
  /// Its place among Python's flattened arguments, of which some are constants.
  std::size_t argument = 0;
  /// Empty for a Python int. That has one size, which is its value.
  std::optional<ScalarTypeCode> type{};
  DeviceName device{};
  std::vector<Formula> sizes{};
};

struct SizeRange {
  std::int64_t least = 0;
  std::optional<std::int64_t> most{};
};

/// A condition that held while Python traced the model, such as that of an `if` on a size.
struct Guard {
  std::string text{};
  Formula formula{};
};

struct InputRules {
  std::vector<Input> inputs{};
  /// By symbol.
  std::map<std::string, SizeRange> ranges{};
  std::vector<Guard> guards{};
};

/// The sizes under the names that guards have for them. A strict export knows its inputs only by number.
inline Variables sizes_by_name(const std::vector<Input>& inputs, std::span<const Shape> shapes) {
  Variables sizes;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    for (std::size_t dimension = 0; dimension < shapes[i].size(); ++dimension) {
      sizes[fmt::format("{}_size_{}", variable_name(inputs[i].name), dimension)] = shapes[i][dimension];
      sizes[fmt::format("flat_args_{}_size_{}", inputs[i].argument, dimension)] = shapes[i][dimension];
    }
  }
  return sizes;
}

/// Empty for a guard that cannot be checked.
inline std::optional<Guard> guard_on(const std::vector<Input>& inputs, const std::string& text) {
  std::vector<std::vector<std::int64_t>> ones;
  ones.reserve(inputs.size());
  for (const Input& input : inputs) ones.emplace_back(input.sizes.size(), 1);
  const Variables known = sizes_by_name(inputs, std::vector<Shape>(ones.begin(), ones.end()));
  Formula formula = FormulaReader::read(text);
  for (auto& term : formula.terms) {
    // An input that went into **kwargs has that dict's name in front of its own.
    auto* name = std::get_if<std::string>(&term);
    if (name != nullptr && !known.contains(*name)) name->erase(0, name->find('_') + 1);
  }
  if (formula.terms.empty() || formula.unknown_in(known) != nullptr) return std::nullopt;
  return Guard{text, std::move(formula)};
}

inline void check_input_count(const InputRules& rules, std::size_t given) {
  if (given == rules.inputs.size()) return;
  std::vector<std::string> names;
  names.reserve(rules.inputs.size());
  for (const Input& input : rules.inputs) names.push_back(excerpt(input.name));
  fail(component, "expected {} input{} ({}), got {}", names.size(), names.size() == 1 ? "" : "s",
       fmt::format("{}", fmt::join(names, ", ")), given);
}

/// Checks one call's shapes, of which there is one for each input.
class ShapeCheck {
 public:
  ShapeCheck(const InputRules& rules, std::span<const Shape> shapes) : rules_(&rules), shapes_(shapes) {}

  void run() && {
    for (std::size_t input = 0; input < shapes_.size(); ++input) {
      const std::size_t rank = rules_->inputs[input].sizes.size();
      if (shapes_[input].size() != rank) refuse(input, fmt::format("{} dimension{}", rank, rank == 1 ? "" : "s"));
    }
    // A size that is a symbol says more than one that is derived from it.
    for_each_size([this](const Size& size) {
      if (size.formula->terms.size() == 1) check(size);
    });
    for_each_size([this](const Size& size) {
      if (size.formula->terms.size() > 1) check(size);
    });
    if (!rules_->guards.empty()) check_guards();
  }

 private:
  struct Size {
    std::size_t input;
    std::size_t dimension;
    std::int64_t given;
    const Formula* formula;
  };

  template <class Visit>
  void for_each_size(const Visit& visit) const {
    for (std::size_t input = 0; input < shapes_.size(); ++input) {
      for (std::size_t dimension = 0; dimension < shapes_[input].size(); ++dimension) {
        visit(Size{input, dimension, shapes_[input][dimension], &rules_->inputs[input].sizes[dimension]});
      }
    }
  }

  void check(const Size& size) {
    if (const std::string* symbol = size.formula->unknown_in(symbols_)) {
      bind(*symbol, size);
      return;
    }
    const std::optional<Number> wanted = size.formula->value(symbols_);
    if (!wanted || real_of(*wanted) == static_cast<double>(size.given)) return;
    const std::string* symbol = size.formula->unknown_in({});
    const std::string reason = symbol != nullptr ? fmt::format("to go with {}", bound_by_.at(*symbol))
                                                 : "which the export has fixed (see its dynamic_shapes)";
    refuse(size.input, fmt::format("size {} in dimension {}, {}", real_of(*wanted), size.dimension, reason));
  }

  /// Python derives a size from another only as factor * symbol + offset. Any other form is left to the operators.
  void bind(const std::string& symbol, const Size& size) {
    const auto at = [&](std::int64_t value) {
      symbols_[symbol] = value;
      const std::optional<Number> result = size.formula->value(symbols_);
      symbols_.erase(symbol);
      return result ? real_of(*result) : 0;
    };
    const double offset = at(0);
    const double factor = at(1) - offset;
    if (!is_within(factor, 1, 1e9) || !is_within(offset, -1e9, 1e9) || at(1000) != (1000 * factor) + offset) return;
    const std::int64_t value = whole_of((static_cast<double>(size.given) - offset) / factor);
    if (at(value) != static_cast<double>(size.given)) {
      refuse(size.input, fmt::format("a size of the form {} * n + {} in dimension {}", factor, offset, size.dimension));
    }
    if (const auto found = rules_->ranges.find(symbol); found != rules_->ranges.end()) {
      const auto [least, most] = found->second;
      // Tracing takes every size for at least 2, and Python lets 0 and 1 pass all the same.
      if (least > 2 && value < least) refuse_size(size, "at least", at(least));
      if (most && value > *most) refuse_size(size, "at most", at(*most));
    }
    symbols_[symbol] = value;
    bound_by_[symbol] = fmt::format("dimension {} of '{}'", size.dimension, excerpt(rules_->inputs[size.input].name));
  }

  void check_guards() const {
    const Variables sizes = sizes_by_name(rules_->inputs, shapes_);
    std::vector<std::string> given;
    for (const Guard& guard : rules_->guards) {
      const std::optional<Number> holds = guard.formula.value(sizes);
      if (!holds || is_true(*holds)) continue;
      for (std::size_t input = 0; input < shapes_.size(); ++input) {
        given.push_back(fmt::format("'{}' of shape {}", excerpt(rules_->inputs[input].name), shapes_[input]));
      }
      fail(component, "the graph was exported for inputs with {}, got {}", printable(guard.text.substr(0, 400)),
           fmt::format("{}", fmt::join(given, ", ")));
    }
  }

  [[noreturn]] void refuse_size(const Size& size, std::string_view relation, double bound) const {
    refuse(size.input, fmt::format("a size of {} {} in dimension {}", relation, bound, size.dimension));
  }

  [[noreturn]] void refuse(std::size_t input, const std::string& expected) const {
    fail(component, "input '{}': expected {}, got shape {}", excerpt(rules_->inputs[input].name), expected,
         fmt::format("{}", shapes_[input]));
  }

  const InputRules* rules_;
  std::span<const Shape> shapes_;
  Variables symbols_;
  std::map<std::string, std::string> bound_by_;
};

}  // namespace torchtally::detail::exported
