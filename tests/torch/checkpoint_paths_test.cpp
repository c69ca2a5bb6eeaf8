#include "support/thread_group.hpp"
#include "torch/attempt.hpp"
#include "torchtally/core/read_train_output.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"

namespace checkpoint_paths_tests {
namespace {

using namespace attempts;

/// Six steps, of which the second evaluates best.
struct Program {
  explicit Program(const fs::path& folder)
      : args{.output_dir = folder,
             .max_steps = 6,
             .eval_steps = 1,
             .save_steps = 1,
             .save_total_limit = 1,
             .metric_for_best_model = "loss"} {}

  tt::TrainOutput train(const std::shared_ptr<tt::Group>& group = nullptr) const {
    torch::nn::Module model;
    const Tensor weight = model.register_parameter("weight", torch::zeros({}));
    const auto step = [&](int /*batch*/) {
      if (fails_in_a_step && weight.item<double>() == 4) throw Died{};
      return -weight;
    };
    tt::Trainer trainer{model, optim::SGD{model.parameters(), 1}, std::vector{0}, step, args, {.group = group}};
    trainer.set_evaluation(std::vector{0}, [&](int /*batch*/) { return (weight - 2).abs(); });
    trainer.on_save([this](tt::Context& ctx) {
      if (fails_in_a_hook && ctx.state.global_step == 4) throw Died{};
    });
    try {
      return trainer.train();
    } catch (const Died&) {
      return trainer.output();
    }
  }

  tt::TrainingArguments args;
  bool fails_in_a_step = false;
  bool fails_in_a_hook = false;
};

void check_paths(const tt::TrainOutput& output, const fs::path& best, const fs::path& last) {
  REQUIRE(output.best_checkpoint == best);
  REQUIRE(output.last_checkpoint == last);
  for (const fs::path& path : {best, last}) CHECK_NOTHROW(tt::detail::checkpoints::verify(path));
}

TEST_CASE("the output names the best and the last checkpoint, on every rank, and after a resume that saves nothing") {
  const support::TempDir folder;
  Program program{folder / "run"};
  const auto on_two_ranks = [&] {
    return support::on_ranks(2, [&](const auto& group) { return program.train(group); });
  };
  for (const auto& output : on_two_ranks())
    check_paths(output, folder / "run/checkpoint-2", folder / "run/checkpoint-6");
  program.args.output_dir = folder / "elsewhere";
  program.args.resume_from_checkpoint = folder / "run/checkpoint-6/";
  for (const auto& output : on_two_ranks())
    check_paths(output, folder / "run/checkpoint-2", folder / "run/checkpoint-6");
  check_paths(tt::read_train_output(folder / "elsewhere/train_output.json"), folder / "run/checkpoint-2",
              folder / "run/checkpoint-6");
}

TEST_CASE("a failed run names the checkpoints that are left, in its file too") {
  const support::TempDir folder;
  Program program{folder.path()};
  program.fails_in_a_hook = GENERATE(false, true);
  program.fails_in_a_step = !program.fails_in_a_hook;
  for (const auto& output : {program.train(), tt::read_train_output(folder / "train_output.json")}) {
    CHECK(output.status == tt::RunStatus::failed);
    check_paths(output, folder / "checkpoint-2", folder / "checkpoint-4");
  }
}

TEST_CASE("the checkpoints' paths follow a folder that was moved, and are absent where there is no such checkpoint") {
  const support::TempDir folder;
  Program program{folder / "run" / ""};
  program.train();
  fs::rename(folder / "run", folder / "moved");
  const fs::path file = folder / "moved/train_output.json";
  check_paths(tt::read_train_output(file), folder / "moved/checkpoint-2", folder / "moved/checkpoint-6");
  fs::remove_all(folder / "moved/checkpoint-2");
  CHECK_FALSE(tt::read_train_output(file).best_checkpoint);

  program.args.metric_for_best_model = "";
  const tt::TrainOutput without_a_metric = program.train();
  CHECK_FALSE(without_a_metric.best_checkpoint);
  CHECK(without_a_metric.last_checkpoint == folder / "run/checkpoint-6");
  program.args = {.output_dir = folder / "unsaved"};
  CHECK_FALSE(nlohmann::json(program.train()).contains("last_checkpoint"));
}

TEST_CASE("an own loop's last checkpoint is the newest that is there") {
  const support::TempDir folder;
  support::Script script;
  tt::Run run{{.output_dir = folder.path()}, script.environment()};
  SECTION("with Checkpoints, whose write in the background end() waits for") {
    const torch::nn::Linear model{256, 256};
    tt::Checkpoints checkpoints{run};
    checkpoints.add_model("model", model);
    run.begin();
    script.step(run, 1, 1);
    checkpoints.save();
    CHECK_FALSE(run.figures().last_checkpoint);
    CHECK(run.end().last_checkpoint == folder / "checkpoint-1");
    CHECK_NOTHROW(tt::detail::checkpoints::verify(folder / "checkpoint-1"));
  }
  SECTION("with files of its own") {
    run.begin();
    support::write_file(folder / "first/model.pt", "weights");
    run.saved(folder / "first");
    run.saved(folder / "never written");
    CHECK(run.end().last_checkpoint == folder / "first");
  }
}

}  // namespace
}  // namespace checkpoint_paths_tests
