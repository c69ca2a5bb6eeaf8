#pragma once

#include <algorithm>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "torchtally/callbacks/system_sampler.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/system/detail/gpu_reader.hpp"
#include "torchtally/system/detail/nvml.hpp"
#include "torchtally/system/detail/sample_statistics.hpp"
#include "torchtally/system/detail/sampling_thread.hpp"
#include "torchtally/system/detail/system_reader.hpp"

namespace torchtally {

/// One for all copies, so that start() works on the original as on what add_callback keeps.
struct SystemSampler::EarlyStart {
  std::mutex mutex;
  std::shared_ptr<detail::SamplingThread> thread;
};

struct SystemSampler::Sampling {
  explicit Sampling(detail::SystemSources given) : sources(std::move(given)) {}
  // A move copies, so that a sampler that was moved into a run still shares `early` with it.
  Sampling(const Sampling&) = default;
  Sampling& operator=(const Sampling&) = default;

  detail::SystemSources sources;
  std::shared_ptr<EarlyStart> early = std::make_shared<EarlyStart>();
  std::shared_ptr<detail::SamplingThread> thread;
  std::optional<detail::GpuReader> meter;
  std::optional<double> earlier_joules;  ///< What the run used before the meter started; absent if unknown.
  std::optional<double> loaded_joules;
  detail::SampleStatistics earlier_samples;  ///< The samples that `thread` did not take.
  detail::SampleStatistics loaded_samples;

  [[nodiscard]] std::shared_ptr<detail::SamplingThread> take_early_thread() const {
    const std::scoped_lock lock{early->mutex};
    return std::move(early->thread);
  }

  /// The energy must cover what the tokens do: every rank, and every attempt since the first step.
  void start_meter(const Context& ctx, bool reads_gpus) {
    meter.reset();
    earlier_joules.reset();
    const auto loaded = std::exchange(loaded_joules, std::nullopt);
    const auto uuid = ctx.device.uuid();
    if (!reads_gpus || !uuid || ctx.group.size() > 1) return;
    try {
      meter.emplace(std::make_shared<const detail::Nvml>(sources.nvml.c_str()), *uuid, 0);
      earlier_joules = ctx.state.resumed ? loaded : 0.0;
    } catch (const IoError&) {  // NOLINT(bugprone-empty-catch): the thread meets the same error, and warns.
    }
  }

  [[nodiscard]] std::optional<double> joules() const {
    const auto metered = meter ? meter->joules() : 0.0;
    if (!earlier_joules || !metered) return std::nullopt;
    return *earlier_joules + *metered;
  }

  void finish(Context& ctx) {
    if (!thread) return;
    earlier_joules = joules();
    meter.reset();
    earlier_samples.merge(std::exchange(thread, nullptr)->finish());
    earlier_samples.write(ctx.logs);

    if (earlier_joules.value_or(0) <= 0) return;  // The meter moves in steps, and a run can end between two.
    ctx.logs["energy_joules"] = *earlier_joules;
    if (const auto tokens = ctx.state.num_input_tokens_seen) {
      ctx.logs["tokens_per_joule"] = static_cast<double>(*tokens) / *earlier_joules;
    }
  }
};

TORCHTALLY_INLINE SystemSampler::SystemSampler(SystemSamplerOptions options) : SystemSampler(std::move(options), {}) {}

TORCHTALLY_INLINE SystemSampler::SystemSampler(SystemSamplerOptions options, detail::SystemSources sources)
    : sampling_(std::in_place, std::move(sources)) {
  set_options(std::move(options));
}

TORCHTALLY_INLINE void SystemSampler::set_options(SystemSamplerOptions options) {
  constexpr double shortest_period = 0.01;
  if (!detail::is_finite(options.period) || options.period < shortest_period) {
    detail::fail("SystemSampler", "period must be a finite number of seconds, at least {}, got {}", shortest_period,
                 options.period);
  }
  options_ = std::move(options);
}

TORCHTALLY_INLINE SystemSampler& SystemSampler::add_probe(std::string key,
                                                          std::function<std::optional<double>()> read) {
  Logs{}[key] = 0;  // Refuses the keys that no record can hold.
  if (!read) detail::fail("SystemSampler", "the probe '{}' needs a function", detail::printable(key));
  if (std::ranges::any_of(probes_, [&](const auto& probe) { return probe->key == key; })) {
    detail::fail("SystemSampler", "there is already a probe named '{}'", detail::printable(key));
  }
  probes_.push_back(std::make_shared<detail::Probe>(detail::Probe{.key = std::move(key), .read = std::move(read)}));
  return *this;
}

TORCHTALLY_INLINE SystemSampler& SystemSampler::start() {
  // A restart waits for the sample under way, and so for the user's probes. The lock is not held meanwhile.
  auto thread = sampling_->take_early_thread();
  if (!thread) thread = std::make_shared<detail::SamplingThread>(options_.period, sampling_->sources);
  thread->start(targets());
  const std::scoped_lock lock{sampling_->early->mutex};
  sampling_->early->thread.swap(thread);
  return *this;
}

TORCHTALLY_INLINE void SystemSampler::on_train_begin(Context& ctx) {
  Sampling& sampling = *sampling_;
  // This may stop the thread of a run that was destroyed, which waits for its probes.
  sampling.thread = sampling.take_early_thread();
  if (!sampling.thread) sampling.thread = std::make_shared<detail::SamplingThread>(options_.period, sampling.sources);
  sampling.earlier_samples = std::exchange(sampling.loaded_samples, {});
  sampling.start_meter(ctx, options_.gpus);
  detail::SampleTargets all = targets();
  all.device_uuid = ctx.device.uuid();
  if (!all.disk) all.disk = ctx.args.output_dir.empty() ? "." : ctx.args.output_dir;
  std::error_code ignored;
  all.disk = std::filesystem::absolute(*all.disk, ignored);  // The working folder may change.
  try {
    sampling.thread->start(std::move(all), ctx.system_feed());
  } catch (const std::system_error& error) {
    ctx.warn(std::string{"[SystemSampler] cannot start its thread: "} + error.what());
  }
}

TORCHTALLY_INLINE void SystemSampler::on_log(Context& ctx) {
  if (ctx.record_kind == RecordKind::summary) sampling_->finish(ctx);
}

TORCHTALLY_INLINE void SystemSampler::on_exception(Context& ctx, std::exception_ptr /*error*/) {
  sampling_->finish(ctx);
}

TORCHTALLY_INLINE nlohmann::json SystemSampler::save_state() const {
  detail::SampleStatistics all = sampling_->earlier_samples;
  if (sampling_->thread) all.merge(sampling_->thread->statistics());
  nlohmann::json state{{"samples", all.save()}};
  if (const auto so_far = sampling_->joules()) state["joules"] = *so_far;
  return state;
}

TORCHTALLY_INLINE void SystemSampler::load_state(const nlohmann::json& state) {
  sampling_->loaded_samples = detail::SampleStatistics::load(state.at("samples"));
  if (state.contains("joules")) sampling_->loaded_joules = state["joules"].get<double>();
}

TORCHTALLY_INLINE detail::SampleTargets SystemSampler::targets() const {
  detail::SampleTargets known{.gpus = options_.gpus, .probes = probes_};
  if (!options_.disk_path.empty()) known.disk = options_.disk_path;
  return known;
}

}  // namespace torchtally
