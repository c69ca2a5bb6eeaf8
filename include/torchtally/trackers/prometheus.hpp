#pragma once

#include <cmath>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/detail/delivery/growing_file.hpp"
#include "torchtally/detail/face/batch_tracker.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/trackers/detail/series.hpp"

namespace torchtally {

struct PrometheusOptions {
  /// A file in the folder of node_exporter's textfile collector, ending in .prom. Empty: metrics.prom in output_dir.
  std::filesystem::path path{};
  /// The label `run`. Empty: the run's name.
  std::string run_name{};
};

/// Keeps the latest value of each number as a gauge, torchtally_<key>, in a file that is replaced whole.
class PrometheusTracker : public detail::BatchTracker {
 public:
  explicit PrometheusTracker(PrometheusOptions options = {}) : options_(std::move(options)) {}

  [[nodiscard]] std::string name() const override { return "prometheus"; }
  [[nodiscard]] Delivery delivery() const override {
    Delivery delivery = detail::file_delivery;
    delivery.batch_interval = 1;
    return delivery;
  }
  [[nodiscard]] nlohmann::json sync_options() const override { return {{"run_name", options_.run_name}}; }

 private:
  void open() override {
    path_ = detail::prepare_path(name(), run(), options_.path, "metrics.prom");
    if (std::filesystem::exists(path_) && !std::filesystem::is_regular_file(path_)) {
      detail::fail(name(), "path must be a file, but '{}' is not", detail::printable(path_.string()));
    }
    // A replay takes a resumed run part by part.
    if (!run().replay || !run().resumed_step) gauges_.clear();
    run_labels_ = fmt::format("run={},run_id={}", label_value(detail::name_of_run(run(), options_.run_name)),
                              label_value(run().id));

    std::string labels;
    std::set<std::string> taken{"run", "run_id", "job", "instance"};
    const nlohmann::json parameters = detail::flat_parameters(run());
    for (const auto& [key, value] : parameters.items()) {
      std::string label = identifier(key);
      if (label.empty() || label.front() == '_' || label.front() <= '9') label.insert(0, "x");
      while (!taken.insert(label).second) label += '_';
      labels += fmt::format(",{}={}", label, label_value(detail::plain_text(value)));
    }
    gauges_["run_info"] = {{labels, 1}};
    gauges_["run_start_time_seconds"][""] = detail::in_seconds(detail::unix_milliseconds(run().creation_time));
    set_status("running");
    write_file();
  }

  void send(std::span<const Record> records) override {
    for (const Record& record : records) {
      const std::string kind = fmt::format(",kind=\"{}\"", to_string(record.kind));
      gauges_["step"][kind] = static_cast<double>(record.step);
      gauges_["record_time_seconds"][kind] = detail::in_seconds(detail::timestamp_of(run(), record));
      for (const auto& [key, value] : record.logs) {
        const auto number = value.number();
        if (!number) continue;
        const auto [base, gpu] =
            record.kind == RecordKind::system ? detail::split_system_key(key) : detail::SystemKey{key};
        const std::string metric = identifier(base);
        std::string labels = gpu ? fmt::format("{},gpu=\"{}\"", kind, *gpu) : kind;
        if (metric != base || metric == "record_time_seconds") labels += ",key=" + label_value(key);
        gauges_[metric][labels] = *number;
      }
    }
    detail::retried_on_failure([this] { write_file(); });
  }

  void close(RunStatus status) override {
    set_status(to_string(status));
    detail::retried_on_failure([this] { write_file(); });
  }

  void set_status(std::string_view now) {
    for (const std::string_view status : {"running", "finished", "failed", "killed"}) {
      gauges_["run_status"][",status=" + label_value(status)] = status == now ? 1 : 0;
    }
  }

  static std::string identifier(std::string_view key) {
    std::string result;
    for (const char c : key) {
      const bool allowed = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
      const bool continues_character = (static_cast<unsigned char>(c) & 0xC0U) == 0x80;
      if (!continues_character) result += allowed ? c : '_';
    }
    return result;
  }

  static std::string label_value(std::string_view text) {
    std::string result = "\"";
    for (const char letter : detail::valid_utf8(text)) {
      if (letter == '\\' || letter == '"' || letter == '\n') result += '\\';
      result += letter == '\n' ? 'n' : letter;
    }
    return result + '"';
  }

  static std::string number(double value) {
    if (std::isnan(value)) return "NaN";
    if (std::isinf(value)) return value > 0 ? "+Inf" : "-Inf";
    return fmt::format("{}", value);
  }

  void write_file() const {
    detail::replace_file(path_, [this](detail::File& file) {
      for (const auto& [metric, samples] : gauges_) {
        // The collector wants the same help for a name in every file.
        file.write(fmt::format("# HELP torchtally_{0} From a training run.\n# TYPE torchtally_{0} gauge\n", metric));
        for (const auto& [labels, value] : samples) {
          file.write(fmt::format("torchtally_{}{{{}{}}} {}\n", metric, run_labels_, labels, number(value)));
        }
      }
    });
  }

  PrometheusOptions options_;
  std::filesystem::path path_;
  std::string run_labels_;
  /// By name, then by the labels that follow the run's.
  std::map<std::string, std::map<std::string, double>> gauges_;
};

}  // namespace torchtally
