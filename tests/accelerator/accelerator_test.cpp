#include "accelerator/fake_accelerator.hpp"
#include "support/torch_test.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/callbacks/model_load_timer.hpp"
#include "torchtally/torch/nan_trace.hpp"
#include "torchtally/torch/prefetch.hpp"
#include "torchtally/torch/profile.hpp"
#include "torchtally/torch/trainer.hpp"

namespace tt = torchtally;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using support::records_of;
using torch::Tensor;

using fake::machine;

namespace {

tt::Environment on_the_fake() {
  fake::install();
  machine = {};
  tt::Environment environment = tt::environment(fake::device);
  environment.clock = [] { return machine.host_time; };
  return environment;
}

/// The host queues `device_seconds` of work in `host_seconds`.
void queue_step(tt::Run& run, double host_seconds, double device_seconds, const tt::Counts& counts = {}) {
  run.step_begin();
  machine.queue(device_seconds);
  machine.host_time += host_seconds;
  run.step_end(1.0, counts);
}

}  // namespace

TEST_CASE("a step takes the device's time, not the time to queue it") {
  tt::Run run{{.logging_steps = GENERATE(1, 7, 100)}, on_the_fake()};
  run.add_callback(tt::Mfu{{.peak_flops = 1e15}});
  run.begin();
  for (int step = 0; step < 21; ++step) queue_step(run, 0.01, 0.1, {.flops = 4e13});
  const tt::TrainOutput output = run.end();
  for (const auto& record : output.log_history) {
    if (record.step == 1) continue;
    for (const char* key : {"mfu", "train_step_mfu", "train_mfu"}) CHECK(figure(record.logs, key) == Approx(0.4));
  }
  CHECK(figure(output.metrics, "first_step_time") == Approx(0.1));
  CHECK(output.train_runtime == Approx(2.1));
}

TEST_CASE("host work behind device work costs nothing, and a starved device is a wait for data") {
  const auto [fetching, waiting] = GENERATE(table<double, double>({{0.05, 0.05}, {0.3, 0.3 + (9 * 0.22)}}));
  tt::Run run{{}, on_the_fake()};
  run.on_step_end([](tt::Context&) { machine.host_time += 0.01; });
  run.begin();
  for (int step = 0; step < 10; ++step) {
    machine.host_time += fetching;
    queue_step(run, 0.01, 0.1);
  }
  const tt::TrainOutput output = run.end();
  CHECK(output.time.step == Approx(1));
  CHECK(output.time.callbacks == Approx(0).margin(1e-9));
  CHECK(output.time.data == Approx(waiting));
  CHECK(output.train_runtime == Approx(machine.host_time));
}

TEST_CASE("a device whose events fail is timed by the host, with a warning") {
  tt::Run run{{}, on_the_fake()};
  machine.events_work = false;
  run.begin();
  for (int step = 0; step < 10; ++step) queue_step(run, 0.01, 0.1);
  const tt::TrainOutput output = run.end();
  CHECK(output.time.step == Approx(1));
  CHECK_THAT(output.warnings.at(0), ContainsSubstring("cannot time events"));
}

TEST_CASE("the Trainer does not wait for the device on a step that does not log") {
  const tt::Environment environment = on_the_fake();
  const auto train_on = [&](c10::Device device, std::vector<int>& waits) {
    torch::manual_seed(0);
    torch::nn::Linear model{4, 2};
    model->to(device);
    const auto step = [&](const Tensor& batch) {
      machine.queue(0.1);
      return tt::StepResult{model(batch).square().mean(), {.samples = batch.size(0)}};
    };
    tt::Trainer trainer{
        model,
        torch::optim::AdamW{model->parameters()},
        torch::randn({10, 4}).to(device).split_with_sizes({1, 4, 2, 3}),
        step,
        {.num_train_epochs = 5, .gradient_accumulation_steps = 2, .max_grad_norm = 0.1, .logging_steps = 5},
        {.clock = environment.clock}};
    trainer.add_callback(tt::Mfu{{.peak_flops = 1e15}});
    trainer.add_callback(tt::GpuMemory{});
    trainer.on_step_end([&](tt::Context& ctx) {
      ctx.logs["bias"] = model->bias.sum();
      ctx.logs.add_mean("weight", model->weight.sum());
    });
    trainer.on_step_begin([&](tt::Context&) { waits.push_back(std::exchange(machine.synchronizations, 0)); });
    return trainer.train();
  };
  std::vector<int> waits;
  const tt::TrainOutput output = train_on(fake::device, waits);
  // What each step waited for is noted as the next begins. The fifth logs.
  for (const std::size_t step : {1U, 2U, 3U, 4U, 6U, 7U, 8U, 9U}) CHECK(waits.at(step) == 0);
  CHECK(waits.at(5) > 0);
  CHECK(output.step_parts.at("forward") == Approx(2));
  CHECK(output.metrics.number("gpu_memory_parameters_gib") == 40.0 / (1 << 30));
  CHECK(output.warnings.empty());

  // Backward ran on the device's own thread, and was counted all the same.
  const tt::TrainOutput on_cpu = train_on(torch::kCPU, waits);
  CHECK(output.metrics.number("total_flops") == 50 * 2 * 16);
  for (const char* key : {"loss", "grad_norm", "bias", "weight"}) {
    CHECK(figure(records_of(output).at(1).logs, key) == Approx(figure(records_of(on_cpu).at(1).logs, key)));
  }
}

