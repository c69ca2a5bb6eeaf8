#pragma once

// What one step allocated and released, as plain lists. Names and calls are those of the step's StepEvents.

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "torchtally/detail/profile/step_events.hpp"

namespace torchtally::detail::profile {

/// What a block is for. `step` is all else that the step made, and `earlier` all else that it found.
enum class Holder : std::uint8_t { step, weights, buffers, optimizer_state, gradients, earlier };

/// The memory of a tensor with its views, or a kernel's scratch space.
struct Block {
  /// 0 on another device than the model's.
  std::int64_t bytes = 0;
  Holder holder = Holder::step;
  /// Whether it was there when the step began.
  bool is_older = false;
  /// Of an older block: whether the tensor in which it was first seen fills it.
  bool is_whole = false;
  /// The shape of that tensor, or of the empty tensor that a kernel has made for itself.
  int shape = none;
  /// The outermost operator that made it, and the call that made or first used it.
  int name = none;
  int call = none;
  int micro_batch = 0;
};

struct Shape {
  std::vector<std::int64_t> sizes{};
  std::int64_t elements = 1;

  [[nodiscard]] bool has(std::int64_t size) const { return std::ranges::count(sizes, size) > 0; }
  /// As a mask of attention is: [T, T], or [1, 1, T, T].
  [[nodiscard]] bool is_square() const {
    const auto side = sizes.rbegin();
    return sizes.size() >= 2 && side[0] > 1 && side[0] == side[1] && elements == side[0] * side[1];
  }
};

/// A tensor that an operator took or gave.
struct Operand {
  int block = none;
  int shape = none;
  int element_bytes = 4;
  /// How often expand() has repeated it.
  int repeats = 1;
};

/// An operator at any depth, or a node of the backward pass. A node has only inputs.
struct Operation {
  int name = none;
  int call = none;
  int micro_batch = 0;
  bool is_node = false;
  bool is_pointwise = false;
  /// Whether values decide the shape of its result.
  bool reads_values = false;
  /// Its operands: the inputs, and then the results.
  int first_input = 0;
  int first_result = 0;
  int end_result = 0;
  /// The blocks that were first seen while it ran.
  int first_block = 0;
  int end_block = 0;
};

struct Change {
  int block = none;
  bool is_release = false;
};

/// A parameter of the model.
struct WeightBlock {
  int block = none;
  int shape = none;
  std::int64_t bytes = 0;
  bool is_trained = false;
};

/// An allocation that failed.
struct Refusal {
  /// It is in no change. Its size is 0 where the allocator's error alone tells that.
  int block = none;
  /// How many changes came before it.
  int moment = 0;
};

struct MemoryLog {
  std::deque<Block> blocks{};
  /// In the order of time. An older block has only its release.
  std::deque<Change> changes{};
  /// In the order in which they ended.
  std::deque<Operation> operations{};
  std::deque<Operand> operands{};
  std::vector<Shape> shapes{};
  /// In the model's order.
  std::vector<WeightBlock> weights{};
  /// Of each micro-batch that has ended.
  std::vector<std::optional<std::int64_t>> samples{};
  /// That an operator on the CPU runs on.
  int threads = 1;
  /// Whether the optimizer could be asked for its state.
  bool knows_the_state = false;
  /// The last, if there was one.
  std::optional<Refusal> refusal{};

  [[nodiscard]] const Block& block(int index) const { return row(blocks, index); }
  [[nodiscard]] const Operand& operand(int index) const { return row(operands, index); }
  [[nodiscard]] const Shape& shape(int index) const { return row(shapes, index); }

  /// Beyond this, about 45 MiB, a step gets no figures.
  [[nodiscard]] bool is_too_long() const {
    return blocks.size() > 400'000 || operations.size() > 300'000 || operands.size() > 900'000 ||
           shapes.size() > 50'000;
  }

  /// Whether each block is alive after so many changes.
  [[nodiscard]] std::vector<bool> alive_at(int moment) const {
    std::vector<bool> alive;
    alive.reserve(blocks.size());
    for (const Block& each : blocks) alive.push_back(each.is_older);
    for (int index = 0; index < moment; ++index)
      row(alive, row(changes, index).block) = !row(changes, index).is_release;
    return alive;
  }
};

/// Work outside the step's own calls, such as a hook's, counts as part of the forward pass.
inline Stage stage_at(const StepEvents& events, int call) {
  return call == none ? Stage::forward : events.call(call).stage;
}

/// For an optimizer that cannot be asked: its state is what only it uses of the older blocks, and what it leaves.
inline void find_optimizer_state(MemoryLog& log, const StepEvents& events) {
  if (log.knows_the_state) return;
  const std::vector<bool> stays = log.alive_at(size_of(log.changes));
  for (int index = 0; index < size_of(log.blocks); ++index) {
    Block& block = row(log.blocks, index);
    const bool may_be_state = block.holder == Holder::earlier || (block.holder == Holder::step && row(stays, index));
    if (may_be_state && stage_at(events, block.call) == Stage::optimizer) block.holder = Holder::optimizer_state;
  }
}

}  // namespace torchtally::detail::profile
