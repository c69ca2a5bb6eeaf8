#pragma once

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/checkpoint/random_state.hpp"
#include "torchtally/torch/shard.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE std::string shard_generator_state(int ranks) {
  return ranks > 1 ? RandomState::now().cpu_as_text() : "";
}

TORCHTALLY_INLINE void require_unused_generator(const std::string& state_before, int ranks) {
  if (shard_generator_state(ranks) == state_before) return;
  fail("Shard", "the data shuffles with LibTorch's generator, which differs between ranks; give it a seed of its own");
}

}  // namespace torchtally::detail
