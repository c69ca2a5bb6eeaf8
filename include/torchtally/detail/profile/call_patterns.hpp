#pragma once

// Recognises avoidable work among the labelled calls of a step.

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <tuple>
#include <vector>

#include "torchtally/detail/profile/step_events.hpp"

namespace torchtally::detail::profile {

enum class Mark : std::uint8_t {
  plain,
  copy,
  attention,           // Written out as two products around a softmax.
  attention_fallback,  // The same, inside scaled_dot_product_attention.
  loop,                // One of many tiny calls.
  waiting_loop,        // The same, in a loop that reads values on the host.
  wait,                // The time that an accelerator stands idle after a wait.
  own_code             // A long stretch between two calls.
};

inline bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, without_namespace(name)) > 0;
}

inline bool is_a_copy(std::string_view kernel) { return is_one_of(kernel, {"clone", "copy_", "_to_copy"}); }

/// Marks the calls from the product that makes a softmax's input to the product that takes its result.
inline void mark_attention(const StepEvents& events, std::vector<Mark>& marks) {
  constexpr int reach = 16;  // For scaling, masks, biases, casts and dropout.
  const auto product_near = [&](int softmax, int direction) {
    for (int distance = 1; distance <= reach; ++distance) {
      const int index = softmax + (direction * distance);
      if (index < 0 || index >= size_of(events.kernels)) break;
      const Kernel& kernel = row(events.kernels, index);
      if (is_one_of(events.name(kernel.name), {"bmm", "baddbmm"})) return index;
    }
    return none;
  };
  for (int index = 0; index < size_of(events.kernels); ++index) {
    const Kernel& softmax = row(events.kernels, index);
    if (!is_one_of(events.name(softmax.name), {"_softmax", "_safe_softmax"})) continue;
    const int scores = product_near(index, -1);
    const int values = product_near(index, 1);
    if (scores == none || values == none || row(events.kernels, scores).elements != softmax.elements) continue;
    const int first = row(events.kernels, scores).call;
    const int last = row(events.kernels, values).call;
    for (int call = first; call <= last; ++call) {
      row(marks, call) = first == last ? Mark::attention_fallback : Mark::attention;
    }
  }
}

/// For each call, whether it has much to do. Its own time does not tell on an accelerator, where it only queues work.
inline std::vector<bool> slow_calls_of(const StepEvents& events) {
  constexpr double most_seconds = 50e-6;
  constexpr double most_bytes = 16 << 20;  // A fast GPU moves these in the time of one launch.
  std::vector<Kernel> work(events.calls.size());
  for (const Kernel& kernel : events.kernels) {
    row(work, kernel.call).seconds += kernel.seconds;
    row(work, kernel.call).bytes += kernel.bytes;
  }
  std::vector<bool> is_slow;
  is_slow.reserve(work.size());
  for (int index = 0; index < size_of(events.calls); ++index) {
    const Call& call = events.call(index);
    const Kernel& own = row(work, index);
    is_slow.push_back(std::max(call.seconds, own.seconds) > most_seconds * call.count ||
                      own.bytes > most_bytes * call.count);
  }
  return is_slow;
}

/// A loop is an operator that one module calls very often in a micro-batch, for very little each time. Where lines are
/// known, the calls must come from one line.
inline void mark_loops(const StepEvents& events, std::vector<Mark>& marks) {
  struct Sum {
    int calls = 0;
    int slow_calls = 0;

    [[nodiscard]] bool is_a_loop() const { return calls >= 32 && 2 * slow_calls <= calls; }
  };
  const std::vector<bool> is_slow = slow_calls_of(events);
  const auto key_of = [](const Call& call) { return std::tuple{call.module, call.line, call.name, call.micro_batch}; };
  std::map<std::tuple<int, int, int, int>, Sum> sums;
  for (int index = 0; index < size_of(events.calls); ++index) {
    const Call& call = events.call(index);
    if (call.stage != Stage::forward) continue;
    Sum& sum = sums[key_of(call)];
    sum.calls += call.count;
    if (row(is_slow, index)) sum.slow_calls += call.count;
  }
  const auto is_in_a_loop = [&](const Call& call) {
    return call.stage == Stage::forward && sums.at(key_of(call)).is_a_loop();
  };
  std::set<int> waiting_modules;
  for (const DeviceWait& wait : events.waits) {
    if (is_in_a_loop(events.call(wait.call))) waiting_modules.insert(events.call(wait.call).module);
  }
  for (int index = 0; index < size_of(events.calls); ++index) {
    const Call& call = events.call(index);
    if (is_in_a_loop(call)) row(marks, index) = waiting_modules.contains(call.module) ? Mark::waiting_loop : Mark::loop;
  }
}

/// One mark for each call. A backward call has that of its forward call.
inline std::vector<Mark> mark_calls(const StepEvents& events) {
  std::vector<Mark> marks(events.calls.size(), Mark::plain);
  for (const Kernel& kernel : events.kernels) {
    const Call& call = events.call(kernel.call);
    // A cast inside another operator is autocast's.
    const bool is_asked_for = is_one_of(events.name(call.name), {"clone", "contiguous", "copy_", "flatten", "reshape",
                                                                 "reshape_as", "to", "_to_copy", "type_as"});
    if (call.stage == Stage::forward && is_asked_for) row(marks, kernel.call) = Mark::copy;
  }
  mark_attention(events, marks);
  mark_loops(events, marks);
  for (int index = 0; index < size_of(events.calls); ++index) {
    if (const int origin = events.call(index).origin; origin != none) row(marks, index) = row(marks, origin);
  }
  return marks;
}

}  // namespace torchtally::detail::profile
