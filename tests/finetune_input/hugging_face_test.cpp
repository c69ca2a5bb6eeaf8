#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "input/options.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"

namespace finetune_hugging_face_tests {
namespace {

finetune::Options options_in(std::string_view keys) {
  const support::TempDir folder;
  const std::string file = (folder / "c.json").string();
  support::write_file(file, keys);
  const std::array words{"finetune", "--config", file.c_str(), "--model", "m", "--output-dir", "out"};
  return finetune::parse_command_line(static_cast<int>(words.size()), words.data()).value();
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
            "gradient_checkpointing": true, "lora": {"r": 8}, "report_to": "trackio", "callbacks": ["progres"]})");
      },
      {"stage: ", "learning_rate: ", "adam_beta1: ", "max_steps: ", "gradient_checkpointing: ", "lora.r: ",
       "report_to: ", "callbacks.progres: ", "train_file: ", "validation_file: "});
  CHECK(std::ranges::count(message, '\n') == 8);
}

}  // namespace finetune_hugging_face_tests
