#pragma once

#include <algorithm>
#include <cmath>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/core/callback.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/system/detail/gpu_reader.hpp"
#include "torchtally/system/detail/sampling_thread.hpp"

namespace torchtally {

struct SystemSamplerOptions {
  /// Seconds between samples, at least 0.01.
  double period = 1;
  /// Whether to read NVIDIA GPUs, through NVML.
  bool gpus = true;
  /// A folder on the disk to watch. By default `output_dir`, or else the working directory.
  std::filesystem::path disk_path{};
};

/// Samples CPU, memory, disk and GPUs on a background thread. Each sample becomes a `system` record, and the summary
/// gets each key's mean and peak, and the run's energy. docs/system-metrics.md lists the keys.
class SystemSampler : public Callback {
 public:
  explicit SystemSampler(SystemSamplerOptions options = {}) : SystemSampler(std::move(options), {}) {}

  SystemSampler(SystemSamplerOptions options, detail::SystemSources sources) : sources_(std::move(sources)) {
    set_options(std::move(options));
  }

  [[nodiscard]] const SystemSamplerOptions& options() const { return options_; }
  /// They hold from the next start() or run on.
  void set_options(SystemSamplerOptions options) {
    if (!std::isfinite(options.period) || options.period < shortest_period) {
      detail::fail("SystemSampler", "period must be a finite number of seconds, at least {}, got {}", shortest_period,
                   options.period);
    }
    options_ = std::move(options);
  }

  /// Adds a metric of your own, from the next start() or run on. `read` is called on the sampler's thread, and gives
  /// a number, or nothing to leave the key out of that sample.
  SystemSampler& add_probe(std::string key, std::function<std::optional<double>()> read) {
    Logs{}[key] = 0;  // Refuses the keys that no record can hold.
    if (!read) detail::fail("SystemSampler", "the probe '{}' needs a function", detail::printable(key));
    if (std::ranges::any_of(probes_, [&](const auto& probe) { return probe->key == key; })) {
      detail::fail("SystemSampler", "there is already a probe named '{}'", detail::printable(key));
    }
    probes_.push_back(std::make_shared<detail::Probe>(detail::Probe{.key = std::move(key), .read = std::move(read)}));
    return *this;
  }

  /// Begins now, to cover the loading of the model. The samples join the next run of this sampler or of a copy.
  SystemSampler& start() {
    const std::scoped_lock lock{early_->mutex};
    if (!early_->thread) early_->thread = make_thread();
    early_->thread->start(targets());
    return *this;
  }

  void on_train_begin(Context& ctx) override {
    {
      const std::scoped_lock lock{early_->mutex};
      thread_ = early_->thread ? std::exchange(early_->thread, nullptr) : make_thread();
    }
    earlier_samples_ = std::exchange(loaded_samples_, {});
    start_meter(ctx);
    detail::SampleTargets all = targets();
    all.device_uuid = ctx.device.uuid();
    if (!all.disk) all.disk = ctx.args.output_dir.empty() ? "." : ctx.args.output_dir;
    try {
      thread_->start(std::move(all), ctx.system_feed());
    } catch (const std::system_error& error) {
      ctx.warn(std::string{"[SystemSampler] cannot start its thread: "} + error.what());
    }
  }

  void on_log(Context& ctx) override {
    if (ctx.record_kind == RecordKind::summary) finish(ctx);
  }

  void on_exception(Context& ctx, std::exception_ptr /*error*/) override { finish(ctx); }

  [[nodiscard]] nlohmann::json save_state() const override {
    detail::SampleStatistics all = earlier_samples_;
    if (thread_) all.merge(thread_->statistics());
    nlohmann::json state{{"samples", all.save()}};
    if (const auto so_far = joules()) state["joules"] = *so_far;
    return state;
  }

  void load_state(const nlohmann::json& state) override {
    loaded_samples_ = detail::SampleStatistics::load(state.at("samples"));
    if (state.contains("joules")) loaded_joules_ = state["joules"].get<double>();
  }

 private:
  static constexpr double shortest_period = 0.01;

  struct EarlyStart {
    std::mutex mutex;
    std::shared_ptr<detail::SamplingThread> thread;
  };

  /// One for all copies, so that start() works on the original as on what add_callback keeps. A move copies it too.
  class SharedEarlyStart {
   public:
    SharedEarlyStart() = default;
    SharedEarlyStart(const SharedEarlyStart&) = default;
    SharedEarlyStart& operator=(const SharedEarlyStart&) = default;
    EarlyStart* operator->() const { return shared_.get(); }

   private:
    std::shared_ptr<EarlyStart> shared_ = std::make_shared<EarlyStart>();
  };

  [[nodiscard]] std::shared_ptr<detail::SamplingThread> make_thread() const {
    return std::make_shared<detail::SamplingThread>(options_.period, sources_);
  }

  [[nodiscard]] detail::SampleTargets targets() const {
    detail::SampleTargets known{.gpus = options_.gpus, .probes = probes_};
    if (!options_.disk_path.empty()) known.disk = options_.disk_path;
    return known;
  }

  /// The energy must cover what the tokens do: every rank, and every attempt since the first step.
  void start_meter(const Context& ctx) {
    meter_.reset();
    earlier_joules_.reset();
    const auto loaded = std::exchange(loaded_joules_, std::nullopt);
    const auto uuid = ctx.device.uuid();
    if (!options_.gpus || !uuid || ctx.group.size() > 1) return;
    try {
      meter_.emplace(std::make_shared<const detail::Nvml>(sources_.nvml.c_str()), *uuid, 0);
      earlier_joules_ = ctx.state.resumed ? loaded : 0.0;
    } catch (const IoError&) {  // NOLINT(bugprone-empty-catch): the thread meets the same error, and warns.
    }
  }

  [[nodiscard]] std::optional<double> joules() const {
    const auto metered = meter_ ? meter_->joules() : 0.0;
    if (!earlier_joules_ || !metered) return std::nullopt;
    return *earlier_joules_ + *metered;
  }

  void finish(Context& ctx) {
    if (!thread_) return;
    earlier_joules_ = joules();
    meter_.reset();
    earlier_samples_.merge(std::exchange(thread_, nullptr)->finish());
    earlier_samples_.write(ctx.logs);

    if (earlier_joules_.value_or(0) <= 0) return;  // The meter moves in steps, and a run can end between two.
    ctx.logs["energy_joules"] = *earlier_joules_;
    if (const auto tokens = ctx.state.num_input_tokens_seen) {
      ctx.logs["tokens_per_joule"] = static_cast<double>(*tokens) / *earlier_joules_;
    }
  }

  SystemSamplerOptions options_;
  detail::SystemSources sources_;
  std::vector<std::shared_ptr<detail::Probe>> probes_;
  SharedEarlyStart early_;
  std::shared_ptr<detail::SamplingThread> thread_;
  std::optional<detail::GpuReader> meter_;
  std::optional<double> earlier_joules_;  ///< What the run used before the meter started; absent if unknown.
  std::optional<double> loaded_joules_;
  detail::SampleStatistics earlier_samples_;  ///< Those that thread_ did not take.
  detail::SampleStatistics loaded_samples_;
};

}  // namespace torchtally
