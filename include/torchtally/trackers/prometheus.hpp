#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>

#include "torchtally/core/json.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/batch_tracker.hpp"

namespace torchtally {

/// The options of a PrometheusTracker.
struct PrometheusOptions {
  /// The file to write. For node_exporter, it lies in the folder of the textfile collector and ends in .prom. If it is
  /// empty, the file is metrics.prom in `output_dir`.
  std::filesystem::path path{};
  /// The value of the label `run`. If it is empty, the arguments' `run_name` is used, or else the name of `output_dir`.
  std::string run_name{};
};

/// Keeps the latest value of each logged number as a gauge named `torchtally_<key>`, in Prometheus's text format.
///
///     trainer.add_tracker(tt::PrometheusTracker{{.path = "/var/lib/node_exporter/train.prom"}});
///
/// Each gauge has the labels `run`, `run_id`, `kind` and, for a GPU, `gpu`. Where a key is no valid name, the label
/// `key` holds the original. Logged texts are left out. The file is replaced whole, and stays after the run.
class PrometheusTracker : public detail::BatchTracker {
 public:
  /// The file is first touched when the run begins. A path that cannot be used is then a warning of the run.
  explicit PrometheusTracker(PrometheusOptions options = {});

  /// Gives "prometheus", the tracker's name in config files and warnings.
  [[nodiscard]] std::string name() const override { return "prometheus"; }
  /// Local and buffered, with a second between batches.
  [[nodiscard]] Delivery delivery() const override;
  /// The option `run_name`, which `torchtally sync` uses again.
  [[nodiscard]] nlohmann::json sync_options() const override;

 private:
  void open() override;
  void send(std::span<const Record> records) override;
  void close(RunStatus status) override;

  void set_status(std::string_view now);
  void write_file() const;

  PrometheusOptions options_;
  std::filesystem::path path_;
  std::string run_labels_;
  /// By name, then by the labels that follow the run's.
  std::map<std::string, std::map<std::string, double>> gauges_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/trackers/prometheus.ipp"
#endif
