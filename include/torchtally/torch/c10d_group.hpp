#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "torchtally/core/environment.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/torch/detail/face/tensor_group.hpp"

namespace torchtally {
namespace detail {
class CollectiveWatch;
class RankPulse;
}  // namespace detail

/// The ranks of any c10d backend, as a Group for Environment::group. The timeout is the backend's own. Every collective
/// throws a PeerLostError if the backend fails, and after abandon().
///
/// An NCCL backend is aborted once a collective of this group cannot end, which frees any thread that waits for the
/// device. Make that backend with TORCH_NCCL_BLOCKING_WAIT=1, or c10d's watchdog may end the process first.
class C10dGroup final : public detail::TensorGroup {
 public:
  /// `device` is where the backend takes its tensors.
  ///
  /// If the backend takes only an accelerator's tensors, give a second group of the same ranks as `host`, or use
  /// with_store(). Otherwise the few numbers that each step exchanges go through the device, and have to wait for it.
  ///
  /// Throws an InputError if `backend` is null, or if `host` has another rank or size.
  explicit C10dGroup(c10::intrusive_ptr<c10d::Backend> backend, c10::Device device = at::kCPU,
                     std::shared_ptr<Group> host = nullptr);
  /// Makes a group whose ranks also share a store, such as the backend's. The other arguments are the constructor's.
  /// Every rank must make this call, on a store that no earlier job has used.
  ///
  /// Through the store, a rank learns when another rank has failed, or has given no sign of life for 30 s or for half
  /// the timeout, whichever is less. Without `host`, small collectives go through the store too, with the store's
  /// timeout.
  static std::shared_ptr<C10dGroup> with_store(c10::intrusive_ptr<c10d::Backend> backend, c10::Device device,
                                               const c10::intrusive_ptr<c10d::Store>& store,
                                               std::shared_ptr<Group> host = nullptr);
  C10dGroup(const C10dGroup&) = delete;
  C10dGroup& operator=(const C10dGroup&) = delete;
  /// If nothing else holds the backend, shuts the backend down, or aborts it after abandon().
  ~C10dGroup() override;

  /// This process's rank in the backend, from 0.
  [[nodiscard]] int rank() const override { return backend_->getRank(); }
  /// The number of ranks in the backend.
  [[nodiscard]] int size() const override { return backend_->getSize(); }

  /// Gives every rank the bytes of all ranks. This collective and the next three go through `host` if there is one, and
  /// else through the store or the backend.
  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override;
  /// Gives every rank the bytes of rank 0.
  void broadcast(std::span<std::byte> bytes) override;
  /// Replaces each number with its sum over the ranks.
  void sum(std::span<double> numbers) override;
  /// Starts a sum over the ranks. Without `host`, it returns only when the sum is complete.
  [[nodiscard]] std::unique_ptr<PendingSum> start_sum(std::span<float> numbers) override;

  /// Aborts NCCL unless the collectives that are under way end within 2 s each.
  void unblock() noexcept override;
  /// Marks this rank as failed, and passes `reason` on to `host` and to the store. With neither, the other ranks notice
  /// when this process's connections close.
  void abandon(std::string_view reason) noexcept override;

  /// Whether the backend takes tensors of this kind of device as they are.
  [[nodiscard]] bool reaches(c10::Device device) const override { return device.type() == device_.type(); }
  /// Starts to sum a tensor over the ranks, in place. On an accelerator, the result's wait() makes the current stream
  /// wait, and not the host.
  std::unique_ptr<PendingSum> start_tensor_sum(const at::Tensor& tensor) override;
  /// Gives every rank the values of rank 0's tensor, in place.
  void broadcast_tensor(const at::Tensor& tensor) override;

 private:
  void require_health() const;
  template <class Collective>
  std::unique_ptr<PendingSum> start(const Collective& collective);
  template <class Action>
  void through_device(const at::Tensor& on_host, const Action& action);
  template <class Action>
  void on_the_host(const Action& action);
  [[nodiscard]] Group* host_for(std::size_t bytes_of_a_rank) const;

  c10::intrusive_ptr<c10d::Backend> backend_;
  c10::Device device_;
  std::shared_ptr<Group> host_;
  std::shared_ptr<detail::RankPulse> pulse_;        // Null without a store.
  std::unique_ptr<Group> store_group_;              // Null without a store, and with a host.
  std::unique_ptr<detail::CollectiveWatch> watch_;  // Null unless the backend is NCCL.
  bool has_failed_ = false;
};

}  // namespace torchtally

#include "torchtally/torch/c10d_group.ipp"
