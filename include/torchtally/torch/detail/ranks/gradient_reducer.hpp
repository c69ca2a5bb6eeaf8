#pragma once

#include <ATen/ATen.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/ranks/group_tensors.hpp"

namespace torchtally::detail {

/// Averages an optimizer's gradients over the ranks by weight, in buckets that leave while backward goes on.
///
/// c10d::Reducer does not fit: it needs a c10d group, gives each rank the same weight, and wants a backward pass on a
/// rank that has no batch.
class GradientReducer {
 public:
  /// `order` is the model's parameters. Backward reaches them roughly in reverse.
  GradientReducer(Group& group, const torch::optim::Optimizer& optimizer, std::vector<at::Tensor> order)
      : group_(&group), optimizer_(&optimizer), order_(std::move(order)) {}
  GradientReducer(const GradientReducer&) = delete;
  GradientReducer& operator=(const GradientReducer&) = delete;
  ~GradientReducer() { remove_hooks(); }

  /// Before a step's last backward pass. The gradients times `scale` are this rank's weighted sum. `flag` is undefined,
  /// or a scalar to be summed along with them.
  void arm(double scale, const at::Tensor& flag) {
    const at::NoGradGuard no_grad;
    follow_the_optimizer();
    scale_ = scale;
    launched_ = 0;
    for (Member& member : members_) member.is_in = false;
    for (Bucket& bucket : buckets_) bucket.missing = bucket.members;
    if (!buckets_.empty()) flag.defined() ? this->flag().copy_(flag) : this->flag().zero_();
    armed_ = true;
  }
  [[nodiscard]] bool is_armed() const { return armed_; }

  /// Leaves each parameter the mean gradient, or none if no rank had one. Gives the weight of all ranks.
  double finish(double weight) {
    const at::NoGradGuard no_grad;
    armed_ = false;
    // For each member, whether it has a gradient, and whether more came after its bucket had left. Then the weight.
    std::vector<double> counts;
    for (Member& member : members_) {
      if (member.bucket >= launched_) take(member);
      if (!member.is_in) member.slice.zero_();
      counts.insert(counts.end(), {member.is_in ? 1.0 : 0.0, member.parameter.grad().defined() ? 1.0 : 0.0});
    }
    while (launched_ < buckets_.size()) launch_next();
    counts.push_back(weight);
    group_->sum(counts);
    for (Bucket& bucket : buckets_) std::exchange(bucket.sum, nullptr)->wait();
    for (std::size_t i = 0; i < members_.size(); ++i) {
      if (counts[2 * i + 1] > 0) add_latecomer(members_[i]);
    }
    const double total = counts.back();
    if (total == 0) return 0;
    for (const Bucket& bucket : buckets_) bucket.numbers.div_(total);
    for (std::size_t i = 0; i < members_.size(); ++i) {
      if (counts[2 * i] > 0) hand_back(members_[i]);
    }
    return total;
  }

  /// After finish(): 0 if every rank's was.
  [[nodiscard]] at::Tensor flag() const {
    return buckets_.empty() ? at::zeros({}) : buckets_.front().numbers.select(0, -1);
  }

 private:
  static constexpr std::int64_t first_bucket_numbers = 1 << 18;  // Small, so that it leaves early.
  static constexpr std::int64_t bucket_numbers = 25 << 18;

  struct Member {
    at::Tensor parameter;
    std::size_t bucket = 0;
    at::Tensor slice{};
    std::unique_ptr<torch::autograd::PostAccumulateGradHook> earlier_hook{};
    bool is_in = false;
  };

  struct Bucket {
    at::TensorOptions options;
    std::int64_t size = 0;
    std::size_t members = 0;
    std::size_t missing = 0;
    at::Tensor numbers{};
    std::unique_ptr<PendingSum> sum{};
  };

  struct Hook final : torch::autograd::PostAccumulateGradHook {
    Hook(GradientReducer& owner, std::size_t index) : reducer(&owner), member(index) {}
    void operator()(const at::Tensor& parameter) override {
      reducer->on_gradient(reducer->members_[member], parameter);
    }
    GradientReducer* reducer;
    std::size_t member;
  };

  static at::Tensor as_real(const at::Tensor& tensor) {
    return tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : tensor;
  }

