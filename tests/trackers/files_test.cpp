#include <sys/resource.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <csignal>
#include <limits>

#include "runs.hpp"
#include "support/encodings.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/trackers/csv.hpp"
#include "torchtally/trackers/detail/event_file.hpp"
#include "torchtally/trackers/detail/series.hpp"
#include "torchtally/trackers/prometheus.hpp"
#include "torchtally/trackers/sync.hpp"
#include "torchtally/trackers/tensorboard.hpp"

namespace files_tests {
namespace {

namespace tt = torchtally;
using support::count_with;
using support::read_file;
using support::read_lines;
using support::step_until;
using support::TempDir;
using support::write_file;
using Lines = std::vector<std::string>;

tt::RunInfo run_in(const TempDir& folder, std::optional<std::int64_t> resumed_step = {}) {
  return {.args = {.output_dir = folder.path(), .run_name = "a \"b\""}, .resumed_step = resumed_step, .id = "1d"};
}

void send(tt::Tracker& tracker, std::int64_t step, tt::Logs logs, tt::RecordKind kind = tt::RecordKind::train) {
  tracker.write({kind, step, 0.5, std::move(logs)});
  tracker.flush();
}

std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files{std::filesystem::directory_iterator{folder}, {}};
  std::ranges::sort(files);
  return files;
}

/// While it lives, a write past so many bytes of any file fails, as on a full disk.
class FullDisk {
 public:
  explicit FullDisk(std::uintmax_t bytes) {
    ::getrlimit(RLIMIT_FSIZE, &before_);
    const ::rlimit limit{bytes, before_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() {
    ::setrlimit(RLIMIT_FSIZE, &before_);
    static_cast<void>(std::signal(SIGXFSZ, handler_));
  }

 private:
  ::rlimit before_{};
  void (*handler_)(int) = std::signal(SIGXFSZ, SIG_IGN);
};

/// Notes each record with the wall time and the run that it was given.
struct Recorder : tt::Tracker {
  void begin(const tt::RunInfo& begun) override { run = begun; }
  void write(const tt::Record& record) override {
    lines.push_back(
        fmt::format("{} {} {}", run.id, tt::detail::timestamp_of(run, record), tt::detail::to_json_line(record)));
  }
  void end(tt::RunStatus ended) override { status = ended; }

  tt::RunInfo run;
  Lines lines;
  std::optional<tt::RunStatus> status;
};

}  // namespace

TEST_CASE("the CSV stays rectangular when keys come late") {
  const TempDir folder;
  tt::CsvTracker csv;
  csv.begin(run_in(folder));
  tt::Logs first{{"loss", -1.5}};
  first["note"] = "two\r\nlines, \"quoted\"";
  send(csv, 1, first);
  tt::Logs second{{"é", std::nan("")}, {"loss", 0.1}};
  second["count"] = std::int64_t{9007199254740993};
  send(csv, 2, second, tt::RecordKind::eval);
  CHECK(read_file(folder / "metrics.csv") ==
        "kind,step,time,loss,note,é,count\n"
        "train,1,0.5,-1.5,\"two\r\nlines, \"\"quoted\"\"\",,\n"
        "eval,2,0.5,0.1,,NaN,9007199254740993\n");
}

TEST_CASE("no text in the CSV can become a formula") {
  const auto [text, cell] = GENERATE(table<std::string, std::string>({{"=1+1", "'=1+1"},
                                                                      {"+1", "'+1"},
                                                                      {"-1", "'-1"},
                                                                      {"@SUM(A1)", "'@SUM(A1)"},
                                                                      {"\tx", "\"'\tx\""},
                                                                      {" =1", "\"' =1\""},
                                                                      {"'=1", "''=1"},
                                                                      {"a;=1", "\"a;=1\""},
                                                                      {"bad\xff", "bad\xEF\xBF\xBD"}}));
  const TempDir folder;
  tt::CsvTracker csv;
  csv.begin(run_in(folder));
  tt::Logs logs;
  logs[text] = text;
  send(csv, 1, logs);
  CHECK(read_lines(folder / "metrics.csv") == Lines{"kind,step,time," + cell, "train,1,0.5," + cell});
}

TEST_CASE("a resumed CSV has each step once") {
  const TempDir folder;
  write_file(folder / "metrics.csv",
             GENERATE("kind,step,time,loss\ntrain,1,0.5,1\nsummary,1,0.5,\ntrain,2,0.5,9\ntrain,1",
                      "\xEF\xBB\xBF\"kind\",step,time,loss\r\n\r\ntrain,1,0.5,1",
                      "kind,step,time,loss\ntrain,1,0.5,1\ntrain,1,0.5,\"to"));
  tt::CsvTracker csv;
  csv.begin(run_in(folder, 1));
  send(csv, 2, {{"new", 3}, {"loss", 2}});
  CHECK(read_lines(folder / "metrics.csv") == Lines{"kind,step,time,loss,new", "train,1,0.5,1,", "train,2,0.5,2,3"});
}

TEST_CASE("file trackers leave another run's files whole") {
  const TempDir folder;
  for (const std::int64_t steps : {1, 2}) {
    tt::Run run{{.logging_steps = 1}, support::without_printing()};
    run.add_tracker(tt::CsvTracker{{.path = folder / "log.csv"}});
    run.add_tracker(tt::TensorBoardTracker{{.path = folder / "board"}});
    run.begin();
    step_until(run, steps);
    CHECK(count_with(run.end().warnings, "log.1.csv") == steps - 1);
  }
  CHECK(read_lines(folder / "log.1.csv").size() == 3);
  CHECK(read_lines(folder / "log.csv").size() == 4);
  const auto board = files_in(folder / "board");
  REQUIRE(board.size() == 2);
  CHECK(files_in(board[1]).size() == 1);
}

TEST_CASE("a file tracker with nowhere to write says so") {
  tt::Run run{{.logging_steps = 1}, support::without_printing()};
  run.add_tracker(tt::CsvTracker{});
  run.begin();
  step_until(run, 2);
  const tt::TrainOutput output = run.end();
  CHECK(count_with(output.warnings, "[csv] it has nowhere to write") == 1);
  CHECK(support::report_of(output, "csv").undelivered == 3);
  support::check_refused([] { tt::TensorBoardTracker{{.run_name = "../up"}}; }, {"run_name", "../up"});
}

TEST_CASE("a disk that fills and is freed leaves the same files as one that never did") {
  const auto write_files = [](std::optional<std::uintmax_t> room) {
    const TempDir folder;
    std::string contents;
    const auto write_with = [&](tt::Tracker&& tracker, const auto& file) {
      tracker.begin(run_in(folder));
      send(tracker, 1, {{"loss", 1}});
      for (const char* key : {"loss", "late"}) {
        tracker.write({tt::RecordKind::train, 2, 1, {{key, 0.123456789}}});
        if (room) {
          const FullDisk full{std::filesystem::file_size(file()) + *room};
          CHECK_THROWS_AS(tracker.flush(), tt::TrackerUnavailable);
        }
        tracker.flush();
      }
      contents += read_file(file());
    };
    write_with(tt::CsvTracker{}, [&] { return folder / "metrics.csv"; });
    write_with(tt::TensorBoardTracker{}, [&] { return files_in(folder / "tensorboard").at(0); });
    CHECK(files_in(folder.path()).size() == 2);
    return contents;
  };
  CHECK(write_files(GENERATE(0U, 1U, 9U, 20U)) == write_files({}));
}

TEST_CASE("event files are framed as TensorBoard reads them") {
  namespace events = tt::detail::tfevents;
  CHECK(events::masked_crc("123456789") == 0xC78AB0E5);
  events::Message summary;
  events::add_scalar(summary, "x", 1e300);
  CHECK(summary.bytes() == std::string{"\x0A\x08\x0A\x01x\x15\x00\x00\x80\x7F", 10});
}

TEST_CASE("a resume's event file sorts last, whatever the clock says") {
  const TempDir folder;
  write_file(folder / "tensorboard/events.out.tfevents.9000000000.zz", "");
  tt::TensorBoardTracker board;
  board.begin(run_in(folder, 100));
  CHECK(read_file(files_in(folder / "tensorboard").at(1)).find("\x10\x65\x3A\x02\x08\x01") != std::string::npos);
}

TEST_CASE("the Prometheus file holds the latest values") {
  const TempDir folder;
  tt::PrometheusTracker prometheus;
  prometheus.begin(run_in(folder));
  send(prometheus, 1, {{"loss", 1}, {"a_b", 1}});
  send(prometheus, 2, {{"loss", -std::numeric_limits<double>::infinity()}, {"a/b", 2}});
  send(prometheus, 2, {{"gpu_1_power_watts", 300}}, tt::RecordKind::system);
  prometheus.end(tt::RunStatus::killed);
  const Lines lines = read_lines(folder / "metrics.prom");
  const auto has = [&](std::string_view metric, std::string_view rest) {
    return count_with(lines, fmt::format(R"(torchtally_{}{{run="a \"b\"",run_id="1d",{})", metric, rest)) == 1;
  };
  CHECK(has("loss", R"(kind="train"} -Inf)"));
  CHECK(has("a_b", R"(kind="train"} 1)"));
  CHECK(has("a_b", R"(kind="train",key="a/b"} 2)"));
  CHECK(has("gpu_power_watts", R"(kind="system",gpu="1"} 300)"));
  CHECK(has("run_status", R"(status="killed"} 1)"));
  CHECK(has("run_status", R"(status="running"} 0)"));
  CHECK(count_with(lines, "# TYPE torchtally_a_b ") == 1);
}

TEST_CASE("sync gives each record the identity and the time that it had live, across resumes") {
  const TempDir folder;
  std::map<std::int64_t, nlohmann::json> states;
  std::map<std::int64_t, std::string> live;
  // The third attempt goes back past the start of the second.
  for (const auto& [from, to] : {std::pair{0, 6}, {4, 8}, {2, 5}, {4, 7}}) {
    tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}};
    const Recorder& recorder = run.add_tracker(Recorder{});
    if (from > 0) run.load_state(states.at(from));
    run.begin();
    for (int step = from + 1; step <= to; ++step) {
      step_until(run, step);
      states[step] = run.save_state();
    }
    run.end();
    for (std::size_t i = 0; i < recorder.lines.size(); ++i)
      live[from + static_cast<std::int64_t>(i)] = recorder.lines[i];
    std::this_thread::sleep_for(std::chrono::milliseconds{3});
  }
  Recorder replayed;
  CHECK(tt::sync_run(folder.path(), replayed).delivered == 8);
  CHECK(replayed.status == tt::RunStatus::finished);
  REQUIRE(replayed.lines.size() == 8);
  for (std::size_t i = 0; i < 8; ++i) CHECK(replayed.lines[i] == live.at(static_cast<std::int64_t>(i)));
  CHECK(count_with(replayed.lines, live.at(0).substr(0, 24)) == 8);
}

TEST_CASE("sync takes a bare metrics file however it was saved, and repeats itself") {
  const std::string line = R"({"kind":"train","step":1,"time":0.5,"é":"NaN","n":3,"t":"x"})";
  const TempDir folder;
  write_file(folder / "metrics.jsonl", GENERATE_REF(line, "\xEF\xBB\xBF" + line + "\r\n\r\n",
                                                    line + "\n{\"kind\":\"\xC3", line + std::string{"\n\0\0", 3}));
  Recorder recorder;
  for (int times = 0; times < 2; ++times) tt::sync_run(folder.path(), recorder, {.warn = [](const std::string&) {}});
  REQUIRE(recorder.lines.size() == 2);
  CHECK(recorder.lines[0] == recorder.lines[1]);
  CHECK(recorder.lines[0].ends_with(line));
  CHECK_FALSE(recorder.status);
}

TEST_CASE("sync refuses a damaged folder before it sends anything") {
  const TempDir folder;
  Recorder recorder;
  const auto sync = [&] { tt::sync_run(folder.path(), recorder); };
  support::check_refused(sync, {"no metrics.jsonl"});
  const std::string good = "{\"kind\":\"train\",\"step\":1,\"time\":0}\n";
  for (const auto& [bad, cause] : {std::pair{"{oops", "not valid JSON"},
                                   {"[]", "object"},
                                   {R"({"kind":"x"})", "kind"},
                                   {R"({"kind":"eval","step":1.5})", "step"},
                                   {R"({"kind":"eval","step":1})", "time"}}) {
    write_file(folder / "metrics.jsonl", fmt::format("{0}{1}\n{0}", good, bad));
    support::check_refused(sync, {"metrics.jsonl:2", cause});
  }
  const std::string ended_by_cr = good.substr(0, good.size() - 1) + '\r';
  for (const std::string& saved_again : {support::as_powershell_writes(good), ended_by_cr + ended_by_cr}) {
    write_file(folder / "metrics.jsonl", saved_again);
    support::check_refused(sync, {"metrics.jsonl:1", "JSON"});
  }
  write_file(folder / "metrics.jsonl", good);
  for (const auto& [bad, cause] : {std::pair<std::string, const char*>{R"({"format":2})", "format 2"},
                                   {R"({"format":1})", "id"},
                                   {std::string(100'000, '['), "deeper"}}) {
    write_file(folder / "run_manifest.json", bad);
    support::check_refused(sync, {"run_manifest.json", cause});
  }
  CHECK(recorder.lines.empty());
}

}  // namespace files_tests
