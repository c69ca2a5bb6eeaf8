// What finetune's steps ask of an H100.

#include "cuda/finetune_steps.hpp"

TEST_CASE_METHOD(support::FinetuneSteps,
                 "GPT-2 124M in bf16 has aligned products, quiet steps and a peak within 5 GiB") {
  write_gpt2({{"model_type", "gpt2"}});
  write_rows("train.jsonl", 32, [](int /*row*/) { return 1024; });
  const torchtally::TrainOutput output = train(4, {"per_device_train_batch_size=8"});
  check_the_quiet_steps();
  CHECK(std::ranges::count(all.products, false, &null_cuda::Product::aligned) == 0);
  CHECK(support::figure(output.metrics, "gpu_memory_peak_gib") <= 5);
  const auto& modules = output.profile.value().modules;
  CHECK(std::ranges::count(modules, "transformer.wte (mm)", &torchtally::StepProfile::Module::name) == 1);

  // The last position has no target. The head's 50,257 classes count, and not those that pad them.
  constexpr double positions = 1023;
  constexpr double weights = (12 * 12 * 768.0 * 768) + (768.0 * 50'257);
  constexpr double attention = 12 * 2 * 768 * positions;
  CHECK(support::figure(output.metrics, "total_flops") == 4 * 8 * positions * 6 * (weights + attention));
}

TEST_CASE_METHOD(support::FinetuneSteps, "finetune's uneven rows have aligned products, pinned copies and no wait") {
  write_gpt2({{"model_type", "gpt2"}, {"n_embd", 64}, {"n_head", 1}, {"n_layer", 1}, {"vocab_size", 1001}});
  write_rows("train.jsonl", 64, [](int row) { return 5 + (row * 37 % 101); });
  train(8, {GENERATE("per_device_train_batch_size=3", "max_tokens_per_batch=300", "gradient_accumulation_steps=2")});
  check_the_quiet_steps();
}
