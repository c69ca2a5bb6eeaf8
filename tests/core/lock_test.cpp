// The output folder's lock among several processes.

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <csignal>

#include "support/channel.hpp"
#include "support/child_process.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/core/run.hpp"

namespace lock_tests {

namespace tt = torchtally;
using support::Channel;
using support::check_refused;
using support::ChildProcess;

TEST_CASE("a forked worker that outlives its killed parent does not keep the folder locked") {
  const support::TempDir folder;
  const tt::TrainingArguments args{.output_dir = folder.path()};
  Channel from_worker;
  Channel to_worker;
  ChildProcess parent{[&] {
    to_worker.close_writer();
    tt::Run run{args};
    run.lock_output_dir();
    ChildProcess worker{[&] {
      if (::write(from_worker.writer(), "started", 7) < 0) return;
      const std::string order = to_worker.read_some();  // It ends with the test at the latest.
      if (::write(from_worker.writer(), order.data(), order.size()) < 0) return;
    }};
    worker.wait();
  }};
  from_worker.close_writer();
  REQUIRE(from_worker.read_some() == "started");
  check_refused([&] { tt::Run{args}.lock_output_dir(); }, {"in use"});
  parent.send(SIGKILL);
  REQUIRE(parent.wait() == -SIGKILL);
  CHECK_NOTHROW(tt::Run{args}.lock_output_dir());
  REQUIRE(::write(to_worker.writer(), "alive", 5) == 5);
  CHECK(from_worker.read_to_end() == "alive");
}

TEST_CASE("a forked child that destroys its copy of a Run leaves the lock, and its own files, alone") {
  const support::TempDir folder;
  const tt::TrainingArguments args{.output_dir = folder.path()};
  auto run = std::make_unique<tt::Run>(args);
  run->lock_output_dir();
  const auto work = [&] {
    const int own = ::open("/dev/null", O_RDONLY);  // With the number that the lock had.
    run.reset();
    ::_exit(::close(own) == 0 ? 0 : 1);
  };
  CHECK(ChildProcess{work}.wait() == 0);
  check_refused([&] { tt::Run{args}.lock_output_dir(); }, {"in use"});
}

TEST_CASE("a run and one of release 0.1.0, which calls flock on the same file, keep each other out") {
  const support::TempDir folder;
  const int released = ::open((folder / ".torchtally.lock").c_str(), O_RDWR | O_CREAT, 0666);
  REQUIRE(::flock(released, LOCK_EX | LOCK_NB) == 0);
  tt::Run run{{.output_dir = folder.path()}};
  check_refused([&] { run.lock_output_dir(); }, {"in use"});
  REQUIRE(::flock(released, LOCK_UN) == 0);
  run.lock_output_dir();
  CHECK(::flock(released, LOCK_EX | LOCK_NB) != 0);
  ::close(released);
}

}  // namespace lock_tests
