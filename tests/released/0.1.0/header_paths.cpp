// In torchtally 0.1.0, core/callback.hpp alone gave the names below, and each header after them held a public name.

#include <torchtally/core/callback.hpp>

namespace {

namespace tt = torchtally;

template <class... T>
constexpr bool complete = ((sizeof(T) > 0) && ...);

static_assert(
    complete<tt::Activity, tt::Callback, tt::Clock, tt::Context, tt::Control, tt::Counts, tt::Delivery, tt::Device,
             tt::DeviceEvent, tt::DeviceMemory, tt::Environment, tt::Finding, tt::FlopsByPrecision, tt::Group,
             tt::InputError, tt::IntervalStrategy, tt::IoError, tt::Logs, tt::NonFinitePolicy, tt::OperatorCounter,
             tt::OutOfMemoryError, tt::PeerLostError, tt::PendingSum, tt::Phase, tt::Precision, tt::Record,
             tt::RecordFilter, tt::RecordKind, tt::ResumeFrom, tt::ResumePoint, tt::RunInfo, tt::RunStatus,
             tt::SchedulerType, tt::SecondsByName, tt::Span, tt::SpanObserver, tt::State, tt::SteadyTimes, tt::StepPart,
             tt::SystemFeed, tt::TimeLedger, tt::TimeScope, tt::Tracker, tt::TrackerReport, tt::TrackerUnavailable,
             tt::TrainingArguments, tt::TrainOutput, tt::Value>);
static_assert(
    complete<decltype(tt::interval_strategy_names), decltype(tt::nonfinite_policy_names), decltype(tt::phase_names),
             decltype(tt::precision_names), decltype(tt::record_kind_names), decltype(tt::run_status_names),
             decltype(tt::scheduler_type_names), decltype(tt::step_part_names)>);
static_assert(tt::ScalarLike<double> && tt::loss_weight({.samples = 2}) == 2);
static_assert(tt::to_string(tt::IntervalStrategy::no) == "no" && tt::to_string(tt::NonFinitePolicy::stop) == "stop");
static_assert(tt::to_string(tt::SchedulerType::linear) == "linear" && tt::to_string(tt::Precision::fp8) == "fp8");
static_assert(tt::to_string(tt::RecordKind::eval) == "eval" && tt::to_string(tt::RunStatus::failed) == "failed");

struct Feeder : tt::Callback {
  void on_step_end(tt::Context& ctx) override {
    const tt::TimeScope scope = ctx.time("feeding");
    const std::shared_ptr<tt::SystemFeed> feed = ctx.system_feed();
    ctx.logs["changes"] = feed->activity().changes;
    feed->publish({{"step_seen", static_cast<double>(ctx.state.global_step)}});
  }
};

struct Printer : tt::Tracker {
  void write(const tt::Record& record) override { text = fmt::format("{} {}", record.logs, tt::Value{3}); }
  std::string text;
};

template <class... T>
bool turn_into_json() {
  return (!nlohmann::json(T{}).is_null() && ...);
}

bool callback_hpp_is_enough() {
  tt::validate(tt::TrainingArguments{});
  tt::check_output_dir(tt::TrainingArguments{});
  Printer printer;
  printer.write({.logs = {{"loss", 1}}});
  return printer.text.ends_with(" 3") && !Feeder{}.name().empty() &&
         turn_into_json<tt::Finding, tt::Logs, tt::Record, tt::TimeLedger, tt::TrackerReport, tt::TrainingArguments,
                        tt::TrainOutput, tt::Value>();
}

}  // namespace

#include <torchtally/callbacks/cpu_memory.hpp>
#include <torchtally/callbacks/early_stopping.hpp>
#include <torchtally/callbacks/gpu_memory.hpp>
#include <torchtally/callbacks/load_cost.hpp>
#include <torchtally/callbacks/mfu.hpp>
#include <torchtally/callbacks/mfu_options.hpp>
#include <torchtally/callbacks/model_load_timer.hpp>
#include <torchtally/callbacks/progress_bar.hpp>
#include <torchtally/callbacks/rules.hpp>
#include <torchtally/callbacks/stop_on_signal.hpp>
#include <torchtally/callbacks/system_sampler.hpp>
#include <torchtally/callbacks/time_budget.hpp>
#include <torchtally/callbacks/trace.hpp>
#include <torchtally/callbacks/watchdog.hpp>
#include <torchtally/config/arguments.hpp>
#include <torchtally/config/config.hpp>
#include <torchtally/config/configure.hpp>
#include <torchtally/config/monitor.hpp>
#include <torchtally/core/arguments.hpp>
#include <torchtally/core/context.hpp>
#include <torchtally/core/counts.hpp>
#include <torchtally/core/device.hpp>
#include <torchtally/core/diagnosis.hpp>
#include <torchtally/core/environment.hpp>
#include <torchtally/core/error.hpp>
#include <torchtally/core/finding.hpp>
#include <torchtally/core/footprint.hpp>
#include <torchtally/core/group.hpp>
#include <torchtally/core/json.hpp>
#include <torchtally/core/ledger.hpp>
#include <torchtally/core/logs.hpp>
#include <torchtally/core/output_folder.hpp>
#include <torchtally/core/precision.hpp>
#include <torchtally/core/publisher.hpp>
#include <torchtally/core/pulse.hpp>
#include <torchtally/core/record.hpp>
#include <torchtally/core/resume_point.hpp>
#include <torchtally/core/run.hpp>
#include <torchtally/core/run_setup.hpp>
#include <torchtally/core/scalar.hpp>
#include <torchtally/core/schedule.hpp>
#include <torchtally/core/state.hpp>
#include <torchtally/core/summary_text.hpp>
#include <torchtally/core/system_feed.hpp>
#include <torchtally/core/timeline.hpp>
#include <torchtally/core/tracker.hpp>
#include <torchtally/core/train_output.hpp>
#include <torchtally/core/value.hpp>
#include <torchtally/data/length_batches.hpp>
#include <torchtally/formats/train_output_reader.hpp>
#include <torchtally/report/html_report.hpp>
#include <torchtally/system/heap.hpp>
#include <torchtally/system/peaks.hpp>
#include <torchtally/torch/adamw.hpp>
#include <torchtally/torch/checkpoints.hpp>
#include <torchtally/torch/decay_groups.hpp>
#include <torchtally/torch/device.hpp>
#include <torchtally/torch/dropout.hpp>
#include <torchtally/torch/flop_formulas.hpp>
#include <torchtally/torch/footprint.hpp>
#include <torchtally/torch/job.hpp>
#include <torchtally/torch/linear_cross_entropy.hpp>
#include <torchtally/torch/mixed_precision.hpp>
#include <torchtally/torch/operator_counter.hpp>
#include <torchtally/torch/prefetch.hpp>
#include <torchtally/torch/safetensors.hpp>
#include <torchtally/torch/seeded_sampler.hpp>
#include <torchtally/torch/shard.hpp>
#include <torchtally/torch/step.hpp>
#include <torchtally/torch/trainer.hpp>
#include <torchtally/trackers/csv.hpp>
#include <torchtally/trackers/prometheus.hpp>
#include <torchtally/trackers/sync.hpp>
#include <torchtally/trackers/tensorboard.hpp>

int main() { return callback_hpp_is_enough() ? 0 : 1; }
