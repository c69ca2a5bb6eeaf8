// torchtally compare: the operators and modules that account for a difference in speed.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <catch2/matchers/catch_matchers_vector.hpp>
#include <deque>
#include <map>

#include "folders.hpp"
#include "torchtally/report/detail/comparison.hpp"

namespace causes_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::VectorContains;
using Lines = std::vector<std::string>;

/// A step of 100 ms, unless a test changes it. Times are in milliseconds.
struct Step {
  struct Call {
    std::string name;
    std::string module;
    double time;
  };
  std::vector<Call> calls;
  std::map<std::string, double> overheads{{"optimizer", 6}, {"page_faults", 2}, {"framework", 5}, {"data", 1}};
  std::int64_t tokens = 100;

  explicit Step(int layers = 4) : calls{{"aten::addmm", "head", 6}} {
    for (int layer = 0; layer < layers; ++layer) {
      const std::string block = fmt::format("blocks.{}", layer);
      calls.insert(calls.end(), {{"aten::mm", block + ".mlp", 12},
                                 {"aten::gelu", block + ".mlp", 2},
                                 {"aten::attention", block + ".attn", 4},
                                 {"aten::layer_norm", block + ".norm", 1},
                                 {"aten::add", block, 1}});
    }
  }

  [[nodiscard]] Step with(const Call& call) const {
    Step changed = *this;
    changed.calls.push_back(call);
    return changed;
  }

  /// Every part whose name begins so takes `factor` times as long.
  [[nodiscard]] Step slowed(double factor, const std::string& name = "") const {
    Step changed = *this;
    for (Call& call : changed.calls) call.time *= call.name.starts_with(name) ? factor : 1;
    for (auto& [row, time] : changed.overheads) time *= row.starts_with(name) ? factor : 1;
    return changed;
  }

  [[nodiscard]] double seconds() const {
    double sum = 0;
    for (const Call& call : calls) sum += call.time;
    for (const auto& row : overheads) sum += row.second;
    return sum / 1000;
  }

  [[nodiscard]] tt::StepProfile profile(std::int64_t steps) const {
    const double to_run = static_cast<double>(steps) / 1000;
    tt::StepProfile result{.waterfall = {{.name = "products"}}};
    for (const auto& [name, time] : overheads) result.waterfall.push_back({name, time * to_run});
    const auto row_for = [](auto& rows, const auto& blank) {
      const auto found = std::ranges::find_if(rows, [&](const auto& row) { return row.name == blank.name; });
      return found != rows.end() ? found : rows.insert(found, blank);
    };
    for (const Call& call : calls) {
      const double seconds = call.time * to_run;
      result.waterfall.front().seconds += seconds;
      row_for(result.operators, tt::StepProfile::Operator{call.name, call.module})->seconds += seconds;
      const auto module = row_for(result.modules, tt::StepProfile::Module{call.module, "Layer"});
      module->forward_seconds += seconds / 4;
      module->backward_seconds += seconds * 3 / 4;
    }
    return result;
  }
};

struct Sides {
  /// Each side runs for more steps than the last.
  std::vector<tt::detail::StoredRun>& add(const std::vector<Step>& repeats) {
    auto& runs = sides.emplace_back();
    const std::int64_t steps = 40 * std::ssize(sides);
    for (const Step& step : repeats) {
      tt::TrainOutput& output = runs.emplace_back().output;
      output = {.global_step = steps, .status = tt::RunStatus::finished, .profile = step.profile(steps)};
      output.metrics["steady_steps_per_second"] = 1 / step.seconds();
      output.metrics["steady_tokens_per_second"] = static_cast<double>(step.tokens) / step.seconds();
      output.metrics["steady_rate_margin"] = 0.01;
    }
    return runs;
  }

  [[nodiscard]] Lines causes() const {
    std::vector<tt::detail::RunGroup> groups;
    groups.reserve(sides.size());
    for (const auto& runs : sides) groups.push_back({"", runs});
    Lines lines;
    for (const auto& row : tt::detail::causes_of_differences(groups)) {
      lines.push_back(fmt::format("{}", fmt::join(row, " | ")));
    }
    return lines;
  }

