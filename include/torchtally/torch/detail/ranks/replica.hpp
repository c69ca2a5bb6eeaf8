#pragma once

// Keeps the ranks' copies of a model alike.

#include <fmt/ranges.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/torch/detail/face/model.hpp"
#include "torchtally/torch/detail/ranks/group_tensors.hpp"

namespace torchtally::detail {

/// Gives every rank the first rank's parameters and buffers, and whatever else the optimizer trains.
inline void share_weights(Group& group, ModelHandle model, const torch::optim::Optimizer& optimizer) {
  if (group.size() == 1) return;
  std::vector<at::Tensor> tensors = model.parameters();
  for (at::Tensor& buffer : model.buffers()) tensors.push_back(std::move(buffer));
  for (const auto& part : optimizer.param_groups()) {
    tensors.insert(tensors.end(), part.params().begin(), part.params().end());
  }
  nlohmann::json own = nlohmann::json::array();
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    own.push_back(fmt::format("{}{} [{}]", tensor.requires_grad() ? "" : "frozen ", c10::toString(tensor.scalar_type()),
                              fmt::join(tensor.sizes().begin(), tensor.sizes().end(), ", ")));
  }
  const nlohmann::json first = json_of_first_rank(group, own);
  for (std::size_t i = 0; i < std::max(own.size(), first.size()); ++i) {
    const auto at = [i](const nlohmann::json& all) { return i < all.size() ? all[i].get<std::string>() : "missing"; };
    if (at(own) == at(first)) continue;
    fail("Trainer", "every rank needs the same model and optimizer, but tensor {} is {} on rank 0 and {} on rank {}", i,
         at(first), at(own), group.rank());
  }
  std::unordered_set<const void*> seen;
  std::erase_if(tensors, [&](const at::Tensor& tensor) { return !seen.insert(tensor.unsafeGetTensorImpl()).second; });
  broadcast(group, tensors);
}

/// Gives every rank the first rank's buffers, such as the statistics that a batch norm takes from its rank's batches.
/// A buffer whose size differs between the ranks, such as a cache that has grown, is left alone.
inline void share_buffers(Group& group, ModelHandle model) {
  if (group.size() == 1) return;
  std::vector<at::Tensor> buffers = model.buffers();
  if (buffers.empty()) return;
  std::vector<std::int64_t> own;
  own.reserve(buffers.size());
  for (const at::Tensor& buffer : buffers) own.push_back(buffer.defined() ? buffer.numel() : 0);
  std::vector<std::int64_t> all(own.size() * static_cast<std::size_t>(group.size()));
  group.all_gather(std::as_bytes(std::span{own}), std::as_writable_bytes(std::span{all}));
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (all[i] != own[i % own.size()]) buffers[i % own.size()].reset();
  }
  broadcast(group, buffers);
}

}  // namespace torchtally::detail
