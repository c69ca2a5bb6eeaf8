// The parts of a Run, each without the others.

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <future>
#include <thread>

#include "support/files.hpp"
#include "support/refusal.hpp"
#include "support/scripted_run.hpp"
#include "support/thread_group.hpp"
#include "torchtally/detail/folder/run_folder.hpp"
#include "torchtally/detail/run/epochs.hpp"
#include "torchtally/detail/run/hook_caller.hpp"
#include "torchtally/detail/run/peers.hpp"
#include "torchtally/detail/run/requests.hpp"
#include "torchtally/detail/run/window.hpp"
#include "torchtally/detail/support/environment.hpp"

namespace collaborators_tests {

namespace tt = torchtally;
namespace detail = torchtally::detail;
namespace fs = std::filesystem;
using enum tt::IntervalStrategy;

namespace {

std::shared_ptr<detail::Warnings> silent_warnings() { return std::make_shared<detail::Warnings>(nullptr); }

std::shared_ptr<detail::Timeline> timeline_on(support::Script& script) {
  auto timeline = std::make_shared<detail::Timeline>(detail::with_defaults(script.environment()), silent_warnings());
  timeline->start(0);
  return timeline;
}

void add_step(detail::Window& window, double loss, const tt::Counts& counts) {
  window.tallies.begin_step();
  window.tallies.add_micro_batch(detail::Scalar{.host = loss}, counts);
}

}  // namespace

TEST_CASE("Epochs: a stop keeps the fraction, and a resume goes on inside that epoch") {
  detail::Epochs epochs{4};
  CHECK(epochs.begin());
  for (int step = 0; step < 3; ++step) epochs.end_step();
  epochs.end(/*is_stopping=*/true);
  CHECK(epochs.value() == 0.75);

  detail::Epochs resumed{4};
  resumed.restore(epochs.position(), epochs.value());
  CHECK_FALSE(resumed.begin());
  resumed.end_step();
  resumed.end(/*is_stopping=*/true);
  CHECK(resumed.position().done == 1);
  CHECK(resumed.begin());
  resumed.end_step();
  CHECK(resumed.value() == 1.25);
}

TEST_CASE("Epochs: none is logged until the loop tells of one") {
  detail::Epochs epochs{std::nullopt};
  epochs.end_step();
  CHECK_FALSE(epochs.to_log());
  epochs.announce(0.5);
  epochs.end_step();
  CHECK(epochs.to_log() == 0.5);
}

TEST_CASE("Requests: a request lapses only after the loop has looked at it") {
  const tt::TrainingArguments args{.logging_steps = 2, .eval_steps = 2};
  detail::Requests requests{args, nullptr};
  CHECK_FALSE(requests.add_what_is_due(steps, 1, true));
  CHECK(requests.add_what_is_due(steps, 2, true));
  requests.begin_step();
  CHECK(requests.look_at_evaluation());
  requests.begin_step();
  CHECK_FALSE(requests.look_at_evaluation());
  CHECK_FALSE(requests.add_what_is_due(epoch, 2, true));
}

TEST_CASE("Requests: among ranks, a request counts once it is agreed") {
  const tt::TrainingArguments args{.max_steps = 9};
  detail::Requests requests{args, nullptr};
  requests.agree_on({});
  requests.own().should_stop = true;
  CHECK_FALSE(requests.should_stop(1));
  CHECK(requests.stop_reason(9) == "max_steps");
  requests.agree_on({.should_stop = true, .stop_reason = "a signal", .killed = true});
  CHECK(requests.is_killed());
  CHECK(requests.stop_reason(1) == "a signal");
  CHECK_FALSE(requests.to_save().should_stop);
}

TEST_CASE("Window: a record covers the steps and the working time since the last record") {
  detail::Window window;
  for (const double loss : {1.0, 3.0}) {
    add_step(window, loss, {.tokens = 100});
    window.tallies.end_step();
    window.logs.add_rate("rows", 5);
  }
  const tt::Record first = window.close({.step = 4, .evaluate = 6}, std::nullopt, 1).record;
  CHECK(first.step == 2);
  CHECK(first.time == 10);
  CHECK(first.logs.number("loss") == 2);
  CHECK(first.logs.number("rows") == 2.5);
  CHECK_FALSE(window.has_steps());

  add_step(window, 7, {.tokens = 100});
  window.tallies.end_step();
  const tt::Record second = window.close({.step = 5, .evaluate = 6}, std::nullopt, 1).record;
  CHECK(second.logs.number("tokens_per_second") == 100);
  CHECK_FALSE(second.logs.contains("rows"));
}

TEST_CASE("HookCaller: it books each listener's time, but not the library's own by name") {
  support::Script script;
  const auto timeline = timeline_on(script);
  const auto taking = [&](double seconds) {
    return [&script, seconds](tt::Context&, const std::exception_ptr&) { script.now += seconds; };
  };
  const std::vector<detail::Listener> listeners{{.function = taking(1), .hook = detail::Hook::log, .is_own = true},
                                                {.function = taking(2), .hook = detail::Hook::log},
                                                {.function = taking(4), .hook = detail::Hook::save}};
  detail::HookCaller hooks{listeners, timeline};
  hooks.start();
  tt::Run for_a_context;
  hooks.fire(detail::Hook::log, for_a_context.context());
  CHECK(timeline->ledger().callbacks == 3);
  CHECK(timeline->callback_times() == tt::SecondsByName{{"on_log lambda", 2}});
  CHECK_FALSE(hooks.has_listeners(detail::Hook::step_end));
}

TEST_CASE("Peers: one rank's request and both ranks' counts reach both") {
  const auto results = support::on_ranks(2, [](const auto& group) {
    support::Script script;
    const tt::TrainingArguments args;
    detail::Window window;
    detail::Requests requests{args, nullptr};
    detail::RankPeers peers{*group, window, requests, timeline_on(script), std::make_shared<detail::JobFlops>()};
    peers.meet(args);
    add_step(window, 1, {.samples = 3 + group->rank()});
    peers.end_step();
    requests.own().should_save = group->rank() == 1;
    peers.agree();
    return std::pair{requests.look_at_save(), window.tallies.run.counts.samples.value()};
  });
  for (const auto& [saves, samples] : results) {
    CHECK(saves);
    CHECK(samples == 7);
  }
}

TEST_CASE("RunFolder: the folder stays locked for as long as its lock is shared") {
  const support::TempDir path;
  const tt::TrainingArguments args{.output_dir = path.path()};
  detail::RunFolder first{args, true, silent_warnings()};
  detail::RunFolder second{args, true, silent_warnings()};
  first.lock();
  std::shared_ptr<void> shared = first.share_lock();
  first.release();
  support::check_refused([&] { second.lock(); }, {"in use"});
  shared.reset();
  CHECK_NOTHROW(second.lock());
}

TEST_CASE("RunFolder: only the first rank touches the folder") {
  const support::TempDir path;
  const tt::TrainingArguments args{.output_dir = path / "run"};
  for (const bool is_first_rank : {false, true}) {
    detail::RunFolder folder{args, is_first_rank, silent_warnings()};
    folder.lock();
    folder.claim({});
    CHECK(fs::exists(path / "run/metrics.jsonl") == is_first_rank);
  }
}

TEST_CASE("a folder is continued only by the run that it holds") {
  const detail::RunManifest manifest{.id = "ours", .attempts = {{}}};
  const detail::FolderContents unfinished{.manifest = manifest, .own_files = {"run_manifest.json"}};
  detail::FolderContents finished = unfinished;
  finished.has_finished = true;
  const tt::TrainingArguments resumes{.output_dir = "out", .resume_from_checkpoint = true};
  CHECK(detail::continues_the_run_there(resumes, std::nullopt, unfinished));
  CHECK_THROWS_AS(detail::continues_the_run_there(resumes, std::nullopt, finished), tt::InputError);
  CHECK_FALSE(
      detail::continues_the_run_there({.output_dir = "out", .overwrite_output_dir = true}, std::nullopt, unfinished));
  CHECK(detail::continues_the_run_there(resumes, detail::SavedOrigin{.run_id = "ours"}, finished));
  CHECK_THROWS_AS(detail::continues_the_run_there(resumes, detail::SavedOrigin{.run_id = "another"}, unfinished),
                  tt::InputError);
}

TEST_CASE("OneAtATime: a caller that finds another at work leaves its job and goes on") {
  detail::OneAtATime line;
  std::promise<void> has_begun;
  std::promise<void> may_end;
  std::string order;
  line.post([&] {
    has_begun.set_value();
    may_end.get_future().wait();
    order += "first ";
  });
  std::thread worker{[&] { line.work(10); }};
  has_begun.get_future().wait();
  line.post([&] { order += "second"; });
  line.work(10);
  may_end.set_value();
  line.finish();
  CHECK(order == "first second");
  worker.join();
}

TEST_CASE("OneAtATime: a caller is not held by jobs that keep arriving") {
  detail::OneAtATime line;
  int done = 0;
  std::function<void()> endless = [&] {
    ++done;
    line.post(endless);
  };
  line.post(endless);
  line.work(10);
  CHECK(done == 11);
  line.finish();
  CHECK(done == 12);
}

}  // namespace collaborators_tests
