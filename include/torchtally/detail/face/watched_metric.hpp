#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "torchtally/core/context.hpp"

namespace torchtally::detail {

/// The key of eval records that a callback steers by. EarlyStoppingOptions documents how it is chosen.
class WatchedMetric {
 public:
  WatchedMetric() = default;
  WatchedMetric(const TrainingArguments& args, const std::string& key, std::optional<bool> greater_is_better);

  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] bool should_rise() const { return should_rise_; }

  /// For on_evaluate. Absent if the record lacks the key, and for the evaluation that eval_on_start asks for.
  std::optional<double> read(const Context& ctx);
  /// Says that no evaluation had the key, and names the nearest one.
  void warn_of_absence(const Context& ctx, std::string_view component) const;

 private:
  std::string key_;
  bool should_rise_ = false;
  std::set<std::string> other_keys_;
};

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/detail/face/watched_metric.ipp"
#endif
