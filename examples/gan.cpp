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

torch::Tensor update(torch::optim::Optimizer& optimizer, const torch::Tensor& loss) {
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
  return loss;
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
  run.on_log([&, noise = torch::randn({2048, noise_size})](tt::Context& ctx) {
    const torch::Tensor points = generator->forward(noise).detach();
    ctx.logs.histogram("radii", points.norm(2, 1));
    ctx.logs.image("samples", std::get<0>(histogramdd(points, {96, 96}, {{-3., 3., -3., 3.}})).div(3).tanh());
  });

  tt::Checkpoints checkpoints{run, generator, generator_optimizer};
  checkpoints.add_model("critic", critic);
  checkpoints.add_optimizer("critic_optimizer", critic_optimizer);
  checkpoints.resume();

  run.begin();
  while (!run.should_stop()) {
    const torch::Tensor real = 2 * torch::nn::functional::normalize(torch::randn({batch_size, 2}));
    run.step_begin();
    const torch::Tensor fake = generator->forward(torch::randn({batch_size, noise_size}));
    const torch::Tensor misses = softplus(-critic->forward(real)) + softplus(critic->forward(fake.detach()));
    run.logs().add_mean("critic_loss", update(critic_optimizer, misses.mean()));
    run.logs().add_mean("generator_loss", update(generator_optimizer, softplus(-critic->forward(fake)).mean()));
    run.logs().add_mean("radius", fake.detach().norm(2, 1).mean());
    run.step_end({.samples = batch_size});  // No single loss stands for this step.
    if (run.should_save()) checkpoints.save();
  }
  checkpoints.finish();
  fmt::print("{}\n", run.end());
}
