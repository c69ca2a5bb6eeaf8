// torchtally compare: its verdicts, and what it says differs.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <regex>

#include "folders.hpp"
#include "torchtally/callbacks/mfu.hpp"

namespace compare_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using nlohmann::json;

struct Runs : support::Folders {
  struct Shape {
    double seconds = 0.1;
    double warm_up = 0;
    int steps = 40;
    /// Each ten steps in turn are slower and faster by this share.
    double swing = 0;
    tt::Counts counts{.tokens = 100};
    std::int64_t logging_steps = 1;
  };

  void write(const std::string& name, const Shape& shape) {
    begin(name, {.logging_steps = shape.logging_steps});
    for (int step = 0; step < shape.steps; ++step) {
      const double seconds = shape.seconds * (1 + (step / 10 % 2 == 0 ? shape.swing : -shape.swing));
      script.step(*run, seconds + (step == 0 ? shape.warm_up : 0), 2, shape.counts);
    }
    run->end();
  }

  /// Leaves the summary with the keys that torchtally 0.1.0 wrote.
  void make_old(const std::string& name) const {
    edit(name + "/train_output.json", [](json& output) { support::erase_steady_figures(output.at("metrics")); });
  }

  void check(const std::string& runs, int code, const std::string& words) const {
    const Result result = torchtally("compare " + runs + " --fail-if-slower 5%");
    CAPTURE(runs);
    CHECK_THAT(result.text, ContainsSubstring(words));
    CHECK(result.code == code);
  }
};

/// The text with single spaces between its columns.
std::string squeezed(const std::string& text) { return std::regex_replace(text, std::regex{" +"}, " "); }

TEST_CASE_METHOD(Runs, "warm-up neither hides a slower run nor makes an equal one slower") {
  const tt::Counts counts = GENERATE(tt::Counts{.tokens = 100}, tt::Counts{.samples = 8}, tt::Counts{});
  const std::int64_t logging_steps = GENERATE(1, 10);
  const bool is_old = GENERATE(false, true);
  write("cold", {.warm_up = 2, .counts = counts, .logging_steps = logging_steps});
  write("warm", {.counts = counts, .logging_steps = logging_steps});
  write("slow", {.seconds = 0.13, .counts = counts, .logging_steps = logging_steps});
  for (const char* name : {"cold", "slow"}) {
    if (is_old) make_old(name);
  }
  check("cold slow", 1, "FAILED: slow is 23.1% slower than cold");
  check("warm cold", 0, "ok: cold shows no difference from warm");
  check("slow cold", 0, "ok: cold is 30.0% faster than slow");
}

TEST_CASE_METHOD(Runs, "compare needs no records to know the noise of a new run, and admits to lacking an old one's") {
  write("base", {.warm_up = 2, .logging_steps = 1000});
  write("slow", {.seconds = 0.13, .logging_steps = 1000});
  check("base slow", 1, "23.1% slower");
  make_old("base");
  check("base slow", 1, "23.1% slower");
  make_old("slow");
  check("base slow", 0, "inconclusive: slow is 23.1% slower than base in steady_tokens_per_second (no interval)");
}

TEST_CASE_METHOD(Runs, "a folder that the first release wrote compares with a new one") {
  write("new", {.seconds = 10});
  const std::string old = fmt::format("'{}'", (support::source_dir() / "tests/data/format-1").string());
  check(old + " new", 1, "slower than format-1 in steady_tokens_per_second");
  check(old + ' ' + old, 0, "no difference");
}

TEST_CASE_METHOD(Runs, "compare applies the limit, marks the best run and writes a page") {
  write("old", {.seconds = 0.92});
  write("new", {.seconds = 1});
  const Result plain = torchtally("compare --html old new");
  CHECK(plain.code == 0);
  CHECK_THAT(squeezed(plain.text), ContainsSubstring(" old (best) new\n") &&
                                       ContainsSubstring("109 100 (-8.0%, -8.0% to -8.0%)") &&
                                       ContainsSubstring("No setting differs"));
  CHECK(std::filesystem::exists(dir / "compare.html"));
  CHECK(torchtally("compare old new --fail-if-slower 5%").code == 1);
  CHECK(torchtally("compare old new --fail-if-slower 10%").code == 0);
  CHECK(torchtally("compare old new --fail-if-slower 100%").code == 0);
  CHECK(torchtally("compare new old --fail-if-slower 0%").code == 0);
  CHECK(torchtally("compare old old --fail-if-slower 0%").code == 0);
  CHECK(torchtally("compare old new --fail-if-slower 0.05").code == 2);
  CHECK(torchtally("compare old").code == 2);
  CHECK_THAT(torchtally("compare old old").text, !ContainsSubstring("(best)"));
}

TEST_CASE_METHOD(Runs, "a difference within the noise is inconclusive, and the work that compare asks for settles it") {
  write("base", {.steps = 100, .swing = 0.2});
  write("new", {.seconds = 0.12, .steps = 100, .swing = 0.2});
  const Result result = torchtally("compare base new --fail-if-slower 5%");
  CHECK(result.code == 0);
  std::smatch asked;
  INFO(result.text);
  REQUIRE(
      std::regex_search(result.text, asked, std::regex{R"(inconclusive: .* About (\d+) runs a side, or (\d+) st)"}));

  write("long_base", {.steps = std::stoi(asked[2]), .swing = 0.2});
  write("long_new", {.seconds = 0.12, .steps = std::stoi(asked[2]), .swing = 0.2});
  check("long_base long_new", 1, "FAILED");
  for (int repeat = 0; repeat < std::stoi(asked[1]); ++repeat) {
    write(fmt::format("b{}_", repeat), {.steps = 100, .swing = 0.2});
    write(fmt::format("n{}_", repeat), {.seconds = 0.12, .steps = 100, .swing = 0.2});
  }
  check("b*_ --against n*_", 1, "FAILED: candidate is 16.7% slower than baseline");
}

