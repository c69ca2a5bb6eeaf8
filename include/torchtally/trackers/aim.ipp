#pragma once

#include <chrono>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/trackers/aim.hpp"
#include "torchtally/trackers/detail/aim_session.hpp"
#include "torchtally/trackers/detail/aim_writer.hpp"
#include "torchtally/trackers/detail/curl.hpp"
#include "torchtally/trackers/detail/series.hpp"
#include "torchtally/trackers/detail/server.hpp"

namespace torchtally {

// Reads the environment and checks the options. The server is first asked when the run begins.
inline AimTracker::AimTracker(AimOptions options) : options_(std::move(options)), server_(std::in_place) {
  server_->component = "aim";
  server_->timeout = options_.timeout;
  server_->server_cert_path =
      detail::option_or_variable(options_.server_cert_path.string(), "__AIM_CLIENT_SSL_CERTIFICATES_FILE__");
  std::string address = detail::trimmed(options_.uri);
  if (address.empty()) detail::fail("aim", "it has no server: set uri");
  if (address.starts_with("aim://")) address.replace(0, 3, server_->server_cert_path.empty() ? "http" : "https");
  detail::use_address(*server_, address, "aim://127.0.0.1:53800");
  detail::validate(*server_);
  if (options_.run_id.find_first_not_of("0123456789abcdef") != std::string::npos) {
    detail::fail("aim", "run_id must be a run's hash, in hexadecimal digits, got '{}'",
                 detail::printable(options_.run_id));
  }
  detail::start_curl();
}

inline Delivery AimTracker::delivery() const {
  return {.buffered = true, .batch_values = 500, .batch_interval = 1, .keep_alive_interval = 30};
}

inline nlohmann::json AimTracker::sync_options() const {
  return {{"experiment", options_.experiment}, {"run_name", options_.run_name}, {"run_id", options_.run_id}};
}

// After any failure the server's state is unknown, so the next write opens the run again.
template <class Fill>
void AimTracker::write_with(const Fill& fill) {
  auto writer = std::exchange(writer_, nullptr);
  if (!writer) {
    session_->open(run().replay || run().resumed_step,
                   detail::in_seconds(detail::unix_milliseconds(run().creation_time)));
    writer = std::make_shared<detail::aim::Writer>(*session_, hash_);
    writer->set_end_time(nullptr);
  }
  fill(*writer);
  writer->commit();
  writer_ = std::move(writer);
}

inline void AimTracker::open() {
  writer_.reset();
  hash_ = options_.run_id.empty() ? run().id : options_.run_id;
  last_timestamp_ = detail::unix_milliseconds(run().start_time);
  // A second try keeps its session, as the server may hold the run's lock for it.
  if (!session_ || session_run_ != run().id) {
    server_->abandoned = [this] { return run().abandoned(); };
    session_ = std::make_shared<detail::aim::Session>(*server_, hash_);
    session_run_ = run().id;
  }
  if (!options_.run_id.empty() && !session_->run_exists()) {
    detail::fail<IoError>(name(), "{} has no run {} to continue", server_->url, hash_);
  }
  write_with([this](detail::aim::Writer& writer) {
    // A run that is continued keeps its name, unless the tracker was given one.
    const std::string shown =
        options_.run_id.empty() ? detail::name_of_run(run(), options_.run_name) : options_.run_name;
    if (!shown.empty()) writer.set_property("name", shown);
    if (!options_.experiment.empty()) writer.set_property("experiment", options_.experiment);
    for (const auto& [key, value] : run().parameters.items())
      writer.set_parameter(Json::array({"hparams", key}), value);
    for (const auto& [key, value] : run().metadata.items()) writer.set_parameter(Json::array({"metadata", key}), value);
    writer.set_parameter(Json::array({"status"}), "running");
  });
  session_run_.clear();
}

inline void AimTracker::send(std::span<const Record> records) {
  std::map<detail::aim::Series, std::vector<detail::aim::Point>> points;
  std::map<std::string, std::string> texts;
  for (const Record& record : records) {
    last_timestamp_ = detail::timestamp_of(run(), record);
    detail::aim::Point point{.step = detail::distinct_step(run(), record), .time = detail::in_seconds(last_timestamp_)};
    if (const auto epoch = record.logs.number("epoch"); epoch && std::abs(*epoch) < 1e15)
      point.epoch = static_cast<std::int64_t>(*epoch);
    for (const auto& [key, value] : record.logs) {
      if (const auto text = value.text()) texts[detail::series_name(record.kind, key)] = *text;
      if (const auto number = value.number()) {
        point.value = *number;
        points[detail::aim::series_of(record.kind, key)].push_back(point);
      }
    }
  }
  write_with([&](detail::aim::Writer& writer) {
    session_->heartbeat();
    for (const auto& [series, its_points] : points) writer.add(series, its_points);
    for (const auto& [key, text] : texts) writer.set_parameter(Json::array({"text", key}), text);
  });
}

// Aim has no status of its own, so it goes in as a parameter.
inline void AimTracker::close(RunStatus status) {
  const std::int64_t now = detail::unix_milliseconds(std::chrono::system_clock::now());
  write_with([&](detail::aim::Writer& writer) {
    writer.set_parameter(Json::array({"status"}), to_string(status));
    writer.set_end_time(detail::in_seconds(run().replay ? last_timestamp_ : now));
  });
  writer_.reset();
  session_->close();
}

}  // namespace torchtally
