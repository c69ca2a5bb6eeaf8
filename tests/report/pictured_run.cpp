// Writes a run with histograms, images and a confusion matrix: pictured_run FOLDER NAME ENDING.
// The run fails at step 8 and goes on from step 6. With the ENDING "failed" it stays so, and with "early" it fails
// before its first record. test_media.py makes the same numbers.

#include <cmath>
#include <exception>
#include <stdexcept>

#include "support/media.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/trackers/tensorboard.hpp"

namespace {

namespace tt = torchtally;

void log_pictures(tt::Logs& logs, const std::string& name, double step) {
  std::vector<double> weights;
  weights.reserve(1000);
  for (int index = 0; index < 1000; ++index)
    weights.push_back(((index * index) % 997) * ((index % 13) - 6) * step / 64);
  if (step == 4) weights.insert(weights.end(), {std::nan(""), std::nan(""), HUGE_VAL});
  support::log_histogram(logs, "weights", weights);
  support::log_histogram(logs, "loss", {step, step});
  support::log_histogram(logs, "huge", {-1e308, 1e308});
  support::log_histogram(logs, "empty", {});
  for (const std::int64_t channels : {1, 3, 4}) {
    const std::int64_t side = channels == 3 ? 160 : 5;  // Beyond one block of a PNG.
    std::vector<double> values(static_cast<std::size_t>(channels * side * (side + 1)));
    for (std::size_t index = 0; index < values.size(); ++index) {
      values[index] = std::fmod(static_cast<double>(index) * step, 251) / 255;
    }
    const std::string key = channels == 3 ? name : fmt::format("channels_{}", channels);
    tt::detail::log_media(logs,
                          {key, tt::detail::image_of(key, support::array_of(values, {channels, side, side + 1}))});
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const std::string name = argv[2];
  nlohmann::json state;
  for (const int last : {8, 12}) {
    tt::Run run{{.output_dir = argv[1], .max_steps = 12, .logging_steps = 4, .eval_steps = 4}};
    run.add_tracker(tt::TensorBoardTracker{});
    if (!state.is_null()) run.load_state(state);
    run.begin();
    if (std::string_view{argv[3]} == "early") return 0;
    while (run.state().global_step < last) {
      const auto step = static_cast<double>(run.state().global_step + 1);
      run.step_begin();
      log_pictures(run.logs(), name, step);
      if (step == 1) run.logs()["first"] = 1;
      run.step_end(1 / step);
      if (step == 6) state = run.save_state();
      if (!run.should_evaluate()) continue;
      tt::Logs logs{{"eval_loss", 3 / step}};
      tt::detail::log_confusion_matrix(logs, "eval_confusion", {std::llround(step), 3, 1, 0, 1200, 40, 0, 0, 0}, 3,
                                       {"cat", name, "鳥"});
      run.log_evaluation(logs);
    }
    if (last == 12) {
      run.end();
    } else {
      run.fail(std::make_exception_ptr(std::runtime_error{"a failure that was asked for"}));
      if (std::string_view{argv[3]} == "failed") break;
    }
  }
}
