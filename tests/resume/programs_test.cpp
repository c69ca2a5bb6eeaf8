// The four programs, killed at seeded moments and put to check_resume.

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <random>
#include <thread>

#include "resume/programs.hpp"
#include "support/child_process.hpp"

namespace resume {
namespace {

constexpr int step_pipe = 100;

/// Runs a program in a new process, which gets SIGKILL `delay` after its `steps`th step. Gives how it ended.
int attempt(const std::string& name, const fs::path& folder, unsigned steps = 1000,
            std::chrono::microseconds delay = {}) {
  std::array<int, 2> ends{};
  REQUIRE(::pipe2(ends.data(), O_CLOEXEC) == 0);
  std::string program = "PROGRAM=" + name;
  std::string place = "FOLDER=" + folder.string();
  std::vector<char*> variables{program.data(), place.data()};
  for (char** each = environ; *each != nullptr; ++each) variables.push_back(*each);
  variables.push_back(nullptr);
  support::ChildProcess child{[&] {
    ::dup2(ends[1], step_pipe);
    ::execle("/proc/self/exe", "resume_tests", "[one attempt]", nullptr, variables.data());
    ::_exit(127);
  }};
  ::close(ends[1]);
  for (char mark = 0; steps > 0 && ::read(ends[0], &mark, 1) == 1;) --steps;
  std::this_thread::sleep_for(delay);
  if (steps == 0) child.send(SIGKILL);
  const int ending = child.wait();
  ::close(ends[0]);
  return ending;
}

std::vector<json> curve_of(const fs::path& folder) {
  std::vector<json> curve;
  for (const std::string& line : support::read_lines(folder / "metrics.jsonl")) {
    json record = json::parse(line);
    curve.push_back({record["step"], record["loss"], record["learning_rate"], record["training_loss"]});
  }
  return curve;
}

tt::ResumeCheck check_program(const std::string& name, const std::string& forgotten) {
  return tt::check_resume(
      [&](const tt::TrainingArguments& args) { return programs::run(name, {args, forgotten}).output; },
      {.max_steps = 20});
}

}  // namespace

TEST_CASE("what attempt() runs in its new process", "[.][one attempt]") {
  const char* program = std::getenv("PROGRAM");
  const char* place = std::getenv("FOLDER");
  REQUIRE((program != nullptr && place != nullptr));
  const fs::path folder = place;
  const auto outcome = programs::run(program, {.args = {.output_dir = folder,
                                                        .max_steps = 47,
                                                        .logging_steps = 2,
                                                        .save_steps = 1,
                                                        .save_total_limit = 2,
                                                        .resume_from_checkpoint = true},
                                               .after_each_step = [] { REQUIRE(::write(step_pipe, ".", 1) == 1); }});
  CHECK(outcome.output.warnings == Strings{});
  std::map<std::string, Tensor> named;
  for (const Tensor& tensor : outcome.tensors) named.emplace(std::to_string(named.size()), tensor);
  tt::save_safetensors(named, folder / "end.safetensors");
}

TEST_CASE("a program that gets SIGKILL at seeded moments ends as its unbroken run, bit for bit") {
  const std::string name = GENERATE("recurrent", "physics", "splats", "step_decay");
  CAPTURE(name);
  const TempDir folder;
  REQUIRE(attempt(name, folder / "unbroken") == 0);
  std::mt19937 random{13};  // NOLINT(bugprone-random-generator-seed)
  int kills = 0;
  for (int tries = 0; tries < 8; ++tries) {
    const auto steps = static_cast<unsigned>(2 + (random() % 5));
    const int ending = attempt(name, folder / "broken", steps, std::chrono::microseconds{random() % 3000});
    REQUIRE((ending == -SIGKILL || ending == 0));
    kills += ending == -SIGKILL ? 1 : 0;
  }
  CHECK(kills > 0);
  REQUIRE(attempt(name, folder / "broken") == 0);
  const std::string expected = support::read_file(folder / "unbroken/end.safetensors");
  const bool is_same = !expected.empty() && support::read_file(folder / "broken/end.safetensors") == expected;
  CHECK(is_same);
  CHECK(curve_of(folder / "broken") == curve_of(folder / "unbroken"));
}

TEST_CASE("LBFGS resumes from its very first step") {
  const tt::ResumeCheck check = tt::check_resume(
      [](const tt::TrainingArguments& args) { return programs::physics({args}).output; }, {.max_steps = 2});
  CHECK(check.resumed_step == 1);
  CHECK(check.exact);
}

TEST_CASE("check_resume finds each program exact") {
  const tt::ResumeCheck check = check_program(GENERATE("recurrent", "physics", "splats", "step_decay"), "");
  CHECK(fmt::format("{}", check) == "A resume from step 11 is exact.");
  CHECK(check.exact);
  CHECK(check.differences.empty());
}

TEST_CASE("check_resume names what differs first, and the call that was forgotten") {
  const auto [name, forgotten, first, step, call] =
      GENERATE(table<std::string, std::string, std::string, int, std::string>(
          {{"recurrent", "h", "loss", 12, "add_tensor()"},
           {"recurrent", "average", "loss", 12, "add_model()"},
           {"physics", "lbfgs", "model.0.bias", 12, "add_optimizer()"},
           {"splats", "heights", "loss", 12, "add_tensor()"},
           {"splats", "raiser", "heights", 12, "add_optimizer()"},
           {"step_decay", "decay", "optimizer.group0.lr", 13, "add_scheduler()"}}));
  const tt::ResumeCheck check = check_program(name, forgotten);
  const std::string text = fmt::format("{}", check);
  CAPTURE(text);
  REQUIRE_FALSE(check.exact);
  CHECK(check.differences.at(0).name == first);
  CHECK(check.differences.at(0).step == step);
  CHECK(check.differences.at(0).amount > 0);
  CHECK(std::ranges::is_sorted(check.differences, {}, &tt::ResumeDifference::step));
  CHECK_THAT(check.advice, ContainsSubstring(call) && !ContainsSubstring("Even two resumes"));
  CHECK_THAT(text, ContainsSubstring(fmt::format("{} differs from step {}, by ", first, step)));
}

TEST_CASE("check_resume tells lost state from noise, and leaves no folder") {
  enum class Logs : std::uint8_t { nothing, noise, a_count, a_noisy_loss };
  const Logs logs = GENERATE(Logs::nothing, Logs::noise, Logs::a_count, Logs::a_noisy_loss);
  std::vector<fs::path> folders;
  const tt::ResumeCheck check = tt::check_resume([&](const tt::TrainingArguments& args) {
    folders.push_back(args.output_dir);
    Toy toy{args};
    int count = 0;
    toy.trainer.add_callback(tt::CpuMemory{});
    toy.trainer.on_step_end([&](tt::Context& ctx) {
      if (logs == Logs::noise) ctx.logs["noise"] = folders.size();
      if (logs == Logs::a_count) ctx.logs["count"] = ++count;
    });
    if (logs == Logs::a_noisy_loss)
      toy.step = [&](int) { return toy.weight.sum() * static_cast<double>(folders.size()); };
    return toy.trainer.train();
  });
  CHECK(check.exact == (logs == Logs::nothing || logs == Logs::noise));
  CHECK(folders.size() == (logs == Logs::nothing ? 2U : 3U));
  if (logs == Logs::a_count) CHECK_THAT(check.advice, ContainsSubstring("'count'"));
  if (logs == Logs::a_noisy_loss) CHECK_THAT(check.advice, ContainsSubstring("Even two resumes"));
  CHECK_FALSE(fs::exists(folders.at(0).parent_path()));
}

TEST_CASE("check_resume refuses a function that ignores its arguments, and reports a resume that is refused") {
  check_refused([] { tt::check_resume([](const auto&) { return Toy{{}}.trainer.train(); }); },
                {"arguments that it is given"});
  check_refused([] { tt::check_resume([](const auto& args) { return Toy{args}.trainer.train(); }, {.max_steps = 1}); },
                {"at least 2"});
  const tt::ResumeCheck check = tt::check_resume([](const tt::TrainingArguments& args) {
    Toy toy{args};
    toy.trainer.on_step_end([&](tt::Context& ctx) {
      if (ctx.state.global_step == 1) toy.model.register_buffer("lazy", torch::ones({1}));
    });
    return toy.trainer.train();
  });
  CHECK_FALSE(check.exact);
  CHECK_THAT(check.advice, ContainsSubstring("refused") && ContainsSubstring("'lazy'"));
}

}  // namespace resume
