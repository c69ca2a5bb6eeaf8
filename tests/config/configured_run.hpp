#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/files.hpp"
#include "torchtally/config/configure.hpp"
#include "torchtally/core/run.hpp"

namespace configured_run {

using Keys = std::vector<std::string>;

struct Recorder : torchtally::Tracker {
  void begin(const torchtally::RunInfo& run) override { metadata = run.metadata; }
  void write(const torchtally::Record& record) override { records.push_back(record); }

  nlohmann::json metadata;
  std::vector<torchtally::Record> records;
};

/// Logs each step, and keeps its warnings off stderr.
struct QuietRun : torchtally::Run {
  explicit QuietRun(std::shared_ptr<torchtally::Device> device = {}, const std::filesystem::path& output_dir = {})
      : Run({.output_dir = output_dir, .steps_per_epoch = 10, .logging_steps = 1},
            {.device = std::move(device), .warn = [](const std::string&) {}}) {}

  void step(double loss) {
    step_begin();
    logs()["learning_rate"] = 0.1;
    logs()["grad_norm"] = 2.0;
    logs()["accuracy"] = 0.5;
    step_end(loss, {.flops = 1});
  }

  torchtally::TrainOutput train(const std::vector<double>& losses) {
    begin();
    for (std::size_t i = 0; i < losses.size() && !should_stop(); ++i) step(losses[i]);
    return end();
  }
};

inline torchtally::Config parsed_config(std::string_view text, const Keys& overrides = {}) {
  const support::TempDir folder;
  support::write_file(folder / "c.json", text);
  return torchtally::Config::load(folder / "c.json", overrides);
}

inline auto configuring(std::string_view text, const Keys& overrides = {}) {
  return [=] {
    QuietRun run;
    torchtally::configure(run, parsed_config(text, overrides));
  };
}

/// Those of `keys` that a record has.
inline Keys among(const torchtally::Record& record, Keys keys) {
  std::erase_if(keys, [&](const std::string& key) { return !record.logs.contains(key); });
  return keys;
}

}  // namespace configured_run
