// Fine-tunes a causal language model. See docs/finetune.md.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstddef>
#include <exception>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "input/options.hpp"
#include "input/queries.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/core/summary_text.hpp"
#include "train.hpp"

namespace {

namespace tt = torchtally;

enum ExitCode : int {
  success = 0,
  other_failure = 1,
  bad_input = 2,
  io_failure = 3,
  out_of_memory = 4,
  peer_lost = 5,
  interrupted = 75,  // EX_TEMPFAIL: run it again.
};

/// Gives up on a reader that has gone, or that takes nothing for three seconds, so that the program always exits.
void print(int descriptor, std::string_view text) {
  struct sigaction interrupt{};
  interrupt.sa_handler = [](int /*number*/) {};  // Without SA_RESTART, so the alarm ends a write that waits.
  sigaction(SIGALRM, &interrupt, nullptr);
  while (!text.empty()) {
    alarm(3);
    const auto written = write(descriptor, text.data(), std::min<std::size_t>(text.size(), PIPE_BUF));
    alarm(0);
    if (written <= 0) return;
    text.remove_prefix(static_cast<std::size_t>(written));
  }
}

ExitCode report(const std::exception& error, ExitCode code) {
  print(STDERR_FILENO, fmt::format("finetune: {}\n", error.what()));
  return code;
}

}  // namespace

int main(int argc, char** argv) try {
  // Printing must not end the program, as after `| head -1`, nor stop it in the background of a terminal.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGTTOU, SIG_IGN));
  if (finetune::answer_query(argc, argv)) return success;
  const auto options = finetune::parse_command_line(argc, argv);
  if (!options) return success;
  tt::RunSetup extras;
  bool is_first_rank = true;
  extras.on_train_begin([&](tt::Context& ctx) { is_first_rank = ctx.group.rank() == 0; });
  const tt::TrainOutput output = finetune::train(*options, extras);
  if (is_first_rank) {
    std::string text = fmt::format("\n{}\n", output);
    const auto page = options->training.output_dir / "report.html";
    if (std::error_code ignored; std::filesystem::exists(page, ignored))
      text += fmt::format("\nReport: {}\n", tt::printable(page.string()));
    print(STDOUT_FILENO, text);
  }
  return output.status == tt::RunStatus::killed ? interrupted : success;
} catch (const tt::InputError& error) {
  return report(error, bad_input);
} catch (const tt::IoError& error) {
  return report(error, io_failure);
} catch (const tt::OutOfMemoryError& error) {
  return report(error, out_of_memory);
} catch (const tt::PeerLostError& error) {
  return report(error, peer_lost);
} catch (const std::exception& error) {
  return report(error, other_failure);
}
