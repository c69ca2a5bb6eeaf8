// A run without a model, for the tests against the trackers' real servers. Its options are a JSON object in argv[1].
// After each step in "pause_at" it prints the step, and waits for a line on standard input.

#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <limits>
#include <set>
#include <thread>

#include "torchtally/core.hpp"
#include "torchtally/trackers/aim.hpp"
#include "torchtally/trackers/mlflow.hpp"

namespace {

namespace tt = torchtally;
using Json = nlohmann::json;

void add_trackers(tt::Run& run, const Json& options) {
  run.add_tracker(tt::CsvTracker{});
  run.add_tracker(tt::TensorBoardTracker{});
  run.add_tracker(tt::PrometheusTracker{});
  run.add_tracker(tt::WandbTracker{{.project = "démo", .entity = "team", .group = "sweep", .tags = {"a", "b"}}});
  const std::string experiment = options.value("experiment", "");
  const std::string run_id = options.value("run_id", "");
  if (options.contains("mlflow")) {
    run.add_tracker(
        tt::MlflowTracker{{.uri = options.value("mlflow", ""), .experiment = experiment, .run_id = run_id}});
  }
  if (options.contains("aim")) {
    run.add_tracker(tt::AimTracker{{.uri = options.value("aim", ""), .experiment = experiment, .run_id = run_id}});
  }
}

void take_step(tt::Run& run, const Json& options) {
  const auto step = static_cast<double>(run.state().global_step + 1);
  run.step_begin();
  std::this_thread::sleep_for(std::chrono::milliseconds{options.value("step_ms", 2)});
  for (const std::string key : options.value("keys", Json::array()))
    run.logs()[key] = step + static_cast<double>(key.size());
  if (step == 4) run.logs()["unbounded"] = -std::numeric_limits<double>::infinity();
  if (step == 5) run.logs()["note"] = "=1+1, \"é\"\nnext";
  if (step == 6 && options.contains("long_text")) run.logs()["sample"] = options.value("long_text", "");
  run.step_end(step == 3 ? std::nan("") : 1 / step, {.samples = 8, .tokens = 128});
  if (run.should_evaluate()) run.log_evaluation({{"eval_loss", 2 / step}, {"epoch", step / 4}});
}

void train(const Json& options) {
  tt::Run run{{.output_dir = options.value("output_dir", ""),
               .run_name = "petit été",
               .max_steps = options.value("steps", 12),
               .steps_per_epoch = 4,
               .logging_steps = 1,
               .eval_steps = 4,
               .resume_from_checkpoint = options.value("restart", false),
               .tracker_close_timeout = options.value("close_timeout", 60.0)}};
  run.add_metadata({{"dataset", "données"}, {"model", {{"layers", 2}}}, {"api_key", "not for anyone"}});
  run.add_callback(tt::CpuMemory{});
  if (options.value("signals", false)) run.add_callback(tt::StopOnSignal{});
  add_trackers(run, options);
  std::shared_ptr<const tt::SystemFeed> feed;
  run.on_train_begin([&](tt::Context& ctx) { feed = ctx.system_feed(); });
  const std::string state_file = options.value("output_dir", "") + "/state.json";
  if (options.value("resume", false)) run.load_state(Json::parse(std::ifstream{state_file}));

  // As a model's load would. The early samples below must not lie before this process, in an earlier attempt's time.
  std::this_thread::sleep_for(std::chrono::milliseconds{200});
  run.begin();
  const auto sample = [&](std::chrono::milliseconds ago) {
    feed->publish(
        {{"cpu_percent", 50}, {"process_cpu_percent", 150}, {"memory_used_gib", 2}, {"gpu_1_power_watts", 300}},
        std::chrono::steady_clock::now() - ago);
  };
  for (const int ago : {200, 100}) sample(std::chrono::milliseconds{ago});
  const auto pauses = options.value("pause_at", std::set<std::int64_t>{});
  while (!run.should_stop()) {
    take_step(run, options);
    const std::int64_t step = run.state().global_step;
    if (step % 5 == 0) sample({});
    if (step == options.value("save_at", 0) || run.should_save()) std::ofstream{state_file} << run.save_state();
    if (step == options.value("fail_at", 0)) throw std::runtime_error{"a failure that was asked for"};
    if (pauses.contains(step)) {
      std::cout << step << '\n' << std::flush;
      std::cin.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    }
  }
  run.end();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(Json::parse(argc > 1 ? argv[1] : "{}"));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
