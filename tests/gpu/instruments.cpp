// What torchtally reads from a GPU, against other ways to learn the same.

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <thread>

#include "check.hpp"
#include "gpt2.hpp"

#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/groups/detail/backends.hpp"
#include "torchtally/torch/detail/ranks/gradient_reducer.hpp"

namespace gpu_check {
namespace {

std::optional<double> ask_nvidia_smi(const std::string& uuid, std::string_view field) {
  const std::string command =
      fmt::format("nvidia-smi --id={} --query-gpu={} --format=csv,noheader,nounits", uuid, field);
  // NOLINTNEXTLINE(bugprone-command-processor): it is the peer.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> answer{popen(command.c_str(), "r"), pclose};
  std::array<char, 64> line{};
  if (!answer || std::fgets(line.data(), line.size(), answer.get()) == nullptr) return std::nullopt;
  char* end = nullptr;
  const double value = std::strtod(line.data(), &end);
  return end != line.data() ? std::optional{value} : std::nullopt;
}

}  // namespace

void check_events(const Setting& setting) {
  const torch::Device device = setting.device;
  const tt::Environment environment = tt::environment(device);
  const auto size = setting.sized<std::int64_t>(4096, 64);
  const auto matrix = torch::randn({size, size}, device);
  const auto work = [&] { return matrix.mm(matrix).mm(matrix).mean(); };
  constexpr int steps = 50;
  const auto synchronized_seconds = [&] {
    environment.device->synchronize();
    const double start = tt::detail::steady_seconds();
    for (int step = 0; step < steps; ++step) work();
    environment.device->synchronize();
    return tt::detail::steady_seconds() - start;
  };
  synchronized_seconds();  // Warms the clocks up.
  const double expected = synchronized_seconds();

  tt::Run run{{}, environment};
  run.begin();
  const double start = tt::detail::steady_seconds();
  for (int step = 0; step < steps; ++step) {
    run.step_begin();
    run.step_end(work());
  }
  const double queued = tt::detail::steady_seconds() - start;
  const tt::TrainOutput output = run.end();
  expect_value("step time by events, s", output.time.step, expected, 0.1 * expected);
  expect_value("the host's time to queue them, s", queued, 0, 0.5 * expected);
  expect_value("the loss, read late", output.training_loss, work().item<double>(), 1e-3);
}

void check_allocator(const Setting& setting) {
  const torch::Device device = setting.device;
  tt::Run run{{}, tt::environment(device)};
  run.add_callback(tt::GpuMemory{});
  const double before = tt::detail::to_gib(run.context().device.memory().value().allocated);
  run.begin();
  const auto kept = torch::empty({1 << 26}, device);
  torch::empty({1 << 28}, device);
  const tt::Logs logs = run.end().metrics;
  expect_count("allocated, GiB", logs.number("gpu_memory_allocated_gib"), before + 0.25);
  expect_count("peak, GiB", logs.number("gpu_memory_peak_gib"), before + 1.25);
}

void check_nvml(const Setting& setting) {
  const torch::Device device = setting.device;
  const std::string uuid = tt::environment(device).device->uuid().value();
  tt::Run run{{}, tt::environment(device)};
  run.add_callback(tt::SystemSampler{{.period = 0.1}});
  run.begin();
  std::this_thread::sleep_for(std::chrono::milliseconds{setting.sized(3000, 100)});  // Power settles.
  std::optional<double> memory = ask_nvidia_smi(uuid, "memory.used");
  if (memory) *memory /= 1024;
  const std::optional<double> power = ask_nvidia_smi(uuid, "power.draw");
  const std::optional<double> temperature = ask_nvidia_smi(uuid, "temperature.gpu");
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
  expect_value("NVML memory, GiB", sampled("_memory_gib"), memory, 0.05 * memory.value_or(0));
  expect_value("NVML power, W", sampled("_power_watts"), power, 0.25 * power.value_or(0));
  expect_value("NVML temperature, C", sampled("_temperature_celsius"), temperature, 3);
}

void check_flops(const Setting& setting) {
  const torch::Device device = setting.device;
  const finetune::Gpt2Config config = setting.gpt2();
  finetune::Gpt2 model{config, torch::dtype(torch::kBFloat16).device(device)};
  const auto tokens =
      torch::randint(config.vocab_size, {8, config.n_positions}, torch::dtype(torch::kLong).device(device));
  const int steps = setting.sized(20, 2);
  tt::Trainer trainer{
      model,
      torch::optim::AdamW{model.parameters(), 1e-4},
      std::vector(static_cast<std::size_t>(steps), tokens),
      [&](const torch::Tensor& ids) { return tt::StepResult{model.loss(ids, ids), {.tokens = ids.numel()}}; },
      {.max_grad_norm = 1}};
  trainer.add_callback(tt::Mfu{});
  trainer.add_callback(tt::GpuMemory{});
  const tt::TrainOutput output = trainer.train();

  const std::int64_t in_products =
      (12 * config.n_layer * config.n_embd * config.n_embd) + (config.vocab_size * config.n_embd);
  const std::int64_t attention = 12 * config.n_layer * config.n_embd * config.n_positions;
  const auto formula = static_cast<double>(((6 * in_products) + attention) * steps * tokens.numel());
  expect_count("a bf16 GPT-2's counted FLOPs", output.metrics.number("total_flops"), formula);
  expect_count("warnings", static_cast<double>(output.warnings.size()), 0);
}

/// One rank is all that one GPU allows, but it goes through the store, the communicator and the streams.
void check_nccl(const Setting& setting) {
  const torch::Device device = setting.device;
  expect_true("the NCCL backend is linked", tt::detail::backends.nccl != nullptr);
  if (tt::detail::backends.nccl == nullptr) return;
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  const std::shared_ptr<tt::Group> group = tt::detail::backends.nccl({}, 60, device.index(), nullptr);
  expect_value("a message through NCCL", tt::detail::Gatherer{*group}(7).at(0).get<double>(), 7, 0);
  const auto weight = torch::ones({1 << 20}, torch::device(device).requires_grad(true));
  const torch::optim::SGD optimizer{std::vector{weight}, 0.1};
  tt::detail::GradientReducer reducer{*group, optimizer, {weight}};
  reducer.arm(3, {});
  (weight * 2).sum().backward();
  expect_value("a weight summed by NCCL", reducer.finish(3), 3, 0);
  expect_value("a gradient reduced by NCCL", weight.grad().mean().item<double>(), 2, 1e-6);
}

/// As one of several processes, each with a GPU.
void check_ranks(const Setting& /*setting*/) {
  const tt::Job job = tt::join_job({.timeout = 120});
  torch::nn::Module model;
  const auto weight = model.register_parameter("weight", torch::ones({1 << 20}, job.device));
  const auto step = [&](int rank) { return weight.sum() * (2 * rank + 1); };
  tt::Trainer{
      model, torch::optim::SGD{model.parameters(), 0.1}, std::vector{job.group->rank()}, step, {}, job.environment()}
      .train();
  expect_value("a weight after an update on all GPUs", weight.mean().item<double>(), 1 - 0.1 * job.group->size(), 1e-5);
}

}  // namespace gpu_check
