#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <csignal>
#include <filesystem>
#include <future>
#include <set>
#include <string>
#include <vector>

#include "faulty_disk.hpp"
#include "support/child_process.hpp"
#include "support/files.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/detail/delivery/growing_file.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"
#include "torchtally/detail/formats/checkpoint_pruning.hpp"
#include "torchtally/detail/formats/safetensors_writer.hpp"
#include "torchtally/detail/support/file.hpp"

namespace {

namespace fs = std::filesystem;
namespace tt = torchtally;
namespace checkpoints = tt::detail::checkpoints;
namespace st = tt::detail::safetensors;
using support::Fault;
using support::FaultyDisk;
using support::TempDir;
using Texts = std::vector<std::string>;

/// A whole save with a limit of one checkpoint. Every byte of its data is `mark`. Gives its warnings.
std::string save(const TempDir& dir, std::int64_t step, char mark) {
  std::string warnings;
  const auto warn = [&](const std::string& message) { warnings += message; };
  checkpoints::write(
      checkpoints::folder_for(dir.path(), step),
      [&](const fs::path& draft) {
        const std::vector<st::Entry> entries{{"a", "U8", {4}, 4}, {"b", "U8", {4}, 4}};
        const auto fill = [&](const st::Entry&, tt::detail::File& file) { file.write(std::string(4, mark)); };
        st::Writer{draft}.write(st::plan_shards(entries, {}, {}), fill);
        st::Writer{draft / "optimizer"}.write(st::plan_shards(entries, {}, 4), fill);
        tt::detail::File::create(draft / "state").write(std::string(4, mark));
      },
      warn);
  checkpoints::prune(dir.path(), step, 1, {}, warn);
  return warnings;
}

/// The mark of the checkpoint that a resume would take. No checkpoint may look corrupt, nor mix two saves.
char resumed_mark(const TempDir& dir) {
  const auto folder = checkpoints::newest_good(dir.path(), [](const std::string& warning) { FAIL_CHECK(warning); });
  REQUIRE(folder);
  for (const std::int64_t step : checkpoints::steps_in(dir.path())) {
    CHECK_NOTHROW(checkpoints::verify(checkpoints::folder_for(dir.path(), step)));
  }
  std::string data = support::read_file(*folder / "state");
  for (const fs::path& path : {*folder, *folder / "optimizer"}) {
    st::Reader reader{path};
    for (const auto& tensor : reader.tensors()) {
      data += "????";
      reader.read(tensor, 0, std::as_writable_bytes(std::span{data}.last(4)));
    }
  }
  CHECK(data == std::string(20, data.at(0)));
  return data.at(0);
}

void check_that_saving_works_again(const TempDir& dir, std::int64_t step) {
  save(dir, step, 'z');
  CHECK(resumed_mark(dir) == 'z');
  CHECK(std::distance(fs::directory_iterator{dir.path()}, {}) == 1);
}

std::size_t place_of(const Texts& calls, const std::string& call, std::size_t from = 0) {
  CAPTURE(call, calls);
  const auto found = std::find(calls.begin() + static_cast<std::ptrdiff_t>(from), calls.end(), call);
  REQUIRE(found != calls.end());
  return static_cast<std::size_t>(found - calls.begin()) + 1;
}

/// What saving `step` does after step 10 was saved.
Texts calls_of_a_save(std::int64_t step) {
  const TempDir dir;
  save(dir, 10, 'o');
  const FaultyDisk disk{dir.path()};
  save(dir, step, 'n');
  return disk.calls();
}

bool killed_while_saving(const TempDir& dir, std::int64_t step, std::size_t at) {
  support::ChildProcess child{[&] {
    const FaultyDisk disk{dir.path(), Fault::kill, at};
    save(dir, step, 'n');
  }};
  const int status = child.wait();
  REQUIRE((status == 0 || status == -SIGKILL));
  return status != 0;
}

bool any_holds(const Texts& texts, const std::string& part) {
  return std::ranges::any_of(texts, [&](const std::string& text) { return text.find(part) != std::string::npos; });
}

}  // namespace

TEST_CASE("All of a checkpoint is synced before its rename, and that before the old one goes") {
  const Texts calls = calls_of_a_save(20);
  const std::size_t commit = place_of(calls, "rename checkpoint-20.partial");
  const std::size_t listed = place_of(calls, "write checkpoint-20.partial/manifest.json");
  for (const std::string name : {"state", "model.safetensors", "optimizer", "optimizer/model.safetensors.index.json",
                                 "optimizer/model-00002-of-00002.safetensors"}) {
    CHECK(place_of(calls, "sync checkpoint-20.partial/" + name) < commit);
  }
  CHECK(place_of(calls, "sync checkpoint-20.partial/manifest.json", listed) < commit);
  CHECK(place_of(calls, "sync checkpoint-20.partial", listed) < commit);
  const std::size_t retired = place_of(calls, "rename checkpoint-10");
  CHECK(place_of(calls, "sync .", commit) < retired);
  CHECK(calls.at(retired) == "sync .");
  CHECK(place_of(calls, "remove checkpoint-10.removed/state") > retired);
}

