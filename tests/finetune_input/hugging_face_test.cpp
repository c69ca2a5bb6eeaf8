#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "input/options.hpp"
#include "input/setup.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/core/run.hpp"

namespace finetune_hugging_face_tests {
namespace {

finetune::Options options_in(std::string_view keys) {
  const support::TempDir folder;
  const std::string file = (folder / "c.json").string();
  support::write_file(file, keys);
  const std::array words{"finetune", "--config", file.c_str(), "--model", "m", "--output-dir", "out"};
  return finetune::parse_command_line(static_cast<int>(words.size()), words.data()).value();
}

std::string warnings_of(std::string_view keys) {
  std::string warnings;
  torchtally::Run run{{}, {.warn = [&](const std::string& text) { warnings += text; }}};
  run.add_all(finetune::make_setup(options_in(keys), torchtally::ModelLoadTimer{}));
  run.begin();
  run.end();
  return warnings;
}

}  // namespace

TEST_CASE("finetune takes a config in the style of public ones") {
  const auto options = options_in(R"({
      "train_file": "t.jsonl", "validation_file": "v.jsonl", "do_train": true, "do_eval": true, "bf16": true,
      "per_device_train_batch_size": 1, "learning_rate": 1.0e-4, "weight_decay": null, "optim": "adamw_torch_fused",
      "lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": {"min_lr_rate": 0.1}, "warmup_ratio": 0.1,
      "eval_steps": 0.25, "save_strategy": "best", "save_total_limit": 0, "ddp_timeout": 180000000, "report_to": "none",
      "push_to_hub": false, "remove_unused_columns": false, "use_cpu": true, "data_seed": 7, "logging_first_step": true})");
  CHECK(options.ddp_timeout == 180'000'000);
  CHECK(options.device == "cpu");
  CHECK(options.data_seed == 7U);
  CHECK(options.training.eval_steps_ratio == 0.25);
}

TEST_CASE("finetune tells of every problem of a config at once") {
  const std::string message = support::check_refused(
      [] {
        options_in(R"({"stage": "sft", "learning_rate": -1, "adam_beta1": "high", "max_steps": 0, "eval_steps": 0.1,
            "gradient_checkpointing": "often", "lora": {"r": 8}, "report_to": "trackio", "callbacks": ["progres"]})");
      },
      {"stage: ", "learning_rate: ", "adam_beta1: ", "max_steps: ", "gradient_checkpointing: ", "lora.r: ",
       "report_to: ", "callbacks.progres: ", "train_file: ", "validation_file: "});
  CHECK(std::ranges::count(message, '\n') == 8);
}

TEST_CASE("finetune compares min_lr only with a learning_rate that it has read") {
  const auto refusal = [](const std::string& rate, std::string_view part) {
    const std::string keys =
        R"("train_file": "t", "lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": {"min_lr": 0.1}})";
    return support::check_refused([&] { options_in("{" + rate + keys); }, {part});
  };
  CHECK(refusal(R"("learning_rate": "abc",)", "learning_rate: ").find("min_lr") == std::string::npos);
  refusal(R"("learning_rate": 0.01,)", "a min_lr of at most");
  refusal("", "a min_lr of at most");
}

TEST_CASE("finetune leaves report_to to configure") {
  CHECK_NOTHROW(options_in(R"({"train_file": "t", "report_to": "tensorboard"})"));
  support::check_refused([] { options_in(R"({"train_file": "t", "report_to": "comet_ml"})"); }, {"comet_ml"});
}

TEST_CASE("do_eval makes finetune evaluate its last step, unless there is a schedule") {
  const auto arguments = [](const std::string& more) {
    return options_in(R"({"train_file": "t", "validation_file": "v", "do_eval": true)" + more + "}").training;
  };
  for (const char* unscheduled : {"", R"(, "eval_strategy": "no", "eval_steps": 0.5)", R"(, "eval_on_start": true)"}) {
    const auto args = arguments(unscheduled);
    CHECK(args.eval_strategy == torchtally::IntervalStrategy::steps);
    CHECK(args.eval_steps > 1'000'000'000);
    CHECK_FALSE(args.eval_steps_ratio);
  }
  CHECK(arguments(R"(, "eval_steps": 5)").eval_steps == 5);
}

TEST_CASE("finetune warns of a do_train or do_eval that it cannot follow") {
  const std::string warnings = warnings_of(R"({"train_file": "t", "do_train": false, "do_eval": true})");
  CHECK(warnings.find("do_train is false") != std::string::npos);
  CHECK(warnings.find("do_eval has no effect") != std::string::npos);
  const std::string others = warnings_of(R"({"train_file": "t", "validation_file": "v", "do_eval": true})");
  CHECK(others.find("[finetune]") == std::string::npos);
}

}  // namespace finetune_hugging_face_tests
