#pragma once

// The waterfall, the operators and the modules of a fitted step. `steps` turns one step's figures into the run's.

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/step_profile.hpp"
#include "torchtally/detail/profile/fitted_step.hpp"

namespace torchtally::detail::profile {

/// The seconds of a step, by the rows of the waterfall.
struct Losses {
  double products = 0;
  double memory_bound = 0;
  double recomputation = 0;
  double optimizer = 0;
  double page_faults = 0;
  double framework = 0;
  double communication = 0;
};

inline Losses losses_of(const FittedStep& step, const Pace& pace) {
  Losses losses{
      .optimizer = step.optimizer_overhead, .framework = step.model_overhead, .communication = pace.step.communication};
  for (const FittedSite& kernel : step.kernels) {
    if (kernel.site.stage == Stage::communication) {
      if (pace.step.communication <= 0) losses.communication += kernel.seconds();
      continue;
    }
    losses.page_faults += kernel.fault_seconds;
    if (kernel.site.stage == Stage::optimizer) {
      losses.optimizer += kernel.work.seconds;
    } else if (kernel.site.is_recomputed) {
      losses.recomputation += kernel.work.seconds;
    } else if (kernel.work.flops > 0) {
      losses.products += kernel.work.seconds;
    } else {
      (kernel.is_tiny() ? losses.framework : losses.memory_bound) += kernel.work.seconds;
    }
  }
  return losses;
}

/// `working` is the run's working time.
inline std::vector<StepProfile::Share> waterfall_of(const FittedStep& step, const Pace& pace, const Roofline& roofline,
                                                    std::optional<double> mfu, double working) {
  Losses losses = losses_of(step, pace);
  std::vector<StepProfile::Share> rows;
  const auto add = [&](const char* name, double seconds) {
    const double share = seconds / pace.working();
    rows.push_back({name, share * working, share});
  };
  const double at_peak = mfu.value_or(0) * pace.working();
  const double in_model = losses.products + losses.memory_bound + losses.framework;
  if (mfu && at_peak <= in_model) {
    // FLOPs that were reported may be those of code that looks like anything else from here.
    const double unseen = std::max(0.0, at_peak - losses.products);
    const double kept = unseen > 0 ? 1 - (unseen / (losses.memory_bound + losses.framework)) : 1;
    losses.memory_bound *= kept;
    losses.framework *= kept;
    rows.push_back({"products_at_peak", *mfu * working, *mfu});
    add("products_below_peak", std::max(0.0, losses.products - at_peak));
  } else {
    add("products", losses.products);
  }
  add("memory_bound_operators", losses.memory_bound);
  if (losses.recomputation > 0) add("recomputation", losses.recomputation);
  add("optimizer", losses.optimizer);
  if (roofline.page_fault) add("page_faults", losses.page_faults);
  add("framework", losses.framework);
  add("communication", losses.communication);
  add("data", pace.data);
  if (pace.other_work > 0) add("other_work", pace.other_work);
  if (step.stalls > 0) add("stalls", step.stalls);
  return rows;
}

/// The key with the largest value. Empty if there is none.
inline std::string largest_of(const std::map<std::string, double>& values) {
  const auto largest = std::ranges::max_element(values, {}, [](const auto& each) { return each.second; });
  return largest != values.end() ? largest->first : "";
}

inline std::vector<StepProfile::Operator> operators_of(const FittedStep& step, const TypicalStep& typical,
                                                       const Roofline& roofline, double steps) {
  struct Sum {
    StepProfile::Operator row{};
    std::map<std::string, double> seconds_by_module{};
    std::map<std::string, std::map<std::string, double>> seconds_by_module_and_line{};
  };
  std::map<std::string, Sum> sums;
  for (const FittedSite& kernel : step.kernels) {
    auto& [row, seconds_by_module, seconds_by_module_and_line] = sums[kernel.site.name];
    row.calls += kernel.work.calls * steps;
    row.seconds += kernel.seconds() * steps;
    row.flops += kernel.work.flops * steps;
    row.bytes += kernel.work.bytes * steps;
    if (const auto lost = seconds_lost(kernel, roofline))
      row.seconds_lost = row.seconds_lost.value_or(0) + (*lost * steps);
    seconds_by_module[kernel.site.module] += kernel.seconds();
    seconds_by_module_and_line[kernel.site.module][kernel.site.line] += kernel.seconds();
  }
  std::vector<StepProfile::Operator> rows;
  for (auto& [name, sum] : sums) {
    sum.row.name = name;
    sum.row.module = largest_of(sum.seconds_by_module);
    sum.row.line = largest_of(sum.seconds_by_module_and_line[sum.row.module]);
    sum.row.shapes = typical.shapes_of(name);
    rows.push_back(std::move(sum.row));
  }
  std::ranges::stable_sort(rows, std::ranges::greater{},
                           [](const StepProfile::Operator& row) { return row.seconds_lost.value_or(row.seconds); });
  return rows;
}

/// A module's time includes the overhead of its calls.
inline std::vector<StepProfile::Module> modules_of(const FittedStep& step, const ModelTree& model, double steps) {
  std::map<std::string, StepProfile::Module> sums;
  for (const auto* sites : {&step.kernels, &step.overheads}) {
    for (const FittedSite& each : *sites) {
      if (!each.is_in_model()) continue;
      StepProfile::Module& sum = sums[each.site.module];
      (each.site.stage == Stage::forward ? sum.forward_seconds : sum.backward_seconds) += each.seconds() * steps;
      sum.flops += each.work.flops * steps;
    }
  }
  std::vector<StepProfile::Module> rows;
  std::vector<std::pair<int, std::string>> second_uses;  // They follow their owner's children.
  const auto add = [&](int module, const std::string& name) {
    StepProfile::Module& row = rows.emplace_back(sums[name]);
    row.name = name;
    row.type = model.at(module).type;
    row.depth = model.depth(module);
  };
  for (int module = 0; module < size_of(model.modules); ++module) {
    add(module, model.name(module));
    const std::string prefix = model.name(module) + " (";
    for (auto use = sums.lower_bound(prefix); use != sums.end() && use->first.starts_with(prefix); ++use) {
      second_uses.emplace_back(module, use->first);
    }
    for (; !second_uses.empty() && model.at(second_uses.back().first).end == module + 1; second_uses.pop_back()) {
      add(second_uses.back().first, second_uses.back().second);
    }
  }
  return rows;
}

}  // namespace torchtally::detail::profile