  std::deque<std::vector<tt::detail::StoredRun>> sides;
};

Lines causes_between(const Step& baseline, const Step& candidate) {
  Sides sides;
  sides.add({baseline});
  sides.add({candidate});
  return sides.causes();
}

Step with_copies() { return Step{}.with({"aten::copy_", "blocks.2.attn", 50}); }

TEST_CASE("compare names an operator that only one side has, and the one layer that runs it") {
  CHECK(causes_between(Step{}, with_copies()) ==
        Lines{"a whole step | 100 ms | 150 ms",
              "aten::copy_, mostly in blocks.2.attn | - | 50.0 ms (100% of the difference)",
              "module blocks.2.attn | 4.00 ms | 54.0 ms (100% of the difference)"});
  CHECK(causes_between(with_copies(), Step{}).at(1) ==
        "aten::copy_, mostly in blocks.2.attn | 50.0 ms | - (100% of the difference)");
}

TEST_CASE("compare joins the same module of repeated layers") {
  CHECK(causes_between(Step{}, Step{}.slowed(1.5, "aten::mm")) ==
        Lines{"a whole step | 100 ms | 124 ms", "aten::mm | 48.0 ms | 72.0 ms (100% of the difference)",
              "module blocks.*.mlp (4 x Layer) | 56.0 ms | 80.0 ms (100% of the difference)"});
  // No layer alone has a tenth of the difference.
  CHECK_THAT(causes_between(Step{24}, Step{24}.slowed(3, "aten::attention")).back(),
             ContainsSubstring("module blocks.*.attn (24 x Layer) | 96.0 ms | 288 ms"));
  CHECK_THAT(causes_between(Step{}, with_copies().with({"aten::copy_", "blocks.0.attn", 2})).back(),
             ContainsSubstring("module blocks.2.attn |"));
}

TEST_CASE("compare names layers that only one side has, and the layers of a Sequential one by one") {
  const std::string line = "module blocks.*.mlp (4 x Layer) | - | 56.0 ms (70% of the difference)";
  CHECK_THAT(causes_between(Step{}, Step{8}), VectorContains(line));
  const Lines lines = causes_between(Step{}, Step{}.with({"aten::mm", "0", 30}).with({"aten::mm", "2", 20}));
  CHECK(Lines(lines.end() - 2, lines.end()) ==
        Lines{"module 0 | - | 30.0 ms (60% of the difference)", "module 2 | - | 20.0 ms (40% of the difference)"});
}

TEST_CASE("compare names a cause that is no operator") {
  const auto [row, factor, line] = GENERATE(table<std::string, double, std::string>(
      {{"page_faults", 16, "page faults | 2.00 ms | 32.0 ms (100% of the difference)"},
       {"framework", 7, "framework | 5.00 ms | 35.0 ms (100% of the difference)"},
       {"optimizer", 6, "optimizer | 6.00 ms | 36.0 ms (100% of the difference)"},
       {"data", 31, "data | 1.00 ms | 31.0 ms (100% of the difference)"}}));
  CHECK(causes_between(Step{}, Step{}.slowed(factor, row)) == Lines{"a whole step | 100 ms | 130 ms", line});
}

TEST_CASE("compare shows what a slower operator has replaced") {
  const Step unfused = Step{}.slowed(0, "aten::attention").with({"aten::bmm", "blocks.0.attn", 48});
  const Lines lines = causes_between(Step{}, unfused);
  CHECK_THAT(lines.at(1), ContainsSubstring("aten::bmm") && ContainsSubstring("(150% of"));
  CHECK_THAT(lines.at(2), ContainsSubstring("aten::attention") && ContainsSubstring("16.0 ms | - (-50% of"));
}

TEST_CASE("compare blames no part for a machine that slows everything, but sees a cause through it") {
  const Step busy = Step{}.slowed(1.4).slowed(1.2, "aten::mm").slowed(0.8, "aten::gelu").slowed(1 / 1.4, "data");
  CHECK(causes_between(Step{}, busy).empty());
  CHECK(causes_between(busy, Step{}).empty());
  const Lines lines = causes_between(Step{}, busy.with({"aten::copy_", "head", 50}));
  REQUIRE(lines.size() == 3);
  CHECK(lines[1].starts_with("aten::copy_, mostly in head"));
  CHECK(lines[2].starts_with("module head"));
}

