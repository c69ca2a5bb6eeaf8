// What becomes of finetune's results when it is run again, or cannot save them.

#include <fmt/ranges.h>

#include <csignal>

#include "finetune/reference.hpp"

namespace reference {

TEST_CASE_METHOD(Finetune, "finetune leaves a finished run untouched when there is nothing to resume from") {
  REQUIRE(run({"max_steps=3"}) == 0);
  const std::string records = support::read_file(out / "metrics.jsonl");
  const auto weights = weights_in(out / "model");
  check_refused({"resume_from_checkpoint=true", "max_steps=2"}, {"finished run", "untouched"});
  CHECK(support::read_file(out / "metrics.jsonl") == records);
  CHECK(weights_in(out / "model") == weights);
}

TEST_CASE_METHOD(Finetune, "finetune keeps the model of a finished run that a resume replaces") {
  train({"max_steps=4", "save_steps=2"});
  const auto weights = weights_in(out / "model");
  train({"max_steps=4", "save_steps=2", "resume_from_checkpoint=true"});
  CHECK_FALSE(fs::exists(out / "model-replaced-1"));
  train({"max_steps=3", "resume_from_checkpoint=" + (out / "checkpoint-2").string()});
  CHECK(weights_in(out / "model") != weights);
  CHECK(weights_in(out / "model-replaced-1") == weights);
}

TEST_CASE_METHOD(Finetune, "finetune is finished only once its model is safe") {
  tt::RunSetup extras;
  SECTION("a signal comes while the model is written") {
    extras.on_train_end([&](tt::Context&) {
      CHECK_FALSE(fs::exists(out / "train_output.json"));
      static_cast<void>(std::raise(SIGTERM));
    });
    CHECK(train({"max_steps=2"}, extras).status == tt::RunStatus::finished);
  }
  SECTION("the model cannot be written") {
    extras.on_train_end([&](tt::Context&) { support::write_file(out / "model", "in the way"); });
    CHECK_THROWS(train({"max_steps=2"}, extras));
    CHECK(read_json(out / "run_manifest.json")["status"] == "failed");
    CHECK(read_json(out / "train_output.json")["status"] == "failed");
    fs::remove(out / "model");
    train({"max_steps=2", "resume_from_checkpoint=true"});
  }
  CHECK(weights_in(out / "model").size() == weights_in(dir / "model").size());
}

TEST_CASE_METHOD(Finetune, "finetune resumes with a new learning rate, and warns of other rows") {
  const Strings settings{"lr_scheduler_type=constant", "warmup_steps=0", "save_steps=1", "resume_from_checkpoint=true"};
  const auto train_with = [&](Strings more) {
    fs::remove_all(out / "model");
    more.insert(more.end(), settings.begin(), settings.end());
    return train(more);
  };
  train_with({"max_steps=1"});
  const tt::TrainOutput slower = train_with({"max_steps=2", "learning_rate=0.00001"});
  CHECK(slower.log_history.at(0).logs.number("learning_rate") == 0.003);
  CHECK(slower.log_history.at(1).logs.number("learning_rate") == 0.00001);
  REQUIRE(slower.warnings.size() == 1);
  CHECK_THAT(slower.warnings[0], ContainsSubstring("learning_rate was 0.003 and is now 1e-05"));

  Strings rows = support::read_lines(dir / "train.jsonl");
  rows.back() = rows.front();
  support::write_file(dir / "train.jsonl", fmt::format("{}\n", fmt::join(rows, "\n")));
  const tt::TrainOutput other = train_with({"max_steps=3", "learning_rate=0.00001"});
  REQUIRE(other.warnings.size() == 1);
  CHECK_THAT(other.warnings[0], ContainsSubstring("train_data_fingerprint was"));
}

}  // namespace reference