TEST_CASE("skipping a non-finite update costs one read a step") {
  const tt::Environment environment = on_the_fake();
  torch::nn::Linear model{4, 2};
  model->to(fake::device);
  tt::Trainer trainer{model,
                      torch::optim::AdamW{model->parameters()},
                      torch::randn({8, 4}).to(fake::device).split(1),
                      [&](const Tensor& batch) { return model(batch).sum(); },
                      {.gradient_accumulation_steps = 2, .max_grad_norm = 1, .on_nonfinite = tt::NonFinitePolicy::skip},
                      environment};
  trainer.on_step_begin([](tt::Context&) { machine.synchronizations = 0; });
  trainer.on_step_end([](tt::Context&) { CHECK(machine.synchronizations == 1); });
  CHECK(trainer.train().global_step == 4);
}

TEST_CASE("the fused AdamW clips, unscales and skips with no read, and ends as it does on the CPU") {
  const tt::Environment environment = on_the_fake();
  const bool fp16 = GENERATE(false, true);
  const auto train_on = [&](c10::Device device) {
    torch::nn::Module model;
    const Tensor weight = model.register_parameter("weight", torch::ones({3}, device));
    tt::AdamW optimizer{model.parameters(), torch::optim::AdamWOptions{0.1}};
    // The third has no finite loss; the fifth overflows only when it is scaled.
    const Tensor batches = torch::tensor({1.F, -2.F, NAN, 0.5F, 1e16F, 3.F}).to(device);
    tt::Trainer trainer{
        model,
        optimizer,
        batches.split(1),
        [&](const Tensor& batch) { return (weight * batch).sum(); },
        {.num_train_epochs = 1, .max_grad_norm = 1, .fp16 = fp16, .on_nonfinite = tt::NonFinitePolicy::skip},
        {.clock = environment.clock, .warn = [](const std::string&) {}}};
    trainer.on_step_begin([](tt::Context&) { machine.synchronizations = 0; });
    trainer.on_step_end([](tt::Context&) { CHECK(machine.synchronizations == 0); });
    const tt::TrainOutput output = trainer.train();
    CHECK(output.metrics.number("skipped_steps") == (fp16 ? 2 : 1));
    if (fp16) CHECK(output.metrics.number("loss_scale") == 32768);
    CHECK_THAT(output.warnings.at(0), ContainsSubstring("non-finite loss"));
    optimizer.read_step_counts();
    CHECK(dynamic_cast<torch::optim::AdamWParamState&>(*optimizer.state().begin()->second).step() == (fp16 ? 4 : 5));
    return weight.detach().cpu();
  };
  CHECK(train_on(fake::device).equal(train_on(torch::kCPU)));
}

TEST_CASE("prefetched batches reach the device without a wait") {
  on_the_fake();
  const std::vector<Tensor> source = torch::arange(6.0).split(2);
  std::vector<Tensor> arrived;
  for (const Tensor& batch : tt::Prefetch{source, {.device = fake::device}}) arrived.push_back(batch);
  CHECK(machine.synchronizations == 0);
  CHECK(arrived.at(2).device() == fake::device);
  CHECK(arrived.at(2).cpu().equal(source[2]));
}

TEST_CASE("a run that never logs neither waits nor grows, and reads each loss as it was") {
  tt::Run run{{.logging_strategy = tt::IntervalStrategy::no}, on_the_fake()};
  const Tensor reused = torch::zeros({}, fake::device);
  run.begin();
  machine.synchronizations = 0;
  constexpr int steps = 20'000;
  for (int step = 0; step < steps; ++step) {
    run.step_begin();
    machine.queue(0.1);
    machine.host_time += 0.1;
    run.logs().add_sum("sum", reused.add_(1));
    run.step_end(reused);
  }
  CHECK(machine.synchronizations == 0);
  CHECK(machine.live_events < 3000);
  CHECK(run.context().device.memory().value().allocated < 4 * steps / 2);
  const tt::TrainOutput output = run.end();
  CHECK(output.training_loss == (steps + 1) / 2.0);
  CHECK(output.metrics.number("sum") == steps * (steps + 1) / 2.0);
}

