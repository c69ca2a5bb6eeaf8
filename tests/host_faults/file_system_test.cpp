// File systems that cannot lock or sync.

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cerrno>

#include "support/files.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/report/detail/stored_run.hpp"

namespace file_system_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;

std::atomic<int> refusal = 0;

/// While it lives, flock() and fsync() fail with this errno.
struct Refusing {
  explicit Refusing(int reason) { refusal = reason; }
  Refusing(const Refusing&) = delete;
  Refusing& operator=(const Refusing&) = delete;
  ~Refusing() { refusal = 0; }
};

int call_unless_refused(long call, int file, int argument) {
  if (refusal == 0) return static_cast<int>(::syscall(call, file, argument));
  errno = refusal;
  return -1;
}

}  // namespace

// Named only for the linker, as the C library's own declarations differ from one version to the next.
// NOLINTBEGIN(misc-use-internal-linkage)
int refusing_flock(int file, int operation) __asm__("flock");
int refusing_flock(int file, int operation) { return call_unless_refused(SYS_flock, file, operation); }
int refusing_fsync(int file) __asm__("fsync");
int refusing_fsync(int file) { return call_unless_refused(SYS_fsync, file, 0); }
// NOLINTEND(misc-use-internal-linkage)

TEST_CASE("a file system without locks is a warning, and a reader still tells whether the run is going") {
  const Refusing refusing{GENERATE(524, ENOSYS, ENOLCK, EOPNOTSUPP, EINVAL, ENOTTY, EPERM)};
  const support::TempDir folder;
  support::Script script;
  tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}, script.environment()};
  run.begin();
  CHECK_THAT(script.warnings.at(0), ContainsSubstring("has no locks"));
  script.step(run, 1, 2);
  run.records_barrier()();
  CHECK_FALSE(tt::detail::is_locked(folder.path()));
  CHECK(tt::detail::read_stored_run(folder.path()).status() == "running");
  CHECK(run.end().status == tt::RunStatus::finished);
  CHECK_FALSE(tt::detail::read_stored_run(folder.path()).is_alive);
  CHECK_FALSE(std::filesystem::exists(folder / ".torchtally.lock"));
}

TEST_CASE("a file system that cannot sync keeps the file") {
  const Refusing refusing{GENERATE(524, ENOSYS, EOPNOTSUPP, EINVAL)};
  const support::TempDir folder;
  const auto fill = [](tt::detail::File& file) { file.write("kept"); };
  tt::detail::replace_file(folder / "file", fill, tt::detail::Survives::a_power_cut);
  CHECK(support::read_file(folder / "file") == "kept");
}

TEST_CASE("a lock or a sync that fails on a broken disk is an error") {
  const Refusing refusing{EIO};
  const support::TempDir folder;
  CHECK_THROWS_AS(tt::Run{{.output_dir = folder.path()}}.lock_output_dir(), tt::IoError);
  CHECK_THROWS_AS(tt::detail::File::open(folder.path()).sync(), tt::IoError);
}

}  // namespace file_system_tests
