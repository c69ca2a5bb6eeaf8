// The data that report.html gets of a profile. tests/interop/test_report.py looks at the page itself.

#include "torchtally/report/detail/profile_page.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <limits>
#include <string>

#include "support/files.hpp"
#include "torchtally/report/detail/page.hpp"

namespace profile_page_test {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using nlohmann::json;

/// Ten steps of eight samples, in ten seconds.
tt::detail::StoredRun run_with(tt::StepProfile profile) {
  tt::detail::StoredRun run;
  run.output.global_step = 10;
  run.output.train_runtime = 10;
  run.output.train_samples_per_second = 8;
  run.output.status = tt::RunStatus::finished;
  run.output.profile = std::move(profile);
  return run;
}

json page_with(tt::StepProfile profile) { return tt::detail::profile_to_page(run_with(std::move(profile))); }

template <class Key>
json column(const json& rows, const Key& key) {
  json values = json::array();
  for (const json& row : rows) values.push_back(row.at(key));
  return values;
}

tt::StepProfile slow_profile() {
  return {.waterfall = {{"products_at_peak", 2, 0.2}, {"products_below_peak", 1, 0.1}, {"page_faults", 7, 0.7}}};
}

TEST_CASE("profile page: the waterfall falls from the peak to the MFU") {
  const json rows = page_with(slow_profile()).at("waterfall").at("rows");
  CHECK(column(rows, "title") == json{"The peak", "Products below the peak", "Page faults", "This run's MFU"});
  CHECK(column(rows, "kind") == json{"whole", "loss", "largest", "left"});
  CHECK(column(rows, "to") == json{1, 1, 0.9, 0.2});
  CHECK(column(rows, "from") == json{0, 0.9, 0.2, 0});
  CHECK(column(rows, "step") == json{"1.00 s", "100 ms", "700 ms", "200 ms"});
  CHECK(column(rows, "run") == json{"10.0 s", "1.00 s", "7.00 s", "2.00 s"});
}

TEST_CASE("profile page: without a peak the waterfall claims no MFU, and an unknown row keeps its name") {
  const json rows = page_with({.waterfall = {{"products", 6, 0.6}, {"newer", 4, 0.4}}}).at("waterfall").at("rows");
  CHECK(column(rows, "title") == json{"Working time", "newer", "Products"});
}

TEST_CASE("profile page: a module's row holds all below it, and its own operators have a row") {
  const json rows = page_with({.modules = {{"(model)", "Net", 0, 0, 0, 0},
                                           {"a", "Block", 1, 1, 0, 0},
                                           {"a.fc", "Linear", 3, 2, 4, 6e9},
                                           {"ab", "ReLU", 1, 1, 2, 0}}})
                        .at("modules")
                        .at("rows");
  REQUIRE(rows.size() == 5);
  CHECK(rows[0] == json{0, nullptr, "(model)", "Net", 0.4, 0.6, "100%", "400 ms", "600 ms", "600 MFLOP/s"});
  CHECK(rows[1] == json{1, 0, "a", "Block", 0.3, 0.4, "70.0%", "300 ms", "400 ms", "857 MFLOP/s"});
  CHECK(rows[2] == json{3, 1, "fc", "Linear", 0.2, 0.4, "60.0%", "200 ms", "400 ms", "1.00 GFLOP/s"});
  CHECK(rows[3] == json{4, 0, "ab", "ReLU", 0.1, 0.2, "30.0%", "100 ms", "200 ms", ""});
  CHECK(rows[4] == json{2, 1, "", "", 0.1, 0, "10.0%", "100 ms", "0 s", ""});
}

TEST_CASE("profile page: an operator's figures are those of a step, and what is not known is absent") {
  const json rows = page_with({.operators = {{"aten::mm", "fc", 30, 2, 8e9, 1e9, 0.5, {"[2x2]"}},
                                             {"aten::add", "", 20, 1, 0, 4e9},
                                             {"aten::nothing", "", 10, 0, 0, 0}}})
                        .at("operators")
                        .at("rows");
  CHECK(column(rows, "calls") == json{"3", "2", "1"});
  CHECK(rows[0].at("time") == "200 ms");
  CHECK(rows[0].at("lost") == "50.0 ms");
  CHECK(rows[0].at("rate") == "4.00 GFLOP/s");
  CHECK(rows[0].at("dot") == json{8, 4e9});
  CHECK(rows[1].at("rate") == "4.00 GB/s");
  CHECK(rows[1].at("dot") == json{2e8, 4e9});
  CHECK_FALSE(rows[1].contains("lost"));
  CHECK_FALSE(rows[2].contains("rate"));
  CHECK_FALSE(rows[2].contains("dot"));
}

TEST_CASE("profile page: a line of Python reaches the page as text") {
  const tt::detail::StoredRun run = run_with({.operators = {{.name = "aten::mm", .line = "m.py:1: </script>a"}},
                                              .device_waits = {{.name = "aten::item", .line = "m.py:2: b"}}});
  const support::TempDir dir;
  tt::detail::write_page(dir / "page.html", {&run, 1}, json{{"title", "lines"}}, "");
  CHECK_THAT(support::read_file(dir / "page.html"),
             ContainsSubstring("m.py:1: \\u003c/script>a") && ContainsSubstring("m.py:2: b"));
}

TEST_CASE("profile page: the peak is predicted around the run's own micro-batch, where that is known") {
  tt::detail::StoredRun run = run_with({.memory_at_peak = {{"weights", "", "", 3}}, .peaks = {{"aten::mm", 2, 0.5}}});
  const json unknown = tt::detail::profile_to_page(run).at("predictions");
  CHECK(column(unknown, "samples") == json{"1", "4", "16", "64", "256", "1,024"});
  CHECK(column(unknown, "is_own") == json{false, false, false, false, false, false});

  run.manifest.emplace().parameters["gradient_accumulation_steps"] = 2;
  run.output.metrics["world_size"] = 2;
  const json known = tt::detail::profile_to_page(run).at("predictions");
  CHECK(column(known, "samples") == json{"1", "2", "4", "8", "16"});
  CHECK(column(known, "is_own") == json{false, true, false, false, false});
  CHECK(known.back().at("size") == "10.0 GiB");
}

TEST_CASE("profile page: figures that make no sense give no bar and no dot") {
  const double number =
      GENERATE(std::numeric_limits<double>::quiet_NaN(), std::numeric_limits<double>::infinity(), -1.0);
  const json page = page_with({.operators = {{"aten::mm", "", number, number, number, number, number}},
                               .modules = {{"a", "", -4, number, number, number}, {"b", "", 9, 1, 1, 0}}});
  CHECK(page.at("operators").at("rows").at(0).at("time_bar") == 0);
  CHECK_FALSE(page.at("operators").at("rows").at(0).contains("dot"));
  CHECK(column(page.at("modules").at("rows"), std::size_t{6}) == json{"100%", "100%"});
}

TEST_CASE("profile page: a huge profile keeps the page small, and keeps its heaviest module") {
  tt::StepProfile profile{.modules = {{"(model)", "Net", 0}}};
  for (int i = 0; i < 10'000; ++i) {
    const std::string name = std::string(200, 'x') + std::to_string(i);
    profile.modules.push_back({name, "Linear", 1, static_cast<double>(i), 1, 1});
    profile.operators.push_back({name, name, 1, 1, 1, 1});
    profile.memory_at_peak.push_back({name, name, name, 1});
    profile.device_waits.push_back({name, name, 1});
  }
  const tt::detail::StoredRun run = run_with(profile);
  const support::TempDir dir;
  tt::detail::write_page(dir / "page.html", {&run, 1}, json{{"title", "huge"}}, "");
  CHECK(std::filesystem::file_size(dir / "page.html") < 1'000'000);
  const json modules = tt::detail::profile_to_page(run).at("modules");
  CHECK(modules.at("rows").at(1).at(2) == profile.modules.back().name);
  CHECK(modules.at("rows").size() + modules.at("left_out").get<std::size_t>() == profile.modules.size());
}

TEST_CASE("profile page: a run with a low MFU is told where to look") {
  tt::detail::StoredRun run = run_with(slow_profile());
  const auto notice = [&] { return tt::detail::run_to_page(run).at("without_findings").at(1).get<std::string>(); };
  CHECK_THAT(notice(), ContainsSubstring("20.0%") && ContainsSubstring("\"Page faults\", with 70.0%"));
  run.output.profile.reset();
  CHECK_THAT(notice(), ContainsSubstring("nothing to fix"));
  run.output.metrics["mfu"] = 0.249;
  CHECK_THAT(notice(), ContainsSubstring("Add tt::Profile"));
  run.output.status.reset();
  CHECK_THAT(notice(), ContainsSubstring("once it has ended"));
  run.output.metrics["mfu"] = 0.25;
  CHECK_THAT(notice(), ContainsSubstring("nothing to fix"));
}

}  // namespace
}  // namespace profile_page_test
