// Tries batch sizes and precisions in one process, and predicts how long each would take for the whole job.
//
//     sweep runs && torchtally table runs/* --sort steady_samples_per_second

#include <sys/resource.h>

#include <torchtally/torchtally.hpp>
namespace tt = torchtally;

namespace {

constexpr std::int64_t samples_of_the_job = 100'000'000;
constexpr std::int64_t trial_steps = 40;

/// Without a limit, Linux lends memory that it does not have, and then kills the process that uses it. With one, an
/// allocation fails, which a program can survive.
void limit_host_memory(rlim_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_DATA, &limit);
  limit.rlim_cur = std::min(limit.rlim_cur, bytes);
  setrlimit(RLIMIT_DATA, &limit);
}

/// Everything is made afresh, and freed on return, so that no trial inherits another's memory.
tt::TrainOutput trial(const std::filesystem::path& folder, torch::Device device, std::int64_t batch_size, bool bf16) {
  torch::manual_seed(0);
  torch::nn::Sequential model{torch::nn::Linear{256, 1024}, torch::nn::GELU{}, torch::nn::Linear{1024, 256}};
  model->to(device);
  tt::AdamW optimizer{model->parameters()};
  const std::vector<std::int64_t> batches(trial_steps, batch_size);
  auto step = [&](std::int64_t rows) {
    const auto x = torch::rand({rows, 256}, device);
    return tt::StepResult{torch::mse_loss(model->forward(x), x.sin()), {.samples = rows}};
  };
  tt::Trainer trainer{
      model, optimizer, batches, step, {.output_dir = folder, .overwrite_output_dir = true, .bf16 = bf16}};
  trainer.add_callback(tt::Mfu{});
  trainer.add_callback(tt::CpuMemory{});
  trainer.add_callback(tt::GpuMemory{});
  return trainer.train();
}

void report(const tt::TrainOutput& out, std::int64_t batch_size) {
  const auto job = out.predict_runtime({.max_steps = samples_of_the_job / batch_size});
  if (!job) {
    fmt::print("did not settle\n");
    return;
  }
  fmt::print("{:8.0f} samples/s, and the job would take {:.0f} minutes ({:.0f} to {:.0f})\n",
             out.metrics.number("steady_samples_per_second").value_or(0), job->seconds / 60, job->low / 60,
             job->high / 60);
}

}  // namespace

int main(int argc, char** argv) {
  const std::filesystem::path folder = argc > 1 ? argv[1] : "sweep";
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  if (device.is_cpu()) limit_host_memory(rlim_t{4} << 30U);

  for (const bool bf16 : {false, true}) {
    for (const std::int64_t batch_size : {16, 64, 256, 1 << 26}) {  // The last is too large for any device.
      const std::string name = fmt::format("{}-{}", bf16 ? "bf16" : "fp32", batch_size);
      fmt::print("{:<15}", name);
      try {
        report(trial(folder / name, device, batch_size, bf16), batch_size);
      } catch (const tt::OutOfMemoryError& error) {
        fmt::print("out of memory at step {}\n", error.step);
      }
    }
  }
}
