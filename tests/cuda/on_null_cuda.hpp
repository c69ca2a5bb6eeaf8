#pragma once

// What every test of this folder includes. ctest gives each test a process of its own, so LibTorch starts afresh.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "cuda/null/null_cuda.hpp"
#include "support/child_process.hpp"
#include "support/files.hpp"
#include "support/paths.hpp"
#include "support/torch_test.hpp"

namespace support {

struct ProgramOnNullCuda {
  /// The exit code, or minus the signal that ended the program.
  int status = 0;
  /// Standard output and standard error together.
  std::string output;
  /// All zero if the program never used a GPU.
  null_cuda::Counts counts;
};

/// Runs a program, such as build_dir() / "bin/finetune", on the stand-in. `variables` are further NAME=value.
inline ProgramOnNullCuda run_on_null_cuda(std::vector<std::string> command,
                                          const null_cuda::Conditions& conditions = {},
                                          const std::vector<std::string>& variables = {}) {
  const TempDir folder;
  const std::filesystem::path output = folder / "output";
  const std::filesystem::path counts = folder / "counts.json";
  const std::vector<std::string> own_variables = null_cuda::variables_for(conditions, counts);
  command.insert(command.begin(), own_variables.begin(), own_variables.end());
  command.insert(command.begin(), variables.begin(), variables.end());
  command.insert(command.begin(), "env");
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });

  ChildProcess child{[&] {
    const int file = ::open(output.c_str(), O_WRONLY | O_CREAT, 0600);
    ::dup2(file, STDOUT_FILENO);
    ::dup2(file, STDERR_FILENO);
    ::execvp(words[0], words.data());
    ::_exit(127);
  }};
  const int status = child.wait();
  return {status, read_file(output), exists(counts) ? null_cuda::read_counts(counts) : null_cuda::Counts{}};
}

}  // namespace support
