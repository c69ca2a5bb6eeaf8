#pragma once

#include "torchtally/config/arguments.hpp"
#include "torchtally/config/config.hpp"
#include "torchtally/config/monitor.hpp"
#include "torchtally/config/registry.hpp"
#include "torchtally/core/run_setup.hpp"

// The callbacks and trackers that a config can name.
#include "torchtally/callbacks/cpu_memory.hpp"
#include "torchtally/callbacks/early_stopping.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/callbacks/progress_bar.hpp"
#include "torchtally/callbacks/rules.hpp"
#include "torchtally/callbacks/stop_on_signal.hpp"
#include "torchtally/callbacks/system_sampler.hpp"
#include "torchtally/callbacks/time_budget.hpp"
#include "torchtally/callbacks/trace.hpp"
#include "torchtally/callbacks/watchdog.hpp"
#include "torchtally/report/html_report.hpp"
#include "torchtally/trackers/csv.hpp"
#include "torchtally/trackers/prometheus.hpp"
#include "torchtally/trackers/tensorboard.hpp"
#include "torchtally/trackers/wandb.hpp"

namespace torchtally {

/// Adds a config's callbacks, monitor, rules, trackers and metadata to a Run or a Trainer. Call it after the program
/// has read its own keys and added its own callbacks, so that no callback is added twice. All unknown keys and wrong
/// values are reported in one InputError, and `setup` is then unchanged. After read_arguments(), `report_to` names
/// trackers too.
void configure(RunSetup& setup, const Config& config, const Registry& registry);

/// As the other configure(), for a config that names only the library's own callbacks and trackers.
void configure(RunSetup& setup, const Config& config);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/config/configure.ipp"
#endif
