// Saving, dying and starting again: the output folder, its records and the time that was lost.

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <future>
#include <random>
#include <thread>

#include "support/files.hpp"
#include "support/logged_steps.hpp"
#include "support/refusal.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/early_stopping.hpp"
#include "torchtally/detail/support/bytes.hpp"
#include "torchtally/trackers/csv.hpp"
#include "torchtally/trackers/tensorboard.hpp"

namespace resume_tests {
namespace {

namespace tt = torchtally;
namespace fs = std::filesystem;
using nlohmann::json;
using support::check_refused;
using support::Script;
using support::Steps;
using support::TempDir;

/// Each event with a loss, as its step and the bytes that follow its time.
std::vector<std::string> loss_events(const fs::path& folder) {
  std::vector<fs::path> files{fs::directory_iterator{folder / "tensorboard"}, {}};
  std::ranges::sort(files);
  std::vector<std::string> events;
  for (const fs::path& file : files) {
    const std::string bytes = support::read_file(file);
    for (std::size_t at = 0, size = 0; at < bytes.size(); at += size + 16) {
      size = tt::detail::from_little_endian(bytes.substr(at, 8));
      const std::string event = bytes.substr(at + 21, size - 9);
      if (event.find("summary/") != std::string::npos) {
        events.emplace_back("summary");
      } else if (event.find("loss\x15") != std::string::npos) {
        events.push_back(event);
      }
    }
  }
  return events;
}

/// A loop with epochs, evaluation and saves, whose settings and data follow from a seed. Its checkpoint is a member.
class Job {
 public:
  enum class Fate : std::uint8_t { crash, interruption };

  Job(unsigned seed, const fs::path& folder) : seed_(seed) {
    std::mt19937 random{seed};
    const auto up_to = [&](unsigned most) { return static_cast<std::int64_t>(1 + (random() % most)); };
    const auto strategy = [&] { return up_to(3) == 1 ? tt::IntervalStrategy::epoch : tt::IntervalStrategy::steps; };
    args_ = {.output_dir = folder,
             .max_steps = 12 + up_to(12),
             .steps_per_epoch = 1 + up_to(4),
             .logging_strategy = strategy(),
             .logging_steps = up_to(4),
             .eval_strategy = strategy(),
             .eval_steps = up_to(4),
             .save_strategy = strategy(),
             .save_steps = up_to(5),
             .resume_from_checkpoint = true};
    patience_ = up_to(6);
  }

  /// Gives nothing if the attempt met its fate, which comes at the `moment`th step or epoch that ends.
  std::optional<tt::TrainOutput> attempt(int moment = -1, Fate fate = Fate::crash) {
    Script script;
    tt::Run run{args_, script.environment()};
    run.add_tracker(tt::CsvTracker{});
    run.add_tracker(tt::TensorBoardTracker{});
    const auto meet_fate = [&](tt::Context& ctx) {
      if (--moment != 0 || ctx.control.should_stop) return;
      if (fate == Fate::crash) throw std::runtime_error{"crash"};
      ctx.control.should_stop = ctx.control.should_save = ctx.control.killed = true;
    };
    run.on_step_end(meet_fate);
    run.on_epoch_end(meet_fate);
    run.on_step_end([](tt::Context& ctx) { ctx.logs.add_mean("mean_step", ctx.state.global_step); });
    run.add_callback(tt::EarlyStopping{{.patience = patience_}});
    if (!checkpoint_.empty()) run.load_state(json::parse(checkpoint_), args_.output_dir / "checkpoint-1");
    run.begin();
    try {
      loop(script, run);
    } catch (const std::runtime_error&) {
      return std::nullopt;
    }
    const tt::TrainOutput output = run.end();
    return run.context().control.killed ? std::nullopt : std::optional{output};
  }

 private:
  void loop(Script& script, tt::Run& run) {
    const std::int64_t length = args_.steps_per_epoch.value_or(1);
    while (run.is_inside_epoch() || !run.should_stop()) {
      const bool was_inside = run.is_inside_epoch();
      run.epoch_begin();
      bool is_through = was_inside && run.state().global_step % length == 0;
      while (!is_through && !run.should_stop()) {
        script.step(run, draw(run, 1), draw(run, 2), {.samples = 8, .tokens = 100});
        serve(script, run);
        is_through = run.state().global_step % length == 0;
      }
      run.epoch_end();
      serve(script, run);
    }
  }

  void serve(Script& script, tt::Run& run) {
    if (run.should_evaluate()) {
      const auto scope = run.time(tt::Phase::evaluate);
      script.now += draw(run, 3) < 1 ? 0 : 2;  // Records that share their time must be told apart too.
      run.log_evaluation({{"eval_loss", draw(run, 4)}});
    }
    if (!run.should_save()) return;
    checkpoint_ = run.save_state().dump();
    run.saved("checkpoint");
  }

