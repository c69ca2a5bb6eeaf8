// Fine-tunes a Hugging Face GPT-2 folder. See docs/finetune.md.

#include <fmt/format.h>

#include <cstdio>
#include <exception>
#include <filesystem>
#include <string>
#include <system_error>

#include "input/options.hpp"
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

ExitCode report(const std::exception& error, ExitCode code) {
  static_cast<void>(std::fprintf(stderr, "finetune: %s\n", error.what()));
  return code;
}

}  // namespace

int main(int argc, char** argv) try {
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
    static_cast<void>(std::fputs(text.c_str(), stdout));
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
