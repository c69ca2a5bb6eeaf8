#pragma once

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/allocation_failure.hpp"
#include "torchtally/torch/detail/loop/out_of_memory.hpp"

namespace torchtally {

TORCHTALLY_INLINE std::optional<std::string> allocation_failure(const std::exception_ptr& error) {
  return error ? detail::allocation_failure(error) : std::nullopt;
}

}  // namespace torchtally
