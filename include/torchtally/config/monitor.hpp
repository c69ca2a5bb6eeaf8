#pragma once

#include <concepts>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "torchtally/config/config.hpp"
#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/process_memory.hpp"

namespace torchtally {

/// Which keys trackers get.
struct MonitorOptions {
  bool learning_rate = false;
  bool epoch = true;
  /// `loss`, and the summary's `training_loss`.
  bool train_loss = true;
  /// `eval_loss`.
  bool validation_loss = true;
  /// Every key that has no flag of its own.
  bool additional_metrics = true;
  bool grad_norm = false;
  /// Adds `GPU_0`: the GiB that the allocator has reserved, which include those allocated.
  bool gpu_utilization = false;
  /// Adds `CPU_PROCESS_0`: this process's resident GiB.
  bool cpu_utilization = false;
  /// Adds `checkpoint`: how many have been saved.
  bool checkpoint = false;
  /// What trackers call `loss` and `eval_loss`.
  std::string train_loss_name = "loss";
  std::string validation_loss_name = "eval_loss";
  /// Keeps every tracker out of the run, as TORCHTALLY_MUTE_TRACKERS=1 does.
  bool mute = false;
};

namespace detail {

/// A path or a string; not a JSON value, which converts to either.
template <class T>
concept FileName =
    std::same_as<T, std::filesystem::path> ||
    (!std::is_null_pointer_v<T> && !requires { T::object(); } && std::convertible_to<T, std::string_view>);

inline MonitorOptions read_monitor_options(const Config& section, MonitorOptions options) {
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

}  // namespace detail

/// Decides what trackers get. metrics.jsonl, the history and other callbacks still see everything.
class Monitor : public Callback {
 public:
  Monitor() = default;
  explicit Monitor(MonitorOptions options) : options_(std::move(options)) {
    check_name("train_loss_name", options_.train_loss_name);
    check_name("validation_loss_name", options_.validation_loss_name);
  }

  /// From a JSON object of flags, or one that has them under "monitor". Nothing gives the defaults.
  [[nodiscard]] static Monitor from_config(const nlohmann::json& object = {}) {
    return from_whole_or_section(Config::from_json(object));
  }
  /// The same from a YAML or JSON file.
  template <detail::FileName Path>
  [[nodiscard]] static Monitor from_config(const Path& file) {
    return from_whole_or_section(Config::load(file));
  }

  [[nodiscard]] const MonitorOptions& options() const { return options_; }
  [[nodiscard]] std::string name() const override { return "Monitor"; }

  /// Edits a record as trackers get it, and is false for one of which nothing is left.
  [[nodiscard]] RecordFilter filter() const {
    return [options = options_](Record& record) {
      record.logs = tracked(record.logs, options);
      return !record.logs.empty();
    };
  }

  void on_train_begin(Context& ctx) override {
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

  void on_log(Context& ctx) override {
    if (const auto memory = options_.gpu_utilization ? ctx.device.memory() : std::nullopt) {
      ctx.logs["GPU_0"] = detail::to_gib(memory->reserved);
    }
    if (const auto memory = options_.cpu_utilization ? detail::read_resident_memory() : std::nullopt) {
      ctx.logs["CPU_PROCESS_0"] = detail::to_gib(memory->current_bytes);
    }
    if (options_.checkpoint) ctx.logs["checkpoint"] = ctx.state.checkpoints;
  }

 private:
  static Monitor from_whole_or_section(const Config& config) {
    const Config section = config.contains("monitor") ? config.section("monitor") : config;
    return section.checked([&] { return Monitor{detail::read_monitor_options(section, {})}; });
  }

  static void check_name(std::string_view option, std::string_view key) {
    if (key.empty() || key == "kind" || key == "step" || key == "time") {
      detail::fail("Monitor", R"({} must be a key other than kind, step and time, got "{}")", option, key);
    }
  }

  static bool is_wanted(std::string_view key, const MonitorOptions& options) {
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

  static Logs tracked(const Logs& logs, const MonitorOptions& options) {
    Logs result;
    for (const auto& [key, value] : logs) {
      if (!is_wanted(key, options)) continue;
      if (key == "loss") {
        result[options.train_loss_name] = value;
      } else if (key == "eval_loss") {
        result[options.validation_loss_name] = value;
      } else if (!result.contains(key)) {  // A loss keeps the name that it was given.
        result[key] = value;
      }
    }
    return result;
  }

  MonitorOptions options_;
};

}  // namespace torchtally
