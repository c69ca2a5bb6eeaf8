// Fits one weight to 3 with the Trainer, and tries the parts that depend most on the version of LibTorch.

#include <torchtally/torchtally.hpp>

namespace tt = torchtally;

namespace {

bool fits_one_weight() {
  const tt::Job job = tt::join_job({.device = torch::kCPU});
  torch::nn::Linear model{torch::nn::LinearOptions{1, 1}.bias(false)};
  const std::vector batches(100, torch::ones({1, 1}));
  tt::Trainer trainer{model,
                      tt::AdamW{model->parameters(), torch::optim::AdamWOptions{0.3}.weight_decay(0)},
                      tt::Prefetch{tt::Shard{batches, *job.group}},
                      [&](const torch::Tensor& x) { return torch::mse_loss(model(x), 3 * x); },
                      {.num_train_epochs = 2},
                      job.environment()};
  trainer.add_callback(tt::Mfu{});
  const tt::TrainOutput output = trainer.train();
  fmt::print("LibTorch {}\n{}\n", TORCH_VERSION, output);
  return std::abs(model->weight.item<double>() - 3) < 0.01 && output.metrics.number("total_flops") == 200 * 4;
}

bool recomputes_profiles_and_resumes() {
  tt::use_onednn_products();
  tt::use_tensor_heap();
  bool has_figures = false;
  const auto train = [&](const tt::TrainingArguments& args) {
    torch::manual_seed(1);
    torch::nn::Sequential model{torch::nn::Linear{256, 256}, torch::nn::GELU{}, torch::nn::Dropout{0.1}};
    const std::vector batches(20, torch::ones({64, 256}));
    const auto forward = [&](const torch::Tensor& x) { return model->forward(x); };
    const auto step = [&](const torch::Tensor& x) { return tt::recompute(forward, x).square().mean(); };
    tt::Trainer trainer{model, tt::AdamW{model->parameters()}, batches, step, args};
    trainer.add_callback(tt::Mfu{});
    trainer.add_callback(tt::Profile{});
    tt::TrainOutput output = trainer.train();
    if (output.profile && output.metrics.number("hfu")) has_figures = true;
    return output;
  };
  const tt::ResumeCheck check = tt::check_resume(train, {.max_steps = 20});
  fmt::print("{}\nA profile and an HFU: {}\n", check, has_figures);
  return check.exact && has_figures;
}

}  // namespace

int main() { return fits_one_weight() && recomputes_profiles_and_resumes() ? 0 : 1; }