TEST_CASE("the allocator's peak outlives the tensor") {
  tt::Run run{{}, on_the_fake()};
  run.add_callback(tt::GpuMemory{});
  torch::empty({4'000'000}, fake::device);
  run.begin();
  run.step_begin();
  torch::empty({1'048'576}, fake::device);
  run.step_end();
  const tt::Logs logs = records_of(run.end()).at(0).logs;
  CHECK(logs.number("gpu_memory_peak_gib") == 4.0 / 1024);
  CHECK(logs.number("gpu_memory_allocated_gib") == 0);
}

TEST_CASE("a model's load is timed until the device has it") {
  tt::Run run{{}, on_the_fake()};
  tt::ModelLoadTimer load{{.clock = [] { return machine.host_time; }}};
  load.measure([] {
    torch::nn::Linear model{4, 2};
    model->to(fake::device);
    machine.queue(3);
    return model;
  });
  run.add_callback(load);
  run.begin();
  const tt::TrainOutput output = run.end();
  CHECK(output.model_load_time == 3);
  CHECK(output.metrics.number("model_load_bytes") == 40);
}

namespace {

/// An operator that takes the device 50 ms, and the host no time.
Tensor slow_on_the_device(const Tensor& x) {
  static const torch::Library library = [] {
    torch::Library made{torch::Library::DEF, "fake_test", std::nullopt, __FILE__, __LINE__};
    made.def("slow(Tensor x) -> Tensor", torch::dispatch(c10::DispatchKey::PrivateUse1, [](const Tensor& input) {
               machine.queue(0.05);
               return torch::empty_like(input);
             }));
    return made;
  }();
  return c10::Dispatcher::singleton().findSchemaOrThrow("fake_test::slow", "").typed<Tensor(const Tensor&)>().call(x);
}

}  // namespace

TEST_CASE("a profile has the device's times, which it reads without a wait, and names the model's own waits") {
  const bool waits = GENERATE(false, true);
  tt::Run run{{.logging_strategy = tt::IntervalStrategy::no}, on_the_fake()};
  torch::nn::Sequential model{torch::nn::Linear{4, 4}, torch::nn::Functional{[&](const Tensor& x) {
                                slow_on_the_device(x.detach());
                                static_cast<void>(torch::ones({1}).item());  // On the host, so no wait.
                                if (waits) static_cast<void>(x.detach().sum().cpu());
                                if (waits) machine.host_time += 0.01;
                                return x;
                              }},
                              torch::nn::Linear{4, 1}};
  model->to(fake::device);
  const Tensor batch = torch::ones({2, 4}, fake::device);
  run.add_callback(tt::Profile{model, {.budget = 1}});
  run.begin();
  machine.synchronizations = 0;
  for (int step = 0; step < 10; ++step) {
    run.step_begin();
    model->forward(batch).sum().backward();
    run.step_end(1.0, {.samples = 2});
  }
  CHECK(machine.synchronizations == (waits ? 10 : 0));
  const tt::TrainOutput output = run.end();
  const tt::StepProfile& profile = output.profile.value();
  const auto slow = std::ranges::find(profile.operators, "fake_test::slow", &tt::StepProfile::Operator::name);
  REQUIRE(slow != profile.operators.end());
  CHECK(slow->seconds == Approx(0.5));
  CHECK(slow->module == "1");
  CHECK(profile.modules.at(3).flops == 10 * 3 * (2 * 2 * 4));  // Its backward pass ran on the device's thread.
  const auto finding = std::ranges::find(output.findings, "device_waits", &tt::Finding::kind);
  if (waits) {
    REQUIRE(profile.device_waits.size() == 1);
    CHECK(profile.device_waits[0] == tt::StepProfile::Wait{"aten::_to_copy", "1", 1});
    REQUIRE(finding != output.findings.end());
    CHECK(finding->gain_seconds.value() == Approx(0.1));
  } else {
    CHECK(profile.device_waits.empty());
    CHECK(finding == output.findings.end());
  }
}