TEST_CASE("SIGKILL at each call of a save leaves the old checkpoint until the new one is whole") {
  const std::int64_t step = GENERATE(20, 10);
  const Texts calls = calls_of_a_save(step);
  const std::size_t commit = place_of(calls, fmt::format("rename checkpoint-{}.partial", step));
  for (std::size_t at = 1; at <= calls.size() + 1; ++at) {
    for (const bool resumes_first : {true, false}) {
      CAPTURE(step, at, resumes_first);
      const TempDir dir;
      save(dir, 10, 'o');
      REQUIRE(killed_while_saving(dir, step, at) == (at <= calls.size()));
      if (resumes_first) CHECK(resumed_mark(dir) == (at <= commit ? 'o' : 'n'));
      check_that_saving_works_again(dir, resumes_first ? step : 30);
    }
  }
}

TEST_CASE("A second SIGKILL, while the first one's leftovers are cleared, loses nothing") {
  const Texts calls = calls_of_a_save(10);
  const std::size_t commit = place_of(calls, "rename checkpoint-10.partial");
  const std::size_t first = commit + GENERATE(0U, 1U);
  for (std::size_t at = 1; at <= calls.size(); ++at) {
    CAPTURE(first, at);
    const TempDir dir;
    save(dir, 10, 'o');
    REQUIRE(killed_while_saving(dir, 10, first));
    REQUIRE(killed_while_saving(dir, 20, at));
    const char mark = resumed_mark(dir);
    CHECK((mark == 'n' || (mark == 'o' && first == commit)));
  }
}

TEST_CASE("A failure of each call of a save is reported, and the last good checkpoint is found") {
  const std::int64_t step = GENERATE(20, 10);
  const Fault fault = GENERATE(Fault::once, Fault::full, Fault::dead);
  const Texts calls = calls_of_a_save(step);
  const std::size_t commit = place_of(calls, fmt::format("rename checkpoint-{}.partial", step));
  for (std::size_t at = 1; at <= calls.size(); ++at) {
    const TempDir dir;
    save(dir, 10, 'o');
    {
      const FaultyDisk disk{dir.path(), fault, at};
      std::string error;
      try {
        error = save(dir, step, 'n');
      } catch (const tt::IoError& caught) {
        error = caught.what();
        CHECK(at <= commit + 1);  // Once the new checkpoint is on the disk, a failure is only a warning.
      }
      CAPTURE(step, fault, at, disk.struck(), error);
      REQUIRE_FALSE(disk.struck().empty());
      // Removing what is not there, or may stay, is the only thing that can fail without harm.
      if (error.empty()) {
        CHECK(disk.struck().starts_with("remove"));
      } else {
        CHECK(error.find(dir.path().string()) != std::string::npos);
        CHECK(error.find(std::generic_category().message(fault == Fault::full ? ENOSPC : EIO)) != std::string::npos);
      }
      CHECK(resumed_mark(dir) == (at <= commit && !error.empty() ? 'o' : 'n'));  // On a disk that is still failing.
      if (fault != Fault::dead) CHECK(checkpoints::steps_in(dir.path(), checkpoints::draft_suffix).empty());
    }
    check_that_saving_works_again(dir, 30);
  }
}

TEST_CASE("A failure to read a checkpoint is not taken for corruption") {
  const TempDir dir;
  checkpoints::write(dir / "checkpoint-10", [](const fs::path&) {}, {});
  checkpoints::write(dir / "checkpoint-20", [](const fs::path& draft) { support::write_file(draft / "state", "x"); },
                     {});
  std::size_t at = 1;
  for (;; ++at) {
    const FaultyDisk disk{dir.path(), Fault::read, at};
    try {
      const auto found = checkpoints::newest_good(dir.path(), {});
      CHECK(found == dir / "checkpoint-20");
      CHECK(disk.struck().empty());
      break;
    } catch (const tt::IoError&) {
      REQUIRE_FALSE(disk.struck().empty());
    }
  }
  CHECK(at > 4);  // The manifest and the file were each opened and read.
}

namespace {

/// Its clock stands still, so that each run makes the same calls.
tt::Run logging_run(const TempDir& dir) {
  return tt::Run{{.output_dir = dir.path(), .logging_steps = 1},
                 {.clock = [] { return 0.0; }, .warn = [](const std::string&) {}}};
}

void train_until(tt::Run& run, std::int64_t last) {
  while (run.state().global_step < last) {
    run.step_begin();
    run.step_end(1.0);
    run.records_barrier()();
  }
}

/// Four steps with one fault. A resumed run has the first two from an attempt that died after the third.
struct FaultyRun {
  TempDir dir;
  std::string struck;
  std::size_t calls = 0;
  std::optional<tt::TrainOutput> output;  // Absent if begin() refused the folder.

  FaultyRun(bool resumed, Fault fault, std::size_t at) {
    tt::Run run = logging_run(dir);
    if (resumed) {
      tt::Run earlier = logging_run(dir);
      earlier.begin();
      train_until(earlier, 2);
      run.load_state(earlier.save_state());
      train_until(earlier, 3);
    }
    const FaultyDisk disk{dir.path(), fault, at};
    if (began(run)) {
      train_until(run, 4);
      output = run.end();
    }
    struck = disk.struck();
    calls = disk.calls().size();
  }

