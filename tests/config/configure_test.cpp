#include "torchtally/config/configure.hpp"
#include "torchtally/config/detail/components.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/process_memory.hpp"

#include <catch2/catch_test_macros.hpp>

#include <cmath>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/core/run.hpp"

namespace configure_tests {
namespace {

namespace tt = torchtally;
using nlohmann::json;
using support::check_refused;
using Keys = std::vector<std::string>;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

struct Recorder : tt::Tracker {
  void begin(const tt::RunInfo& run) override { metadata = run.metadata; }
  void write(const tt::Record& record) override { records.push_back(record); }

  json metadata;
  std::vector<tt::Record> records;
};

struct Constant : tt::Callback {
  explicit Constant(double number) : value(number) {}
  void on_log(tt::Context& ctx) override { ctx.logs["constant"] = ctx.logs.number("constant").value_or(0) + value; }
  double value;
};

struct AllocatingDevice : tt::Device {
  std::optional<tt::DeviceMemory> memory() override { return {{.allocated = 1LL << 30, .reserved = 3LL << 30}}; }
};

/// Logs each step, and keeps its warnings off stderr.
struct QuietRun : tt::Run {
  explicit QuietRun(std::shared_ptr<tt::Device> device = {}, const std::filesystem::path& output_dir = {})
      : Run({.output_dir = output_dir, .steps_per_epoch = 10, .logging_steps = 1},
            {.device = std::move(device), .warn = [](const std::string&) {}}) {}

  void step(double loss) {
    step_begin();
    logs()["learning_rate"] = 0.1;
    logs()["grad_norm"] = 2.0;
    logs()["accuracy"] = 0.5;
    step_end(loss, {.flops = 1});
  }