  /// In quarters, so that sums are exact.
  [[nodiscard]] double draw(const tt::Run& run, unsigned stream) const {
    std::seed_seq seeds{seed_, stream, static_cast<unsigned>(run.state().global_step)};
    return static_cast<double>(1 + (std::minstd_rand{seeds}() % 8)) / 4;
  }

  unsigned seed_;
  tt::TrainingArguments args_;
  std::int64_t patience_ = 1;
  std::string checkpoint_;
};

std::vector<std::string> without_last(std::vector<std::string> lines) {
  lines.pop_back();
  return lines;
}

}  // namespace

TEST_CASE("crashes and interruptions at any moments leave the unbroken run's records and totals") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const TempDir whole;
    const TempDir broken;
    tt::TrainOutput expected = Job{seed, whole.path()}.attempt().value();
    Job job{seed, broken.path()};
    std::mt19937 random{seed};
    std::optional<tt::TrainOutput> ended;
    for (int attempt = 0; !ended; ++attempt) {
      const auto fate = random() % 2 == 0 ? Job::Fate::crash : Job::Fate::interruption;
      ended = job.attempt(attempt < 5 ? static_cast<int>(1 + (random() % 7)) : -1, fate);
      if (!ended) std::ofstream{broken / "metrics.jsonl", std::ios::app} << R"({"kind":"train","step":1,"ti)";
    }

    // The last line is the summary, in which the lost time shows.
    const auto lines = without_last(support::read_lines(whole / "metrics.jsonl"));
    CHECK(without_last(support::read_lines(broken / "metrics.jsonl")) == lines);
    CHECK(support::read_lines(broken / "metrics.csv").size() == lines.size() + 2);
    CHECK(loss_events(broken.path()) == loss_events(whole.path()));
    CHECK(ended->train_runtime == ended->time.total());
    for (tt::TrainOutput* output : {&expected, &*ended}) {
      output->log_history.pop_back();
      for (const char* key : {"lost_time", "goodput", "first_step_time", "first_data_time"}) output->metrics[key] = 0;
      output->trackers.clear();
      output->checkpoints = 0;  // An interruption saves one more.
    }
    std::array<json, 2> both{json(*ended), json(expected)};
    for (json& output : both) support::erase_steady_figures(output.at("metrics"));
    CHECK(both[0] == both[1]);
  }
}

TEST_CASE("a run that died at 150 and resumes from 100 has 20 points, and its lost time adds up") {
  const TempDir folder;
  const tt::TrainingArguments args{.output_dir = folder.path(), .logging_steps = 10, .resume_from_checkpoint = true};
  json state;
  const auto attempt = [&](std::int64_t last) {
    Script script;
    tt::Run run{args, script.environment()};
    if (!state.is_null()) run.load_state(state, folder / "checkpoint-100");
    run.begin();
    CHECK_FALSE(fs::exists(folder / "train_output.json"));
    if (state.is_null() && last > 100) {
      advance(script, run, 100);
      state = run.save_state();
    }
    advance(script, run, last);
    if (last < 200) run.fail(nullptr);
    return run.end();
  };
  CHECK(attempt(35).metrics.number("lost_time") == 0);
  const json first_id = json::parse(support::read_file(folder / "run_manifest.json"))["id"];
  CHECK(attempt(150).metrics.number("lost_time") == 30);
  CHECK(attempt(129).metrics.number("lost_time") == 30 + 50);
  const tt::TrainOutput output = attempt(200);
  CHECK(output.metrics.number("lost_time") == 30 + 50 + 20);
  CHECK(output.train_runtime == 200);
  CHECK(output.metrics.number("goodput") == 200.0 / 300);
  Steps tens;
  for (int step = 10; step <= 200; step += 10) tens.push_back(step);
  CHECK(steps_in(folder) == tens);
  CHECK(support::records_of(output).size() == 20);
  CHECK(json::parse(support::read_file(folder / "run_manifest.json"))["id"] == first_id);

  tt::Run elsewhere;
  elsewhere.load_state(tt::Run{}.save_state());
  CHECK_FALSE(elsewhere.output().metrics.contains("lost_time"));
}

TEST_CASE("system records from after the save are dropped, also at its step") {
  const TempDir folder;
  const tt::TrainingArguments args{.output_dir = folder.path()};
  json state;
  {
    tt::Run run{args};
    run.begin();
    const auto now = std::chrono::steady_clock::now();
    run.context().system_feed()->publish({{"before", 1}}, now - std::chrono::seconds{1});
    state = run.save_state();
    run.context().system_feed()->publish({{"after", 1}}, now + std::chrono::seconds{100});
  }
  tt::Run run{args};
  run.load_state(state);
  run.begin();
  const tt::TrainOutput output = run.end();
  CHECK(output.metrics.number("lost_time").value() == Catch::Approx(100).margin(10));
  REQUIRE(support::read_lines(folder / "metrics.jsonl").size() == 2);
  CHECK(output.log_history.front().logs.contains("before"));
}

