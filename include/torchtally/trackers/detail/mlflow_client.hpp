#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/trackers/detail/http.hpp"
#include "torchtally/trackers/detail/text.hpp"

namespace torchtally::detail::mlflow {

using Json = nlohmann::json;

/// The three lists of a request to log-batch.
enum class Field : std::uint8_t { metrics, params, tags };

constexpr std::string_view to_string(Field field) {
  constexpr std::array<std::string_view, 3> names{"metrics", "params", "tags"};
  return names.at(static_cast<std::size_t>(field));
}

/// In one request.
constexpr std::size_t most_items(Field field) { return field == Field::metrics ? 1000 : 100; }

/// A point of a metric, or else a text.
struct Item {
  std::string key{};
  double number = 0;
  std::int64_t timestamp = 0;
  std::int64_t step = 0;
  /// Which record of the batch it came from.
  std::size_t record = 0;
  std::string text{};
  /// The key as it was last sent.
  std::string name{};
};

/// An answer that may be due to what a request held.
struct Refusal {
  /// HTTP 500, which a server gives both for an item that it cannot store and for a fault of its own.
  bool may_pass = false;
  /// Fit for a warning.
  std::string answer{};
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

  /// Empty where the server refuses to tell, as some do for a key that they lack, or where it keeps failing to.
  History history_if_given(const std::string& run, const std::string& key) {
    constexpr int most_waits = 3;
    try {
      History points = history(run, key);
      waits_for_history_ = 0;
      return points;
    } catch (const InternalServerError&) {
      if (waits_for_history_ == most_waits) return {};
      check_run(run);  // A server that is down altogether may tell later.
      ++waits_for_history_;
      throw;
    } catch (const TrackerUnavailable&) {
      throw;
    } catch (const IoError&) {
      return {};
    }
  }

  /// Sends items in one request, under their names. Gives nothing if the server took them.
  std::optional<Refusal> log_items(const std::string& run, Field field, std::span<const Item> items) {
    constexpr std::size_t most_bytes = 1'000'000;
    std::string body = batch_of(run, field, items);
    if (body.size() > most_bytes) return Refusal{.answer = "the request is too large"};
    try {
      const HttpReply reply = http_.post(route("runs/log-batch"), std::move(body));
      // Older servers ignore a point that they already have, unless it is NaN: that fails in their database.
      const bool is_one_nan = items.size() == 1 && is_nan(items.front().number);
      if (is_one_nan && reply.body.find("IntegrityError") != std::string::npos) return std::nullopt;
      if (reply.status == 400 || reply.status == 413)
        return Refusal{.answer = quoted_reply(http_.server(), reply.body)};
      accepted("runs/log-batch", reply);
      return std::nullopt;
    } catch (const InternalServerError& error) {
      return Refusal{.may_pass = true, .answer = error.answer};
    }
  }

  /// Throws if the server refuses even a batch of nothing, as it does when it is down or the run is deleted.
  void check_run(const std::string& run) { post("runs/log-batch", {{"run_id", run}}); }

  /// A warning that the server did `what`, such as "refused loss".
  [[nodiscard]] std::string told(std::string_view what, const Refusal& refusal) const {
    return fmt::format("[{}] {} {}: {}", http_.server().component, http_.server().url, what, refusal.answer);
  }

  Json post(std::string_view request, const Json& body) {
    return accepted(request, http_.post(route(request), dump(body)));
  }
  Json get(std::string_view request) {
    return accepted(request.substr(0, request.find('?')), http_.get(route(request)));
  }

 private:
  static std::string route(std::string_view request) { return fmt::format("/api/2.0/mlflow/{}", request); }

  static std::string batch_of(const std::string& run, Field field, std::span<const Item> items) {
    Json list = Json::array();
    for (const Item& item : items) {
      if (field != Field::metrics) {
        list.push_back({{"key", item.name}, {"value", item.text}});
        continue;
      }
      list.push_back({{"key", item.name},
                      {"value", number_to_json(item.number)},
                      {"timestamp", item.timestamp},
                      {"step", item.step}});
    }
    return dump({{"run_id", run}, {std::string{to_string(field)}, std::move(list)}});
  }

  /// A login page is a 200 too, so the answer must be a JSON object.
  Json accepted(std::string_view request, const HttpReply& reply) const {
    Json answer = reply.status == 200 ? Json::parse(reply.body, nullptr, false) : Json{};
    if (!answer.is_object()) http_.refused(request, reply);
    return answer;
  }

  Http http_;
  int waits_for_history_ = 0;
};

}  // namespace torchtally::detail::mlflow
