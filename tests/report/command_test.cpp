// report.html and the torchtally command, on folders in every state. tests/interop/ opens the page in a browser.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>

#include "folders.hpp"
#include "support/files.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/report/detail/stored_run.hpp"
#include "torchtally/report/html_report.hpp"
#include "torchtally/version.hpp"

namespace command_tests {
namespace {

namespace tt = torchtally;
namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using nlohmann::json;
using support::Folders;

TEST_CASE_METHOD(Folders, "a run writes its report however few steps it has, and however it ends") {
  const int count = GENERATE(0, 1, 5);
  const int ending = GENERATE(0, 1, 2);
  begin("a");
  steps(count);
  if (ending == 0) run->end();
  if (ending == 1) run->fail(std::make_exception_ptr(std::runtime_error{"out of luck"}));
  run.reset();
  const json page = page_of("a");
  CHECK(page.at("step") == count);
  CHECK(page.at("status") == (ending == 0 ? "finished" : "failed"));
  if (ending == 1) CHECK_THAT(page.at("ending").get<std::string>(), ContainsSubstring("out of luck"));
  CHECK(script.warnings.empty());
}

TEST_CASE_METHOD(Folders, "a live run and a crashed one have a report and a summary, and watch follows to the end") {
  begin("live", {.max_steps = 10});
  steps(4);
  run->records_barrier()();
  CHECK(torchtally("report live").code == 0);
  CHECK(page_of("live").at("status") == "running");

  fs::copy(dir / "live", dir / "crashed");
  fs::resize_file(dir / "crashed/metrics.jsonl", fs::file_size(dir / "crashed/metrics.jsonl") - 20);
  const Result summary = torchtally("summary crashed");
  CHECK_THAT(summary.text, ContainsSubstring("crashed (died)") && ContainsSubstring("cut off"));
  CHECK(torchtally("watch crashed").code == 1);

  fs::remove(dir / "said");
  auto watching = std::async(std::launch::async, [this] { return torchtally("watch live --interval 0.05"); });
  while (support::read_file(dir / "said").empty()) std::this_thread::sleep_for(std::chrono::milliseconds{10});
  steps(6);
  const tt::TrainOutput output = run->end();
  const Result watched = watching.get();
  CHECK(watched.code == 0);
  CHECK_THAT(watched.text,
             ContainsSubstring("step 4/10  loss 2  100 tokens/s  6.00 s left") && ContainsSubstring("live (finished)"));
  json expected = output;
  expected.erase("log_history");
  CHECK(json::parse(torchtally("summary live --json").text) == expected);
}

TEST_CASE_METHOD(Folders, "a damaged output or line is left out with a note, and the rest is read") {
  begin("a");
  steps(3, 2);
  run->end();
  support::write_file(dir / "a/train_output.json", "{");
  support::write_file(dir / "a/metrics.jsonl", "{no record\n" + support::read_file(dir / "a/metrics.jsonl"));
  const tt::detail::StoredRun stored = tt::detail::read_stored_run(dir / "a");
  CHECK(stored.notes.size() == 2);
  CHECK(stored.status() == "finished");
  CHECK(stored.output.time.step == 6);
  CHECK(stored.output.input_tokens_per_second == 50);
}

TEST_CASE_METHOD(Folders, "the command has the version of the headers") {
  CHECK(torchtally("--version").text == TORCHTALLY_VERSION "\n");
}

TEST_CASE_METHOD(Folders, "a folder that holds no run gets a clear message") {
  const Result result = torchtally(GENERATE("report .", "summary .", "watch .", "compare . .", "table ."));
  CHECK(result.code == 2);
  CHECK_THAT(result.text, ContainsSubstring("holds no run"));
}

TEST_CASE_METHOD(Folders, "a user's text stays text on the page and in the terminal") {
  const std::string nasty = "</script><img src=x>\"\x1b[2J\xff";
  begin("a", {.run_name = nasty});
  run->logs()[nasty] = 1;
  {
    const tt::TimeScope scope = run->time(nasty);
    script.now += 1;
  }
  steps(1);
  run->context().control = {.should_stop = true, .stop_reason = nasty};
  run->end();
  begin("b").end();
  const std::string html = support::read_file(dir / "a/report.html");
  CHECK(html.find("<img") == std::string::npos);
  CHECK_THAT(page_of("a").at("series").dump(), ContainsSubstring("</script><img"));
  for (const char* words :
       {"summary a", "summary a --json", "compare a b", "table a b", "table a --csv", "table a --json"}) {
    const std::string text = torchtally(words).text;
    CHECK_THAT(text, ContainsSubstring("<img") && !ContainsSubstring("\x1b"));
  }
}

TEST_CASE("a curve that is thinned keeps its spikes and its gaps") {
  tt::detail::Curve curve{"loss"};
  for (int step = 1; step <= 100'000; ++step) curve.add(step, step, step == 777 ? 50 : step == 60'000 ? NAN : 1, 100);
  CHECK(curve.points.size() <= 100);
  CHECK(curve.whole().max == 50);
  CHECK(curve.whole().max_step == 777);
  CHECK(std::ranges::count_if(curve.points, &tt::detail::CurvePoint::has_nonfinite) == 1);
}

}  // namespace
}  // namespace command_tests
