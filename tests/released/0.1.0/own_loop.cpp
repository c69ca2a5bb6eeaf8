// Your loop, our callbacks: a student learns from a teacher whose answers are made as training goes.

#include <torchtally/torchtally.hpp>
namespace tt = torchtally;

namespace {

struct StopBelow : tt::Callback {
  explicit StopBelow(double loss) : target(loss) {}

  void on_log(tt::Context& ctx) override {
    const auto loss = ctx.logs.number("loss");
    if (!loss) return;
    fmt::print("step {:4}  loss {:.5f}\n", ctx.state.global_step, *loss);
    if (*loss < target) ctx.control.should_stop = true;
  }

  double target;
};

torch::nn::Sequential make_network() {
  return torch::nn::Sequential{torch::nn::Linear{64, 512}, torch::nn::Tanh{}, torch::nn::Linear{512, 8}};
}

}  // namespace

int main() {
  constexpr std::int64_t batch_size = 256;
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  torch::manual_seed(0);
  auto teacher = make_network();
  auto student = make_network();
  teacher->to(device);
  student->to(device);
  torch::optim::Adam optimizer{student->parameters()};

  tt::Run run{{.max_steps = 1000, .logging_steps = 100}, tt::environment(device)};
  run.add_callback(tt::Mfu{});
  run.add_callback(tt::CpuMemory{});
  run.add_callback(tt::GpuMemory{});
  run.add_callback(StopBelow{2.2e-3});
  run.attach(tt::footprint(student, optimizer));

  run.begin();
  while (!run.should_stop()) {
    const auto inputs = torch::randn({batch_size, 64}, device);  // Time between steps counts as waiting for data.
    const auto targets = [&] {
      const auto scope = run.time("teacher");  // Useful work, under a name of its own.
      const torch::NoGradGuard no_grad;
      return teacher->forward(inputs);
    }();

    run.step_begin();
    optimizer.zero_grad();
    const auto outputs = student->forward(inputs);
    const auto loss = torch::mse_loss(outputs, targets);
    loss.backward();
    optimizer.step();
    run.logs().add_max("worst_error", (outputs.detach() - targets).abs().max());
    run.step_end(loss, {.samples = batch_size});
  }
  fmt::print("\n{}\n", run.end());
}
