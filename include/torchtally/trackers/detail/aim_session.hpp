#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/trackers/detail/aim_codec.hpp"
#include "torchtally/trackers/detail/http.hpp"
#include "torchtally/trackers/detail/text.hpp"
#include "torchtally/trackers/detail/websocket.hpp"

namespace torchtally::detail::aim {

/// The objects that the server keeps for a run that is being written.
enum class Resource : std::uint8_t { meta, series, heartbeat, row, lock, repository };

/// One client's remote calls to `aim server`. A server that restarted, or heard nothing for five minutes, has
/// forgotten the client; that is thrown as TrackerUnavailable, and open() mends it.
class Session {
 public:
  Session(Server server, std::string run) : http_(std::move(server)), run_(std::move(run)) {}

  bool run_exists() {
    create(Resource::repository, "Repo", nullptr);
    return Leaves{call(Resource::repository, "run_exists", Json::array({run_}))}.at(Json::array()) == true;
  }

  /// Creates the run, or opens it again. `take_over` breaks the lock of an earlier writer.
  void open(bool take_over, double created_at) {
    get(fmt::format("/client/reconnect/{}/", client_));
    heartbeat();
    create(Resource::repository, "Repo", nullptr);  // The server holds it only while a client does.
    create(Resource::lock, "Lock", {{"run_hash", run_}});
    // A lock whose answer was lost is ours all the same.
    const bool force = take_over || asked_for_lock_;
    asked_for_lock_ = true;
    call(Resource::lock, "lock", Json::array({force}));
    for (const auto& [resource, name] : {std::pair{Resource::meta, "meta"}, std::pair{Resource::series, "seqs"}}) {
      create(resource, "TreeView",
             {{"name", name},
              {"sub", run_},
              {"read_only", false},
              {"from_union", true},
              {"index", false},
              {"timeout", nullptr}});
    }
    create(Resource::heartbeat, "RunHeartbeat", {{"run_hash", run_}});
    create(Resource::row, "StructuredRun", {{"hash_", run_}, {"read_only", false}, {"created_at", created_at}});
  }

  void heartbeat() { get(fmt::format("/client/heartbeat/{}/", client_)); }

  /// The subtree of the run's metadata at a path, which is empty if there is none.
  Leaves read(const Json& path) {
    const HttpReply reply = ask(Resource::meta, "collect", Json::array({path, true}));
    if (reply.status == 400 && exception_of(reply) == "KeyError") return Leaves{};
    return Leaves{accepted("collect", reply)};
  }

  [[nodiscard]] Json instruction(Resource resource, std::string_view method, Json arguments) const {
    return Json::array({handler(resource), method, std::move(arguments)});
  }

  /// Sends groups of instructions. A group stays in one message, which the server applies whole or not at all
  /// if the connection breaks.
  void write(std::span<const Json> groups) {
    // The server's time to unpack a message grows with the square of its size.
    constexpr std::size_t message_bytes = 32'000;
    if (groups.empty()) return;
    WebSocket socket{http_.server(), fmt::format("/tracking/{}/write-instruction/", client_)};
    std::string message = pack(Json::array());
    std::size_t count = 0;
    for (const Json& group : groups) {
      for (const Json& instruction : group) pack_into(message, key_part(count++), instruction);
      if (message.size() < message_bytes && &group != &groups.back()) continue;
      if (const std::string answer = socket.ask(message); answer != "OK") {
        const Leaves error{answer};
        fail_with("a write", plain_text(error.at(Json::array({"class_name"}))),
                  plain_text(error.at(Json::array({"message"}))));
      }
      message = pack(Json::array());
      count = 0;
    }
    socket.close();
  }

  void close() {
    call(Resource::heartbeat, "stop", Json::array());
    call(Resource::lock, "release", Json::array({false}));
    for (const auto resource :
         {Resource::meta, Resource::series, Resource::heartbeat, Resource::row, Resource::lock, Resource::repository}) {
      release(resource);
    }
    get(fmt::format("/client/disconnect/{}/", client_));
  }

 private:
  /// The client names its resources, so that creating one again replaces it.
  [[nodiscard]] std::string handler(Resource resource) const {
    return fmt::format("{}-{}", client_, static_cast<int>(resource));
  }

  void create(Resource resource, std::string_view type, const Json& arguments) {
    const Json body{{"resource_handler", handler(resource)},
                    {"resource_type", type},
                    {"args", arguments.is_null() ? "" : base64(pack(arguments))}};
    accepted(type, http_.post(fmt::format("/tracking/{}/get-resource/", client_), dump(body)));
  }

  void release(Resource resource) { get(fmt::format("/tracking/{}/release-resource/{}/", client_, handler(resource))); }

  HttpReply ask(Resource resource, std::string_view method, const Json& arguments) {
    const Json body{
        {"resource_handler", handler(resource)}, {"method_name", method}, {"args", base64(pack(arguments))}};
    return http_.post(fmt::format("/tracking/{}/read-instruction/", client_), dump(body));
  }

  std::string call(Resource resource, std::string_view method, const Json& arguments) {
    return accepted(method, ask(resource, method, arguments));
  }

  void get(const std::string& path) { accepted(path, http_.get(path)); }

  static std::string exception_of(const HttpReply& reply, const char* field = "class_name") {
    const Json answer = Json::parse(reply.body, nullptr, false);
    const Json::json_pointer place{fmt::format("/exception/{}", field)};
    return answer.is_object() && answer.contains(place) ? plain_text(answer.at(place)) : "";
  }

  std::string accepted(std::string_view request, const HttpReply& reply) const {  // NOLINT(modernize-use-nodiscard)
    if (reply.status == 200) return reply.body;
    if (exception_of(reply).empty()) http_.refused(request, reply);
    fail_with(request, exception_of(reply), exception_of(reply, "message"));
  }

  [[noreturn]] void fail_with(std::string_view request, const std::string& type, const std::string& message) const {
    const Server& server = http_.server();
    if (type == "UnauthorizedRequestError") {
      fail<TrackerUnavailable>(server.component, "{} has forgotten this client, as it does when it restarts",
                               server.url);
    }
    const std::string text =
        fmt::format("{} refused {}: {}", server.url, request, quoted_reply(server, type + ": " + message));
    // Its disk is full, or its database is busy.
    if (type == "RocksIOError" || type == "OperationalError") fail<TrackerUnavailable>(server.component, "{}", text);
    fail<IoError>(server.component, "{}", text);
  }

  Http http_;
  std::string run_;
  std::string client_ = random_id();
  bool asked_for_lock_ = false;
};

}  // namespace torchtally::detail::aim
