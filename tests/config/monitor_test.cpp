#include "torchtally/config/monitor.hpp"

#include <catch2/catch_test_macros.hpp>

#include <memory>
#include <utility>
#include <vector>

#include "configured_run.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/process_memory.hpp"

namespace monitor_tests {
namespace {

namespace tt = torchtally;
using configured_run::among;
using configured_run::configuring;
using configured_run::Keys;
using configured_run::QuietRun;
using configured_run::Recorder;
using nlohmann::json;
using support::check_refused;

struct AllocatingDevice : tt::Device {
  std::optional<tt::DeviceMemory> memory() override { return {{.allocated = 1LL << 30, .reserved = 3LL << 30}}; }
};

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

}  // namespace monitor_tests
