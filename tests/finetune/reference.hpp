#pragma once

#include <fmt/format.h>
#include <sys/wait.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/files.hpp"
#include "support/paths.hpp"
#include "torchtally/detail/formats/safetensors_reader.hpp"
#include "train.hpp"

namespace reference {

namespace fs = std::filesystem;
namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinRel;
using nlohmann::json;
using Strings = std::vector<std::string>;

inline json read_json(const fs::path& path) { return json::parse(support::read_file(path)); }

inline std::string for_shell(const std::string& word) {
  std::string result = "'";
  for (const char c : word) result += c == '\'' ? std::string{"'\\''"} : std::string{c};
  return result + "'";
}

inline std::map<std::string, std::string> weights_in(const fs::path& folder) {
  tt::detail::safetensors::Reader reader{folder};
  std::map<std::string, std::string> weights;
  for (const auto& tensor : reader.tensors()) {
    std::string& bytes = weights[tensor.name];
    bytes.resize(static_cast<std::size_t>(tensor.bytes));
    reader.read(tensor, 0, std::as_writable_bytes(std::span{bytes}));
  }
  return weights;
}

/// A copy of the reference fine-tune, free to be damaged.
struct Finetune {
  Finetune() { fs::copy(support::source_dir() / "tests/data/finetune", dir.path(), fs::copy_options::recursive); }

  [[nodiscard]] Strings command(const Strings& settings) const {
    Strings words{
        support::build_dir() / "bin/finetune", "--config", config, "--output-dir", out, "--set", "device=cpu"};
    words.insert(words.begin(), launcher.begin(), launcher.end());
    for (const auto& setting : settings) words.insert(words.end(), {"--set", setting});
    return words;
  }

  /// Runs the real program, and gives its exit code.
  [[nodiscard]] int run(const Strings& settings = {}) const {
    std::string line;
    for (const auto& word : command(settings)) line += for_shell(word) + ' ';
    line += fmt::format(">{} 2>{}", for_shell(dir / "stdout"), for_shell(dir / "stderr"));
    const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
    UNSCOPED_INFO(support::read_file(dir / "stderr"));
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  /// The same in this process.
  tt::TrainOutput train(const Strings& settings, const tt::RunSetup& extras = {}) const {
    const Strings words = command(settings);
    std::vector<const char*> argv;
    for (const auto& word : words) argv.push_back(word.c_str());
    return finetune::train(finetune::parse_command_line(static_cast<int>(argv.size()), argv.data()).value(), extras);
  }

  void check_refused(const Strings& settings, const Strings& parts) const {
    const bool existed = fs::exists(out);
    CHECK(run(settings) == 2);
    for (const auto& part : parts) CHECK_THAT(support::read_file(dir / "stderr"), ContainsSubstring(part));
    CHECK(fs::exists(out) == existed);
  }

  void change_model_config(const json& changes) const {
    json changed = read_json(support::source_dir() / "tests/data/finetune/model/config.json");
    changed.update(changes);
    support::write_file(dir / "model/config.json", changed.dump());
  }

  void check_logs_as_hugging_face() const {
    const json expected = read_json(dir / "expected.json");
    const Strings lines = support::read_lines(out / "metrics.jsonl");
    REQUIRE(lines.size() == expected["log"].size() + 1);
    for (std::size_t i = 0; i < expected["log"].size(); ++i) {
      const json record = json::parse(lines[i]);
      for (const char* key : {"step", "epoch", "loss", "grad_norm", "learning_rate"}) {
        CAPTURE(i, key);
        CHECK_THAT(record.at(key).get<double>(), WithinRel(expected["log"][i].at(key).get<double>(), 1e-4));
      }
    }
    const json output = read_json(out / "train_output.json");
    CHECK(output.at("global_step") == expected["global_step"]);
    CHECK(output.at("num_input_tokens_seen") == expected["num_input_tokens_seen"]);
    CHECK_THAT(output.at("training_loss").get<double>(), WithinRel(expected["training_loss"].get<double>(), 1e-4));
  }

  Strings launcher;
  support::TempDir dir;
  fs::path config = dir / "config.json";
  fs::path out = dir / "out";
};

}  // namespace reference
