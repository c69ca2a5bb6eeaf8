#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "torchtally/detail/profile/first_uses.hpp"
#include "torchtally/detail/profile/memory_log.hpp"
#include "torchtally/detail/profile/weight_gradients.hpp"

namespace torchtally::detail::profile {

/// Decides which blocks of a step grow with the batch. It finds the batch among the older tensors, and follows its data
/// through the operators. Shapes decide only where no data flows, as for zeros({batch, width}).
class BatchGrowth {
 public:
  /// `samples` has a count of at least 1 for each micro-batch. The calls of `events` must have their labels.
  BatchGrowth(const MemoryLog& log, const StepEvents& events, std::vector<std::int64_t> samples)
      : log_(&log),
        events_(&events),
        samples_(std::move(samples)),
        states_(log.blocks.size(), State::unknown),
        is_a_weights_gradient_(find_weight_gradients(log, events)) {
    find_the_batch();
    for (const Operation& operation : log.operations) {
      const Stage stage = stage_at(events, operation.call);
      if (!operation.is_node && (stage == Stage::forward || stage == Stage::backward)) follow(operation);
    }
  }

  [[nodiscard]] bool grows(int block) const {
    return row(states_, block) == State::grows && !row(is_a_weights_gradient_, block);
  }
  [[nodiscard]] std::int64_t samples_of(int block) const { return samples_in(log_->block(block).micro_batch); }

 private:
  /// A block that `carries` has the batch's data and a size of its own, as a data set does that the batch is a view of.
  enum class State : std::uint8_t { unknown, fixed, carries, grows };

  /// What the inputs of an operation hold of the batch.
  struct Flow {
    /// The elements of the largest input that has the batch. 0 if none has.
    std::int64_t elements = 0;
    /// Whether one of them is no multiple of the samples, as what a mask has selected.
    bool is_ragged = false;
  };

  [[nodiscard]] std::int64_t samples_in(int micro_batch) const {
    return row(samples_, std::min(micro_batch, size_of(samples_) - 1));
  }
  [[nodiscard]] const Shape& shape_of(const Operand& operand) const { return log_->shape(operand.shape); }
  [[nodiscard]] std::string_view name_of(const Operation& operation) const {
    return without_namespace(events_->name(operation.name));
  }

  /// The batch is what has a dimension of that many samples. Failing that, it is what a micro-batch uses first.
  void find_the_batch() {
    std::vector<int> first_used(samples_.size(), none);
    std::vector<bool> is_found(samples_.size());
    const std::vector<FirstUse> uses = first_uses(*log_, *events_);
    for (int index = 0; index < size_of(log_->blocks); ++index) {
      const Block& block = log_->block(index);
      if (block.holder != Holder::earlier || block.shape == none || row(uses, index) == FirstUse::weight) continue;
      const Shape& shape = log_->shape(block.shape);
      const int micro_batch = std::min(block.micro_batch, size_of(samples_) - 1);
      if (shape.has(samples_of(index)) && !(shape.is_square() && row(is_found, micro_batch))) {
        row(states_, index) = block.is_whole && row(uses, index) != FirstUse::table ? State::grows : State::carries;
        row(is_found, micro_batch) = true;
      } else if (row(first_used, micro_batch) == none && !shape.sizes.empty() && !shape.is_square()) {
        row(first_used, micro_batch) = index;
      }
    }
    for (int micro_batch = 0; micro_batch < size_of(samples_); ++micro_batch) {
      const int first = row(first_used, micro_batch);
      if (first != none && !row(is_found, micro_batch)) {
        row(states_, first) = row(uses, first) == FirstUse::whole ? State::grows : State::carries;
      }
    }
  }

  [[nodiscard]] bool has_the_batch(const Operand& operand, std::int64_t samples) const {
    if (operand.repeats > 1 && operand.repeats % samples == 0) return true;
    const Block& block = log_->block(operand.block);
    if (block.holder != Holder::step && block.holder != Holder::earlier) return false;
    const Shape& shape = shape_of(operand);
    if (row(states_, operand.block) >= State::carries) return !shape.sizes.empty();
    // A slice of a data set.
    return block.is_older && block.shape != none && shape.has(samples) && !shape.is_square() &&
           shape.elements < log_->shape(block.shape).elements;
  }

  [[nodiscard]] Flow flow_into(const Operation& operation) const {
    const std::int64_t samples = samples_in(operation.micro_batch);
    Flow flow;
    for (int index = operation.first_input; index < operation.first_result; ++index) {
      if (!has_the_batch(log_->operand(index), samples)) continue;
      const std::int64_t elements = shape_of(log_->operand(index)).elements;
      flow.elements = std::max(flow.elements, elements);
      flow.is_ragged = flow.is_ragged || elements % samples != 0;
    }
    return flow;
  }

