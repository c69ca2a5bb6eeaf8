#pragma once

// The operators that run graphs. Python implements them, so LibTorch has none.

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <iterator>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/torch/detail/exported/operands.hpp"

namespace torchtally::detail::exported {

/// What a call may need beside its arguments.
struct Surroundings {
  /// Runs one of the node's graphs.
  c10::function_ref<Values(std::size_t graph, Values inputs)> run;
  Move move;
};

namespace control_flow {

inline bool holds(const c10::IValue& condition) {
  return condition.isTensor() ? condition.toTensor().is_nonzero() : condition.toScalar().toBool();
}

inline Values items_of(const c10::IValue& list) { return list.toListRef().vec(); }

inline Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Values without_first(std::ptrdiff_t count, Values values) {
  values.erase(values.begin(), values.begin() + count);
  return values;
}

/// Unlike Autocast, it can also switch autocast off.
class AutocastRegion {
 public:
  AutocastRegion(c10::DeviceType device, std::optional<at::ScalarType> type, bool is_enabled)
      : device_(device),
        was_enabled_(at::autocast::is_autocast_enabled(device)),
        previous_type_(at::autocast::get_autocast_dtype(device)) {
    at::autocast::set_autocast_dtype(device, type.value_or(previous_type_));
    at::autocast::set_autocast_enabled(device, is_enabled);
    at::autocast::increment_nesting();
  }
  AutocastRegion(const AutocastRegion&) = delete;
  AutocastRegion& operator=(const AutocastRegion&) = delete;
  ~AutocastRegion() {
    if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
    at::autocast::set_autocast_enabled(device_, was_enabled_);
    at::autocast::set_autocast_dtype(device_, previous_type_);
  }

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  at::ScalarType previous_type_;
};

/// (enabled, graph, inputs...)
inline Values with_grad_mode(Values arguments, const Surroundings& around) {
  const c10::AutoGradMode mode{holds(arguments[0])};
  return around.run(0, without_first(2, std::move(arguments)));
}

/// (device type, dtype, enabled, cache enabled, graph, inputs...). Export always writes that the cache is off.
inline Values with_autocast(Values arguments, const Surroundings& around) {
  const c10::DeviceType device = around.move({arguments[0].toStringRef()}).type();
  const bool has_autocast = at::autocast::is_autocast_available(device);
  const AutocastRegion region{has_autocast ? device : c10::kCPU, arguments[1].toOptional<at::ScalarType>(),
                              holds(arguments[2])};
  return around.run(0, without_first(5, std::move(arguments)));
}

/// (graph, name, inputs...)
inline Values invoke(Values arguments, const Surroundings& around) {
  return around.run(0, without_first(2, std::move(arguments)));
}

/// (graph, inputs...)
inline Values wrap(Values arguments, const Surroundings& around) {
  return around.run(0, without_first(1, std::move(arguments)));
}

/// (condition, graph if true, graph if false, [inputs])
inline Values cond(Values arguments, const Surroundings& around) {
  return around.run(holds(arguments[0]) ? 0 : 1, items_of(arguments[3]));
}

/// (graph of the condition, graph of the body, [carried], [further inputs])
inline Values while_loop(Values arguments, const Surroundings& around) {
  Values carried = items_of(arguments[2]);
  const Values further = items_of(arguments[3]);
  while (holds(around.run(0, joined(carried, further)).at(0))) carried = around.run(1, joined(carried, further));
  return carried;
}

/// Runs the graph on each row of `sequences`. Gives the last carried values, and then the other results, stacked.
inline Values over_rows(Values carried, const Values& sequences, const Values& further, const Surroundings& around) {
  const std::size_t carried_count = carried.size();
  std::vector<std::vector<at::Tensor>> columns;
  for (std::int64_t row = 0; row < sequences.at(0).toTensor().size(0); ++row) {
    for (const c10::IValue& sequence : sequences) carried.emplace_back(sequence.toTensor().select(0, row));
    carried = around.run(0, joined(std::move(carried), further));
    columns.resize(std::max(carried.size(), carried_count) - carried_count);
    for (std::size_t i = 0; i < columns.size(); ++i) columns[i].push_back(carried[carried_count + i].toTensor());
    carried.resize(carried_count);
  }
  for (const std::vector<at::Tensor>& column : columns) carried.emplace_back(at::stack(column));
  return carried;
}

/// (graph, [sequences], [further inputs])
inline Values map(Values arguments, const Surroundings& around) {
  return over_rows({}, items_of(arguments[1]), items_of(arguments[2]), around);
}

/// (graph, [carried], [sequences], [further inputs])
inline Values scan(Values arguments, const Surroundings& around) {
  return over_rows(items_of(arguments[1]), items_of(arguments[2]), items_of(arguments[3]), around);
}

/// (graph, [sequences], [further inputs]). The graph combines the result so far with the next row.
inline Values associative_scan(Values arguments, const Surroundings& around) {
  const Values further = items_of(arguments[2]);
  std::vector<std::vector<at::Tensor>> columns;
  for (const c10::IValue& sequence : arguments[1].toListRef()) columns.push_back(sequence.toTensor().unbind());
  for (std::size_t row = 1; row < columns.at(0).size(); ++row) {
    Values inputs;
    for (const auto& column : columns) inputs.emplace_back(column.at(row - 1));
    for (const auto& column : columns) inputs.emplace_back(column.at(row));
    const Values combined = around.run(0, joined(std::move(inputs), further));
    for (std::size_t i = 0; i < columns.size(); ++i) columns[i][row] = combined.at(i).toTensor();
  }
  Values results;
  for (const auto& column : columns) results.emplace_back(at::stack(column));
  return results;
}

}  // namespace control_flow

struct ControlFlow {
  std::string_view name;
  std::size_t graphs;
  std::size_t least_arguments;
  Values (*call)(Values arguments, const Surroundings& around);
};

/// Null for an unknown one.
inline const ControlFlow* control_flow_named(std::string_view name) {
  static constexpr auto all = std::to_array<ControlFlow>({
      {"wrap_with_set_grad_enabled", 1, 2, control_flow::with_grad_mode},
      {"wrap_with_autocast", 1, 5, control_flow::with_autocast},
      {"invoke_subgraph", 1, 2, control_flow::invoke},
      {"tag_activation_checkpoint", 1, 1, control_flow::wrap},
      {"cond", 2, 4, control_flow::cond},
      {"while_loop", 2, 4, control_flow::while_loop},
      {"map_impl", 1, 3, control_flow::map},
      {"scan", 1, 4, control_flow::scan},
      {"associative_scan", 1, 3, control_flow::associative_scan},
  });
  const auto* const found = std::ranges::find(all, name, &ControlFlow::name);
  return found != all.end() ? found : nullptr;
}

}  // namespace torchtally::detail::exported
