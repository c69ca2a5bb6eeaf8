#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <functional>
#include <stdexcept>
#include <system_error>

namespace support {

/// A forked process, which is killed and reaped with this object. Tests fork and signal only through this class,
/// because kill() takes the -1 of a failed fork() to mean every process, and 0 to mean the test's whole process group.
class ChildProcess {
 public:
  /// The child runs `work`, then exits with 0, or with 1 if `work` throws. Throws if there can be no child.
  explicit ChildProcess(const std::function<void()>& work) : id_(::fork()) {
    if (id_ < 0) throw std::system_error{errno, std::generic_category(), "fork"};
    if (id_ > 0) return;
    try {
      work();
    } catch (...) {
      ::_exit(1);
    }
    ::_exit(0);
  }
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() {
    if (reaped_) return;
    ::kill(id_, SIGKILL);
    ::waitpid(id_, nullptr, 0);
  }

  /// Throws once the child is reaped, as the number may then belong to another process.
  [[nodiscard]] ::pid_t id() const {
    if (reaped_) throw std::logic_error{"the child process has ended"};
    return id_;
  }

  void send(int signal) const { ::kill(id(), signal); }

  /// Waits for the child's end, and gives its exit code, or minus the signal that ended it.
  int wait() {
    const int status = next_status(0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }

  /// Waits until a signal stops the child. False if the child ends instead.
  [[nodiscard]] bool wait_until_stopped() { return WIFSTOPPED(next_status(WUNTRACED)); }

 private:
  int next_status(int options) {
    int status = 0;
    while (::waitpid(id(), &status, options) < 0) {
      if (errno == EINTR) continue;
      reaped_ = true;
      throw std::system_error{errno, std::generic_category(), "waitpid"};
    }
    reaped_ = !WIFSTOPPED(status);
    return status;
  }

  ::pid_t id_;
  bool reaped_ = false;
};

}  // namespace support
