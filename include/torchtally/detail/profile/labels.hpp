#pragma once

// Gives each call of a step its stage and its module.

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "torchtally/detail/profile/forward_labels.hpp"
#include "torchtally/detail/profile/step_events.hpp"

namespace torchtally::detail::profile {

/// For a loop that does not book its optimizer: that is what follows a backward pass and makes no node of autograd, up
/// to the last change of a weight.
inline void find_the_optimizer(StepEvents& events) {
  std::vector<Call*> since_backward;
  bool follows_backward = false;
  for (Call& call : events.calls) {
    const bool makes_nodes = call.stage == Stage::forward && call.end_node > call.first_node;
    if (call.stage == Stage::backward || makes_nodes) {
      follows_backward = !makes_nodes;
      since_backward.clear();
    } else if (follows_backward && call.stage == Stage::forward) {
      since_backward.push_back(&call);
      if (!call.updates_a_weight) continue;
      for (Call* earlier : since_backward) earlier->stage = Stage::optimizer;
      since_backward.clear();
    }
  }
}

/// The forward calls of each thread, by autograd's number of the thread.
using CallsByThread = std::map<std::uint64_t, std::vector<int>>;

inline void label_forward(StepEvents& events, const ModelTree& model) {
  ForwardLabels labels{events, model};
  CallsByThread passes;
  const auto end_passes = [&] {
    for (const auto& [thread, pass] : passes) labels.label(pass);
    passes.clear();
  };
  for (int index = 0; index < size_of(events.calls); ++index) {
    const Call& call = events.call(index);
    if (call.stage == Stage::forward) passes[call.node_thread].push_back(index);
    if (call.stage == Stage::backward && !passes.empty()) end_passes();
  }
  end_passes();
}

/// Finds the forward call that made the node of the backward call `index`. `forward` has the calls of that thread.
inline void find_origin(StepEvents& events, const ModelTree& model, const std::vector<int>& forward, int index) {
  Call& backward = row(events.calls, index);
  const std::uint64_t node = backward.first_node;
  auto found = std::ranges::partition_point(forward, [&](int each) { return events.call(each).end_node <= node; });
  if (found == forward.end()) return;
  backward.origin = *found;
  backward.module = events.call(*found).module;
  backward.use = events.call(*found).use;
  // An autograd::Function takes its number first, and then runs its forward() without gradients.
  for (; found != forward.end(); ++found) {
    Call& inside = row(events.calls, *found);
    if (inside.first_node != node + 1 || inside.records_gradients) break;
    inside.function = index;
    if (inside.module == backward.module) continue;
    backward.module = model.common_ancestor(backward.module, inside.module);
    backward.use = none;
  }
}

inline void label_backward(StepEvents& events, const ModelTree& model) {
  CallsByThread forward;
  for (int index = 0; index < size_of(events.calls); ++index) {
    Call& call = row(events.calls, index);
    if (call.stage == Stage::forward) forward[call.node_thread].push_back(index);
    if (call.stage != Stage::backward) continue;
    if (call.end_node > call.first_node) find_origin(events, model, forward[call.node_thread], index);
    if (call.weight != none) call.module = row(model.weights, call.weight).owners.front();
    if (call.module == none && !model.modules.empty()) call.module = ModelTree::root;
  }
}

/// Without a model no call gets a module, but the rest is found all the same.
inline void label_modules(StepEvents& events, const ModelTree& model) {
  const bool is_booked = std::ranges::count(events.calls, Stage::optimizer, &Call::stage) > 0;
  if (!is_booked) find_the_optimizer(events);
  if (!model.modules.empty()) label_forward(events, model);
  label_backward(events, model);
}

}  // namespace torchtally::detail::profile
