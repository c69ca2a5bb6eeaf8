// A stored checkpoint that has each kind of content, which every later version must resume.

#include "resume/toy.hpp"
#include "support/paths.hpp"

namespace resume {
namespace {

struct Total : tt::TensorCallback {
  Tensor total = torch::zeros({1});
  void on_step_end(tt::Context& /*ctx*/) override { total += 1; }
  [[nodiscard]] std::string name() const override { return "Total"; }
  [[nodiscard]] std::map<std::string, Tensor> save_tensors() const override { return {{"total", total}}; }
  void load_tensors(const std::map<std::string, Tensor>& tensors) override { total = tensors.at("total"); }
};

/// The program that wrote the checkpoint, with 3 steps. Gives all that it has made.
std::vector<Tensor> train_with_every_part(const fs::path& folder, std::int64_t steps, const tt::ResumeFrom& from) {
  Toy toy{{.output_dir = folder,
           .max_steps = steps,
           .warmup_steps = 2,
           .eval_steps = 1,
           .save_steps = 3,
           .load_best_model_at_end = true,
           .resume_from_checkpoint = from,
           .save_frozen_weights_once = true}};
  const Tensor frozen = toy.model.register_parameter("frozen", torch::zeros({2}), /*requires_grad=*/false);
  const Tensor sparse = toy.model.register_buffer("sparse", torch::zeros({3}).to_sparse());
  const Tensor thawed = toy.model.register_parameter("thawed", torch::zeros({1}), /*requires_grad=*/false);
  Tensor grown;
  const Tensor fitted = torch::zeros({1}, torch::requires_grad());
  optim::LBFGS fitter{std::vector{fitted}, optim::LBFGSOptions{0.5}.max_iter(1).history_size(3)};
  optim::StepLR decay{toy.optimizer, 2, 0.5};
  toy.trainer.add_tensor("grown", grown);
  toy.trainer.add_optimizer("fitter", fitter);
  toy.trainer.add_scheduler("decay", decay);
  const Total& total = toy.trainer.add_callback(Total{});
  toy.step = [&](int) { return -toy.weight.sum() - thawed.sum(); };
  toy.trainer.on_step_end([&](tt::Context& ctx) {
    decay.step();
    grown = grown.defined() ? torch::cat({grown, grown * 2}) : torch::ones({1});
    fitter.step([&] {
      fitter.zero_grad();
      const Tensor loss = (fitted - 4).square().sum();
      loss.backward();
      return loss;
    });
    if (ctx.state.global_step != 1) return;
    frozen.detach().fill_(7);
    sparse.add_(torch::ones({3}).to_sparse());
    toy.optimizer.add_param_group({{thawed.set_requires_grad(true)}});
  });
  for (const std::string& warning : toy.trainer.train().warnings) {
    CHECK_THAT(warning, ContainsSubstring("LibTorch was") || ContainsSubstring("threads was"));
  }
  return {toy.weight, frozen, sparse.to_dense(), thawed, grown, fitted, total.total};
}

}  // namespace

TEST_CASE("a stored checkpoint with each kind of content resumes") {
  const TempDir folder;
  const auto unbroken = train_with_every_part(folder / "unbroken", 6, false);
  const auto resumed = train_with_every_part(folder / "resumed", 6, support::source_dir() / "tests/data/every-part");
  for (std::size_t i = 0; i < unbroken.size(); ++i) {
    CAPTURE(i);
    CHECK(torch::equal(resumed[i], unbroken[i]));
  }
}

}  // namespace resume
