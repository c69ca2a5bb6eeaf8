#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "torchtally/detail/delivery/partly_refused.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/trackers/detail/curl.hpp"
#include "torchtally/trackers/detail/mlflow_client.hpp"
#include "torchtally/trackers/detail/mlflow_names.hpp"
#include "torchtally/trackers/detail/mlflow_sender.hpp"
#include "torchtally/trackers/detail/mlflow_server.hpp"
#include "torchtally/trackers/detail/series.hpp"
#include "torchtally/trackers/detail/server.hpp"
#include "torchtally/trackers/detail/text.hpp"
#include "torchtally/trackers/mlflow.hpp"

namespace torchtally::detail::mlflow {

/// By this tag a resume, a sync, or a second try after a lost answer finds the run again.
inline constexpr const char* id_tag = "torchtally.run_id";

/// Within the limit of old servers too, and without the one character that a database may refuse.
inline std::string stored_text(std::string_view text) {
  std::string stored = shortened(text, 5000);
  std::ranges::replace(stored, '\0', ' ');
  return stored;
}

inline void add_texts(Sender& sender, const Json& texts) {
  for (const auto& [key, text] : texts.items()) sender.add({.key = key, .text = text.get<std::string>()});
}

}  // namespace torchtally::detail::mlflow

namespace torchtally {

// Reads the environment and checks the options. The server is first asked when the run begins.
inline MlflowTracker::MlflowTracker(MlflowOptions options)
    : options_(detail::mlflow::with_environment(std::move(options))),
      server_(std::in_place, detail::mlflow::server_of(options_)) {
  const std::string node = detail::option_or_variable("", "MLFLOW_SYSTEM_METRICS_NODE_ID");
  if (!node.empty()) system_prefix_ += node + "/";
  detail::start_curl();
}

inline Delivery MlflowTracker::delivery() const { return {.buffered = true, .batch_interval = 0.5}; }

inline nlohmann::json MlflowTracker::sync_options() const {
  return {{"experiment", options_.experiment},
          {"experiment_id", options_.experiment_id},
          {"run_name", options_.run_name},
          {"run_id", options_.run_id},
          {"workspace", options_.workspace}};
}

inline void MlflowTracker::open() {
  server_->abandoned = run().abandoned;
  client_ = std::make_shared<detail::mlflow::Client>(*server_);
  const Json found = find_or_create_run();
  run_id_ = detail::mlflow::text_at(found, "/info/run_id");
  if (run_id_.empty()) detail::fail<IoError>(name(), "{} does not answer as MLflow does", server_->url);
  status_ = detail::mlflow::text_at(found, "/info/status");
  end_time_ = detail::mlflow::integer_at(found, "/info/end_time");
  last_timestamp_ = detail::unix_milliseconds(run().start_time);
  if (status_ != "RUNNING" && !run().replay) client_->post("runs/update", {{"run_id", run_id_}, {"status", "RUNNING"}});

  const Json data = found.value("data", Json::object());
  history_.clear();
  for (const Json& metric : data.value("metrics", Json::array())) {
    if (run().replay) history_.try_emplace(detail::mlflow::text_at(metric, "/key"));
  }
  const auto sender_for = [&](detail::mlflow::Field field) {
    detail::mlflow::StoredKeys keys;
    for (const Json& item : data.value(std::string{to_string(field)}, Json::array())) {
      keys.add(detail::mlflow::text_at(item, "/key"));
    }
    return std::make_shared<Sender>(client_, run_id_, field, std::move(keys), run().warn);
  };
  metrics_ = sender_for(detail::mlflow::Field::metrics);
  params_ = sender_for(detail::mlflow::Field::params);
  tags_ = sender_for(detail::mlflow::Field::tags);
  queued_ = 0;
  describe_run(data.value("params", Json::array()));
  try_to_send_texts();
}

inline std::string MlflowTracker::experiment_id() {
  if (options_.experiment.empty()) return options_.experiment_id.empty() ? "0" : options_.experiment_id;
  std::string id = client_->experiment_id(detail::mlflow::shortened(options_.experiment, 500));
  if (!options_.experiment_id.empty() && options_.experiment_id != id) {
    detail::fail(name(), "the experiment '{}' has the id {}, but experiment_id is {}", options_.experiment, id,
                 options_.experiment_id);
  }
  return id;
}

inline nlohmann::json MlflowTracker::find_or_create_run() {
  if (!options_.run_id.empty()) return client_->run(options_.run_id);
  const std::string experiment = experiment_id();
  if (Json found = client_->find_run(experiment, detail::mlflow::id_tag, run().id); !found.is_null()) return found;
  Json request{{"experiment_id", experiment},
               {"start_time", detail::unix_milliseconds(run().creation_time)},
               {"tags", Json::array({{{"key", detail::mlflow::id_tag}, {"value", run().id}}})}};
  const std::string shown = detail::name_of_run(run(), options_.run_name);
  if (!shown.empty()) request["run_name"] = detail::mlflow::shortened(shown, 250);
  return client_->post("runs/create", request).value("run", Json::object());
}

// A parameter can be written only once, so one that a resume changed becomes a tag.
inline void MlflowTracker::describe_run(const Json& existing) {
  std::map<std::string, std::string> stored;
  for (const Json& param : existing) stored[detail::mlflow::text_at(param, "/key")] = param.value("value", "");
  Json params = Json::object();
  Json tags = Json::object();
  const Json parameters = detail::flat_parameters(run());
  for (const auto& [key, value] : parameters.items()) {
    const std::string text = detail::mlflow::stored_text(detail::plain_text(value));
    const std::string safe = detail::mlflow::safe_key(key);
    if (const auto old = stored.find(params_->keys().name_for(safe)); old == stored.end()) {
      params[safe] = text;
    } else if (old->second != text) {
      tags[detail::mlflow::safe_key("changed." + key)] = text;
    }
  }
  Json metadata = Json::object();
  detail::flatten_into(metadata, run().metadata);
  for (const auto& [key, value] : metadata.items()) {
    if (key != detail::mlflow::id_tag)
      tags[detail::mlflow::safe_key(key)] = detail::mlflow::stored_text(detail::plain_text(value));
  }
  detail::mlflow::add_texts(*params_, params);
  detail::mlflow::add_texts(*tags_, tags);
}

// A refused text is no reason to lose the numbers.
inline void MlflowTracker::send_texts() {
  for (Sender* sender : {params_.get(), tags_.get()}) {
    try {
      sender->send();
    } catch (const TrackerUnavailable&) {
      throw;
    } catch (const IoError& error) {
      run().warn(error.what());
    }
    if (const std::string reason = sender->end_batch().reason; !reason.empty()) run().warn(reason);
  }
}

// Neither the run's beginning nor its final status waits for texts.
inline void MlflowTracker::try_to_send_texts() {
  try {
    send_texts();
  } catch (const TrackerUnavailable& error) {
    run().warn(error.what());
  }
}

inline void MlflowTracker::send(std::span<const Record> records) {
  try {
    queue(records);
    metrics_->send();
    send_texts();
  } catch (const TrackerUnavailable&) {
    throw;
  } catch (...) {
    queued_ = 0;
    metrics_->end_batch();
    throw;
  }
  queued_ = 0;
  const detail::mlflow::Losses losses = metrics_->end_batch();
  if (!losses.records.empty()) throw detail::PartlyRefused{losses.reason, losses.records.size()};
}

// After TrackerUnavailable the batch comes again, perhaps with more records at its end.
inline void MlflowTracker::queue(std::span<const Record> records) {
  std::vector<Item> points;
  Json tags = Json::object();
  for (std::size_t index = queued_; index < records.size(); ++index) {
    const Record& record = records[index];
    last_timestamp_ = detail::timestamp_of(run(), record);
    for (const auto& [key, value] : record.logs) {
      if (const auto text = value.text())
        tags[detail::mlflow::safe_key(detail::series_name(record.kind, key))] = detail::mlflow::stored_text(*text);
      const auto number = value.number();
      if (!number) continue;
      Item point{detail::series_name(record.kind, key), *number, last_timestamp_, record.step, index};
      if (record.kind == RecordKind::system) {
        std::tie(point.key, point.number) = detail::mlflow::system_metric(detail::valid_utf8(key), *number);
        point.key.insert(0, system_prefix_);
      }
      point.key = detail::mlflow::safe_key(point.key);
      if (!is_on_server(point)) points.push_back(std::move(point));
    }
  }
  for (Item& point : points) metrics_->add(std::move(point));
  detail::mlflow::add_texts(*tags_, tags);
  queued_ = records.size();
}

// A server with a database ignores a point that it has, but one that keeps files does not, so a replay looks first.
inline bool MlflowTracker::is_on_server(const Item& point) {
  if (history_.empty()) return false;
  const auto found = history_.find(metrics_->keys().name_for(point.key));
  if (found == history_.end()) return false;
  if (!found->second) found->second = client_->history(run_id_, found->first);
  return found->second->contains({point.timestamp, point.step});
}

inline void MlflowTracker::close(RunStatus status) {
  try_to_send_texts();
  constexpr std::array<const char*, 3> names{"FINISHED", "FAILED", "KILLED"};
  const char* wanted = names.at(static_cast<std::size_t>(status));
  if (run().replay && status_ == wanted && end_time_ >= last_timestamp_) return;
  const std::int64_t now = detail::unix_milliseconds(std::chrono::system_clock::now());
  client_->post("runs/update",
                {{"run_id", run_id_}, {"status", wanted}, {"end_time", run().replay ? last_timestamp_ : now}});
}

}  // namespace torchtally
