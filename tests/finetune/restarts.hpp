#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <optional>
#include <thread>

#include "finetune/reference.hpp"
#include "support/child_process.hpp"

namespace reference {

/// finetune as a child, whose lines of progress can be waited for.
class Child {
 public:
  explicit Child(Strings words) {
    std::array<int, 2> ends{};
    REQUIRE(pipe2(ends.data(), O_CLOEXEC) == 0);
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    process_.emplace([&] {
      dup2(ends[1], STDOUT_FILENO);
      dup2(ends[1], STDERR_FILENO);
      execvp(argv[0], argv.data());
      _exit(127);
    });
    close(ends[1]);
    output_ = ends[0];
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (process_) end_with(SIGKILL);
    close(output_);
  }

  void wait_for_lines(std::int64_t count) const {
    for (char letter = 0; count > 0 && read(output_, &letter, 1) == 1;) count -= letter == '\n' ? 1 : 0;
  }

  /// Signals the process of one rank, where this is its launcher.
  void send_to_rank(int number, int signal) const {
    for (const auto& entry : fs::directory_iterator{"/proc"}) {
      std::string status;
      std::string variables;
      std::getline(std::ifstream{entry.path() / "status"}, status, '\1');
      if (status.find(fmt::format("\nPPid:\t{}\n", process_.value().id())) == std::string::npos) continue;
      std::getline(std::ifstream{entry.path() / "environ"}, variables, '\1');
      if (variables.find(fmt::format("OMPI_COMM_WORLD_RANK={}", number)) != std::string::npos) {
        const pid_t rank = std::stoi(entry.path().filename().string());
        REQUIRE(rank > 1);
        kill(rank, signal);
        return;
      }
    }
    throw std::runtime_error{"there is no such rank"};
  }

  void send(int signal) const { process_.value().send(signal); }

  /// Gives the exit code, or minus the signal that ended it.
  int end_with(int signal) {
    send(signal);
    wait_for_lines(1'000'000);
    const int code = process_.value().wait();
    process_.reset();
    return code;
  }

 private:
  std::optional<support::ChildProcess> process_;  // Absent once it has ended.
  int output_ = -1;
};

struct Restarts : Finetune {
  Strings settings{"shuffle=true",
                   "num_train_epochs=60",
                   "resume_from_checkpoint=true",
                   "callbacks.mfu.peak_flops=1e12",

                   "callbacks.progress.plain_interval=0",
                   "trackers.csv={}"};

  Restarts() { change_model_config({{"attn_pdrop", 0.1}, {"embd_pdrop", 0.1}, {"resid_pdrop", 0.1}}); }

  /// All that a restart must not change.
  [[nodiscard]] json outcome() const {
    json result{{"csv_rows", support::read_lines(out / "metrics.csv").size()}};
    for (const std::string& line : support::read_lines(out / "metrics.jsonl")) {
      const json record = json::parse(line);
      json& kept = result["records"].emplace_back();
      for (const char* key : {"kind", "step", "epoch", "loss", "grad_norm", "learning_rate", "num_input_tokens_seen",
                              "training_loss", "tokens_with_padding", "total_flops"}) {
        kept[key] = record.value(key, json{});
      }
    }
    return result;
  }

  void remember_the_unbroken_run() {
    REQUIRE(run(settings) == 0);
    unbroken_outcome = outcome();
    unbroken_weights = support::read_file(out / "model/model.safetensors");
    fs::remove_all(out);
  }

  void finish_and_compare() const {
    REQUIRE(run(settings) == 0);
    CHECK(json::diff(unbroken_outcome, outcome()) == json::array());
    const bool same_weights = support::read_file(out / "model/model.safetensors") == unbroken_weights;
    CHECK(same_weights);
  }

  json unbroken_outcome;
  std::string unbroken_weights;
};

}  // namespace reference
