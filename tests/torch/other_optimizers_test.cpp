// Programs that do not train with Adam alone, or whose loss takes gradients.

#include <algorithm>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "support/torch_test.hpp"
#include "torchtally/torchtally.hpp"

namespace other_optimizers_test {
namespace {

namespace tt = torchtally;
namespace optim = torch::optim;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using torch::Tensor;

std::unique_ptr<optim::Optimizer> optimizer_named(const std::string& name, const std::vector<Tensor>& weights) {
  if (name == "Adam") return std::make_unique<optim::Adam>(weights);
  if (name == "Adagrad") return std::make_unique<optim::Adagrad>(weights);
  return std::make_unique<optim::RMSprop>(weights);
}

TEST_CASE("profile: no other optimizer is taken for Adam, not even with sparse gradients") {
  const std::string name = GENERATE("Adam", "Adagrad", "RMSprop");
  const auto table = torch::nn::EmbeddingOptions{8, 64}.sparse(name == "Adagrad");
  torch::nn::Sequential model{torch::nn::Embedding{table}, torch::nn::Linear{64, 64}};
  const auto optimizer = optimizer_named(name, model->parameters());
  const auto step = [&](int) { return model->forward(torch::arange(4)).sum(); };
  tt::Trainer trainer{model, optimizer, std::views::iota(0), step, {.max_steps = 3, .max_grad_norm = 1}};
  trainer.add_callback(tt::Profile{});
  const tt::StepProfile found = trainer.train().profile.value();
  CAPTURE(name);
  CHECK(std::ranges::count(found.patterns, "unfused_adam", &tt::StepProfile::Pattern::name) ==
        (name == "Adam" ? 1 : 0));
}

struct LbfgsRun {
  bool books_the_optimizer = false;
  bool books_the_closure = false;
  int passes = 0;

  tt::TrainOutput train() {
    torch::manual_seed(0);
    torch::nn::Linear model{8, 3};
    const Tensor inputs = torch::randn({16, 8});
    optim::LBFGS lbfgs{model->parameters(), optim::LBFGSOptions{0.1}.max_iter(4)};
    tt::Run run{{.max_steps = 3}, tt::environment(torch::kCPU)};
    run.add_callback(tt::Mfu{{.peak_flops = 1e15}});
    run.add_callback(tt::Profile{model});
    const auto closure = [&] {
      std::optional<tt::TimeScope> scope;
      if (books_the_closure) scope.emplace(run.time(tt::StepPart::forward));
      ++passes;
      lbfgs.zero_grad();
      Tensor loss = model(inputs).square().mean();
      loss.backward();
      return loss;
    };
    const auto update = [&] {
      std::optional<tt::TimeScope> scope;
      if (books_the_optimizer) scope.emplace(run.time(tt::StepPart::optimizer));
      return lbfgs.step(closure);
    };
    run.begin();
    while (!run.should_stop()) {
      run.step_begin();
      run.step_end(update(), {.samples = 16});
    }
    return run.end();
  }
};

std::string module_of_dots(const tt::TrainOutput& output) {
  const auto& rows = output.profile.value().operators;
  const auto found = std::ranges::find(rows, "aten::dot", &tt::StepProfile::Operator::name);
  return found != rows.end() ? found->module : "";
}

TEST_CASE("LBFGS: a closure that is booked is counted, and the optimizer's own products are not") {
  LbfgsRun booked{.books_the_optimizer = true, .books_the_closure = true};
  const tt::TrainOutput output = booked.train();
  CHECK(figure(output.metrics, "total_flops") == booked.passes * 2 * (2.0 * 16 * 8 * 3));
  CHECK(module_of_dots(output) == "(optimizer)");
}

TEST_CASE("LBFGS: a closure that is booked as the optimizer is told how to be counted") {
  const tt::TrainOutput output = LbfgsRun{.books_the_optimizer = true}.train();
  CHECK_THAT(output.warnings.at(0), ContainsSubstring("closure") && ContainsSubstring("StepPart::forward"));
}

TEST_CASE("LBFGS: a profile finds the optimizer in a loop that books nothing") {
  CHECK(module_of_dots(LbfgsRun{}.train()) == "(optimizer)");
}

TEST_CASE("an evaluation that takes a gradient is told of eval_with_grad, and its error is unchanged") {
  torch::nn::Linear model{1, 1};
  optim::SGD optimizer{model->parameters(), 0.1};
  const auto slope = [&](int) {
    const Tensor x = torch::ones({1}, torch::requires_grad());
    return torch::autograd::grad({model(x)}, {x}, {}, true, /*create_graph=*/true)[0].sum();
  };
  tt::Trainer trainer{model, optimizer, std::views::iota(0), slope, {.max_steps = 1, .eval_steps = 1}};
  trainer.set_evaluation(std::vector{0}, slope);
  CHECK_THROWS_AS(trainer.train(), c10::Error);
  CHECK_THAT(trainer.output().warnings.at(0), ContainsSubstring("eval_with_grad"));
}

}  // namespace
}  // namespace other_optimizers_test
