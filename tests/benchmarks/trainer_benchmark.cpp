// What watching costs on a model so small that every microsecond shows, and whether memory stays flat.

#include <algorithm>
#include <functional>
#include <string>
#include <torchtally/torchtally.hpp>
#include <vector>

#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/units.hpp"

namespace tt = torchtally;
using tt::detail::steady_seconds;

namespace {

constexpr std::int64_t batch_size = 8;

#ifdef TORCHTALLY_COMPILED
constexpr bool is_compiled = true;
#else
constexpr bool is_compiled = false;
#endif

struct Workload {
  torch::nn::Sequential model{torch::nn::Linear{32, 64}, torch::nn::ReLU{}, torch::nn::Linear{64, 1}};
  torch::optim::AdamW optimizer{model->parameters()};
  tt::AdamW fused{model->parameters()};
  std::vector<torch::Tensor> batches = torch::randn({100 * batch_size, 32}).split(batch_size);
  torch::Tensor target = torch::randn({batch_size, 1});

  torch::Tensor loss(const torch::Tensor& batch) { return torch::mse_loss(model->forward(batch), target); }

  void by_hand(std::int64_t steps) {
    for (std::int64_t step = 0; step < steps; ++step) {
      optimizer.zero_grad();
      loss(batches[static_cast<std::size_t>(step) % batches.size()]).backward();
      optimizer.step();
    }
  }

  auto bare_trainer(torch::optim::Optimizer& used, std::int64_t steps) {
    auto step = [this](const torch::Tensor& batch) { return tt::StepResult{loss(batch), {.samples = batch_size}}; };
    return tt::Trainer{model, used, batches, std::move(step), {.max_steps = steps}};  // It must own the step.
  }

  void by_trainer(torch::optim::Optimizer& used, std::int64_t steps, const tt::MfuOptions& mfu,
                  const std::vector<std::shared_ptr<tt::Callback>>& more = {}) {
    auto trainer = bare_trainer(used, steps);
    trainer.add_callback(tt::Mfu{mfu});
    trainer.add_callback(tt::CpuMemory{});
    trainer.add_callback(tt::GpuMemory{});
    trainer.train(more);
  }
};

/// Two identical loops differ by several percent when timed one after the other, hence many short pairs in both orders.
void compare(const std::string& title, const std::function<void()>& measured, const std::function<void()>& baseline) {
  const auto seconds = [](const std::function<void()>& contender) {
    const double start = steady_seconds();
    contender();
    return steady_seconds() - start;
  };
  std::vector<double> ratios;
  for (int pair = 0; pair < 151; ++pair) {
    const double first = seconds(pair % 2 == 0 ? measured : baseline);
    const double second = seconds(pair % 2 == 0 ? baseline : measured);
    ratios.push_back(pair % 2 == 0 ? first / second : second / first);
  }
  std::ranges::sort(ratios);
  fmt::print("{:<48} {:.3f}  (quartiles {:.3f} to {:.3f})\n", title, ratios[ratios.size() / 2],
             ratios[ratios.size() / 4], ratios[ratios.size() * 3 / 4]);
}

struct PrintMemory : tt::Callback {
  void on_log(tt::Context& ctx) override {
    const bool wanted = ctx.state.global_step == ctx.args.logging_steps || ctx.state.global_step % 250'000 == 0;
    if (!wanted || ctx.record_kind != tt::RecordKind::train) return;
    fmt::print("step {:>7}: {:.1f} MiB resident, of which the history is {:.1f}\n", ctx.state.global_step,
               1024 * ctx.logs.number("cpu_memory_gib").value(), 1024 * tt::detail::to_gib(ctx.history_bytes()));
  }
};

}  // namespace

int main() {
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ));
  torch::set_num_threads(1);
  Workload workload;
  constexpr std::int64_t steps = 250;
  const auto by_hand = [&] { workload.by_hand(steps); };
  const auto counting = [&] { workload.by_trainer(workload.optimizer, steps, {}); };
  const auto by_formula = [&] {
    workload.by_trainer(workload.optimizer, steps, {.dtype = tt::Precision::fp32, .flops_per_sample = 8576});
  };
  counting();  // Measures the peak, once a process.

  fmt::print("{}: time of {} steps of a 32-64-1 MLP, as the median ratio of 151 pairs\n",
             is_compiled ? "Compiled" : "Header-only", steps);
  compare("by hand over by hand (the control)", by_hand, by_hand);
  compare("Trainer, Mfu, CpuMemory, GpuMemory over by hand", counting, by_hand);
  if (!is_compiled) return 0;
  compare(
      "the same over 2,500 steps", [&] { workload.by_trainer(workload.optimizer, 10 * steps, {}); },
      [&] { workload.by_hand(10 * steps); });
  compare("the same with tt::AdamW", [&] { workload.by_trainer(workload.fused, steps, {}); }, by_hand);
  compare("those three callbacks over none", counting,
          [&] { workload.bare_trainer(workload.optimizer, steps).train(); });
  compare("counting operators over a formula", counting, by_formula);

  Workload wide{.model =
                    torch::nn::Sequential{torch::nn::Linear{32, 2048}, torch::nn::ReLU{}, torch::nn::Linear{2048, 1}}};
  compare(
      "the same, over 50 steps of a 32-2048-1 MLP", [&] { wide.by_trainer(wide.optimizer, 50, {}); },
      [&] { wide.by_trainer(wide.optimizer, 50, {.dtype = tt::Precision::fp32, .flops_per_sample = 274'432}); });
  workload.by_trainer(workload.fused, 1'000'000, {}, {std::make_shared<PrintMemory>()});
}
