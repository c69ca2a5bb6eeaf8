// Waits, cuDNN's LSTM, CUDA graphs and running out of memory.

#include <cstdint>
#include <string>
#include <vector>

#include "check.hpp"
#include "gpt2.hpp"

#ifdef TORCHTALLY_HAS_CUDA_HEADERS
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#endif

namespace gpu_check {

#ifdef TORCHTALLY_HAS_CUDA_HEADERS

/// A wait throws, and so fails the part with the place in its log.
void check_quiet_steps(const Setting& setting) {
  const auto forbid_waits = [](bool forbidden) {
    using Mode = c10::cuda::SyncDebugMode;
    c10::cuda::warning_state().set_sync_debug_mode(forbidden ? Mode::L_ERROR : Mode::L_DISABLED);
  };
  const finetune::Gpt2Config config = setting.gpt2();
  const std::vector batches(6, torch::randint(config.vocab_size, {2, config.n_positions}));
  for (const std::string precision : {"fp32", "tf32", "bf16", "fp16"}) {
    finetune::Gpt2 model{config, setting.device};
    const tt::TrainingArguments args{.max_grad_norm = 1,
                                     .bf16 = precision == "bf16",
                                     .fp16 = precision == "fp16",
                                     .on_nonfinite = tt::NonFinitePolicy::skip,
                                     .tf32 = precision == "tf32"};
    const auto step = [&](const torch::Tensor& ids) { return model.loss(ids, ids); };
    tt::Trainer trainer{model, tt::AdamW{model.parameters(), 1e-4}, batches, step, args};
    trainer.add_callback(tt::Mfu{});
    trainer.add_callback(tt::GpuMemory{});
    trainer.on_step_end(
        [&](tt::Context& ctx) { forbid_waits(ctx.state.global_step >= 2 && ctx.state.global_step < 5); });
    expect_true(precision + ": GPT-2's steps make no wait", trainer.train().global_step == 6);
  }
}

void check_graph(const Setting& setting) {
  const c10::cuda::CUDAStreamGuard on_a_side_stream{c10::cuda::getStreamFromPool()};
  const torch::Tensor counter = torch::zeros({}, setting.device);
  at::cuda::CUDAGraph graph;
  tt::Run run{{.logging_steps = 2}, tt::environment(setting.device)};
  run.begin();
  constexpr int steps = 10;
  for (int step = 0; step < steps; ++step) {
    run.step_begin();
    if (step == 0) {
      graph.capture_begin();
      {
        const tt::TimeScope scope = run.time(tt::StepPart::forward);
        counter.add_(1);
      }
      graph.capture_end();
    }
    graph.replay();
    run.step_end(counter);
  }
  const tt::TrainOutput output = run.end();
  expect_count("warnings, with a time scope in the capture", static_cast<double>(output.warnings.size()), 0);
  expect_value("the mean of a loss that each replay raises by 1", output.training_loss, (steps + 1) / 2.0, 1e-6);
}

#else

void check_quiet_steps(const Setting& /*setting*/) { note_skipped("this build has no CUDA headers"); }
void check_graph(const Setting& /*setting*/) { note_skipped("this build has no CUDA headers"); }

#endif

void check_lstm(const Setting& setting) {
  constexpr std::int64_t length = 20;
  constexpr std::int64_t rows = 8;
  constexpr std::int64_t width = 32;
  constexpr std::int64_t steps = 3;
  const auto train = [&](torch::Device device) {
    torch::manual_seed(0);
    torch::nn::LSTM model{width, width};
    const std::vector batches(steps, torch::randn({length, rows, width}).to(device).requires_grad_());
    model->to(device);
    const auto step = [&](const torch::Tensor& batch) { return std::get<0>(model(batch)).square().mean(); };
    tt::Trainer trainer{model, torch::optim::SGD{model->parameters(), 1}, batches, step, {.tf32 = false}};
    trainer.add_callback(tt::Mfu{{.peak_flops = 1e15}});
    const tt::TrainOutput output = trainer.train();
    return std::pair{joined(model->parameters()), output.metrics.number("total_flops")};
  };
  const auto [weights, flops] = train(setting.device);
  constexpr std::int64_t in_products = 4 * width * (width + width);
  constexpr std::int64_t first_state = 4 * width * width;  // It needs no gradient.
  expect_count("counted FLOPs", flops, ((6 * in_products * length) - (2 * first_state)) * rows * steps);
  expect_close("weights against the CPU's", weights, train(torch::kCPU).first, 1e-5);
}

void check_out_of_memory(const Setting& setting) {
  auto model = seeded_mlp(setting.device);
  const std::vector batches(3, torch::ones({8, 32}, setting.device));
  int calls = 0;
  const auto step = [&](const torch::Tensor& batch) {
    ++calls;
    if (calls == 2) torch::empty({std::int64_t{1} << 48}, setting.device);
    return model->forward(batch).mean();
  };
  tt::Trainer trainer{model, tt::AdamW{model->parameters(), 1e-3}, batches, step};
  trainer.add_callback(tt::GpuMemory{});
  trainer.add_callback(tt::Profile{});
  bool is_explained = false;
  try {
    trainer.train();
  } catch (const tt::OutOfMemoryError& error) {
    fmt::print(stderr, "{}\n", error.what());
    is_explained = true;
  }
  expect_true("the Trainer throws an OutOfMemoryError", is_explained);
  expect_count("steps of the next run", static_cast<double>(trainer.train().global_step), 3);
}

}  // namespace gpu_check
