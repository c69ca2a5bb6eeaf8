#include "torchtally/config/configure.hpp"

#include <catch2/catch_test_macros.hpp>

#include <cmath>
#include <memory>
#include <string>

#include "configured_run.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/config/detail/components.hpp"

namespace configure_tests {
namespace {

namespace tt = torchtally;
using configured_run::among;
using configured_run::configuring;
using configured_run::Keys;
using configured_run::parsed_config;
using configured_run::QuietRun;
using configured_run::Recorder;
using nlohmann::json;
using support::check_refused;

struct Constant : tt::Callback {
  explicit Constant(double number) : value(number) {}
  void on_log(tt::Context& ctx) override { ctx.logs["constant"] = ctx.logs.number("constant").value_or(0) + value; }
  double value;
};

}  // namespace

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
