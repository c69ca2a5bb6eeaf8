// What Checkpoints tells a loop by hand that has left something out.

#include "resume/toy.hpp"

namespace resume {
namespace {

/// A loop of four steps, without the calls that a test makes or forgets.
struct BareLoop {
  explicit BareLoop(const tt::TrainingArguments& args) : run(args, {.warn = [](const auto& /*text*/) {}}) {
    checkpoints.add_model("model", model);
  }

  Strings warnings_of_its_steps(const std::function<void()>& after_each) {
    for (int step = 0; step < 4; ++step) {
      run.step_begin();
      run.step_end(1.0);
      after_each();
    }
    checkpoints.finish();
    return run.end().warnings;
  }

  nn::Linear model{1, 1};
  tt::Run run;
  tt::Checkpoints checkpoints{run};
};

TEST_CASE("a loop by hand hears of a resume() that is missing or late, already in its first run") {
  const TempDir folder;
  BareLoop loop{{.output_dir = folder.path(), .resume_from_checkpoint = true}};
  const int when = GENERATE(0, 1, 2);
  if (when == 0) loop.checkpoints.resume();
  loop.run.begin();
  if (when == 1) loop.checkpoints.resume();
  const Strings warnings = loop.warnings_of_its_steps([] {});
  if (when == 0) {
    CHECK(warnings == Strings{});
  } else {
    check_one_warning(warnings, "resume() was not called before Run::begin()");
  }
}

TEST_CASE("a loop by hand that never asks whether to save is told that nothing was saved") {
  const TempDir folder;
  BareLoop loop{{.output_dir = folder.path(), .save_steps = 3}};
  loop.run.begin();
  SECTION("it never asks") {
    check_one_warning(loop.warnings_of_its_steps([] {}), "the loop saved nothing");
  }
  SECTION("it declines") {
    CHECK(loop.warnings_of_its_steps([&] { static_cast<void>(loop.run.should_save()); }) == Strings{});
  }
  SECTION("it saves at times of its own") {
    const auto save_first_step = [&] {
      if (loop.run.state().global_step == 1) loop.checkpoints.save();
    };
    CHECK(loop.warnings_of_its_steps(save_first_step) == Strings{});
  }
}

TEST_CASE("the warning of a missing best metric lists the keys to choose from") {
  const TempDir folder;
  const bool is_given = GENERATE(false, true);
  BareLoop loop{
      {.output_dir = folder.path(), .metric_for_best_model = is_given ? "reward" : "", .load_best_model_at_end = true}};
  loop.run.begin();
  const Strings warnings = loop.warnings_of_its_steps(
      [&] { loop.run.log_evaluation({{"eval_return", 1.0}, {"eval_runtime", 2.0}, {"length", 3.0}}); });
  REQUIRE(warnings.size() == 2);  // The second says that the last weights stay.
  CHECK_THAT(warnings[0], ContainsSubstring(is_given ? "is 'reward'" : "is by default 'eval_loss'"));
  CHECK(warnings[0].ends_with("it has eval_return, length"));
}

}  // namespace
}  // namespace resume
