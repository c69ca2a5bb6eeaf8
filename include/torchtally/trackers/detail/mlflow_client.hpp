#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/trackers/detail/http.hpp"
#include "torchtally/trackers/detail/text.hpp"

namespace torchtally::detail::mlflow {

using Json = nlohmann::json;

struct Point {
  std::string key{};
  double value = 0;
  std::int64_t timestamp = 0;
  std::int64_t step = 0;
  /// Which record of the batch it came from.
  std::size_t record = 0;
};

/// The timestamp and step of each point of one key.
using History = std::set<std::pair<std::int64_t, std::int64_t>>;

/// The text at a JSON pointer, or nothing.
inline std::string text_at(const Json& reply, const char* pointer) {
  const Json::json_pointer place{pointer};
  return reply.contains(place) ? plain_text(reply.at(place)) : "";
}

/// The whole number at a JSON pointer, or 0. Protobuf's JSON may spell it as a string.
inline std::int64_t integer_at(const Json& reply, const char* pointer) {
  const std::string text = text_at(reply, pointer);
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// MLflow's REST interface, as far as one run needs it.
class Client {
 public:
  explicit Client(Server server) : http_(std::move(server)) {}

  std::string experiment_id(const std::string& name) {
    const std::string lookup = "experiments/get-by-name?experiment_name=" + url_encoded(name);
    HttpReply found = http_.get(route(lookup));
    // If another process creates it first, that is refused, and the second look finds it.
    if (found.status == 404) {
      const HttpReply made = http_.post(route("experiments/create"), dump({{"name", name}}));
      if (made.status != 400) return text_at(accepted("experiments/create", made), "/experiment_id");
      found = http_.get(route(lookup));
      if (found.status == 404) http_.refused("experiments/create", made);
    }
    return text_at(accepted("experiments/get-by-name", found), "/experiment/experiment_id");
  }

  /// The run that bears this tag, or null.
  Json find_run(const std::string& experiment, std::string_view tag, std::string_view value) {
    const Json found = post("runs/search", {{"experiment_ids", Json::array({experiment})},
                                            {"filter", fmt::format("tags.`{}` = '{}'", tag, value)},
                                            {"max_results", 1}});
    return found.contains("runs") && !found.at("runs").empty() ? found.at("runs").at(0) : Json{};
  }

  Json run(const std::string& id) { return get("runs/get?run_id=" + url_encoded(id)).value("run", Json{}); }

  History history(const std::string& run, const std::string& key) {
    History points;
    for (std::string token;;) {
      const Json page =
          get(fmt::format("metrics/get-history?run_id={}&metric_key={}&max_results=25000{}", url_encoded(run),
                          url_encoded(key), token.empty() ? "" : "&page_token=" + url_encoded(token)));
      for (const Json& point : page.value("metrics", Json::array())) {
        points.emplace(integer_at(point, "/timestamp"), integer_at(point, "/step"));
      }
      token = text_at(page, "/next_page_token");
      if (token.empty()) return points;
    }
  }

  /// Sends an object of texts as "params" or "tags".
  void log_texts(const std::string& run, const char* field, const Json& texts) {
    constexpr std::size_t most = 100;
    constexpr std::size_t most_bytes = 900'000;
    Json batch = Json::array();
    std::size_t bytes = 0;
    std::size_t left = texts.size();
    for (const auto& [key, value] : texts.items()) {
      batch.push_back({{"key", key}, {"value", value}});
      bytes += dump(batch.back()).size();
      if (--left > 0 && batch.size() < most && bytes < most_bytes) continue;
      post("runs/log-batch", {{"run_id", run}, {field, std::exchange(batch, Json::array())}});
      bytes = 0;
    }
  }

  /// Sends points. If the server refuses some, it still gets the others, and `refused` gets their records.
  /// Returns the reason for the last refusal.
  std::string log_points(const std::string& run, std::span<const Point> points, std::set<std::size_t>& refused) {
    constexpr std::size_t most = 1000;
    constexpr std::size_t most_bytes = 1'000'000;
    if (points.empty()) return {};
    if (points.size() <= most) {
      if (std::string body = batch_of(run, points); body.size() <= most_bytes) {
        const HttpReply reply = http_.post(route("runs/log-batch"), std::move(body));
        if (reply.status != 400 && reply.status != 413) {
          accepted("runs/log-batch", reply);
          return {};
        }
        post("runs/log-batch", {{"run_id", run}});  // Throws if the fault is the run's, not a point's.
        if (points.size() == 1) return note_refusal(points.front(), reply, refused);
      }
    }
    std::string first = log_points(run, points.first(points.size() / 2), refused);
    std::string second = log_points(run, points.subspan(points.size() / 2), refused);
    return second.empty() ? first : second;
  }

  Json post(std::string_view request, const Json& body) {
    return accepted(request, http_.post(route(request), dump(body)));
  }
  Json get(std::string_view request) {
    return accepted(request.substr(0, request.find('?')), http_.get(route(request)));
  }

 private:
  static std::string route(std::string_view request) { return fmt::format("/api/2.0/mlflow/{}", request); }

  static std::string batch_of(const std::string& run, std::span<const Point> points) {
    Json metrics = Json::array();
    for (const Point& point : points) {
      metrics.push_back({{"key", point.key},
                         {"value", number_to_json(point.value)},
                         {"timestamp", point.timestamp},
                         {"step", point.step}});
    }
    return dump({{"run_id", run}, {"metrics", std::move(metrics)}});
  }

  std::string note_refusal(const Point& point, const HttpReply& reply, std::set<std::size_t>& refused) const {
    // Older servers ignore a point that they already have, unless it is NaN: that fails in their database.
    if (is_nan(point.value) && reply.body.find("IntegrityError") != std::string::npos) return {};
    refused.insert(point.record);
    return fmt::format("[{}] {} refused {}: {}", http_.server().component, http_.server().url, printable(point.key),
                       quoted_reply(http_.server(), reply.body));
  }

  /// A login page is a 200 too, so the answer must be a JSON object.
  Json accepted(std::string_view request, const HttpReply& reply) const {
    Json answer = reply.status == 200 ? Json::parse(reply.body, nullptr, false) : Json{};
    if (!answer.is_object()) http_.refused(request, reply);
    return answer;
  }

  Http http_;
};

}  // namespace torchtally::detail::mlflow
