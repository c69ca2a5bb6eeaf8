#include <cmath>
#include <numbers>
#include <numeric>

#include "toy.hpp"

namespace resume {

TEST_CASE("Fractions of a run by epochs and a decay to min_lr hold across a resume") {
  const TempDir folder;
  const tt::TrainingArguments args{.output_dir = folder.path(),
                                   .num_train_epochs = 3,
                                   .lr_scheduler_type = tt::SchedulerType::cosine_with_min_lr,
                                   .save_total_limit = 0,
                                   .resume_from_checkpoint = true,
                                   .lr_scheduler_kwargs = {.min_lr = 0.5},
                                   .warmup_ratio = 0.1,
                                   .logging_steps_ratio = 0.01,
                                   .eval_steps_ratio = 0.5,
                                   .save_steps_ratio = 0.4};
  Numbers rates{0, 1};
  for (int done = 0; done < 10; ++done) rates.push_back(0.5 + 0.75 * (1 + std::cos(std::numbers::pi * done / 10)));

  Toy first{args, 2};
  first.die_after(7);
  CHECK_THROWS_AS(first.trainer.train(), Died);
  Toy second{args, 2};
  const tt::TrainOutput output = second.trainer.train();
  const Numbers logged = series(output, "learning_rate");
  REQUIRE(logged.size() == rates.size());
  for (std::size_t i = 0; i < rates.size(); ++i) CHECK(logged[i] == Approx(rates[i]));
  CHECK(second.value() == Approx(std::accumulate(rates.begin(), rates.end(), 0.0)));
  CHECK(support::records_of(output, tt::RecordKind::eval).size() == 2);
  CHECK(checkpoints_in(folder.path()) == Steps{5, 10, 12});
  CHECK(second.warnings == Strings{});
}

TEST_CASE("A resume warns of a longer run only where the schedule depends on the length") {
  const auto warnings_with = [](tt::TrainingArguments args) {
    const TempDir folder;
    args.output_dir = folder.path();
    args.save_steps = 2;
    args.resume_from_checkpoint = true;
    args.max_steps = 2;
    Toy{args}.trainer.train();
    args.max_steps = 4;
    return Toy{args}.trainer.train().warnings;
  };
  CHECK(warnings_with({.lr_scheduler_type = tt::SchedulerType::inverse_sqrt, .warmup_steps = 1}) == Strings{});
  check_one_warning(warnings_with({.warmup_ratio = 0.5}), "max_steps was 2 and is now 4");
}

TEST_CASE("save_strategy best saves each new best and nothing else, across a resume") {
  const TempDir folder;
  const auto train = [&](std::int64_t last_step) {
    Toy toy{{.output_dir = folder.path(),
             .max_steps = 6,
             .eval_steps = 1,
             .save_strategy = tt::IntervalStrategy::best,
             .save_steps = 1,
             .resume_from_checkpoint = true}};
    const Numbers losses{0, 5, 3, 4, 3, 2, 6};
    toy.trainer.set_evaluation(toy.batches,
                               [&](int) { return torch::tensor(losses.at(static_cast<std::size_t>(toy.value()))); });
    toy.die_after(last_step);
    return toy.trainer.train();
  };
  CHECK_THROWS_AS(train(3), Died);
  CHECK(train(6).metrics.number("best_step") == 5);
  CHECK(checkpoints_in(folder.path()) == Steps{1, 2, 5});

  const TempDir other;
  Toy never_evaluated{{.output_dir = other.path(), .save_strategy = tt::IntervalStrategy::best}};
  check_one_warning(never_evaluated.trainer.train().warnings, "set eval_strategy");
}

TEST_CASE("check_resume saves every step of a run whose intervals are fractions") {
  const auto train = [](const tt::TrainingArguments& args) {
    CHECK_FALSE(args.save_steps_ratio);
    return Toy{args}.trainer.train();
  };
  CHECK(tt::check_resume(train, {.max_steps = 6, .warmup_ratio = 0.5, .eval_steps_ratio = 0.5, .save_steps_ratio = 0.9})
            .exact);
}

TEST_CASE("A job takes the timeout that Hugging Face's configs give") {
  CHECK(tt::join_job({.device = torch::kCPU, .timeout = 180'000'000}).group->size() == 1);
  check_refused([] { return tt::join_job({.timeout = 0}); }, {"above 0"});
}

}  // namespace resume
