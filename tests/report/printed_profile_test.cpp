// The profile in the printed summary.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <sstream>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/figures/waterfall_words.hpp"

namespace printed_profile_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;

std::string printed(const tt::StepProfile& profile) { return fmt::format("{}", tt::TrainOutput{.profile = profile}); }

TEST_CASE("the summary has the waterfall's largest rows, and the operator that loses most") {
  const tt::StepProfile profile{
      .waterfall = {{"products_at_peak", 7.3, 0.365},
                    {"products_below_peak", 2.32, 0.116},
                    {"memory_bound_operators", 0.42, 0.021},
                    {"optimizer", 3.68, 0.184},
                    {"page_faults", 6.06, 0.303},
                    {"framework", 0.22, 0.011},
                    {"data", 0, 0}},
      .operators = {{.name = "aten::sqrt", .module = "(optimizer)", .seconds = 3.5, .seconds_lost = 2.5},
                    {.name = "aten::mm", .module = "head", .seconds = 9.5, .seconds_lost = 2.25}}};
  CHECK_THAT(printed(profile), EndsWith(R"(

The largest parts of the working time:
   products at the peak      7.30 s   36.5%   the MFU
   page faults               6.06 s   30.3%   getting fresh memory
   optimizer                 3.68 s   18.4%
   products below peak       2.32 s   11.6%   what products lose to the peak
   memory-bound operators    420 ms    2.1%   all that is not a product
   aten::sqrt, used most by the optimizer, loses the most: 2.50 s of its 3.50 s.)"));
}

TEST_CASE("without a peak the summary names the longest operator, and without rows it says nothing") {
  CHECK_THAT(printed({.operators = {{.name = "aten::add", .seconds = 1.5}, {.name = "aten::mm", .seconds = 2.5}}}),
             EndsWith("aten::mm takes the longest: 2.50 s."));
  CHECK(printed({}) == fmt::format("{}", tt::TrainOutput{}));
}

TEST_CASE("the profile's lines fit 80 columns, and its names stay text") {
  for (const tt::detail::WaterfallWords& words : tt::detail::waterfall_words) {
    const std::string module(200, 'm');
    std::istringstream lines{printed({.waterfall = {{std::string{words.name}, 1e5, 1}},
                                      .operators = {{.name = "aten::mm", .module = module, .seconds = 1}}})};
    for (std::string line; std::getline(lines, line);) CHECK(line.size() <= 80);
  }
  CHECK_THAT(printed({.waterfall = {{"new\x1b", 1, 1}}, .operators = {{.name = "a\x1b", .module = "b\x1b"}}}),
             !ContainsSubstring("\x1b") && ContainsSubstring("new\\x1b"));
}

TEST_CASE("the summary has the line in Python of the operator that it names, as text") {
  CHECK_THAT(printed({.operators = {{.name = "aten::mm", .seconds = 1, .line = "m.py:7:\x1b[2J"}}}),
             ContainsSubstring("m.py:7:\\x1b[2J"));
}

TEST_CASE("the summary points to Profile only for a low MFU that nothing explains") {
  tt::TrainOutput output;
  output.metrics["mfu"] = 0.24;
  CHECK_THAT(fmt::format("{}", output), ContainsSubstring("tt::Profile"));
  SECTION("a fair MFU") { output.metrics["mfu"] = 0.25; }
  SECTION("no MFU") { output.metrics = {}; }
  SECTION("a finding") { output.findings.push_back({.title = "Slow data"}); }
  SECTION("a profile") { output.profile.emplace(); }
  SECTION("a Profile that has no result yet") { output.callback_times["Profile"] = 1; }
  CHECK_THAT(fmt::format("{}", output), !ContainsSubstring("tt::Profile"));
}

}  // namespace
}  // namespace printed_profile_tests