  tt::TrainOutput train(const std::vector<double>& losses) {
    begin();
    for (std::size_t i = 0; i < losses.size() && !should_stop(); ++i) step(losses[i]);
    return end();
  }
};

tt::Config parsed_config(std::string_view text, const Keys& overrides = {}) {
  const support::TempDir folder;
  support::write_file(folder / "c.json", text);
  return tt::Config::load(folder / "c.json", overrides);
}

auto configuring(std::string_view text, const Keys& overrides = {}) {
  return [=] {
    QuietRun run;
    tt::configure(run, parsed_config(text, overrides));
  };
}

/// Those of `keys` that a record has.
Keys among(const tt::Record& record, Keys keys) {
  std::erase_if(keys, [&](const std::string& key) { return !record.logs.contains(key); });
  return keys;
}

/// What a tracker gets of a step, a save, a step, an evaluation and the summary.
std::vector<tt::Record> tracked_by(const tt::Monitor& monitor, std::shared_ptr<tt::Device> device = {}) {
  QuietRun run{std::move(device)};
  const Recorder& recorder = run.add_tracker(Recorder{});
  run.add_callback(monitor);
  run.begin();
  run.step(4);
  run.saved("checkpoint-1");
  run.step(2);
  run.log_evaluation({{"eval_loss", 3}, {"eval_f1", 0.7}});
  run.end();
  return recorder.records;
}

}  // namespace

TEST_CASE("Each of Monitor's flags governs its own key") {
  const Keys all{"loss", "epoch", "learning_rate", "grad_norm", "accuracy", "GPU_0", "CPU_PROCESS_0", "checkpoint"};
  const auto device = std::make_shared<AllocatingDevice>();
  CHECK(among(tracked_by(tt::Monitor{}, device).at(0), all) == Keys{"loss", "epoch", "accuracy"});

  const Keys flags{"train_loss",         "epoch",           "learning_rate",   "grad_norm",
                   "additional_metrics", "gpu_utilization", "cpu_utilization", "checkpoint"};
  for (std::size_t i = 0; i < flags.size(); ++i) {
    json only;
    for (const std::string& flag : flags) only[flag] = flag == flags[i];
    CHECK(among(tracked_by(tt::Monitor::from_config(only), device).at(0), all) == Keys{all[i]});
  }
  CHECK(among(tracked_by(tt::Monitor{{.validation_loss = false}}).at(2), {"eval_loss", "eval_f1"}) == Keys{"eval_f1"});
  CHECK_FALSE(tracked_by(tt::Monitor{{.train_loss = false}}).back().logs.contains("training_loss"));
  // A record with nothing left is not sent.
  CHECK(tracked_by(tt::Monitor{{.epoch = false, .train_loss = false, .additional_metrics = false}}).size() == 1);
}

TEST_CASE("Monitor adds reserved memory, resident memory and the number of checkpoints") {
  const tt::Monitor monitor{{.gpu_utilization = true, .cpu_utilization = true, .checkpoint = true}};
  const auto records = tracked_by(monitor, std::make_shared<AllocatingDevice>());
  REQUIRE(records.size() == 4);
  CHECK(records[0].logs.number("GPU_0") == 3);
  CHECK(records[0].logs.number("checkpoint") == 0);
  CHECK(records[1].logs.number("checkpoint") == 1);
  const double resident = tt::detail::to_gib(tt::detail::read_resident_memory().value().current_bytes);
  CHECK(std::abs(records[1].logs.number("CPU_PROCESS_0").value() / resident - 1) < 0.5);
  CHECK_FALSE(tracked_by(monitor).at(0).logs.contains("GPU_0"));
}

TEST_CASE("Monitor renames and mutes for trackers alone") {
  const auto records = tracked_by(tt::Monitor{{.train_loss_name = "accuracy", .validation_loss_name = "val/loss"}});
  CHECK(records.at(0).logs.number("accuracy") == 4);
  CHECK_FALSE(records.at(0).logs.contains("loss"));
  CHECK(records.at(2).logs.number("val/loss") == 3);
  CHECK(tracked_by(tt::Monitor{{.mute = true}}).empty());

  const support::TempDir folder;
  QuietRun run{{}, folder.path()};
  run.add_tracker(Recorder{});
  run.add_callback(tt::Monitor{{.train_loss_name = "other"}});
  const Keys keys{"loss", "grad_norm"};
  CHECK(among(run.train({4}).log_history.at(0), keys) == keys);
  const json line = json::parse(support::read_lines(folder / "metrics.jsonl").at(0));
  CHECK((line.contains("loss") && line.contains("grad_norm")));
}

TEST_CASE("Monitor::from_config takes a path, an object or nothing") {
  const support::TempDir folder;
  support::write_file(folder / "flat.json", R"({"learning_rate": "on", "accuracy": false})");
  support::write_file(folder / "whole.json", R"({"learning_rate": 0.1, "monitor": {"grad_norm": true}})");
  CHECK(tt::Monitor::from_config(folder / "flat.json").options().learning_rate);
  CHECK_FALSE(tt::Monitor::from_config((folder / "flat.json").c_str()).options().additional_metrics);
  CHECK(tt::Monitor::from_config((folder / "whole.json").string()).options().grad_norm);
  CHECK(tt::Monitor::from_config({{"checkpoint", true}}).options().checkpoint);
  CHECK(tt::Monitor::from_config(nlohmann::ordered_json{{"checkpoint", true}}).options().checkpoint);
  CHECK(tt::Monitor::from_config().options().epoch);
  CHECK(tt::Monitor::from_config({}).options().epoch);
  check_refused([] { return tt::Monitor::from_config("no such file.json"); }, {"no such file.json"});
  check_refused([] { return tt::Monitor::from_config({{"gradnorm", true}}); }, {"gradnorm", "\"grad_norm\""});
  check_refused([] { return tt::Monitor::from_config({{"accuracy", 0}, {"additional_metrics", 1}}); }, {"disagree"});
  check_refused(configuring(R"({"monitor": {"train_loss_name": "step"}})"), {"c.json", "train_loss_name"});
}

TEST_CASE("A rule acts after so many records in a row, and stop_reason names it") {
  QuietRun run;
  run.add_callback(tt::Rules{{.when = "loss > 20", .patience = 3, .then = tt::RuleAction::stop, .name = "diverged"}});
  const auto out = run.train({30, 30, 20, 30, 30, 25, 30});
  CHECK(out.global_step == 6);
  CHECK(out.stop_reason == R"(rule "diverged" (loss > 20): loss was 25 at step 6)");
  CHECK(out.warnings.empty());
}

TEST_CASE("A rule has six comparisons, and says when NaN escapes it") {
  const auto stops_at = [](const char* when, const std::vector<double>& losses) {
    QuietRun run;
    run.add_callback(tt::Rules{{.when = when, .then = tt::RuleAction::stop}});
    return run.train(losses).global_step;
  };
  CHECK(stops_at("loss>2", {1, 2, 3, 4}) == 3);
  CHECK(stops_at(" loss >= 2e0 ", {1, 2, 3, 4}) == 2);
  CHECK(stops_at("loss < -2", {-1, -2, -3, -4}) == 3);
  CHECK(stops_at("loss <= -2", {-1, -2, -3, -4}) == 2);
  CHECK(stops_at("loss == 2", {3, 1, 2, 4}) == 3);
  CHECK(stops_at("loss != 2", {2, 1, 2, 4}) == 2);
  CHECK(stops_at("loss == NaN", {2, not_a_number, 2}) == 2);

  QuietRun run;
  run.add_callback(tt::Rules{{.when = "loss > 1", .patience = 2, .then = tt::RuleAction::stop}});
  const auto out = run.train({2, not_a_number, 2, 2});
  CHECK(out.global_step == 3);
  CHECK(fmt::format("{}", out.warnings).find("loss == nan") != std::string::npos);
}

TEST_CASE("Rules save, evaluate and warn, on train, eval and summary keys") {
  QuietRun run;
  tt::configure(run, parsed_config(R"({"rules": [
      {"when": "loss < 2", "then": "evaluate"}, {"when": "eval_loss < 1", "patience": 2, "then": "save"},
      {"when": "loss > 5", "then": "warn"}, {"when": "train_runtime >= 0", "then": "warn"},
      {"when": "evl_loss < 1", "then": "stop"}]})"));
  run.begin();
  for (const double loss : {7, 6}) run.step(loss);
  CHECK_FALSE(run.should_evaluate());
  for (const bool saves : {false, true}) {
    run.step(1);
    CHECK(run.should_evaluate());
    run.log_evaluation({{"eval_loss", 0.5}});
    CHECK(run.should_save() == saves);
  }
  const auto out = run.end();
  CHECK(out.stop_reason == "completed");
  REQUIRE(out.warnings.size() == 3);
  CHECK(out.warnings[0] == R"([Rules] rule "loss > 5": loss was 7 at step 1)");
  CHECK(out.warnings[1].starts_with(R"([Rules] rule "train_runtime >= 0": train_runtime was)"));
  CHECK(out.warnings[2].starts_with(R"([Rules] rule "evl_loss < 1" was never checked)"));
  CHECK(out.warnings[2].ends_with(R"(the nearest key is "eval_loss")"));
}

