#pragma once

// What srun's variables tell, beyond a rank and a size.

#include <charconv>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/support/os/variables.hpp"

namespace torchtally::detail::slurm {

inline std::optional<int> count_in(std::string_view text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size() || count < 0) return std::nullopt;
  return count;
}

/// Reads a list such as "2(x3),1", which gives 2 tasks to each of three nodes and 1 to the fourth. Gives nothing if the
/// list has no such node, or has another form.
inline std::optional<int> tasks_on_node(std::string_view list, int node) {
  for (std::string_view entry : kernel_text::split(list, ',')) {
    std::optional<int> nodes = 1;
    if (const std::size_t bracket = entry.find("(x"); bracket != std::string_view::npos && entry.ends_with(')')) {
      entry.remove_suffix(1);
      nodes = count_in(entry.substr(bracket + 2));
      entry = entry.substr(0, bracket);
    }
    const std::optional<int> tasks = count_in(entry);
    if (!tasks || !nodes) return std::nullopt;
    if (node < *nodes) return tasks;
    node -= *nodes;
  }
  return std::nullopt;
}

/// Whether the text of a /proc/PID/stat shows that the process has no controlling terminal.
inline bool lacks_terminal(std::string_view stat) {
  // The program's name comes first, in brackets, and may hold blanks.
  const auto fields = kernel_text::split(stat.substr(stat.rfind(')') + 1), ' ');
  constexpr std::size_t terminal = 4;
  return fields.size() > terminal && fields[terminal] == "0";
}

/// Whether this process was started from the shell of `srun --pty`, whose variables count tasks that do not run it.
///
/// SLURM_PTY_PORT alone does not tell. The tasks of `srun --pty -n 2 ./train` have it, and the tasks of an srun that is
/// typed into the shell inherit it. But only the first task of `srun --pty` gets the terminal.
inline bool is_started_from_pty_shell() {
  if (environment_variable("SLURM_PTY_PORT").empty()) return false;
  if (count_in(environment_variable("SLURM_PROCID")).value_or(0) != 0) return false;
  const std::optional<int> task = count_in(environment_variable("SLURM_TASK_PID"));
  if (!task) return true;
  const std::string own_stat = platform::read_kernel_file("/proc/self/stat").value_or("");
  if (kernel_text::leading_number(own_stat) == *task) return false;
  const std::string task_path = "/proc/" + std::to_string(*task) + "/stat";
  return !lacks_terminal(platform::read_kernel_file(task_path.c_str()).value_or(""));
}

}  // namespace torchtally::detail::slurm
