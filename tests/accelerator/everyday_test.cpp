#include "accelerator/fake_accelerator.hpp"
#include "support/files.hpp"
#include "support/torch_test.hpp"
#include "torchtally/torch/ema.hpp"
#include "torchtally/torch/trainer.hpp"

TEST_CASE("Ema averages on the device with no wait, also after a resume, and predictions come to the host") {
  namespace tt = torchtally;
  fake::install();
  const support::TempDir folder;
  std::vector<int> waits;
  const auto predict_after = [&](std::int64_t steps, c10::Device device) {
    torch::manual_seed(0);
    torch::nn::Linear model{4, 2};
    model->to(device);
    const std::vector<torch::Tensor> batches = torch::randn({6, 4}).to(device).split(2);
    tt::Trainer trainer{model,
                        torch::optim::SGD{model->parameters(), 0.1},
                        batches,
                        [&](const torch::Tensor& batch) { return model(batch).square().mean(); },
                        {.output_dir = folder / (device.is_cpu() ? "host" : "device"),
                         .max_steps = steps,
                         .save_steps = 100,
                         .resume_from_checkpoint = true}};
    const tt::Ema& ema = trainer.add_callback(tt::Ema{{.decay = 0.5, .evaluate = true}});
    trainer.on_optimizer_step([](tt::Context&) { fake::machine.synchronizations = 0; });
    trainer.on_step_end([&](tt::Context&) { waits.push_back(fake::machine.synchronizations); });
    trainer.train();
    CHECK(ema.save_tensors().at("bias").device() == device);
    return trainer.predict(batches, [&](const torch::Tensor& batch) { return model(batch); });
  };
  predict_after(2, fake::device);
  const torch::Tensor resumed = predict_after(5, fake::device);
  CHECK(waits == std::vector{0, 0, 0, 0, 0});
  CHECK(resumed.is_cpu());
  CHECK(torch::allclose(resumed, predict_after(5, torch::kCPU)));
}
