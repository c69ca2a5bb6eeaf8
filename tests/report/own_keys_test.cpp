// A loop's own keys on the progress line, and its evaluations in the printed summary.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdio>
#include <future>
#include <sstream>

#include "folders.hpp"
#include "support/media.hpp"
#include "support/refusal.hpp"
#include "torchtally/callbacks/detail/best_checkpoint.hpp"
#include "torchtally/callbacks/detail/progress_line.hpp"
#include "torchtally/config/configure.hpp"
#include "torchtally/detail/face/deferred_number.hpp"

namespace own_keys_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Texts = std::vector<std::string>;

Texts lines_of(const std::string& text) {
  Texts lines;
  std::istringstream stream{text};
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

/// A loop with two losses of its own, which prints a plain progress line at each step.
struct TwoLosses {
  void begin(const Texts& keys, const nlohmann::json& state = nullptr) {
    run.emplace(args, script.environment());
    run->add_callback(tt::ProgressBar{{.plain_interval = 0, .stream = stream.get(), .keys = keys}});
    run->add_callback(tt::Mfu{{.flops_per_token = 1, .peak_flops = 4000}});
    run->add_callback(tt::CpuMemory{});
    run->add_callback(tt::Monitor{{.cpu_utilization = true, .checkpoint = true}});
    if (!state.is_null()) run->load_state(state);
    run->begin();
  }

  void steps(int count, std::optional<double> loss = std::nullopt) {
    for (int step = 0; step < count; ++step) {
      run->step_begin();
      script.now += 1;
      run->logs().add_mean("d_loss", run->state().global_step);
      run->logs()["g_loss"] = 0.25;
      const tt::Counts counts{.samples = 2, .tokens = 10, .tokens_with_padding = 20, .loss_tokens = 5};
      if (loss) {
        run->step_end(*loss, counts);
      } else {
        run->step_end(counts);
      }
    }
  }

  [[nodiscard]] std::string last_line() const { return lines_of(support::read_file(folder / "screen")).back(); }

  support::TempDir folder;
  std::shared_ptr<std::FILE> stream{std::fopen((folder / "screen").c_str(), "w"),
                                    [](std::FILE* file) { static_cast<void>(std::fclose(file)); }};
  support::Script script;
  tt::TrainingArguments args{.steps_per_epoch = 4, .logging_steps = 2};
  std::optional<tt::Run> run;
};

/// Accuracy is best at step 2, and the loss falls throughout.
void evaluate_each_step(support::Script& script, tt::Run& run, int last, const tt::Logs& more = {}) {
  while (run.state().global_step < last) {
    script.step(run, 1, 1);
    const auto step = static_cast<double>(run.state().global_step);
    tt::Logs logs = more;
    logs["eval_loss"] = 8 - step;
    logs["eval_accuracy"] = step == 2 ? 0.75 : 0.5;
    logs["eval_f1"] = step / 8;
    logs["eval_runtime"] = 3;
    run.log_evaluation(logs);
  }
}

}  // namespace

TEST_CASE_METHOD(TwoLosses, "the progress line shows chosen keys of train and eval records") {
  begin({"fid", "d_loss", "loss", "d_loss", "note"});
  steps(2, 1.5);
  CHECK_THAT(last_line(), StartsWith("step 2  d_loss 0.5  loss 1.5  10"));
  run->logs()["note"] = "\x1b[2Jfine\n\xff";
  steps(2, 1.5);
  run->log_evaluation({{"fid", 31}});
  CHECK_THAT(last_line(), StartsWith("step 4  fid 31  d_loss 2.5  loss 1.5  note \\x1b[2Jfine\\x0a\uFFFD  10"));
  CHECK(run->end().warnings.empty());
}

TEST_CASE_METHOD(TwoLosses, "with no loss the progress line shows the loop's own keys, and none of the library's") {
  begin({});
  steps(1);
  CHECK_THAT(last_line(), StartsWith("step 1  d_loss 0  g_loss 0.25"));  // Before any record.
  steps(3);
  run->log_evaluation({{"eval_runtime", 2}, {"epoch", 1}, {"fid", 31}});
  CHECK_THAT(last_line(), StartsWith("step 4  d_loss 2.5  g_loss 0.25  fid 31  10"));
  steps(2, 1.5);
  CHECK_THAT(last_line(), StartsWith("step 6  loss 1.5  10"));
}

TEST_CASE_METHOD(TwoLosses, "the progress line keeps the train and the eval values of one key apart") {
  begin({});
  steps(2);
  run->log_evaluation({{"g_loss", 7}});
  CHECK_THAT(last_line(), StartsWith("step 2  d_loss 0.5  g_loss 0.25  eval/g_loss 7  10"));
  steps(2);
  CHECK_THAT(last_line(), StartsWith("step 4  d_loss 2.5  g_loss 0.25  eval/g_loss 7  10"));
}

TEST_CASE_METHOD(TwoLosses, "an eval record that holds only an image hides no evaluation") {
  if (GENERATE(true, false)) args.steps_per_epoch.reset();  // Otherwise the record has its epoch.
  begin({});
  steps(2, 1.5);
  run->log_evaluation({{"eval_loss", 3}, {"fid", 31}});
  steps(1, 1.5);
  tt::Logs picture;
  support::log_square(picture, "samples", 1);
  run->log_evaluation(picture);
  CHECK_THAT(last_line(), ContainsSubstring("eval 3"));
  CHECK_THAT(fmt::format("{}", run->end()), ContainsSubstring(" 3   at step 2\nfid "));
}

