// Runs whose standard streams are closed, full, slow or without a reader. Each is in a process of its own.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <csignal>
#include <fstream>
#include <list>
#include <thread>

#include "support/channel.hpp"
#include "support/child_process.hpp"
#include "support/files.hpp"
#include "torchtally/callbacks/progress_bar.hpp"
#include "torchtally/callbacks/watchdog.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/text_file.hpp"
#include "torchtally/trackers/sync.hpp"

namespace streams_tests {
namespace {

namespace tt = torchtally;
using support::Channel;
using support::ChildProcess;
using Kind = Channel::Kind;

/// In a child, where Catch2 cannot report.
void expect(bool holds) {
  if (!holds) throw std::logic_error{"not as expected"};
}

/// In a child. One that hangs dies of SIGALRM.
void print_to(const Channel& channel) {
  ::dup2(channel.writer(), STDERR_FILENO);
  static_cast<void>(std::signal(SIGPIPE, SIG_DFL));
  ::alarm(30);
}

std::string warning(int number, std::size_t length) { return std::to_string(number) + std::string(length, 'w'); }

/// A warning at each step.
void warn_and_train(tt::Run& run, int steps, std::size_t length) {
  run.begin();
  for (int step = 0; step < steps; ++step) {
    run.step_begin();
    run.context().warn(warning(step, length));
    run.step_end(1.0);
  }
}

std::string printed_warnings(int steps, std::size_t length) {
  std::string text;
  for (int step = 0; step < steps; ++step) text += "torchtally: warning: " + warning(step, length) + '\n';
  return text;
}

void train_noisily(const Channel& channel, std::size_t length) {
  print_to(channel);
  tt::Run run{{.logging_steps = 1}};
  run.add_callback(tt::ProgressBar{{.plain_interval = 0}});
  warn_and_train(run, 100, length);
  expect(run.end().warnings.size() == 100);
  expect(std::signal(SIGPIPE, SIG_DFL) == SIG_DFL);
  expect((::fcntl(STDERR_FILENO, F_GETFL) & O_NONBLOCK) == 0);
}

}  // namespace

TEST_CASE("training goes on, and keeps its warnings, when the reader of stderr has gone") {
  Channel channel{GENERATE(Kind::pipe, Kind::socket, Kind::terminal)};
  channel.close_reader();
  CHECK(ChildProcess{[&] { train_noisily(channel, 10); }}.wait() == 0);
}

TEST_CASE("training goes on, and keeps its warnings, when nobody reads stderr") {
  // Each has room at first, but less than one warning needs.
  const std::array with_room{Channel{Kind::pipe}, Channel{Kind::socket}, Channel{Kind::terminal}};
  const std::array blocked{Channel{Kind::pipe}, Channel{Kind::socket}, Channel{Kind::terminal}};
  std::list<ChildProcess> children;  // All at once, as each gives its reader some seconds at the end.
  for (const Channel& channel : with_room) children.emplace_back([&] { train_noisily(channel, 300'000); });
  for (const Channel& channel : blocked) {
    channel.block();
    children.emplace_back([&] { train_noisily(channel, 10); });
  }
  std::vector<int> endings;
  for (ChildProcess& child : children) endings.push_back(child.wait());
  CHECK(endings == std::vector<int>(6, 0));
}

TEST_CASE("a reader that reads only after the last step gets each warning, whole and in order") {
  Channel channel{GENERATE(Kind::pipe, Kind::socket)};
  Channel news;
  ChildProcess child{[&] {
    print_to(channel);
    tt::Run run;
    warn_and_train(run, 50, 10'000);
    news.close_writer();
    run.end();
  }};
  channel.close_writer();
  news.close_writer();
  CHECK(news.read_to_end() == "");
  const bool is_whole = channel.read_to_end() == printed_warnings(50, 10'000);
  CHECK(is_whole);
  CHECK(child.wait() == 0);
}

TEST_CASE("a SIGPIPE that the program has blocked stays pending, and a warning adds none") {
  Channel channel;
  channel.close_reader();
  const auto work = [&] {
    print_to(channel);
    ::sigset_t signals;
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    const auto is_pending = [&] { return ::sigpending(&signals) == 0 && ::sigismember(&signals, SIGPIPE) == 1; };
    tt::Run run;
    run.context().warn("first");
    expect(!is_pending());
    expect(std::raise(SIGPIPE) == 0);
    run.context().warn("second");
    expect(is_pending());
  };
  CHECK(ChildProcess{work}.wait() == 0);
}

TEST_CASE("a Watchdog acts although its report cannot be printed") {
  const Channel channel;
  channel.block();
  const auto hang = [&] {
    print_to(channel);
    tt::Run run;
    run.add_callback(tt::Watchdog{{.timeout = 0.01, .on_hang = [](const tt::Activity& /*hung*/) { ::_exit(77); }}});
    run.begin();
    std::this_thread::sleep_for(std::chrono::minutes{1});
  };
  CHECK(ChildProcess{hang}.wait() == 77);
}

TEST_CASE("a warning of sync_run does not need a reader") {
  Channel channel;
  channel.close_reader();
  const auto work = [&] {
    print_to(channel);
    tt::SyncOptions{}.warn("anything");
  };
  CHECK(ChildProcess{work}.wait() == 0);
}

TEST_CASE("no file takes the place of a standard stream that is closed") {
  const support::TempDir folder;
  support::write_file(folder / "input", "text");
  const std::vector<int> closed = GENERATE(std::vector{0}, std::vector{2}, std::vector{1, 2}, std::vector{0, 1, 2});
  const auto close_them = [&] {
    for (const int number : closed) ::close(number);
  };
  const auto expect_plugs = [&] {
    for (const int number : closed) {
      expect(std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(number)) == "/dev/null");
    }
  };
  std::function<void()> work;
  SECTION("a Run is made") {
    work = [&] {
      close_them();
      const tt::Run run;
      const std::ofstream of_the_user{folder / "weights"};
      expect_plugs();
    };
  }
  SECTION("the folder is locked") {
    work = [&] {
      tt::Run run{{.output_dir = folder / "out"}};
      close_them();
      run.lock_output_dir();
      expect_plugs();
    };
  }
  SECTION("a file is written") {
    work = [&] {
      close_them();
      const auto file = tt::detail::File::create(folder / "weights");
      expect_plugs();
    };
  }
  SECTION("a text is read") {
    work = [&] {
      close_them();
      const std::ifstream file = tt::detail::open_to_read("test", folder / "input");
      expect_plugs();
    };
  }
  CHECK(ChildProcess{work}.wait() == 0);
}

}  // namespace streams_tests
