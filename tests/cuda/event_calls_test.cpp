// What timing a run, and measuring the peak, ask of the GPU.

#include <chrono>
#include <thread>

#include "cuda/on_null_cuda.hpp"
#include "support/thread_group.hpp"
#include "torchtally/torchtally.hpp"

namespace {

/// Two layers, with the usual callbacks. `fetch` runs before each batch.
torchtally::TrainOutput train_a_small_model(
    const torchtally::TrainingArguments& args, const torchtally::Environment& environment = {},
    const std::function<void()>& fetch = [] {}) {
  torch::nn::Sequential model{torch::nn::Linear{8, 8}, torch::nn::ReLU{}, torch::nn::Linear{8, 8}};
  model->to(torch::kCUDA);
  const std::vector<torch::Tensor> source(16, torch::ones({4, 8}, torch::kCUDA));
  const auto fetched = [&](const torch::Tensor& batch) {
    fetch();
    return batch;
  };
  torchtally::Prefetch batches{source, {.batches = 0}, fetched};
  const auto step = [&](const torch::Tensor& batch) {
    return torchtally::StepResult{model->forward(batch).mean(), {.samples = 4}};
  };
  torchtally::Trainer trainer{model, torchtally::AdamW{model->parameters()}, batches, step, args, environment};
  trainer.add_callback(torchtally::Mfu{});
  trainer.add_callback(torchtally::CpuMemory{});
  trainer.add_callback(torchtally::GpuMemory{});
  trainer.add_callback(torchtally::Profile{});
  trainer.add_callback(torchtally::ProgressBar{});
  return trainer.train();
}

double event_calls_over(std::int64_t steps) {
  return static_cast<double>(null_cuda::counts().events.total()) / static_cast<double>(steps);
}

}  // namespace

TEST_CASE("a small model's step makes at most 20 event calls, with the usual callbacks") {
  const auto [micro_batches, logging_steps] = GENERATE(table<int, int>({{1, 500}, {1, 10}, {8, 500}}));
  const std::int64_t steps = micro_batches == 1 ? 100 : 400;  // Profile times each kernel of a few steps.
  null_cuda::reset();
  const torchtally::TrainOutput output = train_a_small_model(
      {.max_steps = steps, .gradient_accumulation_steps = micro_batches, .logging_steps = logging_steps});
  CHECK(event_calls_over(steps) <= 20);
  CHECK(output.time.total() == Catch::Approx(output.train_runtime));
  for (const char* part : {"forward", "backward", "optimizer"}) CHECK(output.step_parts.contains(part));
  CHECK(output.profile.has_value());
}

TEST_CASE("each of several ranks makes at most 20 event calls a step") {
  null_cuda::reset();
  support::on_ranks(2, [](const auto& group) { return train_a_small_model({.max_steps = 200}, {.group = group}); });
  CHECK(event_calls_over(400) <= 20);
}

TEST_CASE("few events still tell a starved GPU from a busy one") {
  const bool is_starved = GENERATE(true, false);
  null_cuda::set({.kernel_seconds = is_starved ? 1e-6 : 5e-3});
  const auto fetch = [] { std::this_thread::sleep_for(std::chrono::milliseconds{20}); };
  const torchtally::TrainOutput output = train_a_small_model({.max_steps = 12}, {}, fetch);
  // The host has slept for as long in both runs.
  CHECK((output.time.data >= 0.2) == is_starved);
  if (!is_starved) CHECK(output.time.step >= 12 * 10 * 5e-3);
}

TEST_CASE("a GPU's measured peak leaves out the loading of kernels") {
  null_cuda::set({.name = "A GPU that no table has", .flops_per_second = 20e12, .kernel_load_seconds = 0.05});
  const auto device = torchtally::environment(torch::kCUDA).device;
  using enum torchtally::Precision;
  for (const torchtally::Precision precision : {bf16, fp16, tf32, fp32, fp64}) {
    const double peak = device->measure_peak_flops(precision).value();
    CHECK(peak > 10e12);
    CHECK(peak <= 20e12);
  }
}