TEST_CASE_METHOD(support::Folders, "watch shows the loop's own keys") {
  begin("live", {.max_steps = 10});
  run->step_begin();
  script.now += 1;
  run->logs()["d_loss"] = 0.5;
  run->step_end(tt::Counts{.samples = 1});
  run->log_evaluation({{"eval_loss", 3}, {"fid", 31}});
  run->log_evaluation({});
  run->records_barrier()();
  auto watching = std::async(std::launch::async, [this] { return torchtally("watch live --interval 0.05"); });
  while (support::read_file(dir / "said").empty()) {
    if (watching.wait_for(std::chrono::milliseconds{10}) == std::future_status::ready) break;
  }
  run->end();
  const std::string line = lines_of(watching.get().text).at(0);
  CHECK_THAT(line, StartsWith("step 1/10  d_loss 0.5  fid 31") && ContainsSubstring("eval 3"));
}

TEST_CASE_METHOD(TwoLosses, "the progress line does not read a value that is still on its device") {
  struct Unfinished : tt::detail::DeferredNumber {
    int reads = 0;
    double read() override { return ++reads; }
    bool poll() override { return false; }
  };
  const auto number = std::make_shared<Unfinished>();
  tt::detail::Aggregate mean;
  mean.add({.deferred = number});
  args.logging_steps = 100;
  begin({"far", "g_loss"});
  run->logs()["far"] = tt::Value{mean};
  steps(99);
  CHECK(number->reads == 0);
  CHECK_THAT(last_line(), StartsWith("step 99  g_loss 0.25"));
  steps(1);
  CHECK_THAT(last_line(), StartsWith("step 100  far "));
}

TEST_CASE_METHOD(TwoLosses, "a progress key that no record has is named, unless an earlier attempt had it") {
  begin({"g_los", "fid"});
  steps(2);
  run->log_evaluation({{"fid", 31}});
  begin({"g_los", "fid"}, run->save_state());
  steps(2);
  const Texts warnings = run->end().warnings;
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], ContainsSubstring(R"(had "g_los"; the nearest key is "g_loss", among d_loss, g_loss, )"));
  CHECK_THAT(last_line(), StartsWith("step 4  fid 31"));

  tt::Run other{{}};
  const auto config =
      tt::Config::from_json(nlohmann::ordered_json::parse(R"({"callbacks": {"progress": {"keys": ["a", "step"]}}})"));
  support::check_refused([&] { tt::configure(other, config); }, {"keys", R"(got "step")"});
}

TEST_CASE("keys give way to a narrow terminal one by one, and wide characters count twice") {
  tt::detail::ShownKeys keys{{"d_loss", "正确率", std::string(100, 'k') + "_end"}};
  keys.see(tt::RecordKind::train, {{"d_loss", 1}, {"正确率", 2}, {std::string(100, 'k') + "_end", 3}});
  tt::detail::Progress progress{.step = 5, .max_steps = 10, .mfu = 0.5, .seconds_left = 3};
  progress.add_keys(keys);
  CHECK(tt::detail::progress_line(progress, 28, false) == "step 5/10  d_loss 1         ");
  CHECK(tt::detail::progress_line(progress, 29, false) == "step 5/10  d_loss 1  正确率 2");
  CHECK(tt::detail::progress_line(progress, 65, false) ==
        "step 5/10  d_loss 1  正确率 2  kkkkkkkkkkkkkk...kkkkkkkkkkk_end 3");
  CHECK(tt::detail::columns_of(tt::detail::progress_line(progress, 140, false)) == 140);
}

TEST_CASE_METHOD(support::Folders, "the summary shows the last evaluation and the best, also of a stored run") {
  const bool stops_early = GENERATE(true, false);
  const auto begin_with = [&](const nlohmann::json& state) {
    run.emplace(tt::TrainingArguments{.output_dir = dir / "a", .metric_for_best_model = "accuracy"},
                script.environment());
    if (stops_early) run->add_callback(tt::EarlyStopping{{.patience = 3, .threshold = 0.3}});
    if (!stops_early) run->add_callback(tt::detail::BestCheckpoint{});
    if (!state.is_null()) run->load_state(state);
    run->begin();
  };
  begin_with(nullptr);
  evaluate_each_step(script, *run, 3);
  begin_with(run->save_state());
  evaluate_each_step(script, *run, 4);
  for (const char* set : {"eval_books", "eval_code"}) run->log_evaluation({{set, 9}});
  const std::string printed = fmt::format("{}", run->end());
  const std::string rows = R"(
eval_loss                         4   at step 4
eval_accuracy                   0.5
eval_f1                         0.5
eval_books                        9
eval_code                         9
best_metric                    0.75   eval_accuracy at step 2
best_eval_loss                    6   at step 2
best_eval_f1                   0.25
)";
  CHECK_THAT(printed, ContainsSubstring(rows));
  for (const std::string& line : lines_of(printed)) CHECK(line.size() <= 80);
  const Result stored = torchtally("summary a");
  CHECK_THAT(stored.text, ContainsSubstring(rows));
}

TEST_CASE("the summary stays short and narrow with many metrics, and their names stay text") {
  tt::Logs many;
  many["eval_\x1b[2J"] = std::string(200, '\n');
  for (int index = 0; index < 100; ++index) many[fmt::format("eval_{:x>90}", index)] = -1.234e-100;
  support::Script script;
  tt::Run run{{}, script.environment()};
  run.add_callback(tt::EarlyStopping{{.metric = "accuracy"}});
  run.begin();
  evaluate_each_step(script, run, 3, many);
  const std::string printed = fmt::format("{}", run.end());
  CHECK_THAT(printed, ContainsSubstring("\neval_accuracy ") && ContainsSubstring("x4 -1.234e-100\n  and 96 more\n"));
  CHECK(printed.find('\x1b') == std::string::npos);
  CHECK(lines_of(printed).size() < 30);
  for (const std::string& line : lines_of(printed)) CHECK(line.size() <= 80);
}

}  // namespace own_keys_tests
