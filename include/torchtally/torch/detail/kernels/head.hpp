#pragma once

#include <ATen/ATen.h>

#include <cstdint>
#include <utility>

#include "torchtally/torch/detail/flops/flop_counting.hpp"

namespace torchtally::detail {

/// The three products of the linear layer that makes logits, in one type.
///
/// On an accelerator the classes are padded, as a GPU has only slow kernels for a size such as 50,257. The logits of
/// the padding are zero, and its FLOPs are left out of the count.
class Head {
 public:
  Head(const at::Tensor& weight, at::ScalarType type) : Head(padded(weight, type), weight.size(0)) {}
  Head(at::Tensor padded_weight, std::int64_t classes) : weight_(std::move(padded_weight)), classes_(classes) {}

  /// `by_class` has the classes as its first dimension.
  static at::Tensor padded(const at::Tensor& by_class, at::ScalarType type) {
    constexpr std::int64_t multiple = 64;
    const std::int64_t classes = by_class.size(0);
    if (by_class.is_cpu() || classes % multiple == 0) return by_class.to(type);
    at::DimVector sizes{by_class.sizes()};
    sizes[0] += multiple - (classes % multiple);
    // By new_empty, Profile can tell that the result is the weight in another form.
    at::Tensor result = by_class.new_empty(sizes, type);
    result.slice(0, 0, classes).copy_(by_class);
    result.slice(0, classes).zero_();
    return result;
  }

  [[nodiscard]] const at::Tensor& padded_weight() const { return weight_; }
  [[nodiscard]] at::ScalarType type() const { return weight_.scalar_type(); }
  [[nodiscard]] at::Tensor without_padding(const at::Tensor& logits) const { return logits.slice(1, 0, classes_); }

  /// The bias is padded, or undefined.
  [[nodiscard]] at::Tensor logits(const at::Tensor& rows, const at::Tensor& bias) const {
    const at::Tensor input = rows.to(type());
    return counted(bias.defined() ? at::addmm(bias, input, weight_.t()) : at::mm(input, weight_.t()), rows.size(0));
  }

  /// `slopes` is the gradient of the padded logits.
  [[nodiscard]] at::Tensor input_gradient(const at::Tensor& slopes) const {
    return counted(at::mm(slopes, weight_), slopes.size(0));
  }

  [[nodiscard]] at::Tensor weight_gradient(const at::Tensor& slopes, const at::Tensor& rows) const {
    const at::Tensor gradient = counted(at::mm(slopes.t(), rows.to(type())), rows.size(0));
    return gradient.size(0) == classes_ ? gradient : gradient.slice(0, 0, classes_);
  }

 private:
  [[nodiscard]] at::Tensor counted(at::Tensor product, std::int64_t rows) const {
    if (const std::int64_t padding = weight_.size(0) - classes_; padding > 0) {
      flop_counting().leave_out(product, static_cast<double>(2 * rows * padding * weight_.size(1)));
    }
    return product;
  }

  at::Tensor weight_;
  std::int64_t classes_;
};

}  // namespace torchtally::detail
