#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/scripted_run.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/detail/face/step_survey.hpp"

namespace support {

/// What a step takes, reports, and lets a counter see.
struct CountedStep {
  double flops = 0;
  std::int64_t products = 6;
  double seconds = 1;
  torchtally::Counts counts{};
};

/// A run with an Mfu that counts operators, on a scripted clock and a scripted counter. It logs each step.
struct CountedRun {
  std::shared_ptr<torchtally::Group> group{};
  /// The run resumes from this state, if there is one, and leaves here the state after its last step.
  nlohmann::json state{};
  /// As LibTorch's CPU has them.
  std::optional<int> threads{};

  /// `plan` gets each step's number, from 1.
  torchtally::TrainOutput run(int steps, const std::function<CountedStep(int)>& plan) {
    const auto device = std::make_shared<Device>();
    device->thread_count = threads;
    Script script;
    torchtally::Environment environment = script.environment(device);
    environment.group = group;
    torchtally::Run run{{.logging_steps = 1}, environment};
    run.add_callback(torchtally::Mfu{{.peak_flops = 1e15}});
    if (!state.is_null()) run.load_state(state);
    run.begin();
    for (int number = 1; number <= steps; ++number) {
      const CountedStep step = plan(number);
      device->flops += step.flops;
      device->products = step.flops > 0 ? step.products : 0;
      script.step(run, step.seconds, 1.0, step.counts);
    }
    state = run.save_state();
    return run.end();
  }

 private:
  struct Device : torchtally::Device {
    std::unique_ptr<torchtally::OperatorCounter> make_operator_counter() override {
      return std::make_unique<Counter>(*this);
    }
    [[nodiscard]] std::optional<int> threads() const override { return thread_count; }
    std::optional<int> thread_count;
    double flops = 0;
    std::int64_t products = 0;
  };

  struct Counter : torchtally::OperatorCounter {
    explicit Counter(const Device& counted) : device(&counted) {}
    void resume() noexcept override {}
    void pause() noexcept override {}
    [[nodiscard]] torchtally::FlopsByPrecision flops() const override { return {device->flops}; }
    [[nodiscard]] std::vector<std::string> uncounted() const override { return {}; }
    const Device* device;

   private:
    void survey_step(torchtally::detail::StepSurvey& survey) override { survey.products = device->products; }
  };
};

}  // namespace support
