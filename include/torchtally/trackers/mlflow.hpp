#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/delivery/partly_refused.hpp"
#include "torchtally/detail/face/batch_tracker.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/trackers/detail/mlflow_client.hpp"
#include "torchtally/trackers/detail/mlflow_names.hpp"
#include "torchtally/trackers/detail/series.hpp"
#include "torchtally/trackers/mlflow_options.hpp"

namespace torchtally {

/// Sends a run to an MLflow server: numbers as metrics, texts as tags, arguments and metadata as parameters.
class MlflowTracker : public detail::BatchTracker {
 public:
  /// Reads the environment and checks the options. The server is first asked when the run begins.
  explicit MlflowTracker(MlflowOptions options = {})
      : options_(detail::mlflow::with_environment(std::move(options))), server_(detail::mlflow::server_of(options_)) {
    const std::string node = detail::option_or_variable("", "MLFLOW_SYSTEM_METRICS_NODE_ID");
    if (!node.empty()) system_prefix_ += node + "/";
    detail::start_curl();
  }

  [[nodiscard]] std::string name() const override { return "mlflow"; }
  [[nodiscard]] Delivery delivery() const override { return {.buffered = true, .batch_interval = 0.5}; }
  [[nodiscard]] nlohmann::json sync_options() const override {
    return {{"experiment", options_.experiment},
            {"experiment_id", options_.experiment_id},
            {"run_name", options_.run_name},
            {"run_id", options_.run_id}};
  }

 private:
  using Json = nlohmann::json;
  using Point = detail::mlflow::Point;
  /// By this tag a resume, a sync, or a second try after a lost answer finds the run again.
  static constexpr const char* id_tag = "torchtally.run_id";

  void open() override {
    server_.abandoned = run().abandoned;
    client_ = std::make_shared<detail::mlflow::Client>(server_);
    const Json found = find_or_create_run();
    run_id_ = detail::mlflow::text_at(found, "/info/run_id");
    if (run_id_.empty()) detail::fail<IoError>(name(), "{} does not answer as MLflow does", server_.url);
    status_ = detail::mlflow::text_at(found, "/info/status");
    end_time_ = detail::mlflow::integer_at(found, "/info/end_time");
    last_timestamp_ = detail::unix_milliseconds(run().start_time);
    if (status_ != "RUNNING" && !run().replay)
      client_->post("runs/update", {{"run_id", run_id_}, {"status", "RUNNING"}});

    const Json data = found.value("data", Json::object());
    history_.clear();
    for (const Json& metric : data.value("metrics", Json::array())) {
      if (run().replay) history_.try_emplace(detail::mlflow::text_at(metric, "/key"));
    }
    describe_run(data.value("params", Json::array()));
  }

  std::string experiment_id() {
    if (options_.experiment.empty()) return options_.experiment_id.empty() ? "0" : options_.experiment_id;
    std::string id = client_->experiment_id(detail::mlflow::shortened(options_.experiment, 500));
    if (!options_.experiment_id.empty() && options_.experiment_id != id) {
      detail::fail(name(), "the experiment '{}' has the id {}, but experiment_id is {}", options_.experiment, id,
                   options_.experiment_id);
    }
    return id;
  }

  Json find_or_create_run() {
    if (!options_.run_id.empty()) return client_->run(options_.run_id);
    const std::string experiment = experiment_id();
    if (Json found = client_->find_run(experiment, id_tag, run().id); !found.is_null()) return found;
    Json request{{"experiment_id", experiment},
                 {"start_time", detail::unix_milliseconds(run().creation_time)},
                 {"tags", Json::array({{{"key", id_tag}, {"value", run().id}}})}};
    const std::string shown = detail::name_of_run(run(), options_.run_name);
    if (!shown.empty()) request["run_name"] = detail::mlflow::shortened(shown, 250);
    return client_->post("runs/create", request).value("run", Json::object());
  }

