#pragma once

#include <array>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/ranks/slurm.hpp"
#include "torchtally/detail/support/os/variables.hpp"

namespace torchtally::detail {

inline int number_in_environment(const char* name, int least, int most, int otherwise) {
  const std::string text = environment_variable(name);
  if (text.empty()) return otherwise;
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size() || number < least || number > most) {
    fail("Job", "{} must be a whole number from {} to {}, got '{}'", name, least, most, printable(text));
  }
  return number;
}

/// How this process was started, as its launcher's environment variables tell.
struct Launch {
  std::string_view launcher{};
  int rank = 0;
  int size = 1;
  /// Among the ranks on this machine.
  int local_rank = 0;
  int local_size = 1;
  /// Whether MPI can find the others.
  bool may_have_mpi = false;
  /// The cores that the ranks on this machine have together, if the launcher tells.
  std::optional<int> local_cores{};

  static Launch from_environment() {
    struct Variables {
      const char *launcher, *sign, *rank, *size, *local_rank, *local_size;
    };
    // The innermost launcher comes first. The script of a Slurm job has SLURM_NTASKS too, but is one process.
    constexpr std::array known{
        Variables{"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
        Variables{"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                  "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
        Variables{"RANK and WORLD_SIZE", "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
        Variables{"mpirun", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
        Variables{"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""}};
    for (const Variables& names : known) {
      if (environment_variable(names.sign).empty() || environment_variable(names.size).empty()) continue;
      const std::string_view launcher = names.launcher;
      if (launcher == "srun" && slurm::is_started_from_pty_shell()) return {};
      const int size = number_in_environment(names.size, 1, most, 1);
      Launch launch{.launcher = launcher,
                    .rank = number_in_environment(names.rank, 0, size - 1, 0),
                    .size = size,
                    .local_rank = number_in_environment(names.local_rank, 0, most, 0),
                    .local_size = number_in_environment(names.local_size, 1, most, 1),
                    .may_have_mpi = launcher == "mpirun" || launcher == "srun"};
      if (launcher == "srun") launch.read_slurm_node();
      return launch;
    }
    return {};
  }

  [[nodiscard]] std::string description() const {
    return fmt::format("this process is rank {} of {}, by {}", rank, size, launcher);
  }

 private:
  static constexpr int most = 1 << 24;

  void read_slurm_node() {
    if (const int cores = number_in_environment("SLURM_CPUS_ON_NODE", 1, most, 0); cores > 0) local_cores = cores;
    const std::string list = environment_variable("SLURM_STEP_TASKS_PER_NODE");
    if (list.empty()) return;
    const int node = number_in_environment("SLURM_NODEID", 0, most, 0);
    local_size = slurm::tasks_on_node(list, node).value_or(0);
    if (local_size > 0) return;
    fail("Job", "SLURM_STEP_TASKS_PER_NODE must be a list such as '2(x3),1' with tasks on node {}, got '{}'", node,
         printable(list));
  }
};

/// What to say to a program that has no group. Empty if it runs alone, or if its environment makes no sense.
inline std::string unjoined_job() {
  try {
    const Launch launch = Launch::from_environment();
    if (launch.size == 1) return "";
    return launch.description() +
           ", but has no group; pass tt::join_job().environment(), or a tt::Group of one if it is meant to run alone";
  } catch (const InputError&) {
    return "";
  }
}

}  // namespace torchtally::detail
