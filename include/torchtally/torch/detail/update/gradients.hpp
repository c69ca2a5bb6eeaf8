#pragma once

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/grad_mode.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/sparse.hpp"

namespace torchtally::detail {

inline constexpr double clipping_epsilon = 1e-6;  // As in clip_grad_norm_.

/// What gradients of this norm are divided by, to have at most `most`.
inline at::Tensor clipping_divisor(const at::Tensor& norm, double most) {
  return ((norm + clipping_epsilon) / most).clamp_min(1);
}

/// The gradients that an optimizer is about to use. Nothing here waits for the device.
class Gradients {
 public:
  explicit Gradients(const torch::optim::Optimizer& optimizer) {
    // A tied weight is in parameters() once for each of its names.
    std::unordered_set<const void*> seen;
    for (const auto& group : optimizer.param_groups()) {
      for (const at::Tensor& parameter : group.params()) {
        if (!parameter.grad().defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
        at::Tensor& gradient = parameter.mutable_grad();
        if (!is_alone_in_its_memory(gradient)) gradient = gradient.detach().clone();
        alike(gradient).push_back(gradient);
      }
    }
  }

  [[nodiscard]] bool empty() const { return groups_.empty(); }

  /// The L2 norm of all together, on the first one's device.
  [[nodiscard]] at::Tensor norm() const {
    const at::NoGradGuard no_grad;
    std::vector<at::Tensor> norms;
    for (std::vector<at::Tensor> group : groups_) {
      // A copy, as coalescing in place would change the order in which the optimizer adds.
      for (at::Tensor& gradient : group) gradient = gradient.is_sparse() ? gradient.coalesce() : gradient;
      group = values_of(std::move(group));
      // The squares of half-precision numbers overflow.
      const bool narrow = group.front().element_size() < 4;
      const at::Tensor parts =
          at::stack(at::_foreach_norm(group, 2, narrow ? std::optional{at::kFloat} : std::nullopt));
      norms.push_back(parts.to(groups_.front().front().device()));
    }
    return (norms.size() == 1 ? norms.front() : at::cat(norms)).norm();
  }

  void scale(double factor) const {
    const at::NoGradGuard no_grad;
    for (const auto& group : groups_) at::_foreach_mul_(values_of(group), factor);
  }

  void scale(const at::Tensor& factor) const {
    const at::NoGradGuard no_grad;
    for (const auto& group : groups_) at::_foreach_mul_(values_of(group), factor.to(group.front().device()));
  }

  /// As the fused kernel divides, so that float32 gradients come out the same.
  void divide(const at::Tensor& divisor) const {
    const at::NoGradGuard no_grad;
    for (const auto& group : groups_)
      at::_foreach_div_(values_of(group), divisor.to(group.front().device(), at::kFloat));
  }

  [[nodiscard]] bool are_all_float32() const {
    return std::all_of(groups_.begin(), groups_.end(),
                       [](const auto& group) { return group.front().dtype() == at::kFloat; });
  }
  [[nodiscard]] c10::Device device() const { return groups_.front().front().device(); }

 private:
  /// Memory that two gradients share would be scaled twice. Autograd copies a dense gradient that something else holds,
  /// but hands one sparse gradient's values to several parameters, and a hook may do the same with dense ones.
  bool is_alone_in_its_memory(const at::Tensor& gradient) {
    if (sparse::is_sparse(gradient)) return false;
    if (!gradient.has_storage() || (gradient.use_count() == 1 && gradient.storage().use_count() == 1)) return true;
    if (!gradient.is_non_overlapping_and_dense()) return at::has_internal_overlap(gradient) != at::MemOverlap::Yes;
    const auto* start = static_cast<const std::byte*>(gradient.const_data_ptr());
    const auto next = shared_.upper_bound(start);  // The first that ends after this one starts.
    if (next != shared_.end() && std::less{}(next->second, start + gradient.nbytes())) return false;
    shared_.emplace(start + gradient.nbytes(), start);
    return true;
  }

  static std::vector<at::Tensor> values_of(std::vector<at::Tensor> gradients) {
    for (at::Tensor& gradient : gradients) gradient = sparse::values_of(gradient);
    return gradients;
  }

  std::vector<at::Tensor>& alike(const at::Tensor& tensor) {
    const auto found = std::find_if(groups_.begin(), groups_.end(), [&](const auto& group) {
      return group.front().device() == tensor.device() && group.front().scalar_type() == tensor.scalar_type();
    });
    return found != groups_.end() ? *found : groups_.emplace_back();
  }

  std::vector<std::vector<at::Tensor>> groups_;          // By device and type, as the fused kernels want them.
  std::map<const std::byte*, const std::byte*> shared_;  // By its end, the start of memory that has other owners too.
};

}  // namespace torchtally::detail