TEST_CASE_METHOD(Runs, "repeats show the noise between runs, which no single run does") {
  int number = 0;
  for (const double seconds : {0.09, 0.1, 0.11}) {
    ++number;
    write(fmt::format("base{}", number), {.seconds = seconds});
    write(fmt::format("near{}", number), {.seconds = seconds * 1.1});
    write(fmt::format("far{}", number), {.seconds = seconds * 1.5});
  }
  check("base* --against near*", 0, "inconclusive");
  check("base* --against near*", 0, "runs a side would settle it");
  check("base* --against far*", 1, "FAILED: candidate is 33.3% slower than baseline");
  check("base* --against near3", 0, "inconclusive: near3");
  CHECK_THAT(squeezed(torchtally("compare base* --against far* --html").text),
             ContainsSubstring("runs base1, base2, base3 far1, far2, far3") && ContainsSubstring("baseline (best)") &&
                 ContainsSubstring("step_time_p50 100 ms 150 ms (+50.0%, +27.8% to +72.2%)"));
}

TEST_CASE_METHOD(Runs, "a run whose CPU was taken by others is not called slower") {
  write("quiet", {});
  write("busy", {.seconds = 0.2});
  edit("busy/train_output.json", [](json& output) { output["metrics"]["cpu_contention"] = 0.5; });
  check("quiet busy", 0, "Other work on the machine slowed busy");
  edit("quiet/train_output.json", [](json& output) { output["metrics"]["cpu_contention"] = 0.5; });
  check("quiet busy", 1, "50.0% slower");

  write("shared", {.seconds = 0.15});
  edit("shared/train_output.json", [](json& output) { output["metrics"]["cpu_slowdown"] = 0.2; });
  check("quiet shared", 0, "Other work on the machine slowed shared");
  check("quiet quiet --against shared shared", 1, "33.3% slower");
}

TEST_CASE_METHOD(Runs,
                 "a slow hook fails the gate though the steps are as quick, and a slow start of a hook does not") {
  write("base", {});
  for (const bool is_once : {false, true}) {
    run.emplace(tt::TrainingArguments{.output_dir = dir / (is_once ? "once" : "always")}, script.environment());
    run->on_train_begin([&](tt::Context& /*ctx*/) { script.now += is_once ? 2 : 0; });
    run->on_step_end([&](tt::Context& /*ctx*/) { script.now += is_once ? 0 : 0.03; });
    run->begin();
    steps(40, 0.1);
    run->end();
  }
  check("base always", 1, "23.1% slower than base with its evaluations, saves and callbacks");
  check("base once", 0, "ok: ");
  edit("once/train_output.json", [](json& output) { output["metrics"]["steady_runtime"] = 3.9 * 1.1; });
  check("base once", 0, "inconclusive: once is 9.1% slower than base with its evaluations");
}

TEST_CASE_METHOD(Runs, "compare says that a run has too few steps, and why a run failed") {
  write("base", {});
  write("short", {.seconds = 1, .steps = 3});
  check("base short", 0, "inconclusive: too few steps for a steady figure in short (global_step 3)");
  begin("broken");
  steps(30, 0.01);
  run->fail(std::make_exception_ptr(std::runtime_error{"out of memory\nframe #0"}));
  check("base broken", 1, "broken failed after step 30: exception: out of memory\n");
  check("base --against base broken", 1, "FAILED: candidate cannot be judged: broken failed");
  const Result told = torchtally("compare base broken");
  CHECK(told.code == 0);
  CHECK_THAT(told.text, ContainsSubstring("out of memory") && !ContainsSubstring("broken (best)"));
}

TEST_CASE_METHOD(Runs, "compare names other threads, batches, precisions, versions and arguments") {
  struct Cpu : tt::Device {
    int count = 1;
    [[nodiscard]] std::optional<int> threads() const override { return count; }
    [[nodiscard]] std::optional<std::string> library() const override { return fmt::format("LibTorch 2.1{}", count); }
    std::optional<double> measure_peak_flops(tt::Precision /*precision*/) override { return 1e9; }
  };
  for (const int number : {1, 2}) {
    const auto cpu = std::make_shared<Cpu>();
    cpu->count = number;
    run.emplace(tt::TrainingArguments{.output_dir = dir / std::to_string(number), .max_grad_norm = 1.0 * number},
                script.environment(cpu));
    run->add_callback(
        tt::Mfu{{.dtype = number == 1 ? tt::Precision::fp32 : tt::Precision::fp64, .flops_per_token = 1e6}});
    run->begin();
    for (int step = 0; step < 10; ++step)
      script.step(*run, 1, 2, {.samples = number == 1 ? 4 : 1, .tokens = number == 1 ? 512 : 32});
    run->end();
  }
  const std::string text = squeezed(torchtally("compare 1 2").text);
  CHECK_THAT(text, ContainsSubstring("flops_per_second 512 MFLOP/s 32.0 MFLOP/s") &&
                       ContainsSubstring("peak_flops_precision fp32 fp64"));
  const std::string settings = text.substr(text.find("Settings that differ"));
  for (const char* row :
       {"cpu_threads 1 2", "batch.samples_per_step 4 1", "batch.tokens_per_sample 128 32",
        "machine.library LibTorch 2.11 LibTorch 2.12", "flops_precision fp32 fp64", "max_grad_norm 1.0 2.0"}) {
    CHECK_THAT(settings, ContainsSubstring(row));
  }
  CHECK_THAT(settings, !ContainsSubstring("warmup_steps"));
}

}  // namespace
}  // namespace compare_tests