TEST_CASE("A rule's count survives a resume, and not a new run") {
  const auto rules = std::make_shared<tt::Rules>(tt::Rules{{"loss > 1", 3, tt::RuleAction::stop}});
  QuietRun first;
  first.add_callback(rules);
  first.begin();
  for (const double loss : {2, 2}) first.step(loss);
  const json state = first.save_state();
  first.end();

  QuietRun fresh;
  fresh.add_callback(rules);
  CHECK(fresh.train({2, 2, 2, 2}).global_step == 3);
  QuietRun resumed;
  resumed.add_callback(rules);
  resumed.load_state(state);
  CHECK(resumed.train({2, 2, 2, 2}).global_step == 3);
}

TEST_CASE("A bad rule is refused with its file and its place") {
  for (const std::string when :
       {"", "loss", "> 1", "loss = 1", "loss => 1", "loss > x", "loss > nan", "a > 1 and b > 2"}) {
    check_refused(configuring("{}", {"rules.0.then=stop", "rules.0.when=" + when}), {"c.json", "rules.0", "loss > 20"});
  }
  check_refused(configuring(R"({"rules": [{"when": "a > 1"}]})"), {"c.json", "rules.0.then", "required"});
  check_refused(configuring(R"({"rules": {"when": "a > 1", "then": "halt"}})"), {"rules.then", "stop, save"});
  check_refused(configuring(R"({"rules": [{"when": "a > 1", "patience": 0}]})"), {"c.json", "patience", "got 0"});
  check_refused(configuring(R"({"rules": [{"wen": "a > 1"}]})"), {"rules.0.wen", "\"when\""});
}

TEST_CASE("One file sets up the library's and the user's callbacks and trackers") {
  std::vector<std::shared_ptr<Recorder>> recorders;
  tt::Registry registry;
  registry.add_callback("constant", [](const tt::Config& section) { return Constant{section.get("value", 1.0)}; });
  registry.add_tracker("recorder",
                       [&](const tt::Config&) { return recorders.emplace_back(std::make_shared<Recorder>()); });
  const auto config = parsed_config(R"({
      "rules": [{"when": "constant > 6", "patience": 2, "then": "stop"}], "monitor": {"learning_rate": true},
      "callbacks": {"constant": {"value": 5}, "cpu_memory": null, "gpu_memory": "off", "mfu": {"peak_flops": 1e9}},
      "trackers": {"recorder": [{}, {}]}, "metadata": {"dataset": "tiny"}})",
                                    {"callbacks.constant.value=7"});
  QuietRun run;
  tt::configure(run, config, registry);
  const auto out = run.train({1, 1, 1});
  CHECK(out.global_step == 2);
  CHECK(run.find_callback<tt::GpuMemory>() == nullptr);
  REQUIRE(recorders.size() == 2);
  for (const auto& recorder : recorders) {
    CHECK(recorder->metadata == json{{"dataset", "tiny"}});
    CHECK(among(recorder->records.at(1), {"learning_rate", "grad_norm", "cpu_memory_gib", "mfu"}) ==
          Keys{"learning_rate", "cpu_memory_gib", "mfu"});
  }
}

