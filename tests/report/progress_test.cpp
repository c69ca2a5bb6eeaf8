#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>

#include "support/files.hpp"
#include "support/scripted_run.hpp"
#include "support/thread_group.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/callbacks/progress_bar.hpp"
#include "torchtally/callbacks/trace.hpp"

namespace progress_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using Lines = std::vector<std::string>;

/// A pseudo-terminal of some width, or a pipe.
struct Screen {
  explicit Screen(int columns) {
    for (const char* name : {"NO_COLOR", "SLURM_JOB_ID", "TERM"}) unsetenv(name);
    if (columns == 0) {
      REQUIRE(pipe(ends.data()) == 0);
    } else {
      ends[0] = posix_openpt(O_RDWR | O_NOCTTY);
      REQUIRE((ends[0] >= 0 && grantpt(ends[0]) == 0 && unlockpt(ends[0]) == 0));
      ends[1] = open(ptsname(ends[0]), O_RDWR | O_NOCTTY);
      const winsize size{24, static_cast<unsigned short>(columns), 0, 0};
      REQUIRE(ioctl(ends[1], TIOCSWINSZ, &size) == 0);
    }
    stream = fdopen(ends[1], "w");
  }
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen() {
    if (stream != nullptr) static_cast<void>(std::fclose(stream));
    close(ends[0]);
  }

  std::string bytes() {
    static_cast<void>(std::fclose(std::exchange(stream, nullptr)));
    std::string text;
    for (char letter = 0; read(ends[0], &letter, 1) == 1;) text += letter;
    return text;
  }

  std::array<int, 2> ends{};
  std::FILE* stream = nullptr;
};

/// The rows that a terminal would show. It wraps as a VT100 does: only when one more character comes.
Lines rendered(const std::string& bytes, std::size_t columns) {
  Lines rows(1);
  std::size_t column = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == '\x1b') {
      i = bytes.find_first_of("Km", i);
      if (bytes.at(i) == 'K') rows.back().resize(column);
    } else if (bytes[i] == '\r') {
      column = 0;
    } else {
      if (bytes[i] == '\n' || column == columns) {
        rows.emplace_back();
        column = 0;
      }
      if (bytes[i] != '\n') rows.back().replace(column++, 1, 1, bytes[i]);
    }
  }
  return rows;
}

/// Steps of 1 s; evaluations of 5 s and saves of 3 s. The first step of each attempt takes 20 s more.
struct Training {
  explicit Training(const tt::ProgressBarOptions& options, const nlohmann::json& state = nullptr) {
    run.add_callback(tt::Mfu{{.flops_per_token = 1, .peak_flops = 4000}});
    run.add_callback(tt::ProgressBar{options});
    if (!state.is_null()) run.load_state(state);
    run.begin();
    script.now += 20;
  }

  void until(std::int64_t step) {
    while (run.state().global_step < step) {
      script.step(run, 1, 2.5, {.tokens = 1000});
      if (run.should_evaluate()) {
        const tt::TimeScope scope = run.time(tt::Phase::evaluate);
        script.now += 5;
        run.log_evaluation({{"eval_loss", 3}});
      }
      if (run.should_save()) {
        const tt::TimeScope scope = run.time(tt::Phase::checkpoint);
        script.now += 3;
        run.saved("somewhere");
      }
    }
  }

  support::Script script;
  tt::Run run{{.max_steps = 20, .logging_steps = 2, .eval_steps = 5, .save_steps = 10}, script.environment()};
};

TEST_CASE("on a terminal the progress line fits, stays in place, and leaves other output whole") {
  const int columns = GENERATE(12, 40, 80, 140);
  const bool in_color = GENERATE(true, false);
  Screen screen{columns};
  if (!in_color) setenv("NO_COLOR", "1", 1);
  Training training{{.stream = screen.stream}};
  training.until(12);
  REQUIRE(std::fputs("hello\n", screen.stream) >= 0);
  training.until(20);
  training.run.end();
  const std::string bytes = screen.bytes();
  const Lines rows = rendered(bytes, static_cast<std::size_t>(columns));
  CAPTURE(rows);
  REQUIRE(rows.size() == 4);
  CHECK_THAT(rows[0], ContainsSubstring("step 12/20"));
  CHECK(rows[1] == "hello");
  CHECK_THAT(rows[2], ContainsSubstring("step 20/20"));
  if (columns >= 40) CHECK_THAT(rows[0], ContainsSubstring("loss 2.5") && ContainsSubstring("21.0 s left"));
  if (columns >= 80) CHECK_THAT(rows[0], ContainsSubstring("1.00k tokens/s  MFU 25.0%") && ContainsSubstring("iB"));
  if (columns == 140) CHECK((bytes.find("\x1b[32m") != std::string::npos) == in_color);
}

