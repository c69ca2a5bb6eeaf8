// Two models, two optimizers and no epochs, on tt::Run: a GAN learns points on a ring. Interrupt it and start it
// again, and it goes on. Usage: gan [OUTPUT_DIR]

#include <torchtally/torchtally.hpp>
namespace tt = torchtally;

namespace {

constexpr std::int64_t batch_size = 256;
constexpr std::int64_t noise_size = 8;

torch::nn::Sequential make_network(std::int64_t inputs, std::int64_t outputs) {
  namespace nn = torch::nn;
  return nn::Sequential{nn::Linear{inputs, 64}, nn::LeakyReLU{}, nn::Linear{64, 64}, nn::LeakyReLU{},
                        nn::Linear{64, outputs}};
}

torch::Tensor points_on_the_ring() {
  const torch::Tensor directions = torch::randn({batch_size, 2});
  return 2 * directions / directions.norm(2, 1, /*keepdim=*/true);
}

void update(torch::optim::Optimizer& optimizer, const torch::Tensor& loss) {
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
}

}  // namespace

int main(int argc, char** argv) {
  torch::manual_seed(0);
  auto generator = make_network(noise_size, 2);
  auto critic = make_network(2, 1);
  const auto settings = torch::optim::AdamWOptions{1e-3}.betas({0.5, 0.99});
  tt::AdamW generator_optimizer{generator->parameters(), settings};
  tt::AdamW critic_optimizer{critic->parameters(), settings};

  tt::Run run{{.output_dir = argc > 1 ? argv[1] : "runs/gan",
               .max_steps = 1500,
               .logging_steps = 50,
               .save_steps = 500,
               .save_total_limit = 1,
               .resume_from_checkpoint = true},
              tt::environment(torch::kCPU)};
  run.add_callback(tt::Mfu{});
  run.add_callback(tt::SystemSampler{{.gpus = false}});
  run.add_callback(tt::StopOnSignal{});
  run.add_callback(tt::ProgressBar{});
  run.add_callback(tt::HtmlReport{});

  tt::Checkpoints checkpoints{run, generator, generator_optimizer};
  checkpoints.add_model("critic", critic);
  checkpoints.add_optimizer("critic_optimizer", critic_optimizer);
  checkpoints.resume();

  run.begin();
  while (!run.should_stop()) {
    const torch::Tensor real = points_on_the_ring();
    run.step_begin();
    const torch::Tensor fake = generator->forward(torch::randn({batch_size, noise_size}));
    const torch::Tensor critic_loss =
        torch::softplus(-critic->forward(real)).mean() + torch::softplus(critic->forward(fake.detach())).mean();
    update(critic_optimizer, critic_loss);
    const torch::Tensor generator_loss = torch::softplus(-critic->forward(fake)).mean();
    update(generator_optimizer, generator_loss);

    run.logs().add_mean("critic_loss", critic_loss);
    run.logs().add_mean("generator_loss", generator_loss);
    run.logs().add_mean("radius", fake.detach().norm(2, 1).mean());
    run.step_end({.samples = batch_size});  // No single loss stands for this step.
    if (run.should_save()) checkpoints.save();
  }
  checkpoints.finish();
  fmt::print("{}\n", run.end());
}
