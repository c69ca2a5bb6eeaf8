#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/system/detail/gpu_identity.hpp"
#include "torchtally/system/detail/gpu_reader.hpp"
#include "torchtally/system/detail/host_reader.hpp"
#include "torchtally/system/detail/nvml.hpp"
#include "torchtally/system/detail/sample.hpp"

namespace torchtally::detail {

/// Where the figures come from, so that tests can replace them.
struct SystemSources {
  std::string root{};  ///< Put before every path under /proc and /sys.
  std::string nvml = Nvml::file_name;
};

struct Probe {
  std::string key;
  std::function<std::optional<double>()> read;
};

/// What to read beside the host's figures. Some of it is known only once a run begins.
struct SampleTargets {
  bool gpus = false;
  std::optional<std::string> device_uuid{};
  std::optional<std::filesystem::path> disk{};
  std::vector<std::shared_ptr<Probe>> probes{};
};

/// Fills a sample from all the readers. One that fails costs only its own metrics.
class SystemReader {
 public:
  SystemReader(SystemSources sources, double shortest_span)
      : sources_(std::move(sources)), host_(shortest_span, sources_.root) {}

  void read(Sample& sample, const SampleTargets& targets) {
    host_.read(sample);
    if (targets.disk) read_disk(sample, *targets.disk);
    if (targets.gpus) read_gpus(sample, targets.device_uuid);
    for (const auto& probe : targets.probes) read_probe(sample, *probe);
  }

 private:
  void read_gpus(Sample& sample, const std::optional<std::string>& device_uuid) {
    if (!looked_for_gpus_) {
      looked_for_gpus_ = true;
      find_gpus(sample);
    }
    if (nvml_ && device_uuid && std::ranges::count(uuids_, *device_uuid) == 0) add_gpu(sample, *device_uuid);
    for (const GpuReader& gpu : gpus_) gpu.read(sample);
  }

  /// Those that CUDA shows to this process, under CUDA's numbers. The others belong to someone else.
  void find_gpus(Sample& sample) {
    try {
      nvml_ = std::make_shared<const Nvml>(sources_.nvml.c_str());
    } catch (const IoError& error) {
      sample.lack("GPU metrics", fmt::format("{}; set gpus to false if you expect none", error.what()));
      return;
    }
    while (const auto gpu = cuda_identity(static_cast<int>(uuids_.size()))) add_gpu(sample, gpu->uuid);
  }

  void add_gpu(Sample& sample, const std::string& uuid) {
    const auto index = static_cast<int>(uuids_.size());
    uuids_.push_back(uuid);
    try {
      if (uuid.empty()) throw IoError("CUDA gives no UUID for it");
      gpus_.emplace_back(nvml_, uuid, index);
    } catch (const IoError& error) {
      sample.lack(fmt::format("gpu_{}_*", index), error.what());
    }
  }

  static void read_probe(Sample& sample, const Probe& probe) {
    const auto lack = [&](const std::string& reason) {
      sample.lack(fmt::format("the probe '{}'", printable(probe.key)), reason);
    };
    if (std::ranges::any_of(sample.values, [&](const auto& value) { return value.first == probe.key; })) {
      lack("the sampler has a metric of that name");
      return;
    }
    try {
      if (const auto value = probe.read()) sample.set(probe.key, *value);
    } catch (...) {
      lack("it threw: " + message_of(std::current_exception()));
    }
  }

  SystemSources sources_;
  HostReader host_;
  bool looked_for_gpus_ = false;
  std::shared_ptr<const Nvml> nvml_;
  std::vector<std::string> uuids_;  ///< By index, also of GPUs that cannot be read.
  std::vector<GpuReader> gpus_;
};

}  // namespace torchtally::detail
