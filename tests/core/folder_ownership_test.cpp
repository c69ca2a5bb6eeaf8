// Which run may write to an output folder.

#include <catch2/catch_test_macros.hpp>
#include <csignal>

#include "support/child_process.hpp"
#include "support/logged_steps.hpp"
#include "support/refusal.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"
#include "torchtally/trackers/csv.hpp"

namespace folder_ownership_tests {

namespace tt = torchtally;
namespace fs = std::filesystem;
using nlohmann::json;
using support::check_refused;
using support::Script;
using support::Steps;
using support::TempDir;

TEST_CASE("checkpoints make a folder taken, and a run that resumes deletes none") {
  const TempDir folder;
  const TempDir other;
  const auto fill = [](const fs::path& draft) { support::write_file(draft / "a", "x"); };
  tt::detail::checkpoints::write(folder / "checkpoint-10", fill, {});
  for (const char* name : {"checkpoint-20.partial", "checkpoint-best"}) fill(folder / name);
  json state = tt::Run{}.save_state();
  state["totals"]["steps"] = 10;
  const auto begin = [&](bool overwrite, const tt::ResumeFrom& resume) {
    tt::Run run{{.output_dir = folder.path(), .overwrite_output_dir = overwrite, .resume_from_checkpoint = resume}};
    if (!resume.path.empty()) run.load_state(state, resume.path);
    run.begin();
  };
  check_refused([&] { begin(false, false); }, {"holds another run", "checkpoint-10"});
  begin(true, folder / "checkpoint-10/");
  begin(false, folder / "checkpoint-10");
  tt::check_output_dir({.output_dir = folder / ".", .resume_from_checkpoint = folder / "checkpoint-10"});
  check_refused([&] { begin(false, other / "checkpoint-5"); }, {"holds another run"});
  check_refused([&] { begin(true, other / "checkpoint-5"); }, {"checkpoint-10", "deletes no checkpoint"});
  check_refused(
      [&] { tt::Run{{.output_dir = folder.path(), .resume_from_checkpoint = folder / "checkpoint-10"}}.begin(); },
      {"no state was loaded"});
  CHECK(fs::exists(folder / "checkpoint-10/a"));
  CHECK(fs::exists(folder / "checkpoint-20.partial/a"));

  begin(true, false);
  CHECK_FALSE(fs::exists(folder / "checkpoint-10"));
  CHECK_FALSE(fs::exists(folder / "checkpoint-20.partial"));
  CHECK(fs::exists(folder / "checkpoint-best/a"));
}

TEST_CASE("a state does not take over the folder of another run") {
  const TempDir mine;
  const TempDir theirs;
  const TempDir empty;
  const auto train = [](const TempDir& folder, const json& state, std::int64_t last) {
    Script script;
    tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}, script.environment()};
    if (!state.is_null()) run.load_state(state, "/kept/elsewhere");
    run.begin();
    advance(script, run, last);
    run.end();
    return run.save_state();
  };
  const json state = train(mine, {}, 1);
  train(theirs, {}, 3);
  check_refused([&] { train(theirs, state, 2); }, {"holds another run"});
  CHECK(steps_in(theirs) == Steps{1, 2, 3});
  CHECK(train(mine, state, 2)["run_id"] == state["run_id"]);
  CHECK(steps_in(mine) == Steps{1, 2});
  CHECK(train(empty, state, 2)["run_id"] != state["run_id"]);
  CHECK(steps_in(empty) == Steps{2});
}

TEST_CASE("a folder has one live run, and is free again when that is over or killed") {
  const TempDir folder;
  const tt::TrainingArguments args{.output_dir = folder.path(), .logging_steps = 1, .resume_from_checkpoint = true};
  tt::Run first{args};
  first.lock_output_dir();
  first.lock_output_dir();
  check_refused([&] { tt::Run{args}.begin(); }, {"in use"});
  first.begin();
  first.end();

  support::ChildProcess child{[&] {
    Script script;
    tt::Run run{args, script.environment()};
    run.add_tracker(tt::CsvTracker{});
    run.begin();
    advance(script, run, 50);
    run.records_barrier()();
    static_cast<void>(std::raise(SIGSTOP));
  }};
  REQUIRE(child.wait_until_stopped());
  check_refused([&] { tt::Run{args}.lock_output_dir(); }, {"in use"});
  child.send(SIGKILL);
  REQUIRE(child.wait() == -SIGKILL);
  CHECK(steps_in(folder).size() == 50);
  CHECK(support::read_lines(folder / "metrics.csv").size() == 51);
  CHECK_NOTHROW(tt::Run{args}.begin());
}

}  // namespace folder_ownership_tests
