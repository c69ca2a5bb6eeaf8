// The real program, with standard streams that are closed, full or without a reader.

#include <unistd.h>

#include <csignal>

#include "finetune/reference.hpp"
#include "support/channel.hpp"
#include "support/child_process.hpp"

namespace reference {
namespace {

struct Streams : Finetune {
  /// Progress at each step, a save at each step, and a warning, as the validation file has no schedule.
  Strings noisy{"max_steps=3", "save_steps=1", "callbacks.progress.plain_interval=0",
                "validation_file=" + (dir / "train.jsonl").string()};
  support::Channel channel;

  /// With stdout and stderr on this descriptor, or closed if it is negative. Gives the exit code, or minus a signal.
  [[nodiscard]] int run_on(int descriptor, const Strings& settings) const {
    Strings words = command(settings);
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    support::ChildProcess child{[&] {
      static_cast<void>(std::signal(SIGPIPE, SIG_DFL));
      for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
        if (descriptor < 0) close(stream);
        if (descriptor >= 0) dup2(descriptor, stream);
      }
      execv(argv[0], argv.data());
      _exit(127);
    }};
    return child.wait();
  }
};

}  // namespace

TEST_CASE_METHOD(Streams, "finetune trains, saves and exits as usual when it cannot print") {
  int descriptor = channel.writer();
  SECTION("the reader has gone") { channel.close_reader(); }
  SECTION("the pipe is full") { channel.block(); }
  SECTION("the streams are closed") { descriptor = -1; }
  CHECK(run_on(descriptor, {"no_such_key=1"}) == 2);
  REQUIRE(run_on(descriptor, noisy) == 0);
  CHECK(fs::exists(out / "checkpoint-3"));
  CHECK(fs::exists(out / "model/model.safetensors"));
  CHECK_THAT(read_json(out / "train_output.json").at("warnings").dump(), ContainsSubstring("has no schedule"));
  for (const auto& entry : fs::recursive_directory_iterator{out}) {
    if (!entry.is_regular_file()) continue;
    const bool holds_progress = support::read_file(entry.path()).find("step 2/3") != std::string::npos;
    CAPTURE(entry.path());
    CHECK_FALSE(holds_progress);
  }
}

}  // namespace reference
