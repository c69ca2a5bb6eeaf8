// What happens to an output folder with real checkpoints in it.

#include <c10/util/ScopeExit.h>

#include <csignal>
#include <numeric>
#include <ranges>

#include "resume/toy.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"

namespace resume {
namespace {

tt::TrainingArguments twenty_steps(const fs::path& folder, const tt::ResumeFrom& from = false) {
  return {.output_dir = folder, .max_steps = 20, .logging_steps = 1, .save_steps = 5, .resume_from_checkpoint = from};
}

Steps up_to(std::int64_t last) {
  Steps steps(static_cast<std::size_t>(last));
  std::iota(steps.begin(), steps.end(), 1);
  return steps;
}

}  // namespace

TEST_CASE("going back sets the later checkpoints and records aside, and a resume follows the new branch") {
  const TempDir folder;
  Toy{twenty_steps(folder.path())}.trainer.train();
  const std::string records = support::read_file(folder / "metrics.jsonl");
  const std::string result = support::read_file(folder / "train_output.json");

  Toy back{twenty_steps(folder.path(), folder / "checkpoint-5")};
  back.step = [&](int) { return -back.weight.sum() * 100; };
  back.interrupt_at(6);
  back.trainer.train();
  check_one_warning(back.warnings, (folder / "set-aside-1").string());
  CHECK(checkpoints_in(folder.path()) == Steps{5, 6});
  CHECK(checkpoints_in(folder / "set-aside-1") == Steps{10, 15, 20});
  CHECK(support::read_file(folder / "set-aside-1/metrics.jsonl") == records);
  CHECK(support::read_file(folder / "set-aside-1/train_output.json") == result);

  const bool is_copied_back = GENERATE(false, true);
  if (is_copied_back) fs::copy(folder / "set-aside-1/checkpoint-20", folder / "checkpoint-20");
  const auto before = everything_in(folder.path());
  check_refused([&] { Toy{twenty_steps(folder.path(), folder / "set-aside-1/checkpoint-15")}.trainer.train(); },
                {"branch that this run has left", "another output_dir"});
  CHECK(everything_in(folder.path()) == before);

  Toy again{twenty_steps(folder.path(), true)};
  again.trainer.train();
  CHECK(again.value() == 119);
  CHECK(support::steps_in(folder) == up_to(20));
  CHECK(fs::exists(folder / "checkpoint-20.other") == is_copied_back);

  Toy old{twenty_steps(folder / "set-aside-1", true)};
  old.trainer.train();
  CHECK(old.value() == 20);
  CHECK(old.warnings.empty());
}

TEST_CASE("another run's checkpoint is neither resumed from nor pruned nor overwritten") {
  const TempDir folder;
  const TempDir other;
  Toy{twenty_steps(other.path()), 100}.trainer.train();
  tt::TrainingArguments args = twenty_steps(folder.path(), true);
  args.save_total_limit = 1;
  Toy first{args};
  first.die_after(7);
  CHECK_THROWS_AS(first.trainer.train(), Died);
  for (const char* name : {"checkpoint-3", "checkpoint-12"}) fs::copy(other / "checkpoint-10", folder / name);
  check_refused([&] { Toy{twenty_steps(folder.path(), folder / "checkpoint-12")}.trainer.train(); },
                {"not from the run"});

  Toy toy{args};
  toy.trainer.train();
  CHECK(toy.value() == 20);
  CHECK(checkpoints_in(folder.path()) == Steps{3, 12, 20});
  Toy{{.output_dir = folder.path(), .overwrite_output_dir = true}}.trainer.train();
  CHECK(checkpoints_in(folder.path()) == Steps{3, 12});
}

TEST_CASE("a run that has lost its checkpoints, or has none yet, is not started over in silence") {
  const TempDir folder;
  Toy first{twenty_steps(folder / "a")};
  first.die_after(12);
  CHECK_THROWS_AS(first.trainer.train(), Died);
  SECTION("one that resumed into a new folder goes on by the same command") {
    Toy second{twenty_steps(folder / "b", folder / "a/checkpoint-10")};
    second.die_after(13);
    CHECK_THROWS_AS(second.trainer.train(), Died);
    check_refused([&] { Toy{twenty_steps(folder / "b", true)}.trainer.train(); },
                  {"began from a checkpoint of step 10"});
    const tt::TrainOutput output = Toy{twenty_steps(folder / "b", folder / "a/checkpoint-10")}.trainer.train();
    CHECK(support::records_of(output).size() == 10);
  }
  SECTION("one whose checkpoints were taken away keeps its records") {
    for (const char* name : {"a/checkpoint-5", "a/checkpoint-10"}) fs::remove_all(folder / name);
    check_one_warning(Toy{twenty_steps(folder / "a", true)}.trainer.train().warnings, "goes back to step 0");
    CHECK(support::read_lines(folder / "a/set-aside-1/metrics.jsonl").size() == 12);
  }
}

TEST_CASE("overwriting keeps the checkpoint whose weights the run has loaded") {
  const TempDir folder;
  Toy{twenty_steps(folder.path())}.trainer.train();
  Toy toy{{.output_dir = folder.path(), .overwrite_output_dir = true}};
  tt::load_safetensors(toy.model, folder / "checkpoint-15");
  toy.trainer.train();
  CHECK(checkpoints_in(folder.path()) == Steps{15});
  check_one_warning(toy.warnings, "has loaded weights from it");
}

TEST_CASE("pruning keeps the checkpoints that the run has read") {
  const TempDir folder;
  Toy{twenty_steps(folder.path())}.trainer.train();
  tt::TrainingArguments args = twenty_steps(folder.path(), folder / "checkpoint-20");
  args.max_steps = 30;
  args.save_total_limit = 1;
  Toy toy{args};
  tt::load_safetensors(toy.model, folder / "checkpoint-10");
  toy.trainer.train();
  CHECK(checkpoints_in(folder.path()) == Steps{10, 20, 30});
}

TEST_CASE("a resume with another number of threads gets a warning") {
  const TempDir folder;
  const int threads = torch::get_num_threads();
  const auto restore = c10::make_scope_exit([&] { torch::set_num_threads(threads); });
  torch::set_num_threads(1);
  Toy{twenty_steps(folder.path())}.trainer.train();
  torch::set_num_threads(2);
  if (torch::get_num_threads() != 2) SKIP("LibTorch keeps one thread here");
  check_one_warning(Toy{twenty_steps(folder.path(), true)}.trainer.train().warnings, "threads was 1 and is now 2");
}

TEST_CASE("what on_save writes goes with its checkpoint, and a file from anyone else stays") {
  const TempDir folder;
  tt::TrainingArguments args = twenty_steps(folder.path());
  args.save_total_limit = 1;
  args.save_in_background = GENERATE(true, false);
  Toy toy{args};
  toy.trainer.on_save([&](tt::Context& ctx) {
    const fs::path by_name = folder / fmt::format("checkpoint-{}", ctx.state.global_step);
    support::write_file((args.save_in_background ? ctx.checkpoint() : by_name) / "extra/vocabulary", "a");
  });
  toy.trainer.on_step_end([&](tt::Context& ctx) {
    if (ctx.state.global_step == 11) support::write_file(folder / "checkpoint-10/notes", "mine");
  });
  toy.trainer.train();
  CHECK(checkpoints_in(folder.path()) == Steps{10, 20});
  check_one_warning(toy.warnings, "'notes'");
  Toy{{.output_dir = folder.path(), .overwrite_output_dir = true}}.trainer.train();
  CHECK(checkpoints_in(folder.path()) == Steps{10});
  CHECK(support::read_file(folder / "checkpoint-10/notes") == "mine");
  CHECK_FALSE(fs::exists(folder / "checkpoint-10/model.safetensors"));
}

TEST_CASE("a resume that cannot be right changes nothing on the disk") {
  const TempDir folder;
  const auto train = [&](std::size_t batches, const tt::TrainingArguments& args, bool is_wider = false) {
    Toy toy{{}};
    if (is_wider) toy.weight.set_data(torch::zeros({2}, torch::kDouble));
    const std::vector<int> items(batches);
    auto stream = items | std::views::filter([](int) { return true; });  // Its length is unknown.
    tt::Trainer trainer{toy.model, toy.optimizer, stream, toy.step, args};
    trainer.add_tracker(tt::CsvTracker{});
    trainer.train();
  };
  train(30, twenty_steps(folder / "out"));
  const auto before = everything_in(folder.path());
  const fs::path tenth = folder / "out/checkpoint-10";
  check_refused([&] { train(7, twenty_steps(folder / "out", tenth)); }, {"the data ends 3 batches before"});
  check_refused([&] { train(30, twenty_steps(folder / "out", tenth), true); }, {"'weight'", "[1]", "[2]"});
  check_refused([&] { train(30, twenty_steps(folder / "new", tenth), true); }, {"'weight'"});
  check_refused([&] { train(30, twenty_steps(folder / "new", folder / "typo")); }, {"does not exist"});
  CHECK(everything_in(folder.path()) == before);
}

TEST_CASE("no secret reaches a file or a message, whatever it changes to") {
  const TempDir folder;
  for (const std::int64_t steps : {2, 4}) {
    Toy toy{{.output_dir = folder.path(), .max_steps = steps, .save_steps = 1, .resume_from_checkpoint = true}};
    const std::string secret = fmt::format("hunter{}", steps);
    toy.trainer.add_metadata(
        {{"api_key", secret}, {"data", {{"url", "https://me:" + secret + "@example.invalid"}, {"rows", steps}}}});
    toy.trainer.train();
    if (steps == 4) check_one_warning(toy.warnings, "data was");
  }
  for (const auto& [path, bytes] : everything_in(folder.path())) {
    CAPTURE(path);
    CHECK(bytes.find("hunter") == std::string::npos);
  }
}

TEST_CASE("a checkpoint that passes its checksums and does not parse gives way to the one before") {
  const TempDir folder;
  Toy{twenty_steps(folder.path())}.trainer.train();
  const fs::path last = folder / "checkpoint-20";
  const auto label = tt::detail::checkpoints::read_manifest(last).label;
  const fs::path file = last / GENERATE("state.json", "model.safetensors");
  support::write_file(file, "step 20/20\n" + support::read_file(file));
  fs::remove(last / "manifest.json");
  tt::detail::checkpoints::seal(last, label);
  Toy toy{twenty_steps(folder.path(), true)};
  toy.trainer.train();
  CHECK(toy.value() == 20);
  CHECK_THAT(toy.warnings.at(0), ContainsSubstring(file.filename().string() + " cannot be parsed"));
  CHECK(fs::exists(folder / "checkpoint-20.corrupt"));
}

TEST_CASE("a run stays in one folder when the program changes its working folder") {
  const TempDir folder;
  const fs::path before = fs::current_path();
  const auto go_back = c10::make_scope_exit([&] { fs::current_path(before); });
  fs::create_directory(folder / "elsewhere");
  fs::current_path(folder.path());
  Toy toy{{.output_dir = "out", .max_steps = 4, .eval_steps = 2, .save_steps = 2, .load_best_model_at_end = true}};
  toy.trainer.add_callback(tt::Trace{{.first_step = 1}});
  toy.trainer.add_callback(tt::HtmlReport{});
  toy.trainer.on_train_begin([&](tt::Context&) { fs::current_path(folder / "elsewhere"); });
  toy.trainer.add_tracker(tt::CsvTracker{});
  toy.trainer.train();
  CHECK(toy.warnings == Strings{});
  CHECK(fs::is_empty(folder / "elsewhere"));
  CHECK(checkpoints_in(folder / "out") == Steps{2, 4});
  for (const char* name : {"trace.json", "report.html", "metrics.csv"}) CHECK(fs::exists(folder / "out" / name));
}

TEST_CASE("a signal during the last save loses nothing") {
  const TempDir folder;
  tt::TrainingArguments args = twenty_steps(folder.path(), true);
  args.max_steps = 7;
  Toy toy{args};
  const tt::StopOnSignal& signals = toy.trainer.add_callback(tt::StopOnSignal{});
  toy.trainer.on_save([](tt::Context& ctx) {
    if (ctx.state.global_step == 7) static_cast<void>(std::raise(SIGTERM));
  });
  CHECK(toy.trainer.train().status == tt::RunStatus::finished);
  CHECK(signals.received() == SIGTERM);
  CHECK_NOTHROW(tt::detail::checkpoints::verify(folder / "checkpoint-7"));
}

}  // namespace resume
