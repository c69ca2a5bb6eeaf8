// Checks on a real GPU what the tests check on a fake one.

#include <array>
#include <cmath>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <torchtally/torchtally.hpp>

#include "gpt2.hpp"

#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/ranks/launch.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/groups/detail/engines.hpp"
#include "torchtally/torch/detail/ranks/gradient_reducer.hpp"

namespace tt = torchtally;
using tt::detail::steady_seconds;

namespace {

int failures = 0;

void expect(std::string_view what, std::optional<double> got, double expected, double margin) {
  const bool passed = got && std::abs(*got - expected) <= margin;
  failures += passed ? 0 : 1;
  fmt::print("{}  {}: {}, expected {:.6g} within {:.3g}\n", passed ? "ok    " : "FAILED", what,
             got ? fmt::format("{:.6g}", *got) : "absent", expected, margin);
}

void check_events(torch::Device device) {
  const tt::Environment environment = tt::environment(device);
  const auto matrix = torch::randn({4096, 4096}, device);
  const auto work = [&] { return matrix.mm(matrix).mm(matrix).mean(); };
  constexpr int steps = 50;
  const auto synchronized_seconds = [&] {
    environment.device->synchronize();
    const double start = steady_seconds();
    for (int step = 0; step < steps; ++step) work();
    environment.device->synchronize();
    return steady_seconds() - start;
  };
  synchronized_seconds();  // Warms the clocks up.
  const double expected = synchronized_seconds();

  tt::Run run{{}, environment};
  run.begin();
  const double start = steady_seconds();
  for (int step = 0; step < steps; ++step) {
    run.step_begin();
    run.step_end(work());
  }
  const double queued = steady_seconds() - start;
  const tt::TrainOutput output = run.end();
  expect("step time by events, s", output.time.step, expected, 0.1 * expected);
  expect("the host's time to queue them, s", queued, 0, 0.5 * expected);
  expect("the loss, read late", output.training_loss, work().item<double>(), 1e-3);
}

void check_allocator(torch::Device device) {
  tt::Run run{{}, tt::environment(device)};
  run.add_callback(tt::GpuMemory{});
  const double before = tt::detail::to_gib(run.context().device.memory().value().allocated);
  run.begin();
  const auto kept = torch::empty({1 << 26}, device);
  torch::empty({1 << 28}, device);
  const tt::Logs logs = run.end().metrics;
  expect("allocated, GiB", logs.number("gpu_memory_allocated_gib"), before + 0.25, 0.002);
  expect("peak, GiB", logs.number("gpu_memory_peak_gib"), before + 1.25, 0.002);
}

double ask_nvidia_smi(const std::string& uuid, std::string_view field) {
  const std::string command =
      fmt::format("nvidia-smi --id={} --query-gpu={} --format=csv,noheader,nounits", uuid, field);
  // NOLINTNEXTLINE(bugprone-command-processor): it is the peer.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> answer{popen(command.c_str(), "r"), pclose};
  std::array<char, 64> line{};
  if (!answer || std::fgets(line.data(), line.size(), answer.get()) == nullptr) return std::nan("");
  char* end = nullptr;
  const double value = std::strtod(line.data(), &end);
  return end != line.data() ? value : std::nan("");
}

void check_nvml(torch::Device device) {
  const std::string uuid = tt::environment(device).device->uuid().value();
  tt::Run run{{}, tt::environment(device)};
  run.add_callback(tt::SystemSampler{{.period = 0.1}});
  run.begin();
  std::this_thread::sleep_for(std::chrono::seconds{3});  // Power settles.
  const double memory = ask_nvidia_smi(uuid, "memory.used") / 1024;
  const double power = ask_nvidia_smi(uuid, "power.draw");
  const double temperature = ask_nvidia_smi(uuid, "temperature.gpu");
  tt::Logs last;
  for (const tt::Record& record : run.end().log_history) {
    if (record.kind == tt::RecordKind::system) last = record.logs;
  }
  const auto sampled = [&](std::string_view suffix) -> std::optional<double> {
    for (const auto& [key, value] : last) {
      if (key.starts_with("gpu_") && key.ends_with(suffix)) return value.number();
    }
    return std::nullopt;
  };
  expect("NVML memory, GiB", sampled("_memory_gib"), memory, 0.05 * memory);
  expect("NVML power, W", sampled("_power_watts"), power, 0.25 * power);
  expect("NVML temperature, C", sampled("_temperature_celsius"), temperature, 3);
}

void check_flops(torch::Device device) {
  const finetune::Gpt2Config config =
      device.is_cpu()
          ? finetune::Gpt2Config{.vocab_size = 64, .n_positions = 16, .n_embd = 32, .n_layer = 2, .n_head = 2}
          : finetune::Gpt2Config{};
  finetune::Gpt2 model{config, torch::dtype(torch::kBFloat16).device(device)};
  const auto tokens =
      torch::randint(config.vocab_size, {8, config.n_positions}, torch::dtype(torch::kLong).device(device));
  constexpr int steps = 20;
  tt::Trainer trainer{
      model,
      torch::optim::AdamW{model.parameters(), 1e-4},
      std::vector(steps, tokens),
      [&](const torch::Tensor& ids) { return tt::StepResult{model.loss(ids, ids), {.tokens = ids.numel()}}; },
      {.max_grad_norm = 1}};
  trainer.add_callback(tt::Mfu{});
  trainer.add_callback(tt::GpuMemory{});
  const tt::TrainOutput output = trainer.train();

  const std::int64_t in_products =
      (12 * config.n_layer * config.n_embd * config.n_embd) + (config.vocab_size * config.n_embd);
  const std::int64_t attention = 12 * config.n_layer * config.n_embd * config.n_positions;
  const auto formula = static_cast<double>(((6 * in_products) + attention) * steps * tokens.numel());
  expect("a bf16 GPT-2's counted FLOPs", output.metrics.number("total_flops"), formula, 0);
  expect("warnings", static_cast<double>(output.warnings.size()), 0, 0);
  fmt::print("\n{}\n\n", output);
}

/// One rank is all that one GPU allows, but it goes through the store, the communicator and the streams.
void check_nccl(torch::Device device) {
  expect("the NCCL engine is linked", tt::detail::engines.nccl != nullptr ? 1 : 0, 1, 0);
  if (tt::detail::engines.nccl == nullptr) return;
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  const std::shared_ptr<tt::Group> group = tt::detail::engines.nccl({}, 60, device.index(), nullptr);
  expect("a message through NCCL", tt::detail::Gatherer{*group}(7).at(0).get<double>(), 7, 0);
  const auto weight = torch::ones({1 << 20}, torch::device(device).requires_grad(true));
  const torch::optim::SGD optimizer{std::vector{weight}, 0.1};
  tt::detail::GradientReducer reducer{*group, optimizer, {weight}};
  reducer.arm(3, {});
  (weight * 2).sum().backward();
  expect("a weight summed by NCCL", reducer.finish(3), 3, 0);
  expect("a gradient reduced by NCCL", weight.grad().mean().item<double>(), 2, 1e-6);
}

/// As one of several processes, each with a GPU.
void check_ranks() {
  const tt::Job job = tt::join_job({.timeout = 120});
  torch::nn::Module model;
  const auto weight = model.register_parameter("weight", torch::ones({1 << 20}, job.device));
  const auto step = [&](int rank) { return weight.sum() * (2 * rank + 1); };
  tt::Trainer{
      model, torch::optim::SGD{model.parameters(), 0.1}, std::vector{job.group->rank()}, step, {}, job.environment()}
      .train();
  expect("a weight after an update on all GPUs", weight.mean().item<double>(), 1 - 0.1 * job.group->size(), 1e-5);
}

}  // namespace

int main(int argc, char** argv) {
  if (tt::detail::Launch::from_environment().size > 1) {
    check_ranks();
  } else if (torch::cuda::is_available()) {
    for (const auto check : {check_events, check_allocator, check_nvml, check_flops, check_nccl})
      check({torch::kCUDA, 0});
  } else if (argc > 1 && std::string_view{argv[1]} == "--allow-cpu") {
    check_flops(torch::kCPU);
    fmt::print("skipped: events, allocator, NVML and NCCL, as there is no GPU\n");
  } else {
    fmt::print(stderr, "gpu-check: this LibTorch sees no CUDA device; --allow-cpu runs the checks that need none\n");
    return 2;
  }
  fmt::print("{} failed\n", failures);
  return failures == 0 ? 0 : 1;
}
