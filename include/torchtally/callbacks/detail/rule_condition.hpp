#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally::detail {

/// A rule's `when`, parsed. The constructor throws an InputError for any other text.
class RuleCondition {
 public:
  explicit RuleCondition(std::string_view text) {
    const std::size_t begin = std::min(text.find_first_of("<>=!"), text.size());
    const std::size_t end = std::min(text.find_first_not_of("<>=!", begin), text.size());
    key_ = without_blanks(text.substr(0, begin));
    comparison_ = text.substr(begin, end - begin);
    const std::string number = in_lower_case(without_blanks(text.substr(end)));
    const bool is_equality = comparison_ == "==" || comparison_ == "!=";
    const bool is_order = comparison_ == "<" || comparison_ == "<=" || comparison_ == ">" || comparison_ == ">=";
    const auto threshold = is_equality && (number == "nan" || number == ".nan") ? std::optional{not_a_number()}
                                                                                : number_in<double>(number);
    if (key_.empty() || !(is_equality || is_order) || !threshold) {
      fail("Rules", R"(when must be a key, one of < <= > >= == != and a number, such as "loss > 20", got "{}")",
           printable(text.substr(0, 200)));
    }
    threshold_ = *threshold;
  }

  [[nodiscard]] const std::string& key() const { return key_; }

  /// Empty where a NaN leaves the answer open.
  [[nodiscard]] std::optional<bool> holds_for(double value) const {
    const bool equal = is_nan(threshold_) ? is_nan(value) : is_within(value, threshold_, threshold_);
    if (comparison_ == "==") return equal;
    if (comparison_ == "!=") return !equal;
    if (is_nan(value)) return std::nullopt;
    if (equal) return comparison_.ends_with('=');
    return comparison_.starts_with('<') == (value < threshold_);
  }

 private:
  std::string key_;
  std::string comparison_;
  double threshold_ = 0;
};

}  // namespace torchtally::detail
