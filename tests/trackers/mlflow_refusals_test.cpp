// MLflow servers that refuse a point, a key or everything. tests/interop/test_trackers.py has a real file store.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <map>
#include <mutex>
#include <numeric>

#include "mock_server.hpp"
#include "runs.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/trackers/mlflow.hpp"
#include "torchtally/trackers/sync.hpp"

namespace mlflow_refusals_tests {
namespace {

namespace tt = torchtally;
using Json = nlohmann::json;
using support::count_with;
using support::Reply;
using support::report_of;
using support::step_until;
using Steps = std::vector<int>;

Steps steps_up_to(int last) {
  Steps steps(static_cast<std::size_t>(last));
  std::iota(steps.begin(), steps.end(), 1);
  return steps;
}

/// As a server that keeps files: it stores a batch item by item, and stores again what it has. With the status 400 it
/// looks at the whole batch first.
class FileStore {
 public:
  using Test = std::function<bool(const Json& item)>;

  explicit FileStore(
      Test refuses = [](const Json&) { return false; }, int status = 500)
      : refuses_(std::move(refuses)), status_(status) {}

  [[nodiscard]] tt::MlflowTracker tracker(const std::string& workspace = "") const {
    return tt::MlflowTracker{{.uri = server_.url(), .run_id = "r", .workspace = workspace}};
  }

  /// Of the one metric whose name begins so, or that has this very name.
  Steps steps_of(const std::string& start) {
    const std::scoped_lock lock{mutex_};
    const auto found = stored_["metrics"].lower_bound(start);
    Steps steps;
    if (found == stored_["metrics"].end() || !found->first.starts_with(start)) return steps;
    for (const Json& point : found->second) steps.push_back(point.at("step"));
    std::ranges::sort(steps);
    return steps;
  }

  std::size_t keys_in(const std::string& field, const std::string& start) {
    const std::scoped_lock lock{mutex_};
    return static_cast<std::size_t>(
        std::ranges::count_if(stored_[field], [&](const auto& entry) { return entry.first.starts_with(start); }));
  }

  std::atomic<bool> keys_are_paths = true;
  std::atomic<bool> gives_history = true;
  std::atomic<int> requests = 0;
  std::atomic<int> in_workspace = 0;
  std::atomic<int> refusals = 0;

 private:
  using Items = std::map<std::string, std::vector<Json>>;

  [[nodiscard]] bool clashes(const Items& items, const std::string& key) const {
    return keys_are_paths && std::ranges::any_of(items, [&](const auto& entry) {
             return key.starts_with(entry.first + '/') || entry.first.starts_with(key + '/');
           });
  }

  Reply log_batch(const Json& body) {
    for (const char* field : {"params", "metrics", "tags"}) {
      const Json items = body.value(field, Json::array());
      for (const Json& item : items) {
        const bool is_refused = status_ == 400 ? std::ranges::any_of(items, refuses_) : refuses_(item);
        if (is_refused || clashes(stored_[field], item.at("key"))) {
          ++refusals;
          return {is_refused ? status_ : 500, "cannot"};
        }
        stored_[field][item.at("key")].push_back(item);
      }
    }
    return {};
  }

  Reply answer(const support::Request& request) {
    const std::scoped_lock lock{mutex_};
    ++requests;
    in_workspace += request.head.find("X-MLFLOW-WORKSPACE: team-a") != std::string::npos ? 1 : 0;
    if (request.path.ends_with("log-batch")) return log_batch(Json::parse(request.body));
    if (!gives_history && request.path.find("get-history") != std::string::npos) return {500, "cannot"};
    Json reply{{"run", {{"info", {{"run_id", "r"}}}}}};
    for (const auto& [field, items] : stored_) {
      for (const auto& [key, all] : items) {
        reply["run"]["data"][field].push_back(all.back());
        const bool is_asked_for = request.path.find("=" + tt::detail::url_encoded(key) + "&") != std::string::npos;
        if (is_asked_for && field == "metrics") reply["metrics"] = all;
      }
    }
    return {200, reply.dump()};
  }

