// TensorBoard's tags and columns. tests/interop/test_media.py has TensorBoard itself read them.

#include "torchtally/trackers/tensorboard.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <map>

#include "runs.hpp"
#include "support/files.hpp"
#include "support/media.hpp"
#include "torchtally/trackers/detail/event_folder.hpp"
#include "torchtally/trackers/detail/event_values.hpp"

namespace tensorboard_tests {
namespace {

namespace tt = torchtally;
namespace events = tt::detail::tfevents;
using Steps = std::vector<std::int64_t>;

struct Board {
  void begin(const nlohmann::json& state = nullptr) {
    run.emplace(tt::TrainingArguments{.output_dir = folder.path(), .logging_steps = 2}, support::without_printing());
    run->add_tracker(tt::TensorBoardTracker{});
    run->on_log([](tt::Context& ctx) { support::log_histogram(ctx.logs, "weights", {1}); });
    if (!state.is_null()) run->load_state(state);
    run->begin();
  }

  [[nodiscard]] std::map<std::string, Steps> steps_of_tags() const {
    std::map<std::string, Steps> steps;
    for (const auto& file : events::event_files(folder / "tensorboard")) {
      events::for_each_value(file, [&](auto step, auto tag, auto) { steps[std::string{tag}].push_back(step); });
    }
    return steps;
  }

  /// The bytes from the list of columns on, or none.
  [[nodiscard]] std::string columns() const {
    const std::string bytes = support::read_file(events::event_files(folder / "tensorboard").back());
    return bytes.substr(std::min(bytes.find("_hparams_/experiment"), bytes.size()));
  }

  support::TempDir folder;
  std::optional<tt::Run> run;
};

}  // namespace

TEST_CASE_METHOD(Board, "only a run that finished lists the columns of HParams") {
  const bool finishes = GENERATE(true, false);
  begin();
  support::step_until(*run, 2);
  if (finishes) run->end();
  if (!finishes) run->fail();
  CHECK(columns().empty() != finishes);
}

TEST_CASE_METHOD(Board, "a resumed run keeps the columns and the tags of what it logged before the save") {
  begin();
  run->logs()["early"] = 1;
  support::log_square(run->logs(), "early", 1);
  support::step_until(*run, 2);
  const nlohmann::json state = run->save_state();
  run->logs()["superseded"] = 1;
  support::step_until(*run, 4);
  run->end();

  begin(state);
  support::log_square(run->logs(), "loss", 1);
  run->end();
  CHECK(columns().find("early") != std::string::npos);
  CHECK(columns().find("early/image") == std::string::npos);
  CHECK(columns().find("superseded") == std::string::npos);
  CHECK(steps_of_tags()["loss/image"] == Steps{2});
  CHECK(steps_of_tags()["weights"] == Steps{2});
}

TEST_CASE_METHOD(Board, "media that are left to the summary join their train series in TensorBoard, once a step") {
  begin();
  support::log_square(run->logs(), "samples", 1);
  support::step_until(*run, 4);
  support::log_square(run->logs(), "samples", 1);
  run->end();
  auto steps = steps_of_tags();
  CHECK_FALSE((steps.contains("summary/samples") || steps.contains("summary/weights")));
  CHECK(steps["samples"] == Steps{2, 4});
  CHECK(steps["weights"] == Steps{2, 4});
}

}  // namespace tensorboard_tests
