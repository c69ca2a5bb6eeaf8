#pragma once

#include <torch/types.h>

#include <cstdint>

#include "indices_on.hpp"

namespace finetune {

/// Which positions of a [rows, positions] batch are computed: a first part of each row. They lie end to end, as tokens,
/// everywhere but in attention.
class Packing {
 public:
  /// All of them.
  Packing(std::int64_t rows, std::int64_t positions) : rows_(rows), positions_(positions) {}

  /// In a causal model, nothing after a row's last target has any effect on the loss. Targets on an accelerator are
  /// not read, as that would wait for it.
  static Packing up_to_last_targets(const torch::Tensor& targets, torch::Device model_device) {
    Packing packing{targets.size(0), targets.size(1)};
    if (!targets.is_cpu()) return packing;
    const torch::Tensor needed = targets.ne(-100).flip(1).cumsum(1).flip(1).gt(0);
    const auto longest = needed.sum(1).max().item<std::int64_t>();
    if (longest == 0) return packing;
    packing.positions_ = longest;
    if (const torch::Tensor kept = needed.narrow(1, 0, longest); !kept.all().item<bool>()) {
      packing.host_slots_ = kept.flatten().nonzero().squeeze(1);
      packing.slots_ = indices_on(model_device, packing.host_slots_);
    }
    return packing;
  }

  /// From [rows, positions, ...] to [tokens, ...].
  [[nodiscard]] torch::Tensor pack(const torch::Tensor& grid) const {
    const torch::Tensor flat = (grid.size(1) == positions_ ? grid : grid.narrow(1, 0, positions_)).flatten(0, 1);
    return slots_.defined() ? flat.index_select(0, grid.is_cpu() ? host_slots_ : slots_) : flat;
  }

  /// From [tokens, width] to [rows, the longest row's positions, width], with zeros after each row's end.
  [[nodiscard]] torch::Tensor unpack(const torch::Tensor& tokens) const {
    if (!slots_.defined()) return tokens.unflatten(0, {rows_, positions_});
    const torch::Tensor flat = tokens.new_zeros({rows_ * positions_, tokens.size(1)}).index_add_(0, slots_, tokens);
    return flat.unflatten(0, {rows_, positions_});
  }

 private:
  std::int64_t rows_;
  std::int64_t positions_;
  /// Each token's place in the flattened batch; undefined where every place has one.
  torch::Tensor slots_;
  torch::Tensor host_slots_;
};

}  // namespace finetune
