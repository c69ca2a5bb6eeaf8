#pragma once

#include <utility>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/flops/flop_counting.hpp"
#include "torchtally/torch/operator_counter.hpp"

namespace torchtally {

TORCHTALLY_INLINE void register_flop_count(const std::string& operator_name,
                                           std::function<double(OperatorArguments)> count) {
  if (operator_name.find("::") == std::string::npos || operator_name.find('.') != std::string::npos) {
    detail::fail("Mfu", "an operator's name has the form namespace::name, got '{}'", detail::printable(operator_name));
  }
  if (!count) detail::fail("Mfu", "the count for {} is an empty function", detail::printable(operator_name));
  detail::flop_counting().set_count(operator_name, std::move(count));
}

}  // namespace torchtally
