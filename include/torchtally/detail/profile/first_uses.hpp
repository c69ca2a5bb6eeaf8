#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "torchtally/detail/profile/memory_log.hpp"

namespace torchtally::detail::profile {

/// How a step first uses a block from before it. A size that happens to be the batch's does not make it the batch.
enum class FirstUse : std::uint8_t {
  unused,
  whole,
  part,   // The step takes a slice of it, as of a data set.
  table,  // The step looks rows up in it.
  weight  // It stands where a layer has its weights, as those of a teacher do.
};

/// `place` counts the operator's tensors from 0.
inline bool takes_a_weight_at(std::string_view name, int place) {
  if (name == "addmm") return place != 1;
  if (name == "embedding") return place == 0;
  return place > 0 && (name == "mm" || name == "convolution" || name.ends_with("_norm"));
}

/// For each block.
inline std::vector<FirstUse> first_uses(const MemoryLog& log, const StepEvents& events) {
  std::vector<FirstUse> uses(log.blocks.size(), FirstUse::unused);
  std::vector<int> calls(log.blocks.size(), none);
  for (const Operation& operation : log.operations) {
    const std::string_view name = without_namespace(events.name(operation.name));
    for (int index = operation.first_input; index < operation.first_result; ++index) {
      const Operand& input = log.operand(index);
      const Block& block = log.block(input.block);
      FirstUse& use = row(uses, input.block);
      if (use == FirstUse::unused) row(calls, input.block) = operation.call;
      // An operator is logged after those that it calls, and knows better than they do.
      if (!block.is_older || block.shape == none || row(calls, input.block) != operation.call) continue;
      const int place = index - operation.first_input;
      const bool is_whole = block.is_whole && log.shape(input.shape).elements == log.shape(block.shape).elements;
      use = is_whole ? FirstUse::whole : FirstUse::part;
      if (place == 0 && (name.starts_with("index") || name == "gather")) use = FirstUse::table;
      if (takes_a_weight_at(name, place)) use = FirstUse::weight;
    }
  }
  return uses;
}

}  // namespace torchtally::detail::profile
