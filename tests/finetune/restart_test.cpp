// The real program, killed and started again with the same command.

#include <random>

#include "finetune/restarts.hpp"

namespace reference {

TEST_CASE_METHOD(Restarts, "finetune killed at 50 random moments ends as the unbroken run does") {
  settings.insert(settings.end(), {"save_steps=3", "save_total_limit=1", "logging_steps=2"});
  remember_the_unbroken_run();
  std::mt19937 random{50};  // NOLINT(bugprone-random-generator-seed)
  for (int kills = 0; kills < 50;) {
    Child child{command(settings)};
    // After some records, so that the moments do not depend on this machine's speed; or else while it starts and loads.
    const auto lines = static_cast<std::int64_t>(random() % 5);
    child.wait_for_lines(lines);
    std::this_thread::sleep_for(std::chrono::microseconds{random() % (lines == 0 ? 500'000 : 20'000)});
    const int ending = child.end_with(SIGKILL);
    REQUIRE((ending == -SIGKILL || ending == 0));
    kills += ending == -SIGKILL ? 1 : 0;
    if (!fs::exists(out / "model")) continue;
    finish_and_compare();
    fs::remove_all(out);
  }
  finish_and_compare();
}

TEST_CASE_METHOD(Restarts, "finetune saves and exits on a signal, and then finishes as the unbroken run does") {
  settings.emplace_back("logging_steps=4");
  remember_the_unbroken_run();
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1}) {
    Child child{command(settings)};
    child.wait_for_lines(1);
    REQUIRE(child.end_with(signal) == 75);
    const json output = read_json(out / "train_output.json");
    CHECK(output["status"] == "killed");
    CHECK(fs::exists(out / fmt::format("checkpoint-{}", output["global_step"].get<int>())));
    CHECK_FALSE(fs::exists(out / "model"));
  }
  finish_and_compare();
}

TEST_CASE_METHOD(Restarts, "a second finetune on one folder is refused") {
  settings.emplace_back("max_steps=1000000");
  const Child first{command(settings)};
  first.wait_for_lines(1);
  first.send(SIGSTOP);
  check_refused(settings, {out.string()});
}

TEST_CASE_METHOD(Finetune, "finetune has an exit code for running out of memory") {
  change_model_config({{"vocab_size", 100'000'000}, {"n_embd", 1'000'000}});
  CHECK(run({"from_scratch=true"}) == 4);
  CHECK_THAT(support::read_file(dir / "stderr"), ContainsSubstring("finetune: [ModelLoadTimer] out of memory"));
}

TEST_CASE_METHOD(Finetune, "an output folder and a checkpoint of format 1 resume") {
  fs::copy(support::source_dir() / "tests/data/format-1", out, fs::copy_options::recursive);
  const Strings before = support::read_lines(out / "metrics.jsonl");
  REQUIRE(run({"resume_from_checkpoint=true", "trackers.csv={}"}) == 0);
  const Strings lines = support::read_lines(out / "metrics.jsonl");
  const json expected = read_json(dir / "expected.json");
  REQUIRE(lines.size() == 21);
  CHECK(lines.at(6) == before.at(6));
  CHECK(support::read_lines(out / "metrics.csv").size() == 22);
  for (std::size_t i = 0; i < 20; ++i) {
    CHECK_THAT(json::parse(lines[i])["loss"].get<double>(), WithinRel(expected["log"][i]["loss"].get<double>(), 1e-4));
  }
  const json output = read_json(out / "train_output.json");
  CHECK(output["num_input_tokens_seen"] == expected["num_input_tokens_seen"]);
  CHECK(output["metrics"]["lost_time"] > 0);
}

}  // namespace reference
