#pragma once

#include <cstddef>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/classification.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/torch/classification_metrics.hpp"
#include "torchtally/torch/detail/evaluation/labelled_logits.hpp"

namespace torchtally {

TORCHTALLY_INLINE void ClassificationMetrics::operator()(const Gathered& gathered, Logs& logs) const {
  const detail::LabelledLogits samples{gathered["logits"], gathered["labels"]};
  if (const std::size_t names = options_.class_names.size(); names > 0 && names != samples.classes()) {
    detail::fail("ClassificationMetrics", "class_names has {} names, but the logits have {} classes", names,
                 samples.classes());
  }
  detail::ClassCounts counts{samples.classes()};
  detail::RocAreas areas{samples.classes()};
  bool has_nan = false;
  samples.for_each([&](const detail::ScoredSample& sample) {
    has_nan = has_nan || detail::is_nan(sample.scores.back());
    counts.add(sample.label, sample.prediction);
    areas.add_positive(sample);
  });
  if (has_nan) {  // As the loss is. Any number would pass for a result.
    for (const char* key : {"eval_accuracy", "eval_precision", "eval_recall", "eval_f1", "eval_roc_auc"}) {
      logs[key] = detail::not_a_number();
    }
    return;
  }
  if (counts.empty()) return;
  areas.end_positives();
  samples.for_each([&](const detail::ScoredSample& sample) { areas.add_negatives(sample); });
  logs["eval_accuracy"] = counts.accuracy();
  logs["eval_precision"] = counts.precision();
  logs["eval_recall"] = counts.recall();
  logs["eval_f1"] = counts.f1();
  logs["eval_roc_auc"] = areas.mean();
  if (counts.matrix().empty()) return;
  detail::log_confusion_matrix(logs, "eval_confusion_matrix", counts.matrix(), samples.classes(), options_.class_names);
}

}  // namespace torchtally
