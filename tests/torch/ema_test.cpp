// tests/interop/test_everyday.py compares the average with PyTorch's.

#include "torchtally/torch/ema.hpp"

#include "attempt.hpp"
#include "support/paths.hpp"
#include "torchtally/config/configure.hpp"
#include "torchtally/torch/exported.hpp"

namespace averaging {
namespace {

using namespace attempts;

/// A weight that starts at 0, and that each step raises by the number in its batch.
struct Climber {
  explicit Climber(const tt::TrainingArguments& args = {}, torch::Dtype type = torch::kFloat)
      : weight(model.register_parameter("weight", torch::zeros({}, type))),
        trainer{model, optimizer, batches, step, args, script.environment()} {
    trainer.set_evaluation(std::vector{-1.0}, step);  // So eval_loss is the weight.
  }
  Climber(const Climber&) = delete;
  Climber& operator=(const Climber&) = delete;

  double average(const tt::Ema& ema) const {
    const auto in_use = ema.use();
    return weight.item<double>();
  }

  support::Script script;
  torch::nn::Module model;
  Tensor weight;
  optim::SGD optimizer{model.parameters(), 1};
  std::vector<double> batches{8, 8, 8};
  std::function<Tensor(double)> step = [this](double rise) { return weight * -rise; };
  tt::Trainer<torch::nn::Module&, optim::SGD&, std::vector<double>&, std::function<Tensor(double)>&> trainer;
};

}  // namespace

TEST_CASE("Ema's first update copies, and only evaluations that ask for it see the average") {
  const bool evaluate = GENERATE(false, true);
  Climber climber{{.eval_steps = 1, .eval_on_start = true}};
  const tt::Ema& ema = climber.trainer.add_callback(tt::Ema{{.decay = 0.5, .evaluate = evaluate}});
  std::vector<double> losses;
  for (const auto& record : records_of(climber.trainer.train(), tt::RecordKind::eval)) {
    losses.push_back(figure(record.logs, "eval_loss"));
  }
  CHECK(losses == (evaluate ? std::vector{0.0, 8.0, 12.0, 18.0} : std::vector{0.0, 8.0, 16.0, 24.0}));
  CHECK(figure(climber.trainer.evaluate(), "eval_loss") == losses.back());
  CHECK(climber.trainer.predict(std::vector{-1.0}, climber.step).item<double>() == losses.back());
  CHECK(climber.average(ema) == 18);
  CHECK(climber.weight.item<double>() == 24);

  climber.batches = {1};
  climber.trainer.train();
  CHECK(climber.average(ema) == 25);
}

TEST_CASE("a skipped step is no update of the average") {
  Climber climber{{.on_nonfinite = tt::NonFinitePolicy::skip}};
  climber.batches = {std::nan(""), 8, std::nan(""), 8, std::nan("")};
  const tt::Ema& ema = climber.trainer.add_callback(tt::Ema{{.decay = 0.5}});
  climber.trainer.train();
  CHECK(climber.average(ema) == 12);
}

TEST_CASE("the average of bfloat16 weights keeps changes that bfloat16 would round away") {
  Climber climber{{}, torch::kBFloat16};
  climber.batches = {1, 1};
  const tt::Ema& ema = climber.trainer.add_callback(tt::Ema{{.decay = 0.999}});
  climber.trainer.train();
  CHECK(ema.save_tensors().at("weight").item<double>() == Approx(1.001));
  CHECK(climber.average(ema) == 1);
}

TEST_CASE("the model has its own weights again after an evaluation that throws") {
  Climber climber;
  climber.trainer.add_callback(tt::Ema{{.decay = 0.5, .evaluate = true}});
  climber.trainer.add_callback(tt::Ema{{.decay = 1, .evaluate = true}});
  climber.trainer.train();
  climber.step = [](double) -> Tensor { throw Died{}; };
  CHECK_THROWS_AS(climber.trainer.evaluate(), Died);
  CHECK(climber.weight.item<double>() == 24);
}

TEST_CASE("Ema does not change training, and resumes exactly") {
  Attempt plan{{.num_train_epochs = 2, .logging_steps = 1, .eval_steps = 1, .save_steps = 1}};
  const support::TempDir folder;
  Attempt without = plan;
  without.args.output_dir = folder / "without";
  without.train();
  const tt::Ema& ema = plan.setup.add_callback(tt::Ema{{.decay = 0.8, .evaluate = true}});
  Attempt with = plan;
  with.args.output_dir = folder / "with";
  with.train();
  CHECK(torch::equal(with.weights(), without.weights()));
  const auto unbroken = ema.save_tensors();

  check_resumes(plan, {1, 5}, on_pairs);
  REQUIRE(unbroken.size() == 6);
  for (const auto& [name, average] : ema.save_tensors()) CHECK(torch::equal(average, unbroken.at(name)));
}

TEST_CASE("load_best_model_at_end brings back the average that was the best") {
  const support::TempDir folder;
  Climber climber{{.output_dir = folder / "run", .eval_steps = 1, .load_best_model_at_end = true}};
  climber.batches = {0, -8, 64};
  climber.trainer.add_callback(tt::Ema{{.decay = 0.5, .evaluate = true}});
  CHECK(figure(climber.trainer.train().metrics, "best_metric") == -4);
  CHECK(figure(climber.trainer.evaluate(), "eval_loss") == -4);
  CHECK(climber.weight.item<double>() == -8);
}

TEST_CASE("an Ema that a resumed run adds starts there, with a warning") {
  const support::TempDir folder;
  tt::TrainingArguments args{.output_dir = folder / "run", .max_steps = 2, .save_steps = 1};
  Climber{args}.trainer.train();
  args.max_steps = 3;
  args.resume_from_checkpoint = true;
  Climber resumed{args};
  const tt::Ema& ema = resumed.trainer.add_callback(tt::Ema{{.decay = 0.5}});
  CHECK_THAT(resumed.trainer.train().warnings.at(0), ContainsSubstring("no average"));
  CHECK(resumed.average(ema) == 24);
}

TEST_CASE("in a loop of one's own, Ema averages the model that it is given, once a step") {
  const int calls = GENERATE(0, 1, 2);
  Climber climber;
  tt::Run run;
  const tt::Ema& ema = run.add_callback(tt::Ema{climber.model, {.decay = 0.5}});
  run.begin();
  for (int step = 0; step < 3; ++step) {
    run.step_begin();
    climber.weight.data().add_(8);
    for (int call = 0; call < calls; ++call) run.optimizer_step();
    run.step_end();
  }
  run.end();
  CHECK(climber.average(ema) == 18);
}

TEST_CASE("Ema evaluates a model from Python, and a TorchScript module, with the average") {
  const auto check = [](auto& model, const auto& step) {
    tt::Trainer trainer{model, optim::SGD{tt::detail::parameters_of(model), 0.1}, std::vector{0}, step};
    trainer.set_evaluation(std::vector{0}, step);
    tt::Trainer averaged{
        model, optim::SGD{tt::detail::parameters_of(model), 0.1}, std::vector{0, 0, 0}, step, {.warmup_steps = 1}};
    averaged.set_evaluation(std::vector{0}, step);
    averaged.add_callback(tt::Ema{{.decay = 1, .evaluate = true}});
    // The average stays at the weights after the first step, which changes none.
    std::vector<Tensor> first = tt::detail::parameters_of(model);
    for (Tensor& weight : first) weight = weight.detach().clone();
    averaged.train();
    const double with_the_average = figure(averaged.evaluate(), "eval_loss");
    CHECK(figure(trainer.evaluate(), "eval_loss") < with_the_average);
    for (std::size_t i = 0; i < first.size(); ++i) tt::detail::parameters_of(model)[i].data().copy_(first[i]);
    CHECK(figure(trainer.evaluate(), "eval_loss") == with_the_average);
  };
  const fs::path stored = support::source_dir() / "tests/data/exported";
  tt::Exported exported{stored / "tiny.pt2", {.eval_file = stored / "tiny_eval.pt2"}};
  const Tensor tokens = torch::arange(15).view({3, 5});
  check(exported, [&](int) -> Tensor { return exported.forward(tokens, tokens + 1); });

  torch::jit::Module script{"Script"};
  script.register_attribute("training", c10::BoolType::get(), true);
  script.register_parameter("weight", torch::ones({}).requires_grad_(), /*is_buffer=*/false);
  check(script, [&](int) { return script.attr("weight").toTensor().square(); });
}

TEST_CASE("Ema names a wrong decay and a missing model, and has a name in configs") {
  for (const double decay : {-0.1, 99.9, std::nan("")}) check_refused([&] { tt::Ema{{.decay = decay}}; }, {"decay"});
  tt::Run run;
  tt::configure(run, tt::Config::from_json(
                         nlohmann::ordered_json::parse(R"({"callbacks": {"ema": {"decay": 0.9, "evaluate": true}}})")));
  CHECK(run.find_callback<tt::Ema>()->options().decay == 0.9);
  CHECK(run.find_callback<tt::Ema>()->options().evaluate);
  check_refused([&] { run.begin(); }, {"[Ema]", "no model"});
}

}  // namespace averaging
