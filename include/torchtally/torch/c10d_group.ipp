#pragma once

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <exception>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/terminal.hpp"
#include "torchtally/torch/c10d_group.hpp"

namespace torchtally {
namespace detail {

/// Whatever c10d throws, the others cannot be reached.
template <class Action>
auto reaching_peers(int rank, const Action& action) {
  try {
    return action();
  } catch (const InputError&) {
    throw;
  } catch (const PeerLostError&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    fail<PeerLostError>("C10dGroup", "rank {} cannot reach the others: {}", rank,
                        printable(message.substr(0, message.find('\n'))));
  }
}

class C10dCall final : public PendingSum {
 public:
  C10dCall(c10::intrusive_ptr<c10d::Work> work, int rank) : work_(std::move(work)), rank_(rank) {}
  void wait() override {
    reaching_peers(rank_, [this] { return work_->wait(); });
  }

 private:
  c10::intrusive_ptr<c10d::Work> work_;
  int rank_;
};

template <class T>
at::Tensor tensor_on(std::span<T> items, at::ScalarType type) {
  return at::from_blob(items.data(), {std::ssize(items)}, type);
}

}  // namespace detail

template <class Collective>
std::unique_ptr<PendingSum> C10dGroup::start(const Collective& collective) {
  if (has_failed_) detail::fail<PeerLostError>("C10dGroup", "this rank has failed, and the group cannot be used again");
  return std::make_unique<detail::C10dCall>(detail::reaching_peers(rank(), collective), rank());
}

/// On a copy even for the CPU, as a backend that has timed out may still write to it.
template <class Action>
void C10dGroup::through_device(const at::Tensor& on_host, const Action& action) {
  const at::Tensor copy = on_host.to(device_, on_host.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
  action(copy);
  on_host.copy_(copy);
}

inline C10dGroup::C10dGroup(c10::intrusive_ptr<c10d::Backend> backend, c10::Device device, std::shared_ptr<Group> host)
    : backend_(std::move(backend)), device_(device), host_(std::move(host)) {
  if (!backend_) detail::fail("C10dGroup", "expected a backend, got a null pointer");
  if (host_ && (host_->rank() != rank() || host_->size() != size())) {
    detail::fail("C10dGroup", "this is rank {} of {} in the backend, but rank {} of {} in the host's group", rank(),
                 size(), host_->rank(), host_->size());
  }
}

inline C10dGroup::~C10dGroup() {
  try {
    if (backend_.use_count() == 1) has_failed_ ? backend_->abort() : backend_->shutdown();
  } catch (const std::exception& error) {
    detail::print_warning(fmt::format("[C10dGroup] the backend did not close: {}", error.what()));
  }
}

inline void C10dGroup::all_gather(std::span<const std::byte> own, std::span<std::byte> all) {
  if (host_) {
    host_->all_gather(own, all);
    return;
  }
  std::vector<std::byte> copy{own.begin(), own.end()};
  std::vector<at::Tensor> input{detail::tensor_on(std::span{copy}, at::kByte).to(device_)};
  through_device(detail::tensor_on(all, at::kByte), [&](const at::Tensor& tensor) {
    std::vector<std::vector<at::Tensor>> output{tensor.view({size(), -1}).unbind()};
    start([&] { return backend_->allgather(output, input); })->wait();
  });
}

inline void C10dGroup::broadcast(std::span<std::byte> bytes) {
  if (host_) {
    host_->broadcast(bytes);
  } else {
    through_device(detail::tensor_on(bytes, at::kByte), [this](const at::Tensor& tensor) { broadcast_tensor(tensor); });
  }
}

inline void C10dGroup::sum(std::span<double> numbers) {
  // A gather goes round Gloo's ring once and a sum twice, so a few numbers are summed by gathering.
  constexpr std::size_t most_bytes_to_gather = std::size_t{1} << 18U;
  if (host_) {
    host_->sum(numbers);
  } else if (device_.is_cpu() && numbers.size_bytes() * static_cast<std::size_t>(size()) <= most_bytes_to_gather) {
    Group::sum(numbers);  // NOLINT(bugprone-parent-virtual-call)
  } else {
    through_device(detail::tensor_on(numbers, at::kDouble),
                   [this](const at::Tensor& tensor) { start_tensor_sum(tensor)->wait(); });
  }
}

inline std::unique_ptr<PendingSum> C10dGroup::start_sum(std::span<float> numbers) {
  if (host_) return host_->start_sum(numbers);
  through_device(detail::tensor_on(numbers, at::kFloat),
                 [this](const at::Tensor& tensor) { start_tensor_sum(tensor)->wait(); });
  return std::make_unique<PendingSum>();
}

inline void C10dGroup::abandon(std::string_view reason) noexcept {
  has_failed_ = true;
  if (host_) host_->abandon(reason);
}

inline std::unique_ptr<PendingSum> C10dGroup::start_tensor_sum(const at::Tensor& tensor) {
  std::vector tensors{tensor};
  return start([&] { return backend_->allreduce(tensors); });
}

inline void C10dGroup::broadcast_tensor(const at::Tensor& tensor) {
  std::vector tensors{tensor};
  start([&] { return backend_->broadcast(tensors); })->wait();
}

}  // namespace torchtally
