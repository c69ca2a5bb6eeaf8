#pragma once

#include <memory>

#include "torchtally/callbacks/cpu_memory.hpp"
#include "torchtally/callbacks/early_stopping.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/callbacks/progress_bar.hpp"
#include "torchtally/callbacks/stop_on_signal.hpp"
#include "torchtally/callbacks/system_sampler.hpp"
#include "torchtally/callbacks/time_budget.hpp"
#include "torchtally/callbacks/trace.hpp"
#include "torchtally/callbacks/watchdog.hpp"
#include "torchtally/config/detail/components.hpp"
#include "torchtally/config/registry.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/torch_recipes.hpp"
#include "torchtally/report/html_report.hpp"
#include "torchtally/trackers/csv.hpp"
#include "torchtally/trackers/prometheus.hpp"
#include "torchtally/trackers/tensorboard.hpp"
#include "torchtally/trackers/wandb.hpp"

namespace torchtally {

// The library's own callbacks and trackers, by name. A section's keys are the fields of their options.
namespace detail {

inline void read_mfu_options(const Config& section, MfuOptions& options) {
  if (!section.json("dtype").is_null()) section.read_choice("dtype", options.dtype.emplace(), precision_names);
  section.read("num_params", options.num_params);
  section.read("sequence_length", options.sequence_length);
  section.read("num_layers", options.num_layers);
  section.read("num_attention_heads", options.num_attention_heads);
  section.read("attention_head_size", options.attention_head_size);
  section.read("add_rematerialization", options.add_rematerialization);
  section.read("flops_per_token", options.flops_per_token);
  section.read("flops_per_sample", options.flops_per_sample);
  section.read("peak_flops", options.peak_flops);
  section.refuse_unknown_keys();
}

inline void read_sampler_options(const Config& section, SystemSamplerOptions& options) {
  section.read("period", options.period);
  section.read("gpus", options.gpus);
  section.read("disk_path", options.disk_path);
  section.refuse_unknown_keys();
}

inline EarlyStopping early_stopping_from(const Config& section) {
  EarlyStoppingOptions options;
  section.read("metric", options.metric);
  section.read("patience", options.patience);
  section.read("threshold", options.threshold);
  section.read("greater_is_better", options.greater_is_better);
  section.refuse_unknown_keys();
  return EarlyStopping{options};
}

inline TimeBudget time_budget_from(const Config& section) {
  TimeBudgetOptions options;
  section.read("seconds", options.seconds);
  section.read("deadline", options.deadline);
  section.read("margin", options.margin);
  section.refuse_unknown_keys();
  return TimeBudget{options};
}

inline Watchdog watchdog_from(const Config& section) {
  WatchdogOptions options;
  section.read("timeout", options.timeout);
  section.read("abort", options.abort);
  section.refuse_unknown_keys();
  return Watchdog{options};
}

inline ProgressBar progress_from(const Config& section) {
  ProgressBarOptions options;
  section.read("plain_interval", options.plain_interval);
  section.read("keys", options.keys);
  section.refuse_unknown_keys();
  return ProgressBar{options};
}

inline Trace trace_from(const Config& section) {
  TraceOptions options;
  section.read("first_step", options.first_step);
  section.read("steps", options.steps);
  section.read("path", options.path);
  section.refuse_unknown_keys();
  return Trace{options};
}

inline Recipe libtorch_recipe(RecipeSource source) {
  if (source != nullptr) return source();
  return {.add = [](const Config& /*section*/, PendingSetup& /*pending*/) {
    fail("Registry", "this callback needs LibTorch; include torchtally/torchtally.hpp in one file of the program");
  }};
}

inline Recipes built_in_callbacks() {
  return {{"mfu", adjusting_recipe<Mfu>(read_mfu_options)},
          {"cpu_memory", callback_recipe([](const Config& /*section*/) { return CpuMemory{}; })},
          {"gpu_memory", callback_recipe([](const Config& /*section*/) { return GpuMemory{}; })},
          {"system_sampler", adjusting_recipe<SystemSampler>(read_sampler_options)},
          {"early_stopping", callback_recipe(early_stopping_from)},
          {"reduce_on_plateau", libtorch_recipe(reduce_on_plateau_recipe)},
          {"ema", libtorch_recipe(ema_recipe)},
          {"signals", callback_recipe([](const Config& /*section*/) { return StopOnSignal{}; })},
          {"time_budget", callback_recipe(time_budget_from)},
          {"progress", callback_recipe(progress_from)},
          {"report", callback_recipe([](const Config& /*section*/) { return HtmlReport{}; })},
          {"trace", callback_recipe(trace_from)},
          {"profile", libtorch_recipe(profile_recipe)},
          {"layer_stats", libtorch_recipe(layer_stats_recipe)},
          {"nan_trace", libtorch_recipe(nan_trace_recipe)},
          {"watchdog", callback_recipe(watchdog_from)}};
}

template <class FileTracker, class Options>
std::shared_ptr<Tracker> file_tracker_from(const Config& section) {
  Options options;
  section.read("path", options.path);
  if constexpr (requires { options.run_name; }) section.read("run_name", options.run_name);
  section.refuse_unknown_keys();
  return std::make_shared<FileTracker>(options);
}

inline WandbTracker wandb_from(const Config& section) {
  WandbOptions options;
  section.read("project", options.project);
  section.read("entity", options.entity);
  section.read("run_name", options.run_name);
  section.read("group", options.group);
  section.read("tags", options.tags);
  section.read("path", options.path);
  section.refuse_unknown_keys();
  return WandbTracker{options};
}

inline std::shared_ptr<Tracker> http_tracker_from(const Config& section, TrackerFactory factory) {
  if (factory == nullptr)
    fail("Registry", "this program cannot reach servers; install libcurl and link torchtally::curl");
  return factory(section);
}

inline Recipes built_in_trackers() {
  return {{"csv", tracker_recipe(file_tracker_from<CsvTracker, CsvOptions>)},
          {"tensorboard", tracker_recipe(file_tracker_from<TensorBoardTracker, TensorBoardOptions>)},
          {"prometheus", tracker_recipe(file_tracker_from<PrometheusTracker, PrometheusOptions>)},
          {"wandb", tracker_recipe(wandb_from)},
          {"mlflow", tracker_recipe([](const Config& section) { return http_tracker_from(section, mlflow_factory); })},
          {"aim", tracker_recipe([](const Config& section) { return http_tracker_from(section, aim_factory); })}};
}

}  // namespace detail

TORCHTALLY_INLINE Registry::Registry()
    : callbacks_(detail::built_in_callbacks()), trackers_(detail::built_in_trackers()) {}

}  // namespace torchtally