TEST_CASE("a profile has the peak of the device's tensors, and predicts it for another batch") {
  const auto train = [](std::int64_t samples) {
    tt::Run run{{}, on_the_fake()};
    torch::nn::Sequential model{torch::nn::Linear{64, 256}, torch::nn::Tanh{}, torch::nn::Linear{256, 64}};
    model->to(fake::device);
    const Tensor untouched = torch::empty({100'000}, fake::device);
    const Tensor batch = torch::ones({samples, 10, 64});
    run.add_callback(tt::Profile{model});
    run.begin();
    run.context().device.reset_peak_memory();
    run.step_begin();
    model->forward(batch.to(fake::device)).sum().backward();
    machine.queue(0.1);
    run.step_end(1.0, {.samples = samples});
    const auto truth = static_cast<double>(run.context().device.memory().value().peak) / 0x1p30;
    return std::pair{run.end(), truth};
  };
  const auto [output, truth] = train(12);
  CHECK(figure(output.metrics, "tensor_peak_gib") == Approx(truth).epsilon(0.01));
  CHECK(output.profile.value().tensor_peak_gib(96).value() == Approx(train(96).second).epsilon(0.05));
}

TEST_CASE("when the device runs out of memory, a profile tells what held it before the pass was unwound") {
  tt::Run run{{}, on_the_fake()};
  torch::Library library{torch::Library::DEF, "fake_memory", std::nullopt, __FILE__, __LINE__};
  library.def("greedy(Tensor x) -> Tensor", torch::dispatch(c10::DispatchKey::PrivateUse1, [](const Tensor&) -> Tensor {
                C10_THROW_ERROR(OutOfMemoryError, "Out of memory. Tried to allocate 1.00 MiB.");
              }));
  const auto greedy = c10::Dispatcher::singleton().findSchemaOrThrow("fake_memory::greedy", "");
  torch::nn::Sequential model{torch::nn::Linear{64, 256}, torch::nn::Tanh{}};
  model->to(fake::device);
  const Tensor batch = torch::ones({1024, 64}, fake::device);
  run.add_callback(tt::Profile{model});
  run.begin();
  run.step_begin();
  try {
    greedy.typed<Tensor(const Tensor&)>().call(model->forward(batch));
  } catch (const c10::OutOfMemoryError&) {
    run.fail(std::current_exception());
  }
  CHECK_THAT(run.output().warnings.at(0), ContainsSubstring("fake_memory::greedy after 1 asked for 1.00 MiB") &&
                                              ContainsSubstring("1.00 MiB aten::tanh in 1") &&
                                              ContainsSubstring("should fit in place of 1024"));
}

TEST_CASE("NanTrace waits once a step, or not at all where the device skips the update") {
  const auto policy = GENERATE(tt::NonFinitePolicy::proceed, tt::NonFinitePolicy::skip, tt::NonFinitePolicy::stop);
  const bool lags = GENERATE(false, true);
  tt::Environment environment = on_the_fake();
  environment.warn = [](const std::string&) {};
  torch::nn::Linear model{4, 2};
  model->to(fake::device);
  const auto step = [&](const Tensor& batch, tt::Context& ctx) {
    machine.host_time += 0.1;
    if (lags) machine.queue(0.05);
    return (model(batch).abs() * (ctx.state.global_step % 5 == 4 ? 0 : 1)).sqrt().mean();
  };
  tt::Trainer trainer{model,
                      tt::AdamW{model->parameters()},
                      torch::randn({12, 4}).to(fake::device).split(1),
                      step,
                      {.num_train_epochs = 1, .on_nonfinite = policy},
                      environment};
  trainer.add_callback(tt::NanTrace{});
  std::vector<int> waits;
  trainer.on_step_begin([&](tt::Context&) { waits.push_back(std::exchange(machine.synchronizations, 0)); });
  const tt::TrainOutput output = trainer.train();
  const bool skips = policy == tt::NonFinitePolicy::skip;
  for (const std::size_t healthy : {2U, 3U, 4U}) CHECK(waits.at(healthy) == (skips ? 0 : 1));
  CHECK(output.metrics.text("nonfinite_origin_operator") == "aten::sqrt");
  CHECK(figure(output.metrics, "nonfinite_origin_step") == (skips && lags ? 10 : 5));
}

TEST_CASE("in a loop of one's own, NanTrace does not wait for the device") {
  tt::Environment environment = on_the_fake();
  environment.warn = [](const std::string&) {};
  torch::nn::Linear model{4, 2};
  model->to(fake::device);
  const Tensor batch = torch::randn({3, 4}).to(fake::device);
  tt::Run run{{}, environment};
  run.add_callback(tt::NanTrace{model});
  run.begin();
  for (int step = 1; step <= 12; ++step) {
    if (step == 2) machine.synchronizations = 0;
    if (step == 5) CHECK(machine.synchronizations == 0);
    run.step_begin();
    machine.host_time += 0.1;
    machine.queue(0.05);
    model->zero_grad();
    const Tensor loss = (model(batch).abs() * (step < 5 ? 1 : 0)).sqrt().mean();
    loss.backward();
    run.step_end(loss);
  }
  CHECK(run.end().metrics.text("nonfinite_origin_operator") == "aten::sqrt");
}