TEST_CASE("A config's file trackers write what its monitor lets through") {
  const support::TempDir folder;
  support::write_file(folder / "c.json", R"({"monitor": {"train_loss_name": "xent"}, "trackers": {
      "csv": [{}, {"path": "copy.csv"}], "tensorboard": {"run_name": "a"}, "prometheus": true, "mlflow": false}})");
  QuietRun run{{}, folder / "out"};
  tt::configure(run, tt::Config::load(folder / "c.json"));
  CHECK(run.train({4, 3}).warnings.empty());
  const std::string table = support::read_file(folder / "out/metrics.csv");
  CHECK(table.find("xent") != std::string::npos);
  CHECK(table.find("grad_norm") == std::string::npos);
  CHECK(support::read_file(folder / "copy.csv") == table);
  CHECK_FALSE(std::filesystem::is_empty(folder / "out/tensorboard/a"));
  CHECK(support::read_file(folder / "out/metrics.prom").find("xent") != std::string::npos);
}

TEST_CASE("Linking torchtally::curl lets a config name the trackers that need it") {
#ifndef TESTS_HAVE_CURL
  SKIP("built without libcurl");
#endif
  // No run begins here, so no server is asked.
  for (const std::string name : {"mlflow", "aim"}) {
    const std::string key = "trackers." + name;
    const std::string uri = key + ".uri=http://127.0.0.1:1";
    CHECK_NOTHROW(configuring("{}", {uri, key + ".experiment=demo"})());
    check_refused(configuring("{}", {uri, key + ".timeout=0"}), {"c.json", key, "timeout"});
    check_refused(configuring("{}", {key + ".url=x"}), {key + ".url", "\"uri\""});
    const std::string message = check_refused(configuring("{}", {key + ".uri=ftp://me:hunter2@127.0.0.1"}), {key});
    CHECK(message.find("hunter2") == std::string::npos);
  }
}

TEST_CASE("Without its component, a tracker is answered with what to install") {
  const auto factory = std::exchange(tt::detail::mlflow_factory, nullptr);
  check_refused(configuring(R"({"trackers": ["mlflow"]})"),
                {"c.json", "trackers.mlflow", "libcurl", "torchtally::curl"});
  tt::detail::mlflow_factory = factory;
}

TEST_CASE("A callback that the program has added is not added again") {
  tt::Registry registry;
  registry.add_callback("constant", [](const tt::Config& section) { return Constant{section.get("value", 1.0)}; });
  const auto logged = [&](const char* text) {
    QuietRun run;
    run.add_callback(Constant{10});
    tt::configure(run, parsed_config(text), registry);
    return run.train({1}).log_history.at(0).logs.number("constant");
  };
  CHECK(logged(R"({"callbacks": ["constant"]})") == 10);
  CHECK(logged(R"({"callbacks": "constant"})") == 10);
  CHECK(logged(R"({"callbacks": {"constant": true}})") == 10);
  CHECK(logged(R"({"callbacks": {"constant": {"value": 3}}})") == 3);
  check_refused([&] { logged(R"({"callbacks": {"constant": false}})"); }, {"callbacks.constant", "always adds"});

  QuietRun run;
  const auto& monitor = run.add_callback(tt::Monitor{{.grad_norm = true}});
  tt::configure(run, parsed_config(R"({"monitor": {"epoch": false}})"));
  CHECK(monitor.options().grad_norm);
  CHECK_FALSE(monitor.options().epoch);
}

TEST_CASE("A section keeps the options of the program's callback that it does not name") {
  QuietRun run;
  const auto& mfu = run.add_callback(tt::Mfu{{.num_params = 5, .peak_flops = 1}});
  tt::configure(run, parsed_config(R"({"callbacks": {"mfu": {"peak_flops": 9}}})"));
  CHECK(mfu.options().num_params == 5);
  CHECK(mfu.options().peak_flops == 9);
}

TEST_CASE("A rule sees what a later callback writes") {
  QuietRun run;
  tt::configure(run, parsed_config(R"({"rules": [{"when": "constant > 5", "then": "stop"}]})"));
  run.add_callback(Constant{10});
  CHECK(run.train({1}).stop_reason.find("constant > 5") != std::string::npos);
}