  /// A callback may freeze or add parameters between steps, if it does so on every rank.
  void follow_the_optimizer() {
    std::vector<at::Tensor> trained;
    for (const auto& group : optimizer_->param_groups()) {
      for (const at::Tensor& parameter : group.params()) {
        if (parameter.requires_grad()) trained.push_back(parameter);
      }
    }
    const auto is_same = [](const at::Tensor& a, const at::Tensor& b) { return a.is_same(b); };
    if (std::equal(trained.begin(), trained.end(), trained_.begin(), trained_.end(), is_same)) return;
    trained_ = std::move(trained);
    remove_hooks();
    std::unordered_set<const void*> left;
    for (const at::Tensor& parameter : trained_) left.insert(parameter.unsafeGetTensorImpl());
    for (const auto* list : {&order_, &trained_}) {
      for (const at::Tensor& parameter : *list) {
        if (left.erase(parameter.unsafeGetTensorImpl()) > 0) members_.push_back({parameter});
      }
    }
    std::reverse(members_.begin(), members_.end());
    lay_out_buckets();
    for (std::size_t i = 0; i < members_.size(); ++i) {
      members_[i].earlier_hook = std::move(torch::autograd::impl::post_acc_grad_hooks(members_[i].parameter));
      torch::autograd::impl::set_post_acc_grad_hooks(members_[i].parameter, std::make_unique<Hook>(*this, i));
    }
  }

  /// Narrow gradients are summed in float32, as a weighted sum would overflow them.
  void lay_out_buckets() {
    buckets_.clear();
    std::vector<std::int64_t> starts;
    for (Member& member : members_) {
      const at::Tensor real = as_real(member.parameter.detach());
      const auto options = real.options().dtype(real.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
      const bool fits = !buckets_.empty() && buckets_.back().options.dtype() == options.dtype() &&
                        buckets_.back().options.device() == options.device() &&
                        buckets_.back().size < (buckets_.size() == 1 ? first_bucket_numbers : bucket_numbers);
      if (!fits) buckets_.push_back({options});
      Bucket& bucket = buckets_.back();
      member.bucket = buckets_.size() - 1;
      ++bucket.members;
      constexpr std::int64_t alignment = 16;  // For vectorized kernels.
      starts.push_back(bucket.size);
      bucket.size += (real.numel() + alignment - 1) / alignment * alignment;
    }
    for (Bucket& bucket : buckets_) bucket.numbers = at::zeros({bucket.size + 1}, bucket.options);
    for (std::size_t i = 0; i < members_.size(); ++i) {
      const at::Tensor real = as_real(members_[i].parameter.detach());
      const at::Tensor& numbers = buckets_[members_[i].bucket].numbers;
      members_[i].slice = real.is_non_overlapping_and_dense()
                              ? numbers.as_strided(real.sizes(), real.strides(), starts[i])
                              : numbers.narrow(0, starts[i], real.numel()).view(real.sizes());
    }
  }

  void remove_hooks() {
    for (Member& member : std::exchange(members_, {})) {
      torch::autograd::impl::set_post_acc_grad_hooks(member.parameter, std::move(member.earlier_hook));
    }
  }

  /// On whichever thread runs backward.
  void on_gradient(Member& member, const at::Tensor& parameter) {
    if (member.earlier_hook) (*member.earlier_hook)(parameter);
    const std::scoped_lock lock{mutex_};
    if (!armed_ || member.bucket < launched_) return;
    const at::NoGradGuard no_grad;
    take(member);
    // Every rank must launch them in the same order.
    while (launched_ < buckets_.size() && buckets_[launched_].missing == 0 &&
           sums_in_place(*group_, buckets_[launched_].options.device())) {
      launch_next();
    }
    if (launched_ > 0) buckets_[launched_ - 1].sum->poll();
  }

  /// Moves a gradient into its bucket, which frees its memory.
  void take(Member& member) {
    const at::Tensor gradient = std::exchange(member.parameter.mutable_grad(), {});
    if (!gradient.defined()) return;
    const at::Tensor dense = as_real(gradient.to_dense()).to(member.slice.scalar_type());
    if (member.is_in) {
      member.slice.add_(dense, scale_);
    } else {
      at::mul_out(member.slice, dense, at::scalar_to_tensor(scale_));
      member.is_in = true;
      --buckets_[member.bucket].missing;
    }
  }

  void launch_next() {
    Bucket& bucket = buckets_[launched_];
    bucket.sum = start_sum(*group_, bucket.numbers);
    ++launched_;
  }

  /// A backward pass within another, as in activation checkpointing, may reach a parameter twice.
  void add_latecomer(Member& member) {
    const at::Tensor so_far = member.slice.clone();
    member.slice.zero_();
    take(member);
    const at::Tensor more = member.slice.clone(at::MemoryFormat::Contiguous);
    start_sum(*group_, more)->wait();
    member.slice.copy_(so_far + more);
  }

  static void hand_back(const Member& member) {
    const at::Tensor mean = member.parameter.is_complex() ? at::view_as_complex(member.slice) : member.slice;
    member.parameter.mutable_grad() = mean.to(member.parameter.scalar_type()).detach();
  }

  Group* group_;
  const torch::optim::Optimizer* optimizer_;
  std::vector<at::Tensor> order_;
  std::vector<at::Tensor> trained_;
  std::vector<Member> members_;
  std::vector<Bucket> buckets_;
  std::mutex mutex_;
  double scale_ = 1;
  std::size_t launched_ = 0;
  bool armed_ = false;
};

}  // namespace torchtally::detail
