// The last step, and the best.

#include "resume/toy.hpp"

namespace resume {
namespace {

Steps evaluated_steps(const tt::TrainOutput& output) {
  Steps steps;
  for (const tt::Record& record : support::records_of(output, tt::RecordKind::eval)) steps.push_back(record.step);
  return steps;
}

/// eval_loss falls, and the score peaks at step 2.
void score(Toy& toy) {
  toy.trainer.on_evaluate([](tt::Context& ctx) { ctx.logs["eval_score"] = -std::abs(ctx.state.global_step - 2); });
}

}  // namespace

TEST_CASE("the last step is evaluated and saved, once") {
  const TempDir folder;
  const tt::TrainingArguments args{.output_dir = folder.path(),
                                   .max_steps = 10,
                                   .eval_steps = 4,
                                   .save_steps = 4,
                                   .load_best_model_at_end = GENERATE(true, false),
                                   .resume_from_checkpoint = true};
  for (int attempt = 0; attempt < 2; ++attempt) {
    Toy toy{args};
    const tt::TrainOutput output = toy.trainer.train();
    CHECK(evaluated_steps(output) == Steps{4, 8, 10});
    CHECK(checkpoints_in(folder.path()) == Steps{4, 8, 10});
    CHECK(output.checkpoints == 3);
    CHECK(toy.value() == 10);
    CHECK(output.warnings.empty());
  }
}

TEST_CASE("the end of the last epoch counts as the last step, and an early stop does not") {
  const TempDir folder;
  Toy toy{{.output_dir = folder.path(), .num_train_epochs = 2, .eval_steps = 3, .save_steps = 3}};
  const bool stops = GENERATE(false, true);
  toy.trainer.on_step_end([&](tt::Context& ctx) { ctx.control.should_stop = stops && ctx.state.global_step == 7; });
  const Steps expected = stops ? Steps{3, 6} : Steps{3, 6, 8};
  CHECK(evaluated_steps(toy.trainer.train()) == expected);
  CHECK(checkpoints_in(folder.path()) == expected);
}

TEST_CASE("the best checkpoint is loaded whole, and the summary has its figures") {
  const TempDir folder;
  Toy toy{{.output_dir = folder.path(),
           .max_steps = 5,
           .eval_steps = 1,
           .metric_for_best_model = "score",
           .load_best_model_at_end = true}};
  const Tensor outside = torch::zeros({1}, torch::requires_grad());
  Tensor grown = torch::zeros({0});
  toy.optimizer.param_groups()[0].params().push_back(outside);
  toy.step = [&](int) { return -toy.weight.sum() - outside.sum(); };
  toy.trainer.add_tensor("grown", grown);
  toy.trainer.on_step_end([&](tt::Context& ctx) { grown = torch::zeros({ctx.state.global_step}); });
  score(toy);
  const tt::TrainOutput output = toy.trainer.train();
  CHECK(toy.value() == 2);
  CHECK(outside.item<double>() == 2);
  CHECK(grown.size(0) == 2);
  CHECK(output.metrics.number("best_eval_loss") == -2);
  CHECK_THAT(fmt::format("{}", output),
             ContainsSubstring("eval_score at step 2") && ContainsSubstring("best_eval_loss"));
}

TEST_CASE("after a resume, the best is by the present metric") {
  const TempDir folder;
  tt::TrainingArguments args{.output_dir = folder.path(),
                             .max_steps = 4,
                             .eval_steps = 1,
                             .save_steps = 1,
                             .load_best_model_at_end = true,
                             .resume_from_checkpoint = true};
  Toy first{args};
  score(first);
  CHECK(first.trainer.train().metrics.number("best_step") == 4);
  args.max_steps = 6;
  args.metric_for_best_model = "score";
  Toy toy{args};
  score(toy);
  CHECK(toy.trainer.train().metrics.number("best_step") == 2);
  CHECK(toy.value() == 2);
  check_one_warning(toy.warnings, "another metric");
}

TEST_CASE("a resume into a new folder finds the best where it was left, or else chooses anew") {
  const TempDir folder;
  const auto train = [&](const char* name, std::int64_t steps, const tt::ResumeFrom& from) {
    Toy toy{{.output_dir = folder / name,
             .max_steps = steps,
             .eval_steps = 1,
             .save_steps = 1,
             .metric_for_best_model = "score",
             .load_best_model_at_end = true,
             .resume_from_checkpoint = from}};
    score(toy);
    const tt::TrainOutput output = toy.trainer.train();
    CHECK(output.metrics.number("best_step") == toy.value());
    return std::pair{toy.value(), toy.warnings.size()};
  };
  train("a", 4, false);
  CHECK(train("b", 6, folder / "a/checkpoint-4/") == std::pair{2.0, 0UL});
  CHECK(train("b", 7, true) == std::pair{2.0, 0UL});
  fs::remove_all(folder / "a");
  CHECK(train("b", 8, true) == std::pair{5.0, 1UL});
}

TEST_CASE("a branch that is set aside keeps its best checkpoint") {
  const TempDir folder;
  tt::TrainingArguments args{
      .output_dir = folder.path(), .max_steps = 6, .eval_steps = 1, .save_steps = 1, .metric_for_best_model = "score"};
  Toy first{args};
  score(first);
  first.trainer.train();
  args.resume_from_checkpoint = folder / "checkpoint-4";
  args.save_total_limit = 1;
  Toy toy{args};
  toy.trainer.on_evaluate([](tt::Context& ctx) { ctx.logs["eval_score"] = ctx.state.global_step; });
  toy.trainer.train();
  CHECK(checkpoints_in(folder.path()) == Steps{4, 6});
  CHECK(checkpoints_in(folder / "set-aside-1") == Steps{2, 5, 6});
}

TEST_CASE("the last checkpoint with finite weights outlives the limit, and the finding names the step") {
  const TempDir folder;
  const tt::TrainingArguments args{.output_dir = folder.path(),
                                   .max_steps = 60,
                                   .save_steps = 10,
                                   .save_total_limit = 2,
                                   .resume_from_checkpoint = true};
  const auto spoil = [](Toy& toy) {
    toy.model.register_buffer("mask", torch::full({2}, -INFINITY));
    toy.step = [&toy](int) { return -toy.weight.sum() * (toy.value() < 24 ? 1.0 : NAN); };
  };
  Toy toy{args};
  spoil(toy);
  toy.die_after(45);
  CHECK_THROWS_AS(toy.trainer.train(), Died);
  Toy resumed{args};
  spoil(resumed);
  const tt::TrainOutput output = resumed.trainer.train();
  CHECK(checkpoints_in(folder.path()) == Steps{20, 60});
  check_one_warning(resumed.warnings, "not finite");
  const auto finding = std::ranges::find(output.findings, "nonfinite_loss", &tt::Finding::kind);
  REQUIRE(finding != output.findings.end());
  CHECK_THAT(finding->evidence, ContainsSubstring("first at step 25"));
}

}  // namespace resume
