// The W&B log's files, and its frame. In tests/interop/test_wandb.py, W&B's own programs read it.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>

#include "runs.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/config/configure.hpp"
#include "torchtally/trackers/detail/wandb_entries.hpp"
#include "torchtally/trackers/detail/wandb_log.hpp"
#include "torchtally/trackers/sync.hpp"
#include "torchtally/trackers/wandb.hpp"

namespace wandb_tests {
namespace {

namespace tt = torchtally;
namespace fs = std::filesystem;
namespace wandb = tt::detail::wandb;
using support::check_refused;
using support::count_with;
using support::read_file;
using support::step_until;
using support::write_file;
using Texts = std::vector<std::string>;

std::vector<fs::path> logs_in(const fs::path& folder) {
  std::vector<fs::path> logs;
  for (const auto& entry : fs::recursive_directory_iterator{folder}) {
    if (entry.path().extension() == ".wandb") logs.push_back(entry.path());
  }
  return logs;
}

Texts entries_of(const fs::path& log) {
  Texts entries;
  CHECK(wandb::for_each_entry(log, [&](std::string_view entry) { entries.emplace_back(entry); }));
  return entries;
}

/// Such as "t1 e1 t2", for the train and eval rows.
std::string rows_of(const fs::path& log) {
  std::string rows;
  for (const std::string& entry : entries_of(log)) {
    const auto origin = wandb::origin_of(entry);
    if (!origin || !wandb::is_a_row(origin->kind)) continue;
    rows += fmt::format("{}{}{}", rows.empty() ? "" : " ", to_string(origin->kind).front(), origin->step);
  }
  return rows;
}

struct WandbRuns {
  tt::Run& begin(const nlohmann::json& state = nullptr) {
    run.emplace(args, support::without_printing());
    run->add_tracker(tt::WandbTracker{options});
    if (!state.is_null()) run->load_state(state);
    run->begin();
    return *run;
  }

  [[nodiscard]] fs::path log() const {
    const auto logs = logs_in(folder.path());
    REQUIRE(logs.size() == 1);
    return logs.front();
  }

  support::TempDir folder;
  tt::TrainingArguments args{.output_dir = folder.path(), .logging_steps = 1};
  tt::WandbOptions options{.project = "demo"};
  std::optional<tt::Run> run;
};

}  // namespace

TEST_CASE("a W&B log gives back entries that end anywhere near the end of a block") {
  const support::TempDir folder;
  for (std::size_t left = 0; left <= 15; ++left) {
    const Texts entries{std::string(wandb::block_bytes - 14 - left, 'a'), "short", std::string(70'000, 'b'), "last"};
    std::string bytes{wandb::file_start};
    for (const std::string& entry : entries) bytes += wandb::framed(entry, bytes.size());
    write_file(folder / "log", bytes);
    CHECK(entries_of(folder / "log") == entries);
  }
}

TEST_CASE_METHOD(WandbRuns, "a resumed W&B log has each row once, also where a kill tore its end") {
  if (GENERATE(false, true)) {
    options.path = args.output_dir;
    args.output_dir.clear();
  }
  const unsigned torn_bytes = GENERATE(0U, 3U, 20'000U);
  step_until(begin(), 2);
  const nlohmann::json state = run->save_state();
  run->log_evaluation({{"eval_loss", 1}});
  run->logs()["text"] = std::string(40'000, 'x');
  step_until(*run, 4);
  run.reset();
  fs::resize_file(log(), fs::file_size(log()) - torn_bytes);
  write_file(log() += ".synced", "");
  write_file(log() += ".syncstate", "{}");

  begin(state).log_evaluation({{"eval_loss", 1}});
  step_until(*run, 3);
  CHECK(run->end().warnings.empty());
  CHECK(rows_of(log()) == "t1 t2 e2 t3");
  CHECK(std::distance(fs::directory_iterator{log().parent_path()}, {}) == 1);
}

TEST_CASE_METHOD(WandbRuns, "a W&B log that was damaged or deleted is told of, and sync writes it anew") {
  step_until(begin(), 3);
  run->records_barrier()();
  const bool is_deleted = GENERATE(false, true);
  if (is_deleted) {
    fs::remove_all(folder / "wandb");
  } else {
    const nlohmann::json state = run->save_state();
    run.reset();
    std::string bytes = read_file(log());
    bytes.at(bytes.find("_timestamp")) = '?';
    write_file(log(), bytes);
    begin(state);
  }
  step_until(*run, 4);
  CHECK(count_with(run->end().warnings, is_deleted ? "was deleted" : "was damaged") == 1);
  CHECK(rows_of(log()) == "t4");
  tt::WandbTracker tracker;
  CHECK(tt::sync_run(folder.path(), tracker).undelivered == 0);
  CHECK(rows_of(log()) == "t1 t2 t3 t4");
}

TEST_CASE_METHOD(WandbRuns, "a W&B log that grows after an upload is no longer marked as uploaded") {
  step_until(begin(), 1);
  run->records_barrier()();
  write_file(log() += ".synced", "");
  run->end();
  CHECK_FALSE(fs::exists(log() += ".synced"));
}

TEST_CASE_METHOD(WandbRuns, "overwrite_output_dir deletes the run's own W&B log, and no other") {
  begin().end();
  const fs::path old = log();
  write_file(fs::path{old} += ".synced", "");
  write_file(fs::path{old} += ".syncstate", "{}");
  const fs::path theirs = folder / "wandb/offline-run-20240101_000000-abcd1234/run-abcd1234.wandb";
  write_file(theirs, "from Python");
  const bool has_notes = GENERATE(false, true);
  if (has_notes) write_file(old.parent_path() / "notes.txt", "mine");

  args.overwrite_output_dir = true;
  begin().end();
  CHECK(logs_in(folder.path()).size() == 2);
  CHECK_FALSE(fs::exists(old));
  CHECK(fs::exists(old.parent_path()) == has_notes);
  CHECK(read_file(theirs) == "from Python");
}

TEST_CASE("a config names the W&B tracker, and what W&B would refuse is refused at once") {
  const support::TempDir folder;
  tt::Run run{{.output_dir = folder.path()}};
  tt::configure(
      run, tt::Config::from_json(nlohmann::ordered_json::parse(
               R"({"trackers": {"wandb": [{"project": "first one", "tags": "a tag"}, {"project": "next one"}]}})")));
  run.begin();
  run.end();
  Texts logs;
  for (const fs::path& log : logs_in(folder / "wandb")) logs.push_back(read_file(log));
  for (const char* text : {"first one", "a tag", "next one"}) CHECK(count_with(logs, text) == 1);
  CHECK(logs.size() == 2);

  ::setenv("WANDB_PROJECT", " of the team\r", 1);
  CHECK(tt::WandbTracker{}.sync_options().at("project") == "of the team");
  ::unsetenv("WANDB_PROJECT");

  check_refused([] { tt::WandbTracker{{.project = "team/demo"}}; }, {"project", "team/demo"});
  check_refused([] { tt::WandbTracker{{.project = std::string(129, 'p')}}; }, {"128"});
  check_refused([] { tt::WandbTracker{{.tags = {""}}}; }, {"tags"});
}

}  // namespace wandb_tests
