#pragma once

// The formulas over input sizes that a file holds as text. They are read, and never given to an interpreter.

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/detail/exported/arithmetic.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally::detail::exported {

using Variables = std::map<std::string, std::int64_t>;

/// In postfix order, so that a long one needs no recursion.
struct Formula {
  /// A string is a variable.
  std::vector<std::variant<Number, std::string, const NumberFunction*>> terms{};

  /// The first variable that is not among `known`, or null.
  [[nodiscard]] const std::string* unknown_in(const Variables& known) const {
    for (const auto& term : terms) {
      const auto* name = std::get_if<std::string>(&term);
      if (name != nullptr && !known.contains(*name)) return name;
    }
    return nullptr;
  }

  /// Empty if a variable is unknown, or the arithmetic has no result.
  [[nodiscard]] std::optional<Number> value(const Variables& known) const try {
    if (terms.empty() || unknown_in(known) != nullptr) return std::nullopt;
    std::vector<Number> stack;
    for (const auto& term : terms) {
      if (const auto* number = std::get_if<Number>(&term)) stack.push_back(*number);
      if (const auto* name = std::get_if<std::string>(&term)) stack.emplace_back(known.at(*name));
      if (const auto* function = std::get_if<const NumberFunction*>(&term)) {
        const Number result = (*function)->call(Numbers{stack}.last((*function)->arguments));
        stack.resize(stack.size() - (*function)->arguments);
        stack.push_back(result);
      }
    }
    return stack.back();
  } catch (const InputError&) {
    return std::nullopt;
  }
};

inline bool is_alphanumeric(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

/// "batch_ids_size_0" for "['batch']['ids'].size()[0]", much as torch.export names its inputs.
inline std::string variable_name(std::string_view text) {
  std::string name;
  for (const char letter : in_lower_case(text)) {
    if (is_alphanumeric(letter)) name += letter;
    if (!is_alphanumeric(letter) && !name.empty() && name.back() != '_') name += '_';
  }
  if (name.ends_with('_')) name.pop_back();
  return name;
}

/// Reads SymPy's "Mul(Integer(2), Symbol('s0', integer=True))" and Python's "L['x'].size()[0] % 2 == 0".
class FormulaReader {
 public:
  /// The result has no terms if the text is of another form.
  static Formula read(std::string_view text) {
    FormulaReader reader{text};
    const bool is_read = reader.expression(0) && without_blanks(reader.rest_).empty();
    return is_read ? std::move(reader.formula_) : Formula{};
  }

 private:
  struct Infix {
    std::string_view sign;
    std::string_view function;
    int binding;
  };
  /// A sign comes before those that it begins with.
  static constexpr auto infixes = std::to_array<Infix>({
      {"or ", "or_", 1}, {"and ", "and_", 2},   {"<<", "lshift", 7}, {">>", "rshift", 7}, {"==", "eq", 4},
      {"!=", "ne", 4},   {"<=", "le", 4},       {">=", "ge", 4},     {"<", "lt", 4},      {">", "gt", 4},
      {"|", "or_", 5},   {"&", "and_", 6},      {"+", "add", 8},     {"-", "sub", 8},     {"**", "pow", 11},
      {"*", "mul", 9},   {"//", "floordiv", 9}, {"/", "truediv", 9}, {"%", "mod", 9},
  });
  static constexpr int binding_of_not = 3;
  static constexpr int binding_of_minus = 10;
  static constexpr int deepest = 100;

  explicit FormulaReader(std::string_view text) : rest_(text) {}

  bool take(std::string_view sign) {
    rest_ = without_blanks(rest_);
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  /// Gives what comes before `end`, and goes on behind it.
  std::optional<std::string_view> take_through(std::string_view end) {
    const std::size_t size = rest_.find(end);
    if (size == std::string_view::npos) return std::nullopt;
    return std::exchange(rest_, rest_.substr(size + end.size())).substr(0, size);
  }

  std::string_view take_word(bool with_dots) {
    const auto is_in_it = [&](char letter) {
      return is_alphanumeric(letter) || letter == '_' || (with_dots && letter == '.');
    };
    const std::string_view word{rest_.begin(), std::ranges::find_if_not(rest_, is_in_it)};
    rest_.remove_prefix(word.size());
    return word;
  }

  bool apply(std::string_view function) {
    formula_.terms.emplace_back(number_function(function));
    return true;
  }

  /// Stops before a sign that binds no more than `binding`.
  bool expression(int binding) {
    if (++depth_ > deepest || !operand()) return false;
    while (true) {
      rest_ = without_blanks(rest_);
      const auto* infix =
          std::ranges::find_if(infixes, [&](const Infix& each) { return rest_.starts_with(each.sign); });
      if (infix == infixes.end() || infix->binding <= binding) break;
      take(infix->sign);
      if (!expression(infix->sign == "**" ? binding_of_minus : infix->binding)) return false;
      apply(infix->function);
    }
    --depth_;
    return true;
  }

  bool operand() {
    if (take("(")) return expression(0) && take(")");
    if (take("not ")) return expression(binding_of_not) && apply("not");
    if (take("-")) return expression(binding_of_minus) && apply("neg");
    if (take("Symbol('")) return symbol();
    if (take("L[")) return size_of_an_input();
    const std::string_view word = take_word(true);
    return take("(") ? call(word) : literal<std::int64_t>(word) || literal<double>(word);
  }

  bool symbol() {
    const auto name = take_through("'");
    if (name) formula_.terms.emplace_back(std::string{*name});
    return name && take_through(")");
  }

  /// L['batch']['ids'].size()[0], or L['n'] for an int, whose value counts as its only size.
  bool size_of_an_input() {
    std::string path;
    for (bool goes_on = true; goes_on; goes_on = take("[")) {
      const auto key = take_through("]");
      if (!key) return false;
      path += std::string{*key} + ' ';
      while (!rest_.starts_with(".size()") && take(".")) path += std::string{take_word(false)} + ' ';
    }
    const auto dimension = take(".size()[") ? take_through("]") : "0";
    if (dimension) formula_.terms.emplace_back(variable_name(path + "size " + std::string{*dimension}));
    return dimension.has_value();
  }

  template <class T>
  bool literal(std::string_view word) {
    T number{};
    const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
    if (error != std::errc{} || end != word.end()) return false;
    formula_.terms.emplace_back(Number{number});
    return true;
  }

  /// A function of two may get more, as Add and max do.
  bool call(std::string_view word) {
    const std::string name = word == "Integer" ? "pos" : word == "PythonMod" ? "mod" : in_lower_case(word);
    const NumberFunction* function = number_function(name);
    if (function == nullptr) return false;
    for (std::size_t given = 1; expression(0); ++given) {
      if (given >= function->arguments) apply(name);
      if (take(")")) return given >= function->arguments;
      if (!take(",") || (given >= function->arguments && function->arguments != 2)) break;
    }
    return false;
  }

  std::string_view rest_;
  Formula formula_;
  int depth_ = 0;
};

}  // namespace torchtally::detail::exported
