// What a rank makes of srun's variables.

#include <fcntl.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <csignal>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "support/child_process.hpp"
#include "support/refusal.hpp"
#include "torchtally/detail/ranks/cores.hpp"
#include "torchtally/detail/ranks/launch.hpp"

namespace slurm_tests {
namespace {

namespace tt = torchtally;
using tt::detail::Launch;
using Variables = std::map<std::string, std::string>;

/// The first of seven tasks, unless `variables` say otherwise.
Launch task_with(Variables variables) {
  variables.insert({{"SLURM_STEP_NUM_TASKS", "7"}, {"SLURM_PROCID", "0"}});
  for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
  const std::shared_ptr<void> undo{nullptr, [&](void*) {
                                     for (const auto& variable : variables) ::unsetenv(variable.first.c_str());
                                   }};
  return Launch::from_environment();
}

int tasks_on(int node, const std::string& list) {
  return task_with({{"SLURM_STEP_TASKS_PER_NODE", list}, {"SLURM_NODEID", std::to_string(node)}}).local_size;
}

/// Leaves the test's own terminal, if it has one, and may take a new terminal.
void lead_session(bool has_terminal) {
  if (::setsid() < 0) throw std::runtime_error{"setsid"};
  if (!has_terminal) return;
  const int terminal = ::posix_openpt(O_RDWR | O_NOCTTY);
  if (terminal < 0 || ::unlockpt(terminal) != 0) throw std::runtime_error{"no terminal"};
  // A session's first terminal becomes its controlling terminal.
  if (::open(::ptsname(terminal), O_RDWR) < 0) throw std::runtime_error{"open"};
}

/// A process that stands for a task of srun, such as a shell.
class Task {
 public:
  explicit Task(bool has_terminal)
      : process_([=] {
          lead_session(has_terminal);
          ::raise(SIGSTOP);
        }) {
    REQUIRE(process_.wait_until_stopped());
  }

  [[nodiscard]] std::string id() const { return std::to_string(process_.id()); }

 private:
  support::ChildProcess process_;
};

TEST_CASE("srun's list of tasks gives the number of ranks on this node") {
  CHECK(task_with({}).local_size == 1);
  CHECK(tasks_on(0, "7") == 7);
  CHECK(tasks_on(0, "2(x3),1") == 2);
  CHECK(tasks_on(2, "2(x3),1") == 2);
  CHECK(tasks_on(3, "2(x3),1") == 1);
  CHECK(tasks_on(12, "1,16(x12),4(x2)") == 16);
  CHECK(tasks_on(14, "1,16(x12),4(x2)") == 4);
}

TEST_CASE("a list of tasks that is malformed or lacks this node is refused") {
  const std::string list = GENERATE("2", "2(x1)", "2,0", "2(x", "2(x)", "(x2)", "2(x-2),1", "2(x2)1", "2,many");
  support::check_refused([&] { tasks_on(1, list); }, {"SLURM_STEP_TASKS_PER_NODE", "node 1", list});
}

TEST_CASE("ranks under srun share the job's cores, and cores that Slurm has divided are not divided again") {
  using tt::detail::cores_of_rank;
  const Launch whole_node = task_with({{"SLURM_STEP_TASKS_PER_NODE", "4,3"}});
  CHECK(cores_of_rank(whole_node, 64, 64) == 16);
  CHECK(cores_of_rank(whole_node, 64, std::nullopt) == 16);
  CHECK(cores_of_rank(whole_node, 64, 32) == 16);  // Bound to a socket.
  CHECK(cores_of_rank(whole_node, 64, 6) == 6);
  CHECK(cores_of_rank(whole_node, 2, 2) == 1);

  const Launch part_of_node = task_with({{"SLURM_STEP_TASKS_PER_NODE", "4,3"}, {"SLURM_CPUS_ON_NODE", "24"}});
  CHECK(cores_of_rank(part_of_node, 64, 64) == 6);  // Not bound.
  CHECK(cores_of_rank(part_of_node, 64, 24) == 6);  // Bound together.
  CHECK(cores_of_rank(part_of_node, 64, 6) == 6);   // Each bound to its own.
}

TEST_CASE("a program that is started from the shell of srun --pty runs alone") {
  CHECK(task_with({{"SLURM_PTY_PORT", "40551"}}).size == 1);
  const Task shell{true};
  CHECK(task_with({{"SLURM_PTY_PORT", "40551"}, {"SLURM_TASK_PID", shell.id()}}).size == 1);
  CHECK(task_with({{"SLURM_TASK_PID", shell.id()}}).size == 7);
}

TEST_CASE("ranks that only inherit the variables of srun --pty stay ranks") {
  const Task wrapper_script{false};
  CHECK(task_with({{"SLURM_PTY_PORT", "40551"}, {"SLURM_TASK_PID", wrapper_script.id()}}).size == 7);
  CHECK(task_with({{"SLURM_PTY_PORT", "40551"}, {"SLURM_PROCID", "1"}}).size == 7);
  CHECK(task_with({{"SLURM_PTY_PORT", "40551"}, {"OMPI_COMM_WORLD_SIZE", "3"}}).size == 3);
  CHECK(task_with({{"SLURM_PTY_PORT", "40551"}, {"RANK", "0"}, {"WORLD_SIZE", "3"}}).size == 3);
}

TEST_CASE("the program that srun --pty itself starts is a rank") {
  support::ChildProcess task{[] {
    lead_session(true);
    const Launch launch = task_with({{"SLURM_PTY_PORT", "40551"}, {"SLURM_TASK_PID", std::to_string(::getpid())}});
    ::_exit(launch.size);
  }};
  CHECK(task.wait() == 7);
}

TEST_CASE("a program's name does not hide whether its process has a terminal") {
  CHECK(tt::detail::slurm::lacks_terminal("6616 (a) b c) S 6611 6616 6610 0 -1"));
  CHECK_FALSE(tt::detail::slurm::lacks_terminal("6591 (a) 0 0 0 0 0) S 6585 6591 6591 34817 6594"));
}

}  // namespace
}  // namespace slurm_tests
