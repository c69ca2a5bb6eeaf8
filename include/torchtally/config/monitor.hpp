#pragma once

#include <concepts>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <type_traits>

#include "torchtally/config/config.hpp"
#include "torchtally/core/callback.hpp"

namespace torchtally {

/// Which keys a Monitor lets through to the trackers.
struct MonitorOptions {
  /// Lets `learning_rate` through.
  bool learning_rate = false;
  /// Lets `epoch` through.
  bool epoch = true;
  /// Lets `loss` through, and the summary's `training_loss`.
  bool train_loss = true;
  /// Lets `eval_loss` through.
  bool validation_loss = true;
  /// Lets through every key that has no flag of its own, with the keys of system records.
  bool additional_metrics = true;
  /// Lets `grad_norm` through.
  bool grad_norm = false;
  /// Adds `GPU_0`: the GiB that the allocator has reserved, which include those allocated. It is absent on a CPU.
  bool gpu_utilization = false;
  /// Adds `CPU_PROCESS_0`: this process's resident memory in GiB.
  bool cpu_utilization = false;
  /// Adds `checkpoint`: how many checkpoints have been saved.
  bool checkpoint = false;
  /// The name under which trackers get `loss`. It must not be empty, nor be "kind", "step" or "time".
  std::string train_loss_name = "loss";
  /// The name under which trackers get `eval_loss`, with the same limits.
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

/// `options` with what the section sets. Any other key in the section is refused.
MonitorOptions read_monitor_options(const Config& section, MonitorOptions options);

}  // namespace detail

/// Decides which keys the trackers get. metrics.jsonl, the history and other callbacks still see every key.
///
///     run.add_callback(tt::Monitor{{.grad_norm = true}});
class Monitor : public Callback {
 public:
  /// Has the default options.
  Monitor() = default;
  /// Throws an InputError if the name for a loss is not allowed.
  explicit Monitor(MonitorOptions options);

  /// Reads the options from a JSON object, at its top level or under "monitor". With no object they are the defaults.
  /// Throws an InputError for an unknown option or a wrong value.
  [[nodiscard]] static Monitor from_config(const nlohmann::json& object = {});
  /// Reads the options in the same way from a YAML or JSON file.
  template <detail::FileName Path>
  [[nodiscard]] static Monitor from_config(const Path& file) {
    return from_whole_or_section(Config::load(file));
  }

  /// The options in force.
  [[nodiscard]] const MonitorOptions& options() const { return options_; }
  /// Gives "Monitor".
  [[nodiscard]] std::string name() const override { return "Monitor"; }

  /// A function that edits a record into what the trackers get, and returns false if no key is left. The function has
  /// its own copy of the options, so it may outlive the Monitor and run on any thread.
  [[nodiscard]] RecordFilter filter() const;

  /// Gives the run the filter, and mutes the trackers if the options say so.
  void on_train_begin(Context& ctx) override;
  /// Adds `GPU_0`, `CPU_PROCESS_0` and `checkpoint` to the record, where the options ask for them.
  void on_log(Context& ctx) override;

 private:
  static Monitor from_whole_or_section(const Config& config);

  MonitorOptions options_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/config/monitor.ipp"
#endif
