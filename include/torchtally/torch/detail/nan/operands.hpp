#pragma once

// Which of an operator's inputs it reads, and which it writes.

#include <ATen/core/function_schema.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

#include "torchtally/torch/detail/profile/operator_values.hpp"

namespace torchtally::detail::nan_trace {

using profile::OperatorKind;
using profile::Values;

inline bool mentions(const OperatorKind& kind, std::string_view word) {
  return kind.text.find(word) != std::string::npos;
}

/// Whether its result has memory of its own, which is left as it was found.
inline bool only_allocates(const OperatorKind& kind) {
  return kind.text.starts_with("aten::empty") || kind.text.starts_with("aten::new_empty");
}

/// Whether minus infinity is an ordinary input for it.
inline bool takes_masks(const OperatorKind& kind) {
  return (mentions(kind, "softmax") || mentions(kind, "attention") || mentions(kind, "logsumexp")) &&
         !mentions(kind, "backward");
}

/// The inputs of one call of an operator.
class Operands {
 public:
  Operands(const OperatorKind& kind, Values inputs) : kind_(&kind), inputs_(inputs) {
    if (kind.handle) arguments_ = kind.handle->schema().arguments();
  }

  /// Each visits the value of an argument.
  template <class Visit>
  void for_each_read(const Visit& visit) const {
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
      if (is_read(index)) visit(inputs_[index]);
    }
  }
  template <class Visit>
  void for_each_written(const Visit& visit) const {
    for (std::size_t index = 0; index < std::min(inputs_.size(), arguments_.size()); ++index) {
      const c10::AliasInfo* alias = arguments_[index].alias_info();
      if ((alias != nullptr && alias->isWrite()) || is_an_updated_statistic(index)) visit(inputs_[index]);
    }
  }

 private:
  [[nodiscard]] bool is_read(std::size_t index) const {
    if (index >= arguments_.size()) return true;
    if (arguments_[index].is_out() || is_an_updated_statistic(index)) return false;
    constexpr std::array<std::string_view, 12> overwriters{
        "copy_",    "_foreach_copy_", "fill_",        "zero_",   "_foreach_zero_", "bernoulli_",
        "uniform_", "normal_",        "exponential_", "random_", "cauchy_",        "log_normal_"};
    const std::string_view name = profile::without_namespace(kind_->text);
    const bool ignores_the_first =
        name.ends_with("_like") || name.starts_with("new_") || std::ranges::count(overwriters, name) > 0;
    return index > 0 || !ignores_the_first;
  }

  /// In training, a batch norm writes its running statistics, though its schema does not say so, and they have no
  /// bearing on its results.
  [[nodiscard]] bool is_an_updated_statistic(std::size_t index) const {
    if (!arguments_[index].name().starts_with("running_")) return false;
    for (std::size_t other = 0; other < std::min(inputs_.size(), arguments_.size()); ++other) {
      if (arguments_[other].name().starts_with("train") && inputs_[other].isBool()) return inputs_[other].toBool();
    }
    return true;
  }

  const OperatorKind* kind_;
  Values inputs_;
  c10::ArrayRef<c10::Argument> arguments_;
};

}  // namespace torchtally::detail::nan_trace
