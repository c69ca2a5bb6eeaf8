// Learning rates that the user's code and the arguments both change, and what else an update must get right.

#include "resume/toy.hpp"

namespace resume {

TEST_CASE("warm-up multiplies the rate that a scheduler or a hook sets") {
  Toy toy{{.max_steps = 7, .warmup_steps = 4, .logging_steps = 1}};
  SECTION("a StepLR") {
    optim::StepLR decay{toy.optimizer, 2, 0.5};
    toy.trainer.on_optimizer_step([&](tt::Context&) { decay.step(); });
    CHECK(series(toy.trainer.train(), "learning_rate") == Numbers{0, 0.25, 0.5, 0.375, 0.5, 0.25, 0.25});
    CHECK(toy.value() == 2.125);
  }
  SECTION("a hook that halves it, even while the factor is 0") {
    toy.trainer.on_step_end([&](tt::Context& ctx) {
      optim::OptimizerOptions& options = toy.optimizer.param_groups()[0].options();
      if (ctx.state.global_step <= 2) options.set_lr(options.get_lr() / 2);
    });
    CHECK(series(toy.trainer.train(), "learning_rate") == Numbers{0, 0.125, 0.125, 0.1875, 0.25, 0.25, 0.25});
  }
  SECTION("a hook that sets it to what is also half of the rate in effect") {
    toy.trainer.on_step_end([&](tt::Context& ctx) {
      if (ctx.state.global_step == 3) toy.optimizer.param_groups()[0].options().set_lr(0.25);
    });
    CHECK(series(toy.trainer.train(), "learning_rate") == Numbers{0, 0.25, 0.5, 0.1875, 0.25, 0.25, 0.25});
  }
  SECTION("a hook that works it out from the step") {
    toy.trainer.on_step_end([&](tt::Context& ctx) {
      toy.optimizer.param_groups()[0].options().set_lr(1 / std::sqrt(ctx.state.global_step + 1));
    });
    const Numbers rates = series(toy.trainer.train(), "learning_rate");
    CHECK(rates.at(1) == 0.25 / std::sqrt(2));
    CHECK(rates.at(6) == 1 / std::sqrt(7));
  }
  SECTION("a hook that halves it as a float, while the factor is 0") {
    toy.trainer.on_step_end([&](tt::Context& ctx) {
      optim::OptimizerOptions& options = toy.optimizer.param_groups()[0].options();
      if (ctx.state.global_step == 1) options.set_lr(static_cast<double>(static_cast<float>(options.get_lr()) / 2));
    });
    CHECK(series(toy.trainer.train(), "learning_rate").back() == Approx(0.5));
  }
  SECTION("a hook that sets it, even while the factor is 0") {
    toy.trainer.on_optimizer_step([&](tt::Context& ctx) {
      if (ctx.state.global_step == 0) toy.optimizer.param_groups()[0].options().set_lr(2);
    });
    CHECK(series(toy.trainer.train(), "learning_rate") == Numbers{0, 0.5, 1, 1.5, 2, 2, 2});
    CHECK(toy.optimizer.param_groups()[0].options().get_lr() == 2);
  }
}

TEST_CASE("a StepLR goes on counting if it was added, and else one warning says to add it") {
  const bool is_added = GENERATE(true, false);
  const std::int64_t saved = GENERATE(5, 2);  // At 2, the rate has not changed yet.
  const TempDir folder;
  const auto train = [&](std::int64_t steps) {
    Toy toy{{.output_dir = folder.path(),
             .max_steps = steps,
             .logging_steps = 1,
             .save_steps = 100,
             .resume_from_checkpoint = true}};
    optim::StepLR decay{toy.optimizer, 3, 0.5};
    toy.trainer.on_optimizer_step([&](tt::Context&) { decay.step(); });
    if (is_added) toy.trainer.add_scheduler("decay", decay);
    return toy.trainer.train();
  };
  CHECK(train(saved).warnings.empty());
  const tt::TrainOutput output = train(10);
  CHECK((series(output, "learning_rate") == Numbers{1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25}) == is_added);
  if (is_added) CHECK(output.warnings.empty());
  if (!is_added) check_one_warning(output.warnings, "add_scheduler");
}

TEST_CASE("a ReduceLROnPlateauScheduler keeps its best, its patience and its cooldown") {
  const auto train = [](const fs::path& folder, std::int64_t steps) {
    Toy toy{{.output_dir = folder,
             .max_steps = steps,
             .logging_steps = 1,
             .save_steps = 1,
             .resume_from_checkpoint = true}};
    using Plateau = optim::ReduceLROnPlateauScheduler;
    Plateau plateau{toy.optimizer, Plateau::min, 0.5, /*patience=*/2, 1e-4, Plateau::rel, /*cooldown=*/2};
    toy.trainer.on_step_end([&](tt::Context& ctx) { plateau.step(static_cast<float>(ctx.state.global_step)); });
    toy.trainer.add_scheduler("plateau", plateau);
    return series(toy.trainer.train(), "learning_rate");
  };
  const TempDir folder;
  const Numbers unbroken = train(folder / "unbroken", 12);
  REQUIRE(unbroken.back() == 0.25);
  for (std::int64_t step = 1; step < 12; ++step) train(folder / "broken", step);
  CHECK(train(folder / "broken", 12) == unbroken);
}

TEST_CASE("a scheduler that is saved as a state resumes without a warning") {
  struct Halving {
    int count = 0;
    [[nodiscard]] json save_state() const { return count; }
    void load_state(const json& state) { count = state; }
  };
  const TempDir folder;
  for (const std::int64_t steps : {2, 4}) {
    Toy toy{{.output_dir = folder.path(), .max_steps = steps, .save_steps = 2, .resume_from_checkpoint = true}};
    Halving halving;
    toy.trainer.add_state("halving", halving);
    toy.trainer.on_step_end(
        [&](tt::Context&) { toy.optimizer.param_groups()[0].options().set_lr(std::pow(0.5, ++halving.count)); });
    CHECK(toy.trainer.train().warnings.empty());
  }
}

TEST_CASE("a scheduler or a tensor that is added only after a save does not stand in the way") {
  const TempDir folder;
  tt::TrainingArguments args{
      .output_dir = folder.path(), .max_steps = 2, .save_steps = 2, .resume_from_checkpoint = true};
  Toy{args}.trainer.train();
  args.max_steps = 4;
  Toy toy{args};
  optim::StepLR decay{toy.optimizer, 3};
  Tensor extra = torch::ones({2});
  toy.trainer.add_scheduler("decay", decay);
  toy.trainer.add_tensor("extra", extra);
  toy.trainer.train();
  CHECK(toy.value() == 4);
  REQUIRE(toy.warnings.size() == 2);
  CHECK_THAT(toy.warnings[0] + toy.warnings[1], ContainsSubstring("no 'decay'") && ContainsSubstring("no 'extra'"));

  Toy without{args};
  without.trainer.train();
  CHECK_THAT(without.warnings.at(0), ContainsSubstring("'extra' is unused"));
}

TEST_CASE("the saved rate stays with a warning, unless the new options are to win") {
  const TempDir folder;
  const auto train = [&](std::int64_t steps, double rate, bool new_ones_win) {
    Toy toy{{.output_dir = folder.path(),
             .max_steps = steps,
             .logging_steps = 1,
             .save_steps = 1,
             .resume_from_checkpoint = true,
             .use_new_optimizer_options = new_ones_win},
            rate};
    return toy.trainer.train();
  };
  train(1, 1, false);
  for (const std::int64_t steps : {2, 3}) {
    check_one_warning(train(steps, 0.5, false).warnings, "(lr was 1.0 and is now 0.5)");
  }
  CHECK(train(4, 0.5, true).warnings.empty());
  const tt::TrainOutput output = train(5, 0.5, false);
  CHECK(output.warnings.empty());
  CHECK(series(output, "learning_rate") == Numbers{1, 1, 1, 0.5, 0.5});
}

TEST_CASE("gradients that share their memory are clipped once") {
  const bool sparse = GENERATE(true, false);
  nn::ModuleList tables{nn::Embedding{nn::EmbeddingOptions{1, 2}.sparse(sparse)},
                        nn::Embedding{nn::EmbeddingOptions{1, 2}.sparse(sparse)}};
  const std::vector<Tensor> weights = tables->parameters();
  for (const Tensor& weight : weights) weight.detach().zero_();
  const auto step = [&](int) {
    const Tensor row = torch::zeros({1}, torch::kLong);
    return ((tables->at<nn::EmbeddingImpl>(0).forward(row) + tables->at<nn::EmbeddingImpl>(1).forward(row)) * 5).sum();
  };
  // Dense gradients share memory only if someone makes them. Here the second to come takes over the first.
  for (std::size_t i = 0; i < 2 && !sparse; ++i) {
    weights[i].register_hook([&, i](const Tensor& gradient) {
      if (!weights[1 - i].grad().defined()) return gradient;
      weights[i].mutable_grad() = weights[1 - i].grad().detach();
      return gradient * 0;
    });
  }
  tt::Trainer{tables, optim::SGD{weights, 1}, std::vector{0}, step, {.max_grad_norm = 1}}.train();
  for (const Tensor& weight : weights) CHECK(torch::allclose(weight, torch::full({1, 2}, -0.5)));
}

TEST_CASE("a weight that the optimizer has under two names gets one warning") {
  Toy toy{{}};
  toy.model.register_parameter("again", toy.weight);
  toy.optimizer.param_groups()[0].params() = toy.model.parameters();
  toy.trainer.train();
  check_one_warning(toy.warnings, "'model.again' (also 'model.weight') twice");
  tt::AdamW once{toy.model.parameters()};
  CHECK(tt::Trainer{toy.model, once, toy.batches, toy.step}.train().warnings.empty());
}

TEST_CASE("a decay over data whose size() is wrong gets one warning") {
  struct Boastful : std::vector<int> {
    std::size_t said = 0;
    [[nodiscard]] std::size_t size() const { return said; }
  };
  Toy toy{{}};
  const std::size_t said = GENERATE(8U, 4U);
  const tt::TrainOutput output = tt::Trainer{toy.model,
                                             toy.optimizer,
                                             Boastful{toy.batches, said},
                                             toy.step,
                                             {.num_train_epochs = 2, .lr_scheduler_type = tt::SchedulerType::linear}}
                                     .train();
  if (said == 4) CHECK(output.warnings.empty());
  if (said == 8) check_one_warning(output.warnings, "8 batches an epoch, but the data gave 4");
}

}  // namespace resume
