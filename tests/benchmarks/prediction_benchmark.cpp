// How well a trial predicts a job of ten times its length, where both meet the same machine. The two train in turns,
// and each has a clock that runs only in its own turns. So a slow spell of the machine meets both alike.

#include <chrono>
#include <torchtally/torchtally.hpp>

#include "support/files.hpp"

namespace {

namespace tt = torchtally;

double real_seconds() {
  return std::chrono::duration<double>{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

tt::TrainingArguments arguments(std::int64_t steps) { return {.max_steps = steps, .eval_steps = 25, .save_steps = 50}; }

class Training {
 public:
  explicit Training(std::int64_t steps) : run_(arguments(steps), environment()) {
    run_.add_callback(tt::Mfu{});
    run_.add_callback(tt::CpuMemory{});
    run_.begin();
  }

  void take_turn(int steps) {
    paused_for_ = real_seconds() - *paused_at_;
    paused_at_.reset();
    for (int step = 0; step < steps; ++step) train_a_step();
    paused_at_ = real_seconds() - paused_for_;
  }

  tt::TrainOutput end() { return run_.end(); }

 private:
  tt::Environment environment() {
    tt::Environment result = tt::environment(torch::kCPU);
    result.clock = [this] { return paused_at_.value_or(real_seconds() - paused_for_); };
    return result;
  }

  torch::Tensor loss_of(const torch::Tensor& x) { return torch::mse_loss(model_->forward(x), x.sin()); }

  void train_a_step() {
    const torch::Tensor x = torch::randn({256, 512});
    run_.step_begin();
    optimizer_.zero_grad();
    const torch::Tensor loss = loss_of(x);
    loss.backward();
    optimizer_.step();
    run_.step_end(loss, {.samples = x.size(0)});
    if (run_.should_evaluate()) evaluate();
    if (run_.should_save()) save();
  }

  void evaluate() {
    const tt::TimeScope scope = run_.time(tt::Phase::evaluate);
    const torch::NoGradGuard no_grad;
    run_.log_evaluation({{"eval_loss", loss_of(torch::randn({4096, 512})).item<double>()}});
  }

  void save() {
    const tt::TimeScope scope = run_.time(tt::Phase::checkpoint);
    tt::save_safetensors(model_, folder_ / "model.safetensors");
    run_.saved(folder_.path());
  }

  support::TempDir folder_;
  torch::nn::Sequential model_{torch::nn::Linear{512, 2048}, torch::nn::GELU{}, torch::nn::Linear{2048, 512}};
  torch::optim::AdamW optimizer_{model_->parameters()};
  std::optional<double> paused_at_ = 0;
  double paused_for_ = 0;
  tt::Run run_;
};

}  // namespace

int main() {
  constexpr int trial_steps = 100;
  constexpr int steps_a_turn = 5;
  for (int round = 0; round < 5; ++round) {
    Training trial{trial_steps};
    Training job{10 * std::int64_t{trial_steps}};
    for (int turn = 0; turn < trial_steps / steps_a_turn; ++turn) {
      trial.take_turn(steps_a_turn);
      job.take_turn(10 * steps_a_turn);
    }
    const tt::TrainOutput real = job.end();
    const auto predicted = trial.end().predict_runtime(arguments(real.global_step));
    if (!predicted) return 1;
    fmt::print(
        "predicted {:.1f} s ({:.1f} to {:.1f}), real {:.1f} s, of which {:.1f} evaluating and {:.1f} saving: {:.3f}\n",
        predicted->seconds, predicted->low, predicted->high, real.train_runtime, real.time.evaluate,
        real.time.checkpoint, predicted->seconds / real.train_runtime);
  }
}