TEST_CASE("through a pipe or under Slurm it prints a few plain lines") {
  const int columns = GENERATE(0, 80);
  Screen screen{columns};
  setenv("SLURM_JOB_ID", columns > 0 ? "7" : "", 1);
  Training training{{.stream = screen.stream}};
  training.until(20);
  training.run.end();
  const std::string bytes = screen.bytes();
  CHECK(bytes.find('\x1b') == std::string::npos);
  const Lines rows = rendered(bytes, 200);
  REQUIRE(rows.size() == 4);
  CHECK(rows[0].starts_with("step 1/20"));
  CHECK(rows[2].starts_with("step 20/20"));
}

TEST_CASE("the time left is right at once after a resume") {
  Screen before{0};
  Training first{{.stream = before.stream}};
  first.until(12);
  Screen screen{0};
  Training resumed{{.stream = screen.stream}, first.run.save_state()};
  resumed.until(13);
  CHECK_THAT(screen.bytes(), ContainsSubstring("step 13/20") && ContainsSubstring("20.0 s left"));
}

TEST_CASE("a reader that has gone, or does not read, does not stop training") {
  Screen screen{0};
  if (GENERATE(true, false)) close(std::exchange(screen.ends[0], -1));
  Training training{{.plain_interval = 0, .stream = screen.stream}};
  training.until(5000);
  CHECK(training.run.end().global_step == 5000);
}

TEST_CASE("a run that fails still writes its trace") {
  const support::TempDir folder;
  support::Script script;
  tt::Run run{{}, script.environment()};
  run.add_callback(tt::Trace{{.path = folder / "steps.json"}});
  run.begin();
  script.step(run, 1, 1);
  run.fail();
  CHECK_THAT(nlohmann::json::parse(support::read_file(folder / "steps.json")).dump(), ContainsSubstring("step 1"));
}

TEST_CASE("only the first rank shows progress, and a trace has the chosen steps of all") {
  const support::TempDir folder;
  Screen screen{0};
  support::on_ranks(2, [&](const auto& group) {
    support::Script script;
    tt::Environment environment = script.environment();
    environment.group = group;
    tt::Run run{{.output_dir = folder.path()}, environment};
    run.add_callback(tt::Trace{{.first_step = 2, .steps = 2}});
    if (group->rank() == 1) run.add_callback(tt::ProgressBar{{.stream = screen.stream}});
    run.on_step_end([&](tt::Context&) { script.now += 0.25; });
    run.begin();
    for (int step = 0; step < 5; ++step) {
      script.now += 0.5;
      run.step_begin();
      {
        const tt::TimeScope scope = run.time("a \"quoted\" name");
        script.now += 1 + group->rank();
      }
      run.step_end();
    }
    return run.end().global_step;
  });
  CHECK(screen.bytes().empty());
  Lines events;
  const auto trace = nlohmann::json::parse(support::read_file(folder / "trace.json"));
  for (const auto& event : trace.at("traceEvents")) {
    if (event.at("ph") != "X") continue;
    events.push_back(fmt::format("{} {} {} {}", event.at("pid").get<int>(), event.at("name").get<std::string>(),
                                 event.at("ts").get<double>() / 1e6, event.at("dur").get<double>() / 1e6));
  }
  REQUIRE(events.size() == 16);
  CHECK(Lines(events.begin(), events.begin() + 4) ==
        Lines{"0 data 1.75 0.5", "0 a \"quoted\" name 2.25 1", "0 on_step_end lambda 3.25 0.25", "0 step 2 1.75 1.75"});
  CHECK(events.back() == "1 step 3 5.5 2.75");
}

}  // namespace
}  // namespace progress_tests
