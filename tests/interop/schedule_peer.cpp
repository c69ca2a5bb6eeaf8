// Reads configs as a program with a loop of its own does. Prints a line of JSON for each: the refusal, or else the rate
// of every step and the steps at which something is due. Usage: schedule_peer STEPS CONFIG...

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string>

#include "torchtally/config/configure.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/core/schedule.hpp"

namespace {

namespace tt = torchtally;
using nlohmann::json;

json follow(const tt::Config& config, std::int64_t steps) {
  tt::TrainingArguments args = tt::read_arguments(config, {.lr_scheduler_type = tt::SchedulerType::linear});
  args.output_dir.clear();
  const double rate = config.get("learning_rate", 5e-5);
  tt::Run run{args, {.warn = [](const std::string&) {}}};
  tt::configure(run, config);
  run.plan_steps(steps);
  const tt::Schedule schedule{args, steps, rate};

  json result{{"warmup_steps", run.args().warmup_steps}};
  for (const char* key : {"rates", "log", "evaluate", "save"}) result[key] = json::array();
  run.on_step_end([&](tt::Context& ctx) {
    if (ctx.control.should_log) result["log"].push_back(ctx.state.global_step);
  });
  run.begin();
  for (std::int64_t step = 1; step <= steps; ++step) {
    result["rates"].push_back(rate * schedule.factor(step - 1));
    run.step_begin();
    run.step_end(1.0);
    if (run.should_evaluate()) result["evaluate"].push_back(step);
    if (run.should_save()) result["save"].push_back(step);
  }
  run.end();
  return result;
}

}  // namespace

int main(int argc, char** argv) {
  const std::span words{argv, static_cast<std::size_t>(argc)};
  for (const char* file : words.subspan(2)) {
    json result;
    try {
      result = follow(tt::Config::load(file), std::stoll(words[1]));
    } catch (const tt::InputError& error) {
      result = {{"refusal", error.what()}};
    }
    fmt::print("{}\n", result.dump());
  }
}
