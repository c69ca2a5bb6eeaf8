#pragma once

#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/logs.hpp"
#include "torchtally/torch/gathered.hpp"

namespace torchtally {

/// How ClassificationMetrics shows its classes.
struct ClassificationMetricsOptions {
  /// One name for each class, for the report's confusion matrix. If empty, the classes are numbered.
  std::vector<std::string> class_names{};
};

/// Reads the gathered tensors "logits" and "labels", and writes eval_accuracy, eval_precision, eval_recall, eval_f1 and
/// eval_roc_auc.
///
///     trainer.set_metrics(tt::ClassificationMetrics{});
///
/// With two classes, the last four are those of class 1. With more, they are macro averages over the classes that
/// occur. The report gets a confusion matrix, for up to 100 classes.
class ClassificationMetrics {
 public:
  /// Keeps the options. Each call checks the class names against the logits.
  explicit ClassificationMetrics(ClassificationMetricsOptions options = {}) : options_(std::move(options)) {}

  /// Writes the metrics of the gathered tensors into `logs`.
  ///
  /// The logits have the shape [N, classes]. For two classes, one logit for each sample will do too. The labels are N
  /// class numbers, and a label of -100 leaves its sample out. Throws an InputError for another shape, or for a label
  /// outside the classes.
  void operator()(const Gathered& gathered, Logs& logs) const;

 private:
  ClassificationMetricsOptions options_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/classification_metrics.ipp"
#endif
