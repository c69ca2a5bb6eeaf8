#pragma once

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <exception>
#include <string>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/terminal.hpp"
#include "torchtally/torch/c10d_group.hpp"
#include "torchtally/torch/detail/ranks/collective_watch.hpp"
#include "torchtally/torch/detail/ranks/rank_pulse.hpp"
#include "torchtally/torch/detail/ranks/reaching_peers.hpp"
#include "torchtally/torch/detail/ranks/store_group.hpp"

namespace torchtally {
namespace detail {

inline bool is_nccl(const c10d::Backend& backend, c10::Device device) {
  try {
    return device.is_cuda() && backend.getBackendName() == "nccl";
  } catch (const c10::Error&) {
    return false;  // A backend need not have a name.
  }
}

class C10dCall final : public PendingSum {
 public:
  C10dCall(c10::intrusive_ptr<c10d::Work> work, int rank, bool is_watched)
      : work_(std::move(work)), rank_(rank), is_watched_(is_watched) {}

  void wait() override {
    // Without c10d's watchdog, NCCL's wait() would block the host.
    reaching_peers(rank_, [this] { is_watched_ ? work_->synchronize() : static_cast<void>(work_->wait()); });
  }

 private:
  c10::intrusive_ptr<c10d::Work> work_;
  int rank_;
  bool is_watched_;
};

template <class T>
at::Tensor tensor_on(std::span<T> items, at::ScalarType type) {
  return at::from_blob(items.data(), {std::ssize(items)}, type);
}

}  // namespace detail

inline void C10dGroup::require_health() const {
  if (const auto failure = watch_ ? watch_->failure() : std::nullopt) detail::fail_to_reach_peers(rank(), *failure);
}

template <class Collective>
std::unique_ptr<PendingSum> C10dGroup::start(const Collective& collective) {
  if (has_failed_) detail::fail<PeerLostError>("C10dGroup", "this rank has failed, and the group cannot be used again");
  require_health();
  c10::intrusive_ptr<c10d::Work> work = detail::reaching_peers(rank(), collective);
  if (watch_) watch_->follow(work);
  return std::make_unique<detail::C10dCall>(std::move(work), rank(), watch_ != nullptr);
}

/// The device may stand in a collective with the same lost rank, and unwinding may wait for the device.
template <class Action>
void C10dGroup::on_the_host(const Action& action) {
  require_health();
  try {
    action();
  } catch (const PeerLostError& error) {
    if (watch_) watch_->abort(error.what());
    throw;
  }
}

/// Null if the collective has to go through the backend.
inline Group* C10dGroup::host_for(std::size_t bytes_of_a_rank) const {
  if (host_) return host_.get();
  const bool is_small = bytes_of_a_rank * static_cast<std::size_t>(size()) <= detail::StoreGroup::most_bytes;
  return is_small && !has_failed_ ? store_group_.get() : nullptr;
}

/// On a copy even for the CPU, as a backend that has timed out may still write to it.
template <class Action>
void C10dGroup::through_device(const at::Tensor& on_host, const Action& action) {
  const at::Tensor copy = on_host.to(device_, on_host.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
  action(copy);
  on_host.copy_(copy);
  require_health();  // An abort may have ended the wait.
}

inline C10dGroup::C10dGroup(c10::intrusive_ptr<c10d::Backend> backend, c10::Device device, std::shared_ptr<Group> host)
    : backend_(std::move(backend)), device_(device), host_(std::move(host)) {
  if (!backend_) detail::fail("C10dGroup", "expected a backend, got a null pointer");
  if (host_ && (host_->rank() != rank() || host_->size() != size())) {
    detail::fail("C10dGroup", "this is rank {} of {} in the backend, but rank {} of {} in the host's group", rank(),
                 size(), host_->rank(), host_->size());
  }
  if (detail::is_nccl(*backend_, device_))
    watch_ = std::make_unique<detail::CollectiveWatch>(*backend_, device_, nullptr);
}

inline std::shared_ptr<C10dGroup> C10dGroup::with_store(c10::intrusive_ptr<c10d::Backend> backend, c10::Device device,
                                                        const c10::intrusive_ptr<c10d::Store>& store,
                                                        std::shared_ptr<Group> host) {
  if (!store) detail::fail("C10dGroup", "expected a store, got a null pointer");
  const auto group = std::make_shared<C10dGroup>(std::move(backend), device, std::move(host));
  const int rank = group->rank();
  detail::reaching_peers(rank, [&] {
    const std::int64_t number = store->add(fmt::format("torchtally/groups of rank {}", rank), 1);
    const auto own_keys = c10::make_intrusive<c10d::PrefixStore>(fmt::format("torchtally/group {}", number), store);
    group->pulse_ = std::make_shared<detail::RankPulse>(own_keys, rank, group->size());
    if (!group->host_)
      group->store_group_ = std::make_unique<detail::StoreGroup>(*own_keys, group->pulse_, rank, group->size());
  });
  if (group->watch_) group->watch_ = std::make_unique<detail::CollectiveWatch>(*group->backend_, device, group->pulse_);
  return group;
}

inline C10dGroup::~C10dGroup() {
  try {
    if (watch_) watch_->wait_for_all();  // A shutdown would wait for a lost rank for ever.
    const bool was_aborted = watch_ && watch_->failure();
    if (backend_.use_count() == 1 && !was_aborted) has_failed_ ? backend_->abort() : backend_->shutdown();
  } catch (const std::exception& error) {
    detail::print_warning(fmt::format("[C10dGroup] the backend did not close: {}", error.what()));
  }
}

inline void C10dGroup::all_gather(std::span<const std::byte> own, std::span<std::byte> all) {
  if (Group* host = host_for(own.size())) {
    on_the_host([&] { host->all_gather(own, all); });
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
  if (Group* host = host_for(bytes.size())) {
    on_the_host([&] { host->broadcast(bytes); });
  } else {
    through_device(detail::tensor_on(bytes, at::kByte), [this](const at::Tensor& tensor) { broadcast_tensor(tensor); });
  }
}

inline void C10dGroup::sum(std::span<double> numbers) {
  // A gather goes round Gloo's ring once and a sum twice, so a few numbers are summed by gathering.
  constexpr std::size_t most_bytes_to_gather = std::size_t{1} << 18U;
  if (Group* host = host_for(numbers.size_bytes())) {
    on_the_host([&] { host->sum(numbers); });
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

inline void C10dGroup::unblock() noexcept {
  if (watch_) watch_->lose_patience();
}

inline void C10dGroup::abandon(std::string_view reason) noexcept {
  has_failed_ = true;
  unblock();
  if (pulse_) pulse_->announce(fmt::format("rank {} has failed: {}", rank(), reason));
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
