#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/figures/classification.hpp"
#include "torchtally/torch/detail/evaluation/gatherer.hpp"
#include "torchtally/torch/detail/ranks/group_tensors.hpp"

namespace torchtally::detail {

/// What a classifier gave for each sample, and what it should have given, once both are checked.
class LabelledLogits {
 public:
  LabelledLogits(const at::Tensor& logits, const at::Tensor& labels) {
    if (!logits.defined() || !labels.defined()) fail("ClassificationMetrics", "the logits or the labels are undefined");
    const bool logits_fit = logits.dim() == 1 || (logits.dim() == 2 && logits.size(1) > 0);
    const bool labels_fit = labels.dim() == 1 || (labels.dim() == 2 && labels.size(1) == 1);
    if (!logits_fit || !labels_fit || logits.size(0) != labels.size(0)) {
      fail("ClassificationMetrics",
           "expected logits [N, classes] or [N], and labels [N], got logits {} and labels {}; gather one row of logits "
           "and one class number for each sample or token",
           shape_in_words(logits.sizes()), shape_in_words(labels.sizes()));
    }
    if (!logits.is_floating_point()) {
      fail("ClassificationMetrics", "expected floating-point logits, got {}; gather them before argmax()",
           c10::toString(logits.scalar_type()));
    }
    logits_ = (logits.dim() == 1 ? logits.unsqueeze(1) : logits).detach().cpu();
    labels_ = checked(labels.detach().cpu().flatten().to(at::kDouble));
  }

  [[nodiscard]] std::size_t classes() const {
    return static_cast<std::size_t>(std::max<std::int64_t>(2, logits_.size(1)));
  }

  /// Calls `visit` with a ScoredSample for each sample that has a label. The scores are made a part at a time.
  template <class Visitor>
  void for_each(const Visitor& visit) const {
    const std::int64_t rows = std::max<std::int64_t>(1, (1 << 20) / logits_.size(1));
    for (std::int64_t start = 0; start < logits_.size(0); start += rows) {
      const at::Tensor logits = with_every_class(logits_.slice(0, start, start + rows).to(at::kDouble));
      const at::Tensor predictions = logits.argmax(1).contiguous();
      const at::Tensor scores = scores_of(logits).contiguous();
      const auto labels = elements_of<const std::int64_t>(labels_).subspan(static_cast<std::size_t>(start));
      const auto predicted = elements_of<const std::int64_t>(predictions);
      const auto scored = elements_of<const double>(scores);
      for (std::size_t row = 0; row < predicted.size(); ++row) {
        if (labels[row] == left_out) continue;
        visit({static_cast<std::size_t>(labels[row]), static_cast<std::size_t>(predicted[row]),
               scored.subspan(row * classes(), classes())});
      }
    }
  }

 private:
  /// The label that cross_entropy_loss ignores.
  static constexpr std::int64_t left_out = -100;

  [[nodiscard]] at::Tensor checked(const at::Tensor& labels) const {
    const at::Tensor is_a_class = labels.ge(0) & labels.lt(static_cast<double>(classes())) & labels.eq(labels.floor());
    const at::Tensor wrong = at::logical_not(is_a_class | labels.eq(left_out)).nonzero();
    if (wrong.numel() == 0) return labels.to(at::kLong).contiguous();
    const auto row = wrong[0].item<std::int64_t>();
    fail("ClassificationMetrics", "the label {} in row {} is outside the {} classes of the logits, 0 to {}",
         labels[row].item<double>(), row, classes(), classes() - 1);
  }

  /// A single logit is that of class 1, against 0 for class 0.
  static at::Tensor with_every_class(const at::Tensor& logits) {
    return logits.size(1) == 1 ? at::cat({at::zeros_like(logits), logits}, 1) : logits;
  }

  /// Two logits rank by their difference as they do by softmax, which would round all confident samples to a tie.
  static at::Tensor scores_of(const at::Tensor& logits) {
    const at::Tensor finite = logits.clamp(-1e300, 1e300);  // Infinity less infinity would be NaN.
    return logits.size(1) == 2 ? finite - finite.flip(1) : finite.softmax(1);
  }

  at::Tensor logits_;
  at::Tensor labels_;
};

}  // namespace torchtally::detail
