#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <utility>
#include <vector>

namespace torchtally::detail::recomputation {

using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

/// How often a tensor had been changed in place at one moment. It does not keep the tensor's memory.
class Version {
 public:
  explicit Version(const at::Tensor& tensor)
      : counter_(tensor.unsafeGetTensorImpl()->version_counter()), then_(current()) {}

  [[nodiscard]] bool has_changed() const { return current() != then_; }
  void put_back() {
    if (has_changed()) counter_.set_version(then_);
  }

 private:
  /// An inference tensor has no counter.
  [[nodiscard]] std::uint32_t current() const { return counter_.enabled() ? counter_.current_version() : 0; }

  c10::VariableVersion counter_;
  std::uint32_t then_;
};

/// The elements and shapes that tensors had before they were changed in place.
class TensorChanges {
 public:
  /// Call it before each change. The tensor must be strided.
  void keep(const at::Tensor& tensor) {
    keep_shape(tensor);
    Place place = place_of(tensor);
    if (std::ranges::count(changes_, place, &Change::place) > 0) return;
    at::Tensor before = place.tensor().clone();
    changes_.push_back({std::move(place), std::move(before)});
  }

  void forget_freed_tensors() {
    std::erase_if(changes_, [](const Change& change) { return change.place.storage.expired(); });
    std::erase_if(shapes_, [](const Shape& shape) { return shape.owner.expired(); });
  }

  /// Gives the tensors their earlier elements and shapes. `present`, if given, keeps those that they have now.
  void rewind(TensorChanges* present = nullptr) const {
    for (const Change& change : std::views::reverse(changes_)) {
      const at::Tensor tensor = change.place.tensor();
      if (!tensor.defined()) continue;
      if (present != nullptr) present->keep(tensor);
      tensor.copy_(change.before);
    }
    for (const auto& [owner, then] : shapes_) {
      const at::Tensor tensor{owner.lock()};
      if (!tensor.defined()) continue;
      const Place now = place_of(tensor);
      if (now == then || now.storage != then.storage) continue;
      if (present != nullptr) present->keep_shape(tensor);
      tensor.unsafeGetTensorImpl()->set_sizes_and_strides(then.sizes, then.strides, then.offset);
    }
  }

 private:
  struct Place {
    WeakStorage storage;
    at::ScalarType type;
    std::int64_t offset;
    std::vector<std::int64_t> sizes;
    std::vector<std::int64_t> strides;

    bool operator==(const Place&) const = default;

    /// With a version of its own, which autograd does not look at. Undefined once the memory is freed.
    [[nodiscard]] at::Tensor tensor() const {
      const c10::Storage memory{storage.lock()};
      if (!memory) return {};
      return at::empty({0}, at::device(memory.device()).dtype(type)).set_(memory, offset, sizes, strides);
    }
  };

  struct Change {
    Place place;
    at::Tensor before;
  };

  /// An operator may resize a buffer, as a quantizer's observer does at its first call.
  struct Shape {
    WeakTensor owner;
    Place place;
  };

  static Place place_of(const at::Tensor& tensor) {
    return {tensor.storage().getWeakStorageImpl(), tensor.scalar_type(), tensor.storage_offset(), tensor.sizes().vec(),
            tensor.strides().vec()};
  }

  void keep_shape(const at::Tensor& tensor) {
    WeakTensor owner{tensor.getIntrusivePtr()};
    if (std::ranges::count(shapes_, owner, &Shape::owner) > 0) return;
    shapes_.push_back({std::move(owner), place_of(tensor)});
  }

  std::vector<Change> changes_;
  std::vector<Shape> shapes_;
};

}  // namespace torchtally::detail::recomputation
