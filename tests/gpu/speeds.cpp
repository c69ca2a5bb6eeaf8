// Speeds that need no finetune.

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "check.hpp"

#include "torchtally/detail/support/clock.hpp"

namespace gpu_check {
namespace {

template <class Work>
double seconds_for(torch::Device device, const Work& work) {
  const auto waiter = tt::environment(device).device;
  waiter->synchronize();
  const double start = tt::detail::steady_seconds();
  work();
  waiter->synchronize();
  return tt::detail::steady_seconds() - start;
}

}  // namespace

/// GPT-2's attention alone, forward and backward, as each kernel meets lengths that it has not seen.
void time_attention(const Setting& setting) {
  const auto attend = [&](std::int64_t length) {
    const auto type = torch::dtype(torch::kBFloat16).device(setting.device).requires_grad(true);
    const torch::Tensor x = torch::randn({setting.sized(8, 1), 12, length, 64}, type);
    torch::scaled_dot_product_attention(x, x, x, {}, 0.1, /*is_causal=*/true).sum().backward();
  };
  const int lengths = setting.sized(8, 2);
  const auto attend_to_each = [&] {
    for (int i = 1; i <= lengths; ++i) attend(setting.sized(512, 16) + (37 * i));
  };
  for (const bool uses_cudnn : {false, true}) {
    at::globalContext().setSDPUseCuDNN(uses_cudnn);
    attend(setting.sized(512, 16));  // Loads the libraries.
    for (const char* age : {"new", "known"}) {
      note_figure(fmt::format("cuDNN attention {}: ms for a {} length", uses_cudnn ? "on" : "off", age),
                  1000 * seconds_for(setting.device, attend_to_each) / lengths);
    }
  }
}

void check_peak(const Setting& setting) {
  const auto device = tt::environment(setting.device).device;
  std::optional<double> peak = device->measure_peak_flops(tt::Precision::bf16);
  if (peak) *peak /= 1e12;
  constexpr double on_hopper = 790;  // What large products of random numbers reach on these two.
  if (device->name() == "NVIDIA H100 80GB HBM3" || device->name() == "NVIDIA H200") {
    expect_value("the measured bf16 peak, TFLOP/s", peak, on_hopper, 0.15 * on_hopper);
  } else {
    note_figure("the measured bf16 peak, TFLOP/s", peak);
  }
}

void time_mlp(const Setting& setting) {
  const std::vector batches(setting.sized(2000U, 5U), torch::randn({8, 32}).to(setting.device));
  const auto loss_of = [](torch::nn::Sequential& model, const torch::Tensor& batch) {
    return model->forward(batch).square().mean();
  };
  const auto by_hand = [&](torch::nn::Sequential& model) {
    torch::optim::AdamW optimizer{model->parameters(), 1e-5};
    for (const torch::Tensor& batch : batches) {
      optimizer.zero_grad();
      loss_of(model, batch).backward();
      optimizer.step();
    }
  };
  const auto by_trainer = [&](torch::nn::Sequential& model, torch::optim::Optimizer&& optimizer) {
    tt::Trainer{model, optimizer, batches, [&](const torch::Tensor& batch) { return loss_of(model, batch); }}.train();
  };
  const auto timed = [&](const std::string& title, const auto& train) {
    auto model = seeded_mlp(setting.device);
    train(model);  // Loads the kernels.
    const double seconds = seconds_for(setting.device, [&] { train(model); });
    note_figure(title + ", steps/s", static_cast<double>(batches.size()) / seconds);
    return joined(model->parameters());
  };
  const torch::Tensor plain = timed("a plain loop", by_hand);
  const torch::Tensor stock = timed("the Trainer with the same AdamW", [&](torch::nn::Sequential& model) {
    by_trainer(model, torch::optim::AdamW{model->parameters(), 1e-5});
  });
  timed("the Trainer with tt::AdamW",
        [&](torch::nn::Sequential& model) { by_trainer(model, tt::AdamW{model->parameters(), 1e-5}); });
  expect_close("the Trainer's weights against the plain loop's", stock, plain, 1e-6);
}

/// Such products hold a healthy GPU at its power limit.
void check_sustained(const Setting& setting) {
  const auto size = setting.sized<std::int64_t>(8192, 64);
  const torch::Tensor matrix = torch::randn({size, size}, torch::dtype(torch::kBFloat16).device(setting.device));
  tt::Run run{{.logging_steps = 20}, tt::environment(setting.device)};
  run.add_callback(tt::Mfu{});
  run.add_callback(tt::SystemSampler{{.period = 0.2}});
  run.begin();
  const double end = tt::detail::steady_seconds() + setting.sized(20.0, 0.1);
  while (tt::detail::steady_seconds() < end) {
    run.step_begin();
    for (int product = 0; product < 10; ++product) matrix.mm(matrix);
    run.step_end();
  }
  const tt::TrainOutput output = run.end();
  for (const char* key : {"flops_per_second", "mfu", "gpu_0_power_watts_mean", "gpu_0_clock_mhz_mean",
                          "gpu_0_clock_mhz_peak", "gpu_0_temperature_celsius_peak"}) {
    note_figure(key, output.metrics.number(key));
  }
  std::optional<double> joules = output.metrics.number("gpu_0_power_watts_mean");
  if (joules) *joules *= output.train_runtime;
  expect_value("energy against power times time, J", output.metrics.number("energy_joules"), joules,
               0.1 * joules.value_or(0));
  expect_value("findings of throttling",
               static_cast<double>(std::ranges::count(output.findings, "gpu_throttling", &tt::Finding::kind)), 0, 0);
}

}  // namespace gpu_check
