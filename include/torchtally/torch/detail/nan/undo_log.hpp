#pragma once

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/grad_mode.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/profile/model_map.hpp"
#include "torchtally/torch/detail/profile/operator_values.hpp"
#include "torchtally/torch/detail/sparse.hpp"

namespace torchtally::detail::nan_trace {

/// Keeps things as they are before a replay changes them, and puts them back.
class UndoLog {
 public:
  void add(std::function<void()> undo) { undos_.push_back(std::move(undo)); }

  /// Its elements, its shape and the memory that it refers to.
  void keep(const at::Tensor& tensor) {
    if (sparse::is_sparse(tensor)) keep_sparse(tensor);
    if (profile::storage_of(tensor) == nullptr || !profile::is_plain(tensor) || tensor.is_inference()) return;
    const Place place{profile::storage_of(tensor), tensor.storage_offset(), tensor.sizes().vec(),
                      tensor.strides().vec()};
    if (!places_.insert(place).second) return;
    const at::Tensor alias = tensor.variable_data();  // With a version of its own, which autograd does not look at.
    const at::Tensor elements = at::has_internal_overlap(alias) == at::MemOverlap::Yes ? at::Tensor{} : alias.clone();
    add([tensor, alias, elements] {
      if (elements.defined()) alias.copy_(elements);
      if (!tensor.is_alias_of(alias)) {
        tensor.set_data(alias);
      } else if (tensor.sizes() != alias.sizes() || tensor.strides() != alias.strides()) {
        tensor.unsafeGetTensorImpl()->set_sizes_and_strides(alias.sizes(), alias.strides(), alias.storage_offset());
      }
    });
  }

  /// Leaves the tensor without a gradient until undo().
  void set_gradient_aside(const at::Tensor& leaf) {
    if (!leaf.defined() || !leaf.requires_grad() || !leaf.is_leaf()) return;
    if (!objects_.insert(leaf.unsafeGetTensorImpl()).second) return;
    add([leaf, gradient = leaf.grad()] { leaf.mutable_grad() = gradient; });
    leaf.mutable_grad().reset();
  }

  void keep(at::Generator generator) {
    if (!generator.defined() || !objects_.insert(generator.unsafeGetGeneratorImpl()).second) return;
    const std::scoped_lock lock{generator.mutex()};
    add([generator, state = generator.get_state()]() mutable {
      const std::scoped_lock again{generator.mutex()};
      generator.set_state(state);
    });
  }

  /// The step function changes this tensor, so it did that before the replay too.
  void note_change(const at::Tensor& tensor, const std::string& how) {
    changes_.try_emplace(profile::storage_of(tensor), how);
  }
  /// What note_change() was told, or null.
  [[nodiscard]] const std::string* change_of(const c10::StorageImpl* storage) const {
    const auto found = changes_.find(storage);
    return storage != nullptr && found != changes_.end() ? &found->second : nullptr;
  }

  /// The latest first. It does all that it can, and gives the first error, if any.
  [[nodiscard]] std::exception_ptr undo() noexcept {
    const at::NoGradGuard no_grad;
    std::exception_ptr failure;
    for (; !undos_.empty(); undos_.pop_back()) {
      try {
        undos_.back()();
      } catch (...) {
        if (!failure) failure = std::current_exception();
      }
    }
    return failure;
  }

 private:
  void keep_sparse(const at::Tensor& tensor) {
    if (tensor.is_inference() || !objects_.insert(tensor.unsafeGetTensorImpl()).second) return;
    add([tensor, before = tensor.variable_data().clone()] {
      if (!tensor.is_sparse()) tensor.resize_as_sparse_(before);  // In COO, copy_() resizes by itself.
      tensor.copy_(before);
    });
  }

  using Sizes = std::vector<std::int64_t>;
  using Place = std::tuple<const c10::StorageImpl*, std::int64_t, Sizes, Sizes>;

  std::vector<std::function<void()>> undos_;
  std::set<Place> places_;
  std::set<const void*> objects_;
  std::map<const c10::StorageImpl*, std::string> changes_;
};

}  // namespace torchtally::detail::nan_trace
