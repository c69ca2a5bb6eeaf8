#pragma once

// Runs finetune in this process, and counts what its steps ask of the GPU.

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cuda/on_null_cuda.hpp"
#include "input/options.hpp"
#include "train.hpp"

namespace support {

struct FinetuneSteps {
  TempDir dir;
  /// Of the whole run.
  null_cuda::Counts all;
  /// The waits, copies and products from the beginning of the third step to that of the last.
  std::int64_t quiet_waits = 0;
  std::vector<null_cuda::Copy> quiet_copies;
  std::vector<null_cuda::Product> quiet_products;

  /// A GPT-2 whose config.json has these fields.
  void write_gpt2(const nlohmann::json& config) const { write_file(dir / "model/config.json", config.dump()); }

  /// The length of each row is length_of(row).
  template <class Length>
  std::string write_rows(const std::string& name, int rows, const Length& length_of) const {
    std::string text;
    for (int row = 0; row < rows; ++row) {
      text +=
          nlohmann::json{{"input_ids", std::vector<int>(static_cast<std::size_t>(length_of(row)), 7)}}.dump() + '\n';
    }
    write_file(dir / name, text);
    return (dir / name).string();
  }

  /// In bf16 and from scratch, on "train.jsonl".
  torchtally::TrainOutput train(std::int64_t steps, std::vector<std::string> settings) {
    settings.insert(settings.end(), {"bf16=true", "from_scratch=true", "max_steps=" + std::to_string(steps),
                                     "callbacks.progress=false", "callbacks.report=false"});
    std::vector<std::string> words{"finetune",          "--model",      dir / "model", "--data",
                                   dir / "train.jsonl", "--output-dir", dir / "out"};
    for (const std::string& setting : settings) words.insert(words.end(), {"--set", setting});
    std::vector<const char*> argv(words.size());
    std::ranges::transform(words, argv.begin(), &std::string::c_str);

    null_cuda::Counts first;
    torchtally::RunSetup extras;
    extras.on_step_begin([&](torchtally::Context& ctx) {
      if (ctx.state.global_step == 2) first = null_cuda::counts();
      if (ctx.state.global_step != steps - 1) return;
      const null_cuda::Counts last = null_cuda::counts();
      quiet_waits = last.waits.total() - first.waits.total();
      quiet_copies.assign(last.copies.begin() + std::ssize(first.copies), last.copies.end());
      quiet_products.assign(last.products.begin() + std::ssize(first.products), last.products.end());
    });
    // As if interrupted, so that no model is written.
    extras.on_step_end([&](torchtally::Context& ctx) {
      if (ctx.state.global_step == steps) ctx.control.should_stop = ctx.control.killed = true;
    });
    null_cuda::reset();
    torchtally::TrainOutput output =
        finetune::train(finetune::parse_command_line(static_cast<int>(argv.size()), argv.data()).value(), extras);
    all = null_cuda::counts();
    return output;
  }

  void check_the_quiet_steps() const {
    CHECK(quiet_waits == 0);
    CHECK(!quiet_products.empty());
    CHECK(std::ranges::count(quiet_products, false, &null_cuda::Product::aligned) == 0);
    CHECK(std::ranges::count(quiet_copies, null_cuda::Memory::pinned, &null_cuda::Copy::from) > 0);
    CHECK(std::ranges::count(quiet_copies, null_cuda::Memory::pageable, &null_cuda::Copy::from) == 0);
  }
};

}  // namespace support
