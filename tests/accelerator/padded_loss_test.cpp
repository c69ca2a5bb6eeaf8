#include "accelerator/fake_accelerator.hpp"
#include "support/torch_test.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/torch/device.hpp"
#include "torchtally/torch/linear_cross_entropy.hpp"
#include "torchtally/torch/profile.hpp"

namespace padded_loss_tests {

namespace tt = torchtally;
using torch::Tensor;

TEST_CASE("On a device, linear_cross_entropy gives LibTorch's values, and its padding is not counted") {
  fake::install();
  torch::manual_seed(0);
  // The second has two chunks.
  const auto [rows, classes] = GENERATE(table<std::int64_t, std::int64_t>({{12, 101}, {2060, 16401}}));
  const bool are_targets_on_the_host = rows == 12 && GENERATE(false, true);
  const std::vector leaves{torch::randn({rows, 4}, torch::requires_grad()),
                           torch::randn({classes, 4}, torch::requires_grad()),
                           torch::randn({classes}, torch::requires_grad())};
  const Tensor targets = torch::randint(classes, {rows}, torch::kLong);
  targets.slice(0, 2, 5).fill_(-100);
  const Tensor expected = torch::cross_entropy_loss(torch::linear(leaves[0], leaves[1], leaves[2]), targets);
  const std::vector<Tensor> wanted = torch::autograd::grad({3 * expected}, leaves);

  tt::Run run{{}, tt::environment(fake::device)};
  run.add_callback(tt::Mfu{{.peak_flops = 1e15}});
  run.begin();
  run.step_begin();
  const Tensor loss = tt::linear_cross_entropy(leaves[0].to(fake::device), leaves[1].to(fake::device),
                                               are_targets_on_the_host ? targets : targets.to(fake::device),
                                               {.bias = leaves[2].to(fake::device)});
  const std::vector<Tensor> found = torch::autograd::grad({3 * loss}, leaves);
  run.step_end({.tokens = rows});
  const tt::TrainOutput out = run.end();

  CHECK(out.warnings.empty());
  CHECK(out.metrics.number("total_flops") == 3 * 2 * (are_targets_on_the_host ? rows - 3 : rows) * classes * 4);
  CHECK(loss.item<double>() == Catch::Approx(expected.item<double>()).epsilon(1e-5));
  for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    CHECK(((found[leaf] - wanted[leaf]).norm() / wanted[leaf].norm()).item<double>() < 1e-5);
  }
}

TEST_CASE("Profile names a tied head by its product, and not by the copy that pads it") {
  fake::install();
  fake::machine = {};
  torch::nn::Module model;
  const auto tokens = model.register_module("tokens", torch::nn::Embedding{101, 4});
  const auto block = model.register_module("block", torch::nn::Linear{4, 4});
  model.to(fake::device);
  const Tensor ids = torch::arange(8).to(fake::device);
  tt::Environment environment = tt::environment(fake::device);
  environment.clock = [] { return fake::machine.host_time; };
  const at::CallbackHandle each_takes_time = at::addGlobalCallback(at::RecordFunctionCallback{
      nullptr, [](const at::RecordFunction&, at::ObserverContext*) { fake::machine.host_time += 1e-4; }});
  tt::Run run{{.max_steps = 3}, environment};
  run.add_callback(tt::Mfu{{.peak_flops = 1e15}});
  run.add_callback(tt::Profile{model});
  for (run.begin(); !run.should_stop(); run.step_end()) {
    run.step_begin();
    tt::linear_cross_entropy(block->forward(tokens->forward(ids)), tokens->weight, ids).backward();
  }
  const std::vector modules = run.end().profile.value_or(tt::StepProfile{}).modules;
  at::removeCallback(each_takes_time);
  REQUIRE_FALSE(modules.empty());
  CHECK(std::ranges::max(modules, {}, &tt::StepProfile::Module::flops).name == "tokens (mm)");
}

}  // namespace padded_loss_tests
