// A context takes hundreds of MiB, so training on one GPU must open none on another.

#include "cuda/on_null_cuda.hpp"
#include "torchtally/torchtally.hpp"

TEST_CASE("a Trainer on the second GPU leaves the first alone") {
  null_cuda::set({.gpus = 2, .name = "A GPU whose peak is measured"});
  const torch::Device gpu{torch::kCUDA, 1};
  const support::TempDir folder;
  torchtally::TrainingArguments args{.output_dir = folder / "run", .max_steps = 70};
  args.eval_steps = 30;
  args.save_steps = 30;
  args.fp16 = true;
  args.resume_from_checkpoint = true;
  for (const std::int64_t steps : {70, 75}) {
    args.max_steps = steps;
    torch::nn::Sequential model{torch::nn::Linear{8, 8}, torch::nn::Dropout{}, torch::nn::Linear{8, 8}};
    model->to(gpu);
    const std::vector<torch::Tensor> source(16, torch::ones({4, 8}));
    const auto step = [&](const torch::Tensor& batch) {
      return torchtally::StepResult{model->forward(batch).mean(), {.samples = 4}};
    };
    torchtally::Trainer trainer{model, torchtally::AdamW{model->parameters()},
                                torchtally::Prefetch{source, {.device = gpu}}, step, args};
    trainer.set_evaluation(torchtally::Prefetch{source, {.device = gpu}}, step);
    trainer.add_callback(torchtally::Mfu{});
    trainer.add_callback(torchtally::GpuMemory{});
    trainer.add_callback(torchtally::Profile{});
    trainer.add_callback(torchtally::NanTrace{});
    trainer.add_callback(torchtally::LayerStats{});
    trainer.add_callback(torchtally::Ema{});
    trainer.add_callback(torchtally::SystemSampler{});
    CHECK(trainer.train().global_step == steps);
  }
  CHECK(null_cuda::counts().contexts == std::set{1});
  CHECK(torch::empty({1}, torch::kCUDA).get_device() == 0);  // The user's current device is as it was.
}

TEST_CASE("your own loop on the second GPU leaves the first alone") {
  null_cuda::set({.gpus = 2});
  const torch::Device gpu{torch::kCUDA, 1};
  {
    torchtally::ModelLoadTimer load;
    torch::Tensor weights;
    load.measure([&] { weights = torch::ones({8}, gpu); });
    torchtally::Run run{{.max_steps = 3}, torchtally::environment(gpu)};
    run.begin();
    while (!run.should_stop()) {
      run.step_begin();
      run.step_end(weights.sum(), {.samples = 1});
    }
    run.end();
  }
  CHECK(null_cuda::counts().contexts == std::set{1});
}

TEST_CASE("a job that runs alone makes its GPU the current one") {
  null_cuda::set({.gpus = 2});
  torchtally::join_job({.device = torch::Device{torch::kCUDA, 1}});
  CHECK(torch::empty({1}, torch::kCUDA).get_device() == 1);
  CHECK(null_cuda::counts().contexts == std::set{1});
}

TEST_CASE("finetune on the second GPU leaves the first alone") {
  const support::TempDir folder;
  const auto finetune = support::run_on_null_cuda(
      {support::build_dir() / "bin/finetune", "--config", support::source_dir() / "examples/finetune/demo/config.json",
       "--output-dir", folder / "run", "--set", "max_steps=2", "--set", "device=cuda:1"},
      {.gpus = 2});
  INFO(finetune.output);
  CHECK(finetune.status == 0);
  CHECK(finetune.counts.contexts == std::set{1});
}
