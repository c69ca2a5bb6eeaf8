#include <torchtally/torchtally.hpp>
namespace tt = torchtally;

int main() {
  torch::nn::Sequential model{torch::nn::Linear{256, 1024}, torch::nn::GELU{}, torch::nn::Linear{1024, 256}};
  torch::optim::AdamW optimizer{model->parameters()};
  std::vector<torch::Tensor> batches = torch::randn({25'600, 256}).split(512);

  auto step = [&](const torch::Tensor& x) {
    return tt::StepResult{torch::mse_loss(model->forward(x), x.sin()), {.samples = x.size(0)}};
  };
  tt::Trainer trainer{model, optimizer, batches, step, {.num_train_epochs = 3, .logging_steps = 50}};
  trainer.add_callback(tt::Mfu{});
  trainer.add_callback(tt::CpuMemory{});
  trainer.add_callback(tt::Profile{});

  tt::TrainOutput out = trainer.train();
  fmt::print("{}\n", out);
}
