// Trains a model that was written in Python. Run exported.py first, in the same folder.

#include <torchtally/torch/exported.hpp>
#include <torchtally/torchtally.hpp>
namespace tt = torchtally;

int main() {
  tt::Exported model{"model.pt2"};
  torch::optim::AdamW optimizer{model.parameters(), 3e-3};
  std::vector<torch::Tensor> batches = torch::randn({1600, 16, 64}).split(32);

  auto step = [&](const torch::Tensor& x) {
    return tt::StepResult{torch::mse_loss(model.forward(x), x.roll(1, -1)), {.samples = x.size(0)}};
  };
  tt::Trainer trainer{model, optimizer, batches, step, {.num_train_epochs = 3, .logging_steps = 50}};
  trainer.add_callback(tt::Mfu{});

  fmt::print("{}\n", trainer.train());
  tt::save_safetensors(model, "trained.safetensors");
}
