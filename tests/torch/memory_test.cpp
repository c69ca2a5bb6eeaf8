#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "support/files.hpp"
#include "support/resource_limit.hpp"
#include "support/torch_test.hpp"
#include "torchtally/torch/checkpoints.hpp"
#include "torchtally/torch/footprint.hpp"

namespace memory_tests {
namespace {

namespace tt = torchtally;

/// So that the gradients exist, and a momentum of their size.
torch::optim::SGD stepped_once(const torch::nn::Module& model) {
  torch::optim::SGD optimizer{model.parameters(), torch::optim::SGDOptions{0.1}.momentum(0.9)};
  for (const torch::Tensor& parameter : model.parameters()) parameter.mutable_grad() = torch::ones_like(parameter);
  optimizer.step();
  return optimizer;
}

TEST_CASE("the footprints of two models add up, and what they share counts once") {
  const torch::nn::Linear shared{4, 2};  // 40 bytes.
  const torch::nn::Sequential generator{shared, torch::nn::Linear{1, 1}};
  const torch::nn::Sequential discriminator{shared, torch::nn::Linear{3, 1}};
  const torch::optim::SGD first = stepped_once(*generator);
  std::optional<torch::optim::SGD> second = stepped_once(*discriminator);
  tt::Run run;
  const auto on_host = [&] { return run.context().get<tt::ModelFootprint>().on_host(); };
  run.attach(tt::footprint(generator, first));
  run.attach(tt::footprint(discriminator, *second));
  run.attach(tt::footprint(generator, first));
  run.attach(tt::footprint(generator));
  run.attach(tt::footprint(torch::nn::Linear{100, 100}));  // It is gone at once.
  CHECK(on_host().parameters == 40 + 8 + 16);
  CHECK(on_host().gradients == 40 + 8 + 16);
  CHECK(on_host().optimizer_state == 48 + 56);

  run.begin();
  second.reset();
  const torch::optim::SGD without_momentum{discriminator->parameters(), 0.1};
  run.attach(tt::footprint(discriminator, without_momentum));
  CHECK(on_host().parameters == 40 + 8 + 16);
  CHECK(on_host().optimizer_state == 48);

  struct Unreadable : torch::optim::Optimizer {
    using Optimizer::Optimizer;
    torch::Tensor step(LossClosure /*closure*/) override { return {}; }
  };
  const Unreadable unreadable{shared->parameters(), std::make_unique<torch::optim::SGDOptions>(0.1)};
  run.attach(tt::footprint(shared, unreadable));
  CHECK_FALSE(on_host().optimizer_state);
}

TEST_CASE("background saves that block for want of memory say so once") {
  const support::TempDir folder;
  torch::nn::Module model;
  model.register_parameter("weight", torch::zeros({8 << 20}));
  torch::optim::SGD optimizer{model.parameters(), 0.1};
  support::Script script;
  tt::Run run{{.output_dir = folder.path()}, script.environment()};
  tt::Checkpoints checkpoints{run, model, optimizer};
  run.begin();
  const auto step_and_save = [&] {
    script.step(run, 1, 1.0);
    checkpoints.save();
  };
  step_and_save();
  checkpoints.finish();
  CHECK(script.warnings.empty());

  const support::ResourceLimit limit{RLIMIT_DATA, 48 << 20};
  step_and_save();
  step_and_save();
  CHECK(std::filesystem::exists(folder / "checkpoint-3"));
  REQUIRE(script.warnings.size() == 1);
  CHECK_THAT(script.warnings[0], Catch::Matchers::ContainsSubstring("waits for the save of step 2") &&
                                     Catch::Matchers::ContainsSubstring("32.0 MiB"));
}

}  // namespace
}  // namespace memory_tests
