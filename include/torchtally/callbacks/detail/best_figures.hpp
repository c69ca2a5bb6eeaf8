#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/logs.hpp"

namespace torchtally::detail {

/// A key of an evaluation, with its number.
using EvaluationFigure = std::pair<std::string, double>;

inline std::vector<EvaluationFigure> numbers_in(const Logs& evaluation) {
  std::vector<EvaluationFigure> figures;
  for (const auto& [key, value] : evaluation) {
    if (const auto number = value.number()) figures.emplace_back(key, *number);
  }
  return figures;
}

/// Writes the summary's keys for the best evaluation, which `deciding` made the best.
inline void write_best_figures(Logs& summary, std::int64_t step, const std::vector<EvaluationFigure>& figures,
                               const EvaluationFigure& deciding) {
  for (const auto& [key, value] : figures) {
    if (key != "eval_runtime" && !key.ends_with("_per_second")) summary["best_" + key] = value;
  }
  summary["best_metric"] = deciding.second;
  summary["best_metric_name"] = deciding.first;
  summary["best_step"] = step;
}

}  // namespace torchtally::detail
