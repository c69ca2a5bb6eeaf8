#pragma once

// Collectives on tensors, for any Group.

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "torchtally/core/group.hpp"
#include "torchtally/torch/detail/face/tensor_group.hpp"

namespace torchtally::detail {

/// Null unless the group is a TensorGroup that reaches this device.
inline TensorGroup* tensor_group_on(c10::Device device, Group& group) {
  auto* direct = dynamic_cast<TensorGroup*>(&group);
  return direct != nullptr && direct->reaches(device) ? direct : nullptr;
}

template <class T>
std::span<T> elements_of(const at::Tensor& contiguous) {
  return {static_cast<T*>(contiguous.mutable_data_ptr()), contiguous.nbytes() / sizeof(T)};
}

/// Whether start_sum() returns without waiting for the device.
inline bool sums_in_place(Group& group, c10::Device device) {
  return device.is_cpu() || tensor_group_on(device, group) != nullptr;
}

/// Of a contiguous tensor of float32 or float64.
inline std::unique_ptr<PendingSum> start_sum(Group& group, const at::Tensor& tensor) {
  if (TensorGroup* direct = tensor_group_on(tensor.device(), group)) return direct->start_tensor_sum(tensor);
  if (tensor.is_cpu() && tensor.scalar_type() == at::kFloat) return group.start_sum(elements_of<float>(tensor));
  const at::Tensor on_host = tensor.cpu();
  if (tensor.scalar_type() == at::kFloat) {
    group.start_sum(elements_of<float>(on_host))->wait();
  } else {
    group.sum(elements_of<double>(on_host));
  }
  tensor.copy_(on_host);
  return std::make_unique<PendingSum>();
}

inline at::Tensor bytes_of(const at::Tensor& tensor) { return tensor.detach().contiguous().view(-1).view(at::kByte); }

/// Fills each of `all` with that rank's `own`, though their sizes differ. All are contiguous, and on the CPU.
inline void all_gather(Group& group, const at::Tensor& own, const std::vector<at::Tensor>& all) {
  constexpr std::int64_t most_at_once = std::int64_t{4} << 20U;
  std::int64_t longest = 0;
  for (const at::Tensor& tensor : all) longest = std::max(longest, static_cast<std::int64_t>(tensor.nbytes()));
  for (std::int64_t start = 0; start < longest; start += most_at_once) {
    const std::int64_t size = std::min(most_at_once, longest - start);
    const auto part_of = [&](const at::Tensor& tensor) { return bytes_of(tensor).slice(0, start, start + size); };
    const at::Tensor sent = at::constant_pad_nd(part_of(own), {0, size - part_of(own).numel()});
    const at::Tensor received = at::empty({group.size(), size}, at::kByte);
    group.all_gather(elements_of<std::byte>(sent), elements_of<std::byte>(received));
    for (int rank = 0; rank < group.size(); ++rank) {
      const at::Tensor part = part_of(all.at(static_cast<std::size_t>(rank)));
      part.copy_(received[rank].slice(0, 0, part.numel()));
    }
  }
}

/// Gives every rank the first one's values. Small tensors travel together.
inline void broadcast(Group& group, const std::vector<at::Tensor>& tensors) {
  if (group.size() == 1) return;
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> batch;
  std::size_t batch_bytes = 0;
  const auto send = [&] {
    std::vector<at::Tensor> parts;
    parts.reserve(batch.size());
    for (const at::Tensor& tensor : batch) parts.push_back(bytes_of(tensor));
    at::Tensor bytes = at::cat(parts);
    if (TensorGroup* direct = tensor_group_on(bytes.device(), group)) {
      direct->broadcast_tensor(bytes);
    } else {
      bytes = bytes.cpu();
      group.broadcast(elements_of<std::byte>(bytes));
    }
    std::int64_t start = 0;
    for (const at::Tensor& tensor : batch) {
      const auto size = static_cast<std::int64_t>(tensor.nbytes());
      // The clone is aligned for its type.
      if (group.rank() != 0)
        tensor.copy_(bytes.narrow(0, start, size).clone().view(tensor.scalar_type()).view(tensor.sizes()));
      start += size;
    }
    batch.clear();
    batch_bytes = 0;
  };
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.numel() == 0) continue;
    constexpr std::size_t enough = std::size_t{32} << 20U;
    if (!batch.empty() && (batch_bytes >= enough || tensor.device() != batch.front().device())) send();
    batch.push_back(tensor);
    batch_bytes += tensor.nbytes();
  }
  if (!batch.empty()) send();
}

}  // namespace torchtally::detail