  static bool began(tt::Run& run) {
    try {
      run.begin();
      return true;
    } catch (const tt::IoError&) {
      return false;
    }
  }
};

}  // namespace

TEST_CASE("A failure of each call on a run's own files is a warning, and training goes on") {
  const bool resumed = GENERATE(false, true);
  const std::size_t calls = FaultyRun{resumed, Fault::none, 0}.calls;
  const Fault fault = GENERATE(Fault::once, Fault::full);
  std::vector<std::future<std::unique_ptr<FaultyRun>>> runs;  // All at once, as each waits for its disk to recover.
  for (std::size_t at = 1; at <= calls; ++at) {
    runs.push_back(std::async(std::launch::async, [=] { return std::make_unique<FaultyRun>(resumed, fault, at); }));
  }

  std::set<std::string> survived;
  for (auto& future : runs) {
    const auto run = future.get();
    CAPTURE(resumed, fault, run->struck);
    if (!run->output) {
      CHECK(survived.empty());  // Only the first calls, before any training, may end the run.
      continue;
    }
    survived.insert(run->struck);
    const tt::TrainOutput& output = *run->output;
    CAPTURE(output.warnings);
    CHECK(output.global_step == 4);
    if (run->struck.starts_with("remove")) continue;
    std::string file = run->struck.substr(run->struck.find(' ') + 1);
    if (file.ends_with(".tmp")) file.resize(file.size() - 4);
    CHECK(any_holds(output.warnings, (run->dir / file).string()));

    std::vector<std::int64_t> steps;
    for (const std::string& line : support::read_lines(run->dir / "metrics.jsonl")) {
      steps.push_back(nlohmann::json::parse(line).at("step"));
    }
    std::vector<std::int64_t> expected{1, 2, 3, 4, 4};  // The last is the summary.
    if (fault == Fault::full) expected.resize(steps.size());
    CHECK(steps == expected);
    CHECK((output.trackers.at(0).undelivered > 0) == (steps.size() < 5));
    CHECK(steps.size() >= (resumed ? 2U : 0U));

    const fs::path summary = run->dir / "train_output.json";
    CHECK(fs::exists(summary) != any_holds(output.warnings, summary.string()));
    if (fs::exists(summary)) CHECK(nlohmann::json::parse(support::read_file(summary)).at("global_step") == 4);
    for (const auto& entry : fs::directory_iterator{run->dir.path()}) CHECK(entry.path().extension() != ".tmp");
  }
  for (const char* call : {"write metrics.jsonl", "sync metrics.jsonl", "write train_output.json.tmp",
                           "rename train_output.json.tmp", "rename run_manifest.json.tmp"}) {
    CAPTURE(call, survived);
    CHECK(survived.contains(call));
  }
}

TEST_CASE("A checkpoint that a kill left between two names does not outlive its run") {
  const TempDir dir;
  save(dir, 10, 'o');
  REQUIRE(killed_while_saving(dir, 10, place_of(calls_of_a_save(10), "rename checkpoint-10.partial")));
  tt::Run run{{.output_dir = dir.path(), .overwrite_output_dir = true}};
  run.begin();
  CHECK_FALSE(checkpoints::newest_good(dir.path(), {}));
}

TEST_CASE("A deeply nested line of metrics.jsonl does not overflow the stack of a resume") {
  const std::string nested = std::string(200'000, '[') + std::string(200'000, ']');
  const auto record = tt::detail::record_in(R"({"a":)" + nested + R"(,"kind":"train","step":1,"time":1,"loss":2})");
  REQUIRE(record);
  CHECK(record->logs.size() == 1);
  CHECK(record->logs.number("loss") == 2);
}

TEST_CASE("A replaced file gathers small writes, and keeps them in order around a large one") {
  const TempDir dir;
  const FaultyDisk disk{dir.path()};
  const std::string large(100'000, 'x');
  tt::detail::replace_file(dir / "lines", [&](tt::detail::File& file) {
    for (int line = 0; line < 1000; ++line) file.write("a");
    file.write(large);
    file.write("z");
  });
  CHECK(std::ranges::count(disk.calls(), "write lines.tmp") == 3);
  CHECK(support::read_file(dir / "lines") == std::string(1000, 'a') + large + 'z');
}

TEST_CASE("An append that fails and cannot be cut off is mended by the next append") {
  const TempDir dir;
  std::optional<std::uintmax_t> whole_size;
  tt::detail::append_whole(dir / "lines", "one\n", whole_size);
  {
    const FaultyDisk disk{dir.path(), Fault::dead, 2};
    CHECK_THROWS_AS(tt::detail::append_whole(dir / "lines", "two\n", whole_size), tt::TrackerUnavailable);
  }
  REQUIRE(support::read_file(dir / "lines") == "one\ntw");
  tt::detail::append_whole(dir / "lines", "two\n", whole_size);
  CHECK(support::read_file(dir / "lines") == "one\ntwo\n");
}