  /// A parameter can be written only once, so one that a resume changed becomes a tag.
  void describe_run(const Json& existing) {
    std::map<std::string, std::string> stored;
    for (const Json& param : existing) stored[detail::mlflow::text_at(param, "/key")] = param.value("value", "");
    Json params = Json::object();
    Json tags = Json::object();
    const Json parameters = detail::flat_parameters(run());
    for (const auto& [key, value] : parameters.items()) {
      const std::string text = stored_text(detail::plain_text(value));
      if (const auto old = stored.find(detail::mlflow::safe_key(key)); old == stored.end()) {
        params[detail::mlflow::safe_key(key)] = text;
      } else if (old->second != text) {
        tags[detail::mlflow::safe_key("changed." + key)] = text;
      }
    }
    Json metadata = Json::object();
    detail::flatten_into(metadata, run().metadata);
    for (const auto& [key, value] : metadata.items()) {
      if (key != id_tag) tags[detail::mlflow::safe_key(key)] = stored_text(detail::plain_text(value));
    }
    log_texts("params", params);
    log_texts("tags", tags);
  }

  /// A refused text is no reason to lose the numbers.
  void log_texts(const char* field, const Json& texts) {
    try {
      client_->log_texts(run_id_, field, texts);
    } catch (const TrackerUnavailable&) {
      throw;
    } catch (const IoError& error) {
      run().warn(error.what());
    }
  }

  /// Within the limit of old servers too, and without the one character that a database may refuse.
  static std::string stored_text(std::string_view text) {
    std::string stored = detail::mlflow::shortened(text, 5000);
    std::ranges::replace(stored, '\0', ' ');
    return stored;
  }

  void send(std::span<const Record> records) override {
    std::vector<Point> points;
    Json tags = Json::object();
    for (std::size_t index = 0; index < records.size(); ++index) {
      const Record& record = records[index];
      last_timestamp_ = detail::timestamp_of(run(), record);
      for (const auto& [key, value] : record.logs) {
        if (const auto text = value.text())
          tags[detail::mlflow::safe_key(detail::series_name(record.kind, key))] = stored_text(*text);
        const auto number = value.number();
        if (!number) continue;
        Point point{detail::series_name(record.kind, key), *number, last_timestamp_, record.step, index};
        if (record.kind == RecordKind::system) {
          std::tie(point.key, point.value) = detail::mlflow::system_metric(detail::valid_utf8(key), *number);
          point.key.insert(0, system_prefix_);
        }
        point.key = detail::mlflow::safe_key(point.key);
        if (!is_on_server(point)) points.push_back(std::move(point));
      }
    }
    std::set<std::size_t> refused;
    const std::string reason = client_->log_points(run_id_, points, refused);
    log_texts("tags", tags);
    if (!refused.empty()) throw detail::PartlyRefused{reason, refused.size()};
  }

  /// A server with a database ignores a point that it has, but one that keeps files does not, so a replay looks first.
  bool is_on_server(const Point& point) {
    const auto found = history_.find(point.key);
    if (found == history_.end()) return false;
    if (!found->second) found->second = client_->history(run_id_, point.key);
    return found->second->contains({point.timestamp, point.step});
  }

  void close(RunStatus status) override {
    constexpr std::array<const char*, 3> names{"FINISHED", "FAILED", "KILLED"};
    const char* wanted = names.at(static_cast<std::size_t>(status));
    if (run().replay && status_ == wanted && end_time_ >= last_timestamp_) return;
    const std::int64_t now = detail::unix_milliseconds(std::chrono::system_clock::now());
    client_->post("runs/update",
                  {{"run_id", run_id_}, {"status", wanted}, {"end_time", run().replay ? last_timestamp_ : now}});
  }

  MlflowOptions options_;
  detail::Server server_;
  std::string system_prefix_ = "system/";
  std::shared_ptr<detail::mlflow::Client> client_;
  std::string run_id_;
  /// As they were found.
  std::string status_;
  std::int64_t end_time_ = 0;
  std::int64_t last_timestamp_ = 0;
  /// The keys that the run had before a replay, each with its points once they were needed.
  std::map<std::string, std::optional<detail::mlflow::History>> history_;
};

}  // namespace torchtally