  void follow(const Operation& operation) {
    const bool is_a_factory = operation.first_input == operation.first_result || name_of(operation).starts_with("new_");
    const Flow flow = flow_into(operation);
    bool has_growth = flow.elements > 0;
    if (has_growth && name_of(operation).find("loss") != std::string_view::npos) find_the_target(operation);
    for (int index = operation.first_result; index < operation.end_result; ++index) {
      const Operand& result = log_->operand(index);
      if (log_->block(result.block).is_older) continue;
      const bool result_grows =
          is_a_factory ? looks_like_a_batch(operation, result) : inherits(operation, flow, result);
      const bool is_new = result.block >= operation.first_block;
      if (is_new || result_grows) row(states_, result.block) = result_grows ? State::grows : State::fixed;
      if (result_grows && grows(result.block)) growing_sizes_.insert(shape_of(result).elements);
      has_growth = has_growth || result_grows;
    }
    follow_scratch(operation, has_growth, is_a_factory);
  }

  void follow_scratch(const Operation& operation, bool has_growth, bool is_a_factory) {
    for (int block = operation.first_block; block < operation.end_block; ++block) {
      if (row(states_, block) != State::unknown || log_->block(block).is_older) continue;
      const bool is_refused = log_->refusal && log_->refusal->block == block;
      const bool block_grows = is_refused ? has_growth || is_a_factory : has_growth && scratch_grows(operation, block);
      row(states_, block) = block_grows ? State::grows : State::fixed;
    }
  }

  /// A square target looks like a mask, until a loss compares it with a result of the same shape.
  void find_the_target(const Operation& loss) {
    if (loss.first_result - loss.first_input < 2) return;
    const Operand& target = log_->operand(loss.first_input + 1);
    const Block& block = log_->block(target.block);
    const bool is_alike = target.shape == log_->operand(loss.first_input).shape && target.shape == block.shape;
    if (is_alike && block.holder == Holder::earlier && block.is_whole) row(states_, target.block) = State::grows;
  }

  /// For a tensor that is made from nothing.
  [[nodiscard]] bool looks_like_a_batch(const Operation& operation, const Operand& result) const {
    const Shape& shape = shape_of(result);
    const std::int64_t samples = samples_in(operation.micro_batch);
    const bool is_the_first = growing_sizes_.empty();
    if (shape.is_square() && !is_the_first) return false;
    const bool has_the_samples = samples > 1 ? shape.has(samples) : is_the_first && shape.has(1);
    return has_the_samples || (shape.elements > 1 && growing_sizes_.contains(shape.elements));
  }

  [[nodiscard]] bool inherits(const Operation& operation, const Flow& flow, const Operand& result) const {
    const Shape& shape = shape_of(result);
    const std::int64_t samples = samples_in(operation.micro_batch);
    if (flow.elements == 0) return name_of(operation) == "repeat" && looks_like_a_batch(operation, result);
    // A loss may keep the storage of the elements that it has summed.
    if (shape.sizes.empty()) return log_->block(result.block).bytes > result.element_bytes;
    if (operation.end_result - operation.first_result > 1 && is_shaped_like_a_weight(operation, result)) return false;
    const bool is_summed_over_the_batch = shape.elements % samples != 0 && shape.elements <= flow.elements / samples;
    return !is_summed_over_the_batch || flow.is_ragged || operation.reads_values;
  }

  /// As the statistics of a batch norm are.
  [[nodiscard]] bool is_shaped_like_a_weight(const Operation& operation, const Operand& result) const {
    bool is_alike = false;
    for (int index = operation.first_input; index < operation.first_result; ++index) {
      const Operand& input = log_->operand(index);
      if (input.shape != result.shape) continue;
      if (has_the_batch(input, samples_in(operation.micro_batch))) return false;
      is_alike = true;
    }
    return is_alike;
  }

  /// Another layout may pad rows to whole cache lines.
  static bool may_be_a_copy(std::int64_t bytes, std::int64_t original) {
    return bytes == original || (bytes > original && bytes <= original + (original / 10) && bytes % 64 == 0);
  }

  /// Scratch space grows, unless it is a buffer for each thread, or a weight in another layout.
  [[nodiscard]] bool scratch_grows(const Operation& operation, int index) const {
    const Block& block = log_->block(index);
    const std::int64_t samples = samples_in(operation.micro_batch);
    // Only a single image is unfolded. For more, LibTorch takes another kernel.
    if (samples == 1 && name_of(operation).starts_with("_slow_conv2d")) return false;
    bool is_like_a_weight = false;
    for (int each = operation.first_input; each < operation.end_result; ++each) {
      const Operand& operand = log_->operand(each);
      const std::int64_t bytes = shape_of(operand).elements * operand.element_bytes;
      if (!has_the_batch(operand, samples) || row(is_a_weights_gradient_, operand.block)) {
        is_like_a_weight = is_like_a_weight || may_be_a_copy(block.bytes, bytes);
      } else if (block.bytes == bytes && operand.element_bytes > 1) {  // Bytes are a workspace, which is not copied.
        return true;
      }
    }
    if (is_like_a_weight || block.shape == none) return !is_like_a_weight;
    const std::vector<std::int64_t>& sizes = log_->shape(block.shape).sizes;
    return sizes.size() != 2 || sizes[0] != log_->threads || sizes[0] == samples;
  }

  const MemoryLog* log_;
  const StepEvents* events_;
  std::vector<std::int64_t> samples_;
  std::vector<State> states_;
  std::vector<bool> is_a_weights_gradient_;
  std::unordered_set<std::int64_t> growing_sizes_;  // The elements of results that grow.
};

}  // namespace torchtally::detail::profile
