// Histograms, images and matrices on their way from the logs to the folder, the trackers and the report.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "support/files.hpp"
#include "support/media.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/config/monitor.hpp"
#include "torchtally/detail/delivery/record_queue.hpp"
#include "torchtally/report/detail/media_page.hpp"
#include "torchtally/report/html_report.hpp"
#include "torchtally/trackers/sync.hpp"

namespace media_tests {
namespace {

namespace tt = torchtally;
namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using nlohmann::json;
using support::log_histogram;
using support::log_square;
using support::media_at;
using Strings = std::vector<std::string>;
using tt::detail::Histogram;
using tt::detail::Image;

Histogram histogram_of(const std::vector<double>& values) {
  return tt::detail::histogram_of(support::array_of(values));
}

/// Each line as "kind step key".
Strings stored_in(const fs::path& file) {
  Strings found;
  for (const std::string& text : support::read_lines(file)) {
    const json line = json::parse(text);
    found.push_back(
        fmt::format("{} {} {}", line["kind"].get<std::string>(), line["step"].dump(), line["key"].get<std::string>()));
  }
  return found;
}

/// Logs an image at every step up to `last`.
void train_with_images(const tt::TrainingArguments& args, int last, std::size_t side = 2) {
  support::Script script;
  tt::Run run{args, script.environment()};
  run.on_step_end([&](tt::Context& ctx) { log_square(ctx.logs, "x", side, static_cast<char>(ctx.state.global_step)); });
  run.begin();
  while (run.state().global_step < last) script.step(run, 1, 1);
  run.end();
}

struct LocalKeeper : support::KeepingTracker {
  [[nodiscard]] tt::Delivery delivery() const override { return {.local = true}; }
};

std::vector<int> steps_shown(const json& series) {
  std::vector<int> steps;
  for (const json& frame : series.at("frames")) steps.push_back(frame.at("step"));
  return steps;
}

}  // namespace

TEST_CASE("media: NaN and infinities in a histogram are counted, not dropped") {
  const double infinity = std::numeric_limits<double>::infinity();
  const Histogram mixed = histogram_of({0, std::nan(""), 64, infinity, 1, -infinity, infinity, 0.999});
  CHECK((mixed.nans == 1 && mixed.negative_infinities == 1 && mixed.positive_infinities == 2));
  CHECK((mixed.counts.at(0) == 2 && mixed.counts.at(1) == 1 && mixed.counts.at(63) == 1));
  CHECK(mixed.finite() == 4);
  const Histogram spoilt = histogram_of({std::nan("")});
  CHECK((spoilt.nans == 1 && spoilt.counts.empty()));
}

TEST_CASE("media: a histogram takes no values, equal values, and the widest and narrowest ranges") {
  using Limits = std::numeric_limits<double>;
  CHECK(histogram_of({}).counts.empty());
  CHECK(histogram_of({3, 3}).counts == std::vector<std::int64_t>{2});
  const Histogram wide = histogram_of({Limits::lowest(), 0, Limits::max()});
  CHECK((wide.counts.at(0) == 1 && wide.counts.at(32) == 1 && wide.counts.at(63) == 1));
  const Histogram narrow = histogram_of({0, Limits::denorm_min()});
  CHECK((narrow.finite() == 2 && narrow.counts.back() == 1));
}

TEST_CASE("media: a large image is shrunk by averaging") {
  const Image small = tt::detail::shrunk({3, 2, 1, {10, 20, 30, 40, 50, 70}}, 2);
  CHECK((small.height == 2 && small.width == 1));
  CHECK(small.pixels == std::string{25, 60});
}

TEST_CASE("media: logs keep them apart from their numbers, and within a limit") {
  tt::Logs logs{{"x", 1}};
  log_square(logs, "x", 1, 1);
  log_square(logs, "x", 1, 2);
  log_histogram(logs, "h", {1});
  CHECK((logs.size() == 1 && logs.number("x") == 1 && !logs.contains("h")));
  CHECK(media_at<Image>(tt::Logs{logs}, "x").pixels == "\2");
  CHECK(logs.erase("h"));
  CHECK(tt::detail::media_of(logs).size() == 1);
  CHECK_THROWS_WITH(log_square(logs, "", 1), ContainsSubstring("must not be empty"));

  tt::Logs renamed;
  tt::detail::move_media(logs, renamed, [](const std::string& key) { return "eval_" + key; });
  CHECK(tt::detail::media_of(logs).empty());
  CHECK(media_at<Image>(renamed, "eval_x").pixels == "\2");

  log_square(logs, "large", 6000);
  log_square(logs, "large", 6000);
  CHECK_THROWS_WITH(log_square(logs, "more", 6000), ContainsSubstring("'more'") && ContainsSubstring("64 MiB"));
  logs.clear();
  CHECK(tt::detail::media_of(logs).empty());
}

TEST_CASE("media: they reach media.jsonl and local trackers, while metrics.jsonl and the history stay flat") {
  const support::TempDir dir;
  support::Script script;
  const auto remote = std::make_shared<support::KeepingTracker>();
  const auto local = std::make_shared<LocalKeeper>();
  tt::Run run{{.output_dir = dir.path(), .logging_steps = 1}, script.environment()};
  run.add_tracker(remote);
  run.add_tracker(local);
  run.on_log([](tt::Context& ctx) { log_histogram(ctx.logs, "from_hook", {1}); });
  run.begin();
  log_square(run.logs(), "from_loop", 1);
  script.step(run, 1, 1);
  tt::Logs evaluation;
  tt::detail::log_confusion_matrix(evaluation, "from_evaluation", {1}, 1, {});
  run.log_evaluation(evaluation);
  log_square(run.logs(), "from_the_end", 1);
  const tt::TrainOutput output = run.end();

  CHECK(stored_in(dir / "media.jsonl") == Strings{"train 1 from_loop", "train 1 from_hook", "eval 1 from_evaluation",
                                                  "summary 1 from_the_end", "summary 1 from_hook"});
  CHECK_THAT(support::read_file(dir / "metrics.jsonl"), !ContainsSubstring("from_"));
  CHECK(tt::detail::media_of(local->records.at(0).logs).size() == 2);
  CHECK(tt::detail::media_of(remote->records.at(0).logs).empty());
  CHECK(tt::detail::media_of(output.log_history.at(0).logs).empty());
}

TEST_CASE("media: a queue is full at 64 MiB of them") {
  tt::detail::RecordQueue queue{{.local = true}};
  auto record = std::make_shared<tt::Record>();
  log_square(record->logs, "x", 4096);
  for (int count = 0; count < 4; ++count) CHECK(queue.push(record) == tt::detail::RecordQueue::Push::queued);
  CHECK(queue.push(record) == tt::detail::RecordQueue::Push::must_wait);
  CHECK(queue.pop().value_or(tt::detail::RecordQueue::Batch{}).size() == 1);
  CHECK(queue.push(record) == tt::detail::RecordQueue::Push::queued);
}

TEST_CASE("media: Monitor counts them among the additional metrics") {
  for (const bool is_on : {true, false}) {
    tt::Record record;
    log_square(record.logs, "x", 1);
    CHECK(tt::Monitor{{.additional_metrics = is_on}}.filter()(record) == is_on);
    CHECK(tt::detail::media_of(record.logs).empty() != is_on);
  }
}

TEST_CASE("media: a resume keeps those from before the save, and those that waited for a record") {
  const support::TempDir dir;
  const tt::TrainingArguments args{.output_dir = dir.path(), .logging_steps = 2};
  support::Script script;
  json state;
  {
    tt::Run run{args, script.environment()};
    run.begin();
    for (int step = 1; step <= 6; ++step) {
      log_square(run.logs(), std::to_string(step), 1);
      script.step(run, 1, 1);
      if (step == 3) state = json::parse(run.save_state().dump());
    }
  }
  std::ofstream{dir / "media.jsonl", std::ios::app} << R"({"kind":"train","step":1,"time":0.0,"key":"torn","data":{)";
  tt::Run run{args, script.environment()};
  run.load_state(state);
  run.begin();
  script.step(run, 1, 1);
  run.end();
  CHECK(stored_in(dir / "media.jsonl") == Strings{"train 2 1", "train 2 2", "train 4 3"});
}

TEST_CASE("media: overwriting deletes the run's file, and spares someone else's") {
  const support::TempDir dir;
  const tt::TrainingArguments args{.output_dir = dir.path(), .overwrite_output_dir = true, .logging_steps = 1};
  train_with_images(args, 1);
  train_with_images(args, 0);
  CHECK_FALSE(fs::exists(dir / "media.jsonl"));

  support::write_file(dir / "media.jsonl", "mine\n");
  CHECK_THAT(tt::detail::MediaReader{dir.path()}.damage(), ContainsSubstring("not in the form"));
  train_with_images(args, 2);
  train_with_images(args, 1);
  CHECK(support::read_file(dir / "media.jsonl") == "mine\n");
  CHECK(stored_in(dir / "media.1.jsonl") == Strings{"train 1 x"});
  CHECK_THAT(support::read_file(tt::write_report(dir.path())), ContainsSubstring(R"("png":"iVBOR)"));
}

TEST_CASE("media: a damaged line is named, and the others are synced and shown") {
  const support::TempDir dir;
  train_with_images({.output_dir = dir.path(), .logging_steps = 1}, 3);
  Strings lines = support::read_lines(dir / "media.jsonl");
  lines.at(1).replace(lines.at(1).find(R"("width":2)"), 9, R"("width":3)");
  support::write_file(dir / "media.jsonl", fmt::format("\xEF\xBB\xBF{}", fmt::join(lines, "\r\n")));

  Strings notes;
  CHECK(steps_shown(tt::detail::media_to_page(dir.path(), notes)["image"][0]) == std::vector{1, 3});
  LocalKeeper tracker;
  tt::sync_run(dir.path(), tracker, {.warn = [&](const std::string& warning) { notes.push_back(warning); }});
  CHECK(media_at<Image>(tracker.records.at(2).logs, "x").pixels == "\3\3\3\3");
  CHECK(tt::detail::media_of(tracker.records.at(1).logs).empty());
  REQUIRE(notes.size() == 2);
  for (const std::string& note : notes) CHECK_THAT(note, ContainsSubstring("line 2: /data/pixels: expected base64"));
}

TEST_CASE("media: the report thins them evenly, keeps the newest, and stays within its room") {
  const support::TempDir dir;
  Strings notes;
  train_with_images({.output_dir = dir / "many", .logging_steps = 1}, 59);
  const std::vector<int> steps = steps_shown(tt::detail::media_to_page(dir / "many", notes)["image"][0]);
  REQUIRE(steps.size() == 30);
  for (std::size_t index = 0; index < steps.size(); ++index) CHECK(std::cmp_equal(steps[index], 1 + (2 * index)));

  train_with_images({.output_dir = dir / "large", .logging_steps = 1}, 2, 300);
  tt::detail::MediaReader reader{dir / "large"};
  const json cramped = tt::detail::series_to_page(reader, tt::detail::media_series_in(reader).at(0), 60'000, 30);
  CHECK(steps_shown(cramped) == std::vector{2});
  CHECK(cramped.dump().size() <= 60'000);
  CHECK(notes.empty());
}

TEST_CASE("media: the report tells of a NaN in a step that it thins out") {
  const support::TempDir dir;
  support::Script script;
  tt::Run run{{.output_dir = dir.path(), .logging_steps = 1}, script.environment()};
  run.begin();
  for (int step = 1; step <= 79; ++step) {
    log_histogram(run.logs(), "h", {step == 2 ? std::nan("") : 1});
    script.step(run, 1, 1);
  }
  run.end();
  Strings notes;
  const json series = tt::detail::media_to_page(dir.path(), notes)["histogram"][0];
  CHECK(steps_shown(series).at(1) == 3);
  CHECK(series.at("non_finite") == json{{"first", 2}, {"steps", 1}});
}

}  // namespace media_tests
