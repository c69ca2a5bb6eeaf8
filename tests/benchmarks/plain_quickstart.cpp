// examples/quickstart.cpp without torchtally, which ./run bench compile measures against.

#include <torch/torch.h>

#include <iostream>

int main() {
  torch::nn::Sequential model{torch::nn::Linear{256, 1024}, torch::nn::GELU{}, torch::nn::Linear{1024, 256}};
  torch::optim::AdamW optimizer{model->parameters()};
  std::vector<torch::Tensor> batches = torch::randn({25'600, 256}).split(512);

  for (int epoch = 0; epoch < 3; ++epoch) {
    for (const torch::Tensor& x : batches) {
      optimizer.zero_grad();
      const torch::Tensor loss = torch::mse_loss(model->forward(x), x.sin());
      loss.backward();
      optimizer.step();
      std::cout << loss.item<double>() << '\n';
    }
  }
}
