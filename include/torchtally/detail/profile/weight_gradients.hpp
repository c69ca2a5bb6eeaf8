#pragma once

// Finds what the backward pass made on the way to a weight's gradient. Shapes cannot tell that from the gradient of an
// activation: with 512 tokens and a width of 128, both may be [512, 128].

#include <string_view>
#include <vector>

#include "torchtally/detail/profile/memory_log.hpp"

namespace torchtally::detail::profile {

/// Whether the node gets the gradient of a weight, or of something that was computed from weights alone.
inline bool gets_a_weights_gradient(const Operation& node, const StepEvents& events) {
  if (events.name(node.name).ends_with("AccumulateGrad")) return true;
  if (node.call == none || events.call(node.call).origin == none) return false;
  const Call& origin = events.call(events.call(node.call).origin);
  const std::string_view name = without_namespace(events.name(origin.name));
  const bool fills_a_batch = name.starts_with("expand") || name.starts_with("repeat") || name == "tile";
  return origin.has_only_weights && origin.count == 1 && !fills_a_batch;
}

/// Whether each element of the inputs has a place of its own in the result, so that nothing is summed over the batch.
inline bool keeps_elements_apart(const Operation& operation, const StepEvents& events) {
  const std::string_view name = without_namespace(events.name(operation.name));
  return operation.is_pointwise || name == "_to_copy" || name == "copy_" || name == "clone" || name == "cat" ||
         name == "stack" || name == "slice_backward" || name == "select_backward";
}

/// For each block. It follows the gradients back from where they are stored.
inline std::vector<bool> find_weight_gradients(const MemoryLog& log, const StepEvents& events) {
  std::vector<bool> found;
  found.reserve(log.blocks.size());
  for (const Block& block : log.blocks) found.push_back(block.holder == Holder::gradients);
  for (auto each = log.operations.rbegin(); each != log.operations.rend(); ++each) {
    if (stage_at(events, each->call) != Stage::backward) continue;
    const bool gives_one = each->first_result < each->end_result && row(found, log.operand(each->first_result).block);
    const bool takes_some =
        each->is_node ? gets_a_weights_gradient(*each, events) : gives_one && keeps_elements_apart(*each, events);
    for (int index = each->first_input; takes_some && index < each->first_result; ++index) {
      const int block = log.operand(index).block;
      if (stage_at(events, log.block(block).call) == Stage::backward) row(found, block) = true;
    }
  }
  return found;
}

}  // namespace torchtally::detail::profile
