#pragma once

// Collectives on tensors, for any Group.

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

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
