#include "torchtally/torch/layer_stats.hpp"

#include "accelerator/fake_accelerator.hpp"
#include "support/torch_test.hpp"
#include "torchtally/torch/adamw.hpp"
#include "torchtally/torch/trainer.hpp"

namespace device_layer_tests {

namespace tt = torchtally;
using torch::Tensor;

TEST_CASE("LayerStats never waits for the device between records, and gives what it gives on the CPU") {
  fake::install();
  const bool is_own_loop = GENERATE(false, true);
  const auto train_on = [&](c10::Device device) {
    fake::machine = {};
    tt::Environment environment = tt::environment(device);
    environment.clock = [] { return fake::machine.host_time; };
    torch::nn::Module model;
    const Tensor live = model.register_parameter("live", torch::ones({3}, device));
    const Tensor dead = model.register_parameter("dead", torch::ones({3}, device));
    tt::AdamW optimizer{model.parameters(), torch::optim::AdamWOptions{0.1}};
    const auto step = [&](int /*batch*/) {
      fake::machine.queue(0.1);
      fake::machine.host_time += 0.06;
      return (live.square() + (dead * 0)).sum() / 8;
    };
    tt::RunSetup setup;
    setup.on_step_begin([](tt::Context&) { fake::machine.synchronizations = 0; });
    setup.add_callback(tt::LayerStats{model, {.steps = 2}});
    setup.on_step_end([](tt::Context&) { CHECK(fake::machine.synchronizations == 0); });
    const tt::TrainingArguments args{.max_steps = 5, .max_grad_norm = 0.1, .fp16 = true};
    if (!is_own_loop) {
      tt::Trainer trainer{model, optimizer, std::vector{0}, step, args, environment};
      trainer.add_all(setup);
      return trainer.train();
    }
    tt::Run run{args, environment};
    run.add_all(setup);
    tt::GradScaler scaler;
    for (run.begin(); !run.should_stop(); run.step_end()) {
      run.step_begin();
      optimizer.zero_grad();
      scaler.scale(step(0)).backward();
      scaler.step(optimizer, args.max_grad_norm);
    }
    return run.end();
  };
  const tt::TrainOutput on_device = train_on(fake::device);
  const tt::TrainOutput on_cpu = train_on(torch::kCPU);
  CHECK(on_device.warnings.empty());
  CHECK(on_device.metrics.text("no_gradient_names") == "dead");
  for (const char* key : {"grad_norm.live", "weight_norm.live", "update_ratio.live"}) {
    const double expected = support::figure(on_cpu.log_history.at(0).logs, key);
    CHECK(support::figure(on_device.log_history.at(0).logs, key) == Catch::Approx(expected));
  }
}

}  // namespace device_layer_tests
