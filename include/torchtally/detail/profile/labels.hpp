#pragma once

// Gives each call of a step its stage and its module.

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "torchtally/detail/profile/forward_labels.hpp"
#include "torchtally/detail/profile/step_events.hpp"

namespace torchtally::detail::profile {

/// For a loop that does not book its optimizer: that is what follows a backward pass and makes no node of autograd, up
/// to the last change of a weight. A product belongs to a forward pass without gradients, such as a teacher's,
/// unless it is of two vectors, as those of LBFGS are.
inline void find_the_optimizer(StepEvents& events) {
  const std::vector<bool> has_a_product = calls_with_products(events);
  std::vector<Call*> since_backward;
  bool follows_backward = false;
  for (int index = 0; index < size_of(events.calls); ++index) {
    Call& call = row(events.calls, index);
    const bool makes_nodes = call.stage == Stage::forward && call.end_node > call.first_node;
    if (call.stage == Stage::backward || makes_nodes) {
      follows_backward = !makes_nodes;
      since_backward.clear();
    } else if ((row(has_a_product, index) && events.name(call.name) != "aten::dot") || call.is_exact) {
      since_backward.clear();
    } else if (follows_backward && call.stage == Stage::forward && call.within == none) {
      since_backward.push_back(&call);
      if (!call.updates_a_weight) continue;
      for (Call* earlier : since_backward) earlier->stage = Stage::optimizer;
      since_backward.clear();
    }
  }
}

/// The forward calls of each thread, by autograd's number of the thread.
using CallsByThread = std::map<std::uint64_t, std::vector<int>>;

/// With create_graph, the operators of LibTorch's own nodes make nodes in turn.
inline bool is_part_of_a_derivative(const StepEvents& events, const Call& call) {
  return call.within != none && !call.is_recomputed && !is_a_function(events.name(events.call(call.within).name));
}

inline void label_forward(StepEvents& events, const ModelTree& model) {
  ForwardLabels labels{events, model};
  CallsByThread passes;
  const auto end_passes = [&] {
    for (const auto& [thread, pass] : passes) labels.label(pass);
    passes.clear();
  };
  for (int index = 0; index < size_of(events.calls); ++index) {
    const Call& call = events.call(index);
    if (call.stage == Stage::forward && !is_part_of_a_derivative(events, call))
      passes[call.node_thread].push_back(index);
    if (call.stage == Stage::backward && !passes.empty()) end_passes();
  }
  end_passes();
}

/// The calls inside the forward() of one autograd::Function are within one module, which their weights tell if they
/// have any.
inline void label_function(StepEvents& events, const ModelTree& model, std::span<const int> inside, int backward) {
  const auto uses_weights = [&](int index) {
    return events.call(index).weight != none && !events.call(index).has_only_weights;
  };
  const bool has_weights = std::ranges::any_of(inside, uses_weights);
  std::optional<std::pair<int, int>> label;  // The module and the use.
  for (const int index : inside) {
    const Call& call = events.call(index);
    if (has_weights && !uses_weights(index)) continue;
    const std::pair own{call.module, call.use};
    label = !label || label == own ? own : std::pair{model.common_ancestor(label->first, call.module), none};
  }
  if (!label) return;
  std::tie(row(events.calls, backward).module, row(events.calls, backward).use) = *label;
  for (const int index : inside) {
    Call& call = row(events.calls, index);
    call.function = backward;
    const bool is_placed = call.module == none || call.is_exact || uses_weights(index) ||
                           (label->second == none && model.contains(label->first, call.module));
    if (!is_placed) std::tie(call.module, call.use) = *label;
  }
}

/// Finds the forward call that made the node of the backward call `index`. `forward` has the calls of that thread.
inline void find_origin(StepEvents& events, const ModelTree& model, const std::vector<int>& forward, int index) {
  Call& backward = row(events.calls, index);
  const std::uint64_t node = backward.first_node;
  const auto found =
      std::ranges::partition_point(forward, [&](int each) { return events.call(each).end_node <= node; });
  if (found == forward.end()) return;
  backward.origin = *found;
  backward.module = events.call(*found).module;
  backward.use = events.call(*found).use;
  if (events.call(*found).first_node <= node) backward.line = events.call(*found).line;
  if (!is_a_function(events.name(backward.name))) return;
  // An autograd::Function takes its number first, and then runs its forward() without gradients.
  const auto is_inside = [&](int each) {
    return events.call(each).first_node == node + 1 && !events.call(each).records_gradients;
  };
  label_function(events, model, {found, std::find_if_not(found, forward.end(), is_inside)}, index);
}

inline void label_backward(StepEvents& events, const ModelTree& model) {
  CallsByThread forward;
  int last_module = model.modules.empty() ? none : ModelTree::root;  // For a call that gives no sign of its own.
  for (int index = 0; index < size_of(events.calls); ++index) {
    Call& call = row(events.calls, index);
    if (call.stage == Stage::forward) forward[call.node_thread].push_back(index);
    if (call.stage == Stage::forward && is_part_of_a_derivative(events, call)) {
      std::tie(call.module, call.use) = std::pair{events.call(call.within).module, events.call(call.within).use};
      call.line = events.call(call.within).line;
    }
    if (call.stage != Stage::backward) continue;
    if (call.end_node > call.first_node) find_origin(events, model, forward[call.node_thread], index);
    if (call.module == none && call.origin != none) call.module = events.call(call.origin).module;
    if (call.weight != none) call.module = row(model.weights, call.weight).owners.front();
    if (call.module == none) call.module = last_module;
    last_module = call.module;
  }
}

/// Without a model no call gets a module, but the rest is found all the same.
inline void label_modules(StepEvents& events, const ModelTree& model) {
  const bool is_booked = std::ranges::count(events.calls, Stage::optimizer, &Call::stage) > 0;
  if (!is_booked) find_the_optimizer(events);
  if (!model.modules.empty()) label_forward(events, model);
  label_backward(events, model);
  for (Call& call : events.calls) {
    if (call.within != none) call.stage = Stage::backward;
  }
}

}  // namespace torchtally::detail::profile