TEST_CASE("compare names the one operator of a step that is nearly all that operator") {
  const Step step = Step{}.slowed(10, "aten::mm");
  CHECK(causes_between(step, step.slowed(2, "aten::mm")).at(1).starts_with("aten::mm"));
}

TEST_CASE_METHOD(Sides, "compare explains no difference that is within the noise") {
  add({Step{}});
  tt::TrainOutput& output = add({Step{}.slowed(1.5, "aten::mm")}).front().output;
  CHECK_FALSE(causes().empty());
  output.metrics["steady_rate_margin"] = 0.3;
  CHECK(causes().empty());
}

TEST_CASE_METHOD(Sides, "repeats give each part's mean, and leave out a part that only scatters") {
  add({Step{}, Step{}, Step{}});
  add({with_copies().slowed(21, "data"), with_copies().slowed(1.2, "aten::copy_"),
       with_copies().slowed(1.1, "aten::copy_")});
  const Lines lines = causes();
  REQUIRE(lines.size() == 3);
  CHECK_THAT(lines[1], ContainsSubstring("aten::copy_, mostly in blocks.2.attn | - | 55.0 ms"));
}

TEST_CASE("steps of different sizes are compared for the same work") {
  Step doubled = Step{}.slowed(2, "aten::").slowed(2, "page_faults").slowed(2, "data").slowed(2, "framework");
  doubled.tokens = 200;
  CHECK(causes_between(Step{}, doubled) == Lines{"a whole step | 100 ms | 97.0 ms (the same work is 0.5 of its steps)",
                                                 "optimizer | 6.00 ms | 3.00 ms (100% of the difference)"});
}

TEST_CASE_METHOD(Sides, "each candidate has its causes in its own column") {
  add({Step{}});
  add({Step{}.slowed(11, "data")});
  add({Step{}});
  add({Step{}.slowed(21, "data")});
  CHECK(causes() == Lines{"a whole step | 100 ms | 110 ms |  | 120 ms",
                          "data | 1.00 ms | 11.0 ms (100% of the difference) |  | 21.0 ms (100% of the difference)"});
}

TEST_CASE_METHOD(Sides, "what one side has not measured is no cause") {
  tt::TrainOutput& baseline = add({Step{}}).front().output;
  add({with_copies()});
  baseline.profile.value().modules.clear();
  baseline.profile.value().operators.push_back({.name = "aten::damaged", .seconds = tt::detail::infinity()});
  CHECK(causes().size() == 2);
  SECTION("without a profile") { baseline.profile.reset(); }
  SECTION("without steps") { baseline.global_step = 0; }
  SECTION("after a failure") { baseline.status = tt::RunStatus::failed; }
  CHECK(causes().empty());
}

TEST_CASE_METHOD(support::Folders, "the command prints the causes as text, and puts them into its page") {
  const auto write = [&](const std::string& name, const Step& step) {
    begin(name);
    steps(40, step.seconds());
    run.value().end();
    edit(name + "/train_output.json", [&](nlohmann::json& output) { output["profile"] = step.profile(40); });
  };
  write("old", Step{});
  write("new", Step{}.with({"aten::copy_", "</script>\x1b[2J", 50}));
  const Result result = torchtally("compare old new --html");
  CHECK_THAT(result.text, ContainsSubstring("Where a step's time differs:") &&
                              ContainsSubstring("module </script>\\x1b[2J") &&
                              ContainsSubstring("ms (100% of the difference)") && !ContainsSubstring("\x1b"));
  CHECK_THAT(support::read_file(dir / "compare.html"), ContainsSubstring(R"(["module \u003c/script>\\x1b[2J","-",)"));
  CHECK_THAT(torchtally("compare old old").text, !ContainsSubstring("Where a step's time differs"));
}

}  // namespace
}  // namespace causes_tests
