#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>
#include <vector>

#include "torchtally/core/environment.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/terminal.hpp"
#include "torchtally/torch/detail/ranks/group_tensors.hpp"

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

}  // namespace detail

/// The ranks of any c10d backend, whose tensors live on `device`. The timeout is the backend's own.
///
/// With a backend that takes only an accelerator's tensors, give a second group of the same ranks as `host`. Without
/// it the few numbers that each step exchanges go through the device, and have to wait for it.
class C10dGroup final : public detail::TensorGroup {
 public:
  explicit C10dGroup(c10::intrusive_ptr<c10d::Backend> backend, c10::Device device = at::kCPU,
                     std::shared_ptr<Group> host = nullptr)
      : backend_(std::move(backend)), device_(device), host_(std::move(host)) {
    if (!backend_) detail::fail("C10dGroup", "expected a backend, got a null pointer");
    if (host_ && (host_->rank() != rank() || host_->size() != size())) {
      detail::fail("C10dGroup", "this is rank {} of {} in the backend, but rank {} of {} in the host's group", rank(),
                   size(), host_->rank(), host_->size());
    }
  }
  C10dGroup(const C10dGroup&) = delete;
  C10dGroup& operator=(const C10dGroup&) = delete;

  ~C10dGroup() override {
    try {
      if (backend_.use_count() == 1) has_failed_ ? backend_->abort() : backend_->shutdown();
    } catch (const std::exception& error) {
      detail::print_warning(fmt::format("[C10dGroup] the backend did not close: {}", error.what()));
    }
  }

  [[nodiscard]] int rank() const override { return backend_->getRank(); }
  [[nodiscard]] int size() const override { return backend_->getSize(); }

  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    if (host_) {
      host_->all_gather(own, all);
      return;
    }
    std::vector<std::byte> copy{own.begin(), own.end()};
    std::vector<at::Tensor> input{tensor_on(std::span{copy}, at::kByte).to(device_)};
    through_device(tensor_on(all, at::kByte), [&](const at::Tensor& tensor) {
      std::vector<std::vector<at::Tensor>> output{tensor.view({size(), -1}).unbind()};
      start([&] { return backend_->allgather(output, input); })->wait();
    });
  }

  void broadcast(std::span<std::byte> bytes) override {
    if (host_) {
      host_->broadcast(bytes);
    } else {
      through_device(tensor_on(bytes, at::kByte), [this](const at::Tensor& tensor) { broadcast_tensor(tensor); });
    }
  }

  void sum(std::span<double> numbers) override {
    if (host_) {
      host_->sum(numbers);
    } else if (device_.is_cpu() && numbers.size_bytes() * static_cast<std::size_t>(size()) <= most_bytes_to_gather) {
      Group::sum(numbers);  // NOLINT(bugprone-parent-virtual-call)
    } else {
      through_device(tensor_on(numbers, at::kDouble),
                     [this](const at::Tensor& tensor) { start_tensor_sum(tensor)->wait(); });
    }
  }

  [[nodiscard]] std::unique_ptr<PendingSum> start_sum(std::span<float> numbers) override {
    if (host_) return host_->start_sum(numbers);
    through_device(tensor_on(numbers, at::kFloat),
                   [this](const at::Tensor& tensor) { start_tensor_sum(tensor)->wait(); });
    return std::make_unique<PendingSum>();
  }

  /// The others notice when this process's connections close.
  void abandon(std::string_view reason) noexcept override {
    has_failed_ = true;
    if (host_) host_->abandon(reason);
  }

  [[nodiscard]] bool reaches(c10::Device device) const override { return device.type() == device_.type(); }

  std::unique_ptr<PendingSum> start_tensor_sum(const at::Tensor& tensor) override {
    std::vector tensors{tensor};
    return start([&] { return backend_->allreduce(tensors); });
  }

  void broadcast_tensor(const at::Tensor& tensor) override {
    std::vector tensors{tensor};
    start([&] { return backend_->broadcast(tensors); })->wait();
  }

 private:
  /// A gather goes round Gloo's ring once and a sum twice, so a few numbers are summed by gathering.
  static constexpr std::size_t most_bytes_to_gather = std::size_t{1} << 18U;

  /// On an accelerator, wait() only has the current stream wait.
  class Call final : public PendingSum {
   public:
    Call(c10::intrusive_ptr<c10d::Work> work, int rank) : work_(std::move(work)), rank_(rank) {}
    void wait() override {
      detail::reaching_peers(rank_, [this] { return work_->wait(); });
    }

   private:
    c10::intrusive_ptr<c10d::Work> work_;
    int rank_;
  };

  template <class Collective>
  std::unique_ptr<PendingSum> start(const Collective& collective) {
    if (has_failed_)
      detail::fail<PeerLostError>("C10dGroup", "this rank has failed, and the group cannot be used again");
    return std::make_unique<Call>(detail::reaching_peers(rank(), collective), rank());
  }

  template <class T>
  static at::Tensor tensor_on(std::span<T> items, at::ScalarType type) {
    return at::from_blob(items.data(), {std::ssize(items)}, type);
  }

  /// On a copy even for the CPU, as a backend that has timed out may still write to it.
  template <class Action>
  void through_device(const at::Tensor& on_host, const Action& action) {
    const at::Tensor copy = on_host.to(device_, on_host.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
    action(copy);
    on_host.copy_(copy);
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
  c10::Device device_;
  std::shared_ptr<Group> host_;
  bool has_failed_ = false;
};

}  // namespace torchtally
