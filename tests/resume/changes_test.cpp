// What training changes about a model or an optimizer, beside the values of its tensors.

#include "resume/toy.hpp"

namespace resume {

TEST_CASE("what training changed about a model is restored, and what it left alone is the program's") {
  struct State {
    nn::Sequential layers{nn::Linear{2, 2}, nn::BatchNorm1d{2}, nn::Dropout{0.5}};
    Tensor cache = layers->register_buffer("cache", torch::zeros({1}));
    nn::Linear target{1, 1};
  };
  across_a_resume<State>(
      [](Toy& toy, State& state) {
        const auto parameters = state.layers->named_parameters();
        toy.trainer.add_model("layers", state.layers);
        toy.trainer.add_model("target", state.target);
        if (toy.trainer.args().max_steps == 4) parameters["0.bias"].set_requires_grad(false);
        toy.trainer.on_train_begin([=](tt::Context&) { parameters["1.bias"].set_requires_grad(false); });
        after_step(toy, 1, [&state, parameters] {
          parameters["0.weight"].set_requires_grad(false);
          parameters["1.bias"].set_requires_grad(true);
          state.layers[1]->eval();
          state.layers[1]->as<nn::BatchNorm1d>()->options.momentum(std::nullopt);
          state.layers[2]->as<nn::Dropout>()->options.p(0.25);
          state.cache.set_data(torch::ones({3, 2}, torch::kDouble));
          state.target = nn::Linear{1, 1};
          state.target->weight.detach().fill_(7);
        });
      },
      [](Toy&, State& state) {
        const auto parameters = state.layers->named_parameters();
        CHECK_FALSE(parameters["0.weight"].requires_grad());
        CHECK_FALSE(parameters["0.bias"].requires_grad());
        CHECK(parameters["1.bias"].requires_grad());
        CHECK(state.layers[0]->is_training());
        CHECK_FALSE(state.layers[1]->is_training());
        CHECK_FALSE(state.layers[1]->as<nn::BatchNorm1d>()->options.momentum());
        CHECK(state.layers[2]->as<nn::Dropout>()->options.p() == 0.25);
        CHECK(torch::equal(state.cache, torch::ones({3, 2}, torch::kDouble)));
        CHECK(state.target->weight.item<double>() == 7);
      });
}

TEST_CASE("a program may unfreeze on purpose at a resume what it had frozen") {
  across_a_resume<Tensor>(
      [](Toy& toy, Tensor& backbone) {
        backbone = toy.model.register_parameter("backbone", torch::zeros({1}));
        toy.trainer.on_train_begin([&](tt::Context& ctx) { backbone.set_requires_grad(ctx.state.resumed); });
      },
      [](Toy&, Tensor& backbone) { CHECK(backbone.requires_grad()); });
}

TEST_CASE("a group that on_train_begin adds is there once after a resume") {
  const bool only_at_first = GENERATE(false, true);
  across_a_resume<Tensor>(
      [&](Toy& toy, Tensor& extra) {
        extra = toy.model.register_parameter("extra", torch::zeros({1}));
        toy.step = [&](int) { return -toy.weight.sum() - extra.sum(); };
        toy.trainer.on_train_begin([&](tt::Context& ctx) {
          if (only_at_first && ctx.state.resumed) return;
          toy.optimizer.add_param_group(
              {{extra}, std::make_unique<optim::SGDOptions>(optim::SGDOptions{1}.momentum(0.5))});
        });
      },
      [](Toy& toy, Tensor& extra) {
        CHECK(toy.optimizer.param_groups().size() == 2);
        CHECK(extra.item<double>() == 1 + 1.5 + 1.75 + 1.875);
      });
}

TEST_CASE("a tensor that has grown and is frozen stays with its optimizer") {
  across_a_resume<Tensor>(
      [](Toy& toy, Tensor& grown) {
        grown = torch::zeros({1}, torch::requires_grad());
        toy.optimizer.param_groups()[0].params().push_back(grown);
        toy.trainer.add_tensor("grown", grown);
        after_step(toy, 1, [&] { toy.optimizer.param_groups()[0].params()[1] = grown = torch::ones({3}); });
      },
      [](Toy& toy, Tensor& grown) {
        CHECK(grown.is_same(toy.optimizer.param_groups()[0].params()[1]));
        CHECK(torch::equal(grown, torch::ones({3})));
      });
}

TEST_CASE("a loop by hand that saves during its evaluation resumes in training mode") {
  const TempDir folder;
  for (int attempt = 0; attempt < 2; ++attempt) {
    nn::Sequential model{nn::Linear{1, 1}, nn::Dropout{}};
    tt::Run run{{.output_dir = folder.path(), .resume_from_checkpoint = true}};
    tt::Checkpoints checkpoints{run};
    checkpoints.add_model("model", model);
    CHECK(checkpoints.resume().has_value() == (attempt == 1));
    run.begin();
    CHECK(model[1]->is_training());
    model->eval();
    checkpoints.save();
  }
}

TEST_CASE("groups that training added to the optimizer, or changed, resume with their options and state") {
  struct State {
    Tensor unfrozen;
    Tensor made_later;
  };
  across_a_resume<State>(
      [](Toy& toy, State& state) {
        state.unfrozen = toy.model.register_parameter("unfrozen", torch::zeros({1}), /*requires_grad=*/false);
        toy.trainer.add_tensor("made_later", state.made_later);
        toy.step = [&](int) {
          return -toy.weight.sum() - state.unfrozen.sum() -
                 (state.made_later.defined() ? state.made_later.sum() : torch::zeros({}));
        };
        after_step(toy, 1, [&] {
          state.made_later = torch::zeros({1}, torch::requires_grad());
          state.unfrozen.set_requires_grad(true);
          toy.optimizer.add_param_group({{state.unfrozen, state.made_later},
                                         std::make_unique<optim::SGDOptions>(optim::SGDOptions{2}.momentum(0.5))});
        });
      },
      [](Toy& toy, State& state) {
        CHECK(toy.value() == 4);
        CHECK(state.unfrozen.item<double>() == 2 * (1 + 1.5 + 1.75));
        CHECK(state.made_later.item<double>() == 2 * (1 + 1.5 + 1.75));
      });
}

TEST_CASE("a tensor that training gives the optimizer from nowhere is warned of, and refused by name") {
  const TempDir folder;
  const tt::TrainingArguments args{.output_dir = folder.path(), .save_steps = 2, .resume_from_checkpoint = true};
  Toy toy{args};
  after_step(toy, 1, [&] { toy.optimizer.add_param_group({{torch::zeros({1}, torch::requires_grad())}}); });
  toy.trainer.train();
  check_one_warning(toy.warnings, "add_tensor()");
  check_refused([&] { Toy{args}.trainer.train(); }, {"group1.0", "before the resume"});
}

}  // namespace resume
