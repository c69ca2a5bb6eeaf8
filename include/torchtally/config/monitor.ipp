#pragma once

#include <optional>
#include <utility>

#include "torchtally/config/monitor.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/process_memory.hpp"

namespace torchtally {
namespace detail {

TORCHTALLY_INLINE MonitorOptions read_monitor_options(const Config& section, MonitorOptions options) {
  section.read("learning_rate", options.learning_rate);
  section.read("epoch", options.epoch);
  section.read("train_loss", options.train_loss);
  section.read("validation_loss", options.validation_loss);
  const bool has_old_name = section.read("accuracy", options.additional_metrics);
  const bool under_old_name = options.additional_metrics;
  section.read("additional_metrics", options.additional_metrics);
  if (has_old_name && under_old_name != options.additional_metrics) {
    section.refuse("accuracy", "this is a former name of additional_metrics, and the two disagree");
  }
  section.read("grad_norm", options.grad_norm);
  section.read("gpu_utilization", options.gpu_utilization);
  section.read("cpu_utilization", options.cpu_utilization);
  section.read("checkpoint", options.checkpoint);
  const auto read_name = [&](std::string_view key, std::string& name) {
    name = section.get<std::optional<std::string>>(key, {}).value_or(name);
  };
  read_name("train_loss_name", options.train_loss_name);
  read_name("validation_loss_name", options.validation_loss_name);
  section.read("mute", options.mute);
  section.refuse_unknown_keys();
  return options;
}

inline void check_loss_name(std::string_view option, std::string_view key) {
  if (key.empty() || key == "kind" || key == "step" || key == "time") {
    fail("Monitor", R"({} must be a key other than kind, step and time, got "{}")", option, key);
  }
}

inline bool is_monitored(std::string_view key, const MonitorOptions& options) {
  if (key == "loss" || key == "training_loss") return options.train_loss;
  if (key == "eval_loss") return options.validation_loss;
  if (key == "learning_rate") return options.learning_rate;
  if (key == "epoch") return options.epoch;
  if (key == "grad_norm") return options.grad_norm;
  if (key == "GPU_0") return options.gpu_utilization;
  if (key == "CPU_PROCESS_0") return options.cpu_utilization;
  if (key == "checkpoint") return options.checkpoint;
  return options.additional_metrics;
}

inline Logs monitored_logs(const Logs& logs, const MonitorOptions& options) {
  Logs result;
  for (const auto& [key, value] : logs) {
    if (!is_monitored(key, options)) continue;
    if (key == "loss") {
      result[options.train_loss_name] = value;
    } else if (key == "eval_loss") {
      result[options.validation_loss_name] = value;
    } else if (!result.contains(key)) {  // A loss keeps the name that it was given.
      result[key] = value;
    }
  }
  if (options.additional_metrics) copy_media(logs, result);
  return result;
}

}  // namespace detail

TORCHTALLY_INLINE Monitor::Monitor(MonitorOptions options) : options_(std::move(options)) {
  detail::check_loss_name("train_loss_name", options_.train_loss_name);
  detail::check_loss_name("validation_loss_name", options_.validation_loss_name);
}

TORCHTALLY_INLINE Monitor Monitor::from_config(const nlohmann::json& object) {
  return from_whole_or_section(Config::from_json(object));
}

TORCHTALLY_INLINE Monitor Monitor::from_whole_or_section(const Config& config) {
  const Config section = config.contains("monitor") ? config.section("monitor") : config;
  return section.checked([&] { return Monitor{detail::read_monitor_options(section, {})}; });
}

TORCHTALLY_INLINE RecordFilter Monitor::filter() const {
  return [options = options_](Record& record) {
    record.logs = detail::monitored_logs(record.logs, options);
    return !record.logs.empty() || !detail::media_of(record.logs).empty();
  };
}

TORCHTALLY_INLINE void Monitor::on_train_begin(Context& ctx) {
  if (options_.mute) ctx.mute_trackers();
  ctx.filter_tracked_records(filter(), {{"learning_rate", options_.learning_rate},
                                        {"epoch", options_.epoch},
                                        {"train_loss", options_.train_loss},
                                        {"validation_loss", options_.validation_loss},
                                        {"additional_metrics", options_.additional_metrics},
                                        {"grad_norm", options_.grad_norm},
                                        {"gpu_utilization", options_.gpu_utilization},
                                        {"cpu_utilization", options_.cpu_utilization},
                                        {"checkpoint", options_.checkpoint},
                                        {"train_loss_name", options_.train_loss_name},
                                        {"validation_loss_name", options_.validation_loss_name}});
}

TORCHTALLY_INLINE void Monitor::on_log(Context& ctx) {
  if (const auto memory = options_.gpu_utilization ? ctx.device.memory() : std::nullopt) {
    ctx.logs["GPU_0"] = detail::to_gib(memory->reserved);
  }
  if (const auto memory = options_.cpu_utilization ? detail::read_resident_memory() : std::nullopt) {
    ctx.logs["CPU_PROCESS_0"] = detail::to_gib(memory->current_bytes);
  }
  if (options_.checkpoint) ctx.logs["checkpoint"] = ctx.state.checkpoints;
}

}  // namespace torchtally
