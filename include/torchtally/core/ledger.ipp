#pragma once

#include "torchtally/core/ledger.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally {

TORCHTALLY_INLINE double TimeLedger::named_total() const {
  double sum = 0;
  for (const auto& [name, seconds] : named) sum += seconds;
  return sum;
}

}  // namespace torchtally