  Test refuses_;
  int status_;
  std::mutex mutex_;
  std::map<std::string, Items> stored_;
  support::MockServer server_{[this](const support::Request& request) { return answer(request); }};
};

/// The points of a key, or of every key if it is empty, at some steps.
struct Refused {
  std::string key;
  int first;
  int last;

  [[nodiscard]] bool has(int step) const { return step >= first && step <= last; }
};

struct StoredRuns {
  tt::Run& begin(const FileStore& server, const Json& state = nullptr) {
    run.emplace(args, support::without_printing());
    run->add_tracker(server.tracker());
    run->add_metadata({{"data", "x"}, {"data/path", "y"}});
    if (!state.is_null()) run->load_state(state);
    run->begin();
    return *run;
  }

  void step_with(const std::vector<std::string>& keys, int last) {
    while (run->state().global_step < last) {
      for (const std::string& key : keys) run->logs()[key] = 1;
      step_until(*run, run->state().global_step + 1);
    }
  }

  support::TempDir folder;
  tt::TrainingArguments args{.output_dir = folder.path(), .logging_steps = 1, .tracker_close_timeout = 60};
  std::optional<tt::Run> run;
};

}  // namespace

TEST_CASE_METHOD(StoredRuns, "of two keys that clash as paths the later is renamed, and every point arrives once") {
  FileStore server;
  begin(server);
  const std::vector<std::string> keys{"loss/ce", "a/b/c", "a", "summary"};
  step_with(keys, 50);
  const Json state = run->save_state();
  const tt::TrainOutput first = run->end();
  CHECK(report_of(first, "mlflow").undelivered == 0);
  CHECK(count_with(first.warnings, "'loss/ce' is stored as 'loss_ce-") == 1);

  begin(server, state);
  step_with({"a", "a/b", "loss/ce", "a/b/c"}, 100);
  CHECK(report_of(run->end(), "mlflow").undelivered == 0);
  tt::MlflowTracker replay = server.tracker();
  CHECK(tt::sync_run(folder.path(), replay).undelivered == 0);

  for (const char* key : {"loss", "loss_ce-", "a/b/c", "a-"}) CHECK(server.steps_of(key) == steps_up_to(100));
  CHECK(server.steps_of("a_b-").size() == 50);
  CHECK(server.steps_of("summary_train_runtime-") == Steps{50, 100});
  CHECK(server.keys_in("params", "data") == 2);
  CHECK(server.keys_in("tags", "data") == 2);
}

TEST_CASE_METHOD(StoredRuns, "a server with a database keeps keys that would clash as paths") {
  FileStore server;
  server.keys_are_paths = false;
  begin(server);
  step_with({"loss/ce"}, 3);
  CHECK(run->end().warnings.empty());
  CHECK(server.steps_of("loss/ce") == steps_up_to(3));
}

TEST_CASE_METHOD(StoredRuns, "what MLflow refuses for good costs nothing else, and few requests") {
  const int status = GENERATE(400, 500);
  const Refused bad = GENERATE(Refused{"bad", 7, 7}, Refused{"bad", 1, 100}, Refused{"bad", 3, 9}, Refused{"", 1, 1});
  CAPTURE(status, bad.key, bad.first, bad.last);
  const auto refuses = [&](const Json& item) {
    return (bad.key.empty() || item.at("key") == bad.key) && bad.has(item.value("step", 0));
  };
  FileStore server{refuses, status};
  server.keys_are_paths = false;
  begin(server);
  step_with({"bad", "good"}, 100);
  const tt::TrainOutput output = run->end();
  Steps kept = steps_up_to(100);
  std::erase_if(kept, [&](int step) { return bad.has(step); });
  CHECK(server.steps_of("bad") == kept);
  for (const char* other : {"loss", "good"})
    CHECK(server.steps_of(other) == (bad.key.empty() ? kept : steps_up_to(100)));
  CHECK(report_of(output, "mlflow").undelivered == bad.last - bad.first + 1);
  CHECK(report_of(output, "mlflow").ended);
  CHECK(count_with(output.warnings, "refused") >= 1);
  CHECK(server.refusals < 100);
}

TEST_CASE_METHOD(StoredRuns, "a point or a text that is alone in its batch and always gets 500 holds up no other") {
  FileStore server{[](const Json& item) { return item.at("key") == "eval_bad"; }};
  tt::Logs alone{{"eval_bad", 1}};
  const bool is_a_text = GENERATE(false, true);
  if (is_a_text) alone["eval_bad"] = "text";
  server.keys_are_paths = false;
  begin(server).log_evaluation(alone);
  REQUIRE(support::eventually([&] { return server.refusals > 0; }));
  step_until(*run, 5);
  const tt::TrainOutput output = run->end();
  CHECK(server.steps_of("loss") == steps_up_to(5));
  CHECK(report_of(output, "mlflow").undelivered == (is_a_text ? 0 : 1));
  CHECK(count_with(output.warnings, "refused eval_bad") == 1);
}

TEST_CASE_METHOD(StoredRuns, "MLflow is soon given up if it answers 400 to every point") {
  FileStore server{[](const Json& item) { return item.contains("step"); }, 400};
  server.keys_are_paths = false;
  begin(server);
  step_with({"a", "b"}, 1000);
  const tt::TrainOutput output = run->end();
  CHECK(server.requests < 100);  // For 5,000 points.
  CHECK(report_of(output, "mlflow").delivered == 0);
  CHECK(report_of(output, "mlflow").ended);
  CHECK(count_with(output.warnings, "refused all metrics: cannot") == 1);
}

TEST_CASE_METHOD(StoredRuns, "points wait while MLflow answers 500 to all, and none is stored twice") {
  std::atomic<bool> is_down = true;
  FileStore server{[&](const Json& item) { return is_down && item.value("step", 0) > 0; }};
  server.keys_are_paths = false;
  const bool recovers = GENERATE(true, false);
  if (!recovers) args.tracker_close_timeout = 1;
  begin(server);
  step_with({"a", "b", "c", "d", "e", "f"}, 20);
  REQUIRE(support::eventually([&] { return server.refusals > 10; }));
  is_down = !recovers;
  const tt::TrainOutput output = run->end();
  CHECK(server.steps_of("loss") == steps_up_to(recovers ? 20 : 0));
  CHECK(report_of(output, "mlflow").undelivered == (recovers ? 0 : 21));
  CHECK(count_with(output.warnings, "HTTP 500") == 1);
}

TEST_CASE_METHOD(StoredRuns, "points go on after a 500 though MLflow never gives a history") {
  bool has_failed = false;
  FileStore server{[&](const Json& item) { return item.contains("step") && !std::exchange(has_failed, true); }};
  server.keys_are_paths = false;
  server.gives_history = false;
  begin(server);
  step_with({"a"}, 20);
  CHECK(report_of(run->end(), "mlflow").undelivered == 0);
  CHECK(server.steps_of("loss") == steps_up_to(20));
}

TEST_CASE_METHOD(StoredRuns, "a good point that gets 500 many times in a row arrives after a pause") {
  int failures = 0;
  FileStore server{[&](const Json& item) { return item.at("key") == "a" && item.at("step") == 2 && ++failures <= 16; }};
  server.keys_are_paths = false;
  begin(server);
  step_with({"a"}, 3);
  CHECK(support::eventually([&] { return server.steps_of("a").size() == 3; }));
  const tt::TrainOutput output = run->end();
  CHECK(report_of(output, "mlflow").undelivered == 0);
  CHECK(server.steps_of("a") == steps_up_to(3));
  CHECK(count_with(output.warnings, "HTTP 500") == 1);
}

TEST_CASE("each request to MLflow names the workspace") {
  FileStore server;
  const bool is_an_option = GENERATE(true, false);
  ::setenv("MLFLOW_WORKSPACE", is_an_option ? "another" : " team-a\n", 1);
  tt::Run run{{}};
  run.add_tracker(server.tracker(is_an_option ? "team-a" : ""));
  ::unsetenv("MLFLOW_WORKSPACE");
  run.begin();
  CHECK(report_of(run.end(), "mlflow").ended);
  CHECK(server.in_workspace == server.requests);
  support::check_refused([&] { static_cast<void>(server.tracker("a\nb")); }, {"workspace"});
}

}  // namespace mlflow_refusals_tests