TEST_CASE("A refused config names its file and changes nothing") {
  check_refused(configuring(R"({"monitr": {}})"), {"c.json", "\"monitor\""});
  check_refused(configuring(R"({"callbacks": ["cpu_mem"]})"), {"c.json", "callbacks.cpu_mem", "\"cpu_memory\""});
  check_refused(configuring(R"({"callbacks": {"mfu": {"peak": 1}}})"), {"callbacks.mfu.peak", "\"peak_flops\""});
  check_refused(configuring(R"({"callbacks": {"mfu": {"peak_flops": 0}}})"), {"c.json", "callbacks.mfu", "above 0"});
  check_refused(configuring(R"({"callbacks": {"mfu": {"dtype": "half"}}})"), {"callbacks.mfu.dtype", "bf16"});
  check_refused(configuring(R"({"callbacks": {"cpu_memory": {"x": 1}}})"), {"callbacks.cpu_memory.x"});
  check_refused(configuring(R"({"callbacks": {"system_sampler": {"period": 0}}})"), {"c.json", "period", "got 0"});
  check_refused(configuring(R"({"metadata": [1]})"), {"c.json", "metadata", "a list"});

  QuietRun run;
  check_refused([&] { tt::configure(run, parsed_config(R"({"callbacks": "mfu", "rules": [{}]})")); }, {"rules.0"});
  CHECK(run.find_callback<tt::Mfu>() == nullptr);
}

TEST_CASE("Secrets stay out of metadata and of errors") {
  QuietRun run;
  const Recorder& recorder = run.add_tracker(Recorder{});
  tt::configure(
      run, parsed_config(R"({"metadata": {"GITHUB_TOKEN": "hunter2", "db": [{"password": 1234, "apiKey": "hunter2"}],
      "data": "s3://me:hun@ter2@host/a@b?page=1&token=hunter2#top", "eos_token": "</s>", "tokens": 5}})"));
  run.train({1});
  CHECK(recorder.metadata ==
        json::parse(R"({"GITHUB_TOKEN": "<hidden>", "db": [{"password": "<hidden>", "apiKey": "<hidden>"}],
      "data": "s3://<hidden>@host/a@b?page=1&token=<hidden>#top", "eos_token": "</s>", "tokens": 5})"));

  for (const auto* slip :
       {"callbacks.mfu=http://me:hunter2@host", "callbacks.mfu.token:hunter2", "monitor.pasword=hunter2",
        R"(monitor={"token:hunter2": 1})", "monitor.epoch=http://me:hunter2@host"}) {
    CHECK(check_refused(configuring("{}", {slip}), {"--set"}).find("hunter2") == std::string::npos);
  }
}

TEST_CASE("A config names the ways to stop, save and resume") {
  QuietRun run;
  tt::configure(run, tt::Config::from_json(json::parse(R"({"callbacks": {"signals": true, "watchdog": {"timeout": 60},
      "time_budget": {"seconds": 3600}, "early_stopping": {"metric": "eval_loss", "patience": 3, "threshold": 0.1}}})")));
  CHECK(run.find_callback<tt::StopOnSignal>() != nullptr);
  CHECK(run.find_callback<tt::Watchdog>() != nullptr);
  CHECK(run.find_callback<tt::TimeBudget>() != nullptr);
  CHECK(run.find_callback<tt::EarlyStopping>() != nullptr);
  check_refused([&] { tt::configure(run, tt::Config::from_json({}, {"callbacks.early_stopping.patience=0"})); },
                {"callbacks.early_stopping", "patience"});

  const auto read = [](const std::string& setting) { return tt::read_arguments(tt::Config::from_json({}, {setting})); };
  CHECK(read("resume_from_checkpoint=true").resume_from_checkpoint.newest);
  CHECK_FALSE(read("resume_from_checkpoint=false").resume_from_checkpoint);
  CHECK_FALSE(read("resume_from_checkpoint=null").resume_from_checkpoint);
  CHECK(json(read("resume_from_checkpoint=/a/checkpoint-5"))["resume_from_checkpoint"] == "/a/checkpoint-5");
  CHECK(read("save_strategy=epoch").save_strategy == tt::IntervalStrategy::epoch);
  CHECK(read("on_nonfinite=skip").on_nonfinite == tt::NonFinitePolicy::skip);
  check_refused([&] { read("on_nonfinite=ignore"); }, {"proceed, skip, stop"});
}

}  // namespace configure_tests