TEST_CASE("requests that were pending at the save are served after the resume") {
  Script script;
  json state;
  tt::Run first{{.logging_steps = 2, .eval_steps = 2, .save_steps = 2}, script.environment()};
  first.on_step_end([&](tt::Context& ctx) {
    ctx.control.should_stop = ctx.state.global_step == 2;
    if (ctx.control.should_stop) ctx.control.stop_reason = "enough";
    state = first.save_state();
  });
  first.begin();
  advance(script, first, 2);

  tt::Run run{first.args(), script.environment()};
  fs::path seen;
  run.on_train_begin([&](tt::Context& ctx) { seen = ctx.checkpoint(); });
  run.load_state(state, "checkpoint-2");
  run.begin();
  CHECK(seen == "checkpoint-2");
  CHECK(run.context().checkpoint().empty());
  CHECK(run.state().checkpoints == 1);
  CHECK(support::records_of(run.output()).size() == 1);
  CHECK(run.should_evaluate());
  CHECK_FALSE(run.should_save());
  CHECK(run.end().stop_reason == "enough");
}

TEST_CASE("saves are due by steps, by epochs and by time") {
  const auto saves = [](tt::TrainingArguments args, std::int64_t steps) {
    Script script;
    tt::Run run{std::move(args), script.environment()};
    run.begin();
    Steps saved;
    for (std::int64_t step = 1; step <= steps; ++step) {
      advance(script, run, step);
      if (step % 4 == 0) run.epoch_end();
      if (!run.should_save()) continue;
      script.now += 10;
      run.saved("checkpoint");
      saved.push_back(step);
    }
    return saved;
  };
  using enum tt::IntervalStrategy;
  CHECK(saves({}, 600).empty());
  CHECK(saves({.save_steps = 3}, 9) == Steps{3, 6, 9});
  CHECK(saves({.save_strategy = no, .save_steps = 3}, 9).empty());
  CHECK(saves({.save_strategy = steps}, 1000) == Steps{500, 1000});
  CHECK(saves({.save_strategy = epoch, .save_steps = 3}, 9) == Steps{4, 8});
  CHECK(saves({.save_steps = 5, .save_seconds = 3}, 9) == Steps{3, 5, 8});
  check_refused([] { tt::validate({.save_seconds = 0}); }, {"save_seconds"});
  check_refused([] { tt::validate({.save_total_limit = 0}); }, {"save_total_limit"});
  check_refused([] { tt::validate({.bf16 = true, .fp16 = true}); }, {"bf16", "fp16"});
}

TEST_CASE("only a callback that asks for the folder waits for a background save") {
  Script script;
  tt::Run run{{}, script.environment()};
  bool asks = false;
  run.on_save([&](tt::Context& ctx) {
    if (asks) CHECK(ctx.checkpoint() == "second");
  });
  run.begin();
  run.saved("first", [&] { script.now += 1; });
  asks = true;
  run.saved("second", [&] { script.now += 2; });
  const tt::TrainOutput output = run.end();
  CHECK(output.train_runtime == 2);
  CHECK(output.time.checkpoint == 2);
}

TEST_CASE("the barrier waits for no server, and for no local tracker that fails or is stuck") {
  struct Troubled : tt::Tracker {
    Troubled(bool is_local, std::function<void()> action) : local(is_local), trouble(std::move(action)) {}
    [[nodiscard]] tt::Delivery delivery() const override { return {.local = local}; }
    void write(const tt::Record& /*record*/) override { trouble(); }
    bool local;
    std::function<void()> trouble;
  };
  std::promise<void> release;
  const auto hang = [released = release.get_future().share()] { released.wait(); };
  const TempDir folder;
  Script script;
  tt::Run run{{.output_dir = folder.path(), .logging_steps = 1, .tracker_close_timeout = 0.1}, script.environment()};
  run.add_tracker(Troubled{false, hang});
  run.add_tracker(Troubled{true, hang});
  run.add_tracker(Troubled{true, [] { throw tt::TrackerUnavailable{"full"}; }});
  run.begin();
  advance(script, run, 3);
  const auto barrier = run.records_barrier();
  std::thread{barrier}.join();
  CHECK(steps_in(folder) == Steps{1, 2, 3});
  const auto gave_up = [](const std::string& warning) { return warning.find("does not wait") != std::string::npos; };
  CHECK(std::ranges::count_if(run.output().warnings, gave_up) == 2);
  release.set_value();
  run.end();
  barrier();
}

}  // namespace resume_tests
