#pragma once

#include <fmt/format.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/detail/delivery/growing_file.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/trackers/detail/series.hpp"
#include "torchtally/trackers/detail/text.hpp"
#include "torchtally/trackers/prometheus.hpp"

namespace torchtally::detail::prometheus {

inline std::string identifier(std::string_view key) {
  std::string result;
  for (const char c : key) {
    const bool allowed = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    const bool continues_character = (static_cast<unsigned char>(c) & 0xC0U) == 0x80;
    if (!continues_character) result += allowed ? c : '_';
  }
  return result;
}

inline std::string label_value(std::string_view text) {
  std::string result = "\"";
  for (const char letter : valid_utf8(text)) {
    if (letter == '\\' || letter == '"' || letter == '\n') result += '\\';
    result += letter == '\n' ? 'n' : letter;
  }
  return result + '"';
}

inline std::string number(double value) {
  if (is_nan(value)) return "NaN";
  if (is_infinite(value)) return value > 0 ? "+Inf" : "-Inf";
  return fmt::format("{}", value);
}

}  // namespace torchtally::detail::prometheus

namespace torchtally {

TORCHTALLY_INLINE PrometheusTracker::PrometheusTracker(PrometheusOptions options) : options_(std::move(options)) {}

TORCHTALLY_INLINE Delivery PrometheusTracker::delivery() const {
  Delivery delivery = detail::file_delivery;
  delivery.batch_interval = 1;
  return delivery;
}

TORCHTALLY_INLINE nlohmann::json PrometheusTracker::sync_options() const { return {{"run_name", options_.run_name}}; }

TORCHTALLY_INLINE void PrometheusTracker::open() {
  path_ = detail::prepare_path(name(), run(), options_.path, detail::prometheus_file_name);
  if (std::filesystem::exists(path_) && !std::filesystem::is_regular_file(path_)) {
    detail::fail(name(), "path must be a file, but '{}' is not", detail::printable(path_.string()));
  }
  // A replay takes a resumed run part by part.
  if (!run().replay || !run().resumed_step) gauges_.clear();
  run_labels_ =
      fmt::format("run={},run_id={}", detail::prometheus::label_value(detail::name_of_run(run(), options_.run_name)),
                  detail::prometheus::label_value(run().id));

  std::string labels;
  std::set<std::string> taken{"run", "run_id", "job", "instance"};
  const nlohmann::json parameters = detail::flat_parameters(run());
  for (const auto& [key, value] : parameters.items()) {
    std::string label = detail::prometheus::identifier(key);
    if (label.empty() || label.front() == '_' || label.front() <= '9') label.insert(0, "x");
    while (!taken.insert(label).second) label += '_';
    labels += fmt::format(",{}={}", label, detail::prometheus::label_value(detail::plain_text(value)));
  }
  gauges_["run_info"] = {{labels, 1}};
  gauges_["run_start_time_seconds"][""] = detail::in_seconds(detail::unix_milliseconds(run().creation_time));
  set_status("running");
  write_file();
}

TORCHTALLY_INLINE void PrometheusTracker::send(std::span<const Record> records) {
  for (const Record& record : records) {
    const std::string kind = fmt::format(",kind=\"{}\"", to_string(record.kind));
    gauges_["step"][kind] = static_cast<double>(record.step);
    gauges_["record_time_seconds"][kind] = detail::in_seconds(detail::timestamp_of(run(), record));
    for (const auto& [key, value] : record.logs) {
      const auto number = value.number();
      if (!number) continue;
      const auto [base, gpu] =
          record.kind == RecordKind::system ? detail::split_system_key(key) : detail::SystemKey{key};
      const std::string metric = detail::prometheus::identifier(base);
      std::string labels = gpu ? fmt::format("{},gpu=\"{}\"", kind, *gpu) : kind;
      if (metric != base || metric == "record_time_seconds") labels += ",key=" + detail::prometheus::label_value(key);
      gauges_[metric][labels] = *number;
    }
  }
  detail::retried_on_failure([this] { write_file(); });
}

TORCHTALLY_INLINE void PrometheusTracker::close(RunStatus status) {
  set_status(to_string(status));
  detail::retried_on_failure([this] { write_file(); });
}

TORCHTALLY_INLINE void PrometheusTracker::set_status(std::string_view now) {
  for (const std::string_view status : {"running", "finished", "failed", "killed"}) {
    gauges_["run_status"][",status=" + detail::prometheus::label_value(status)] = status == now ? 1 : 0;
  }
}

TORCHTALLY_INLINE void PrometheusTracker::write_file() const {
  detail::replace_file(path_, [this](detail::File& file) {
    for (const auto& [metric, samples] : gauges_) {
      // The collector wants the same help for a name in every file.
      file.write(fmt::format("# HELP torchtally_{0} From a training run.\n# TYPE torchtally_{0} gauge\n", metric));
      for (const auto& [labels, value] : samples) {
        file.write(
            fmt::format("torchtally_{}{{{}{}}} {}\n", metric, run_labels_, labels, detail::prometheus::number(value)));
      }
    }
  });
}

}  // namespace torchtally
