// What all five trackers cost training when their servers never answer, and the memory that a million records take.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <vector>

#include "support/files.hpp"
#include "torchtally/core.hpp"
#include "torchtally/system/detail/process_memory.hpp"
#include "torchtally/trackers/aim.hpp"
#include "torchtally/trackers/mlflow.hpp"
#include "trackers/mock_server.hpp"

namespace tt = torchtally;

namespace {

/// A 32-64-1 network with SGD, in plain loops. No framework adds to its step, so overhead shows at its largest.
class Mlp {
 public:
  static constexpr std::size_t batch = 32;

  Mlp() {
    float seed = 0;
    const auto draw = [&] { return 0.2F * std::sin(seed += 1.7F); };
    for (auto& row : first_) std::ranges::generate(row, draw);
    for (auto& sample : inputs_) std::ranges::generate(sample, draw);
    std::ranges::generate(second_, draw);
  }

  float step() {
    std::array<Hidden, 32> first_gradient{};
    Hidden second_gradient{};
    float loss = 0;
    for (const auto& input : inputs_) {
      Hidden hidden{};
      for (std::size_t i = 0; i < input.size(); ++i) add_scaled(hidden, first_[i], input[i]);
      target_ = -target_ + (++samples_ % 3 == 0 ? 0.01F : -0.005F);  // Never fitted, so no gradient fades to nothing.
      float error = -std::sin(target_);
      for (std::size_t j = 0; j < hidden.size(); ++j) error += second_[j] * (hidden[j] = std::max(hidden[j], 0.0F));
      loss += error * error / batch;
      add_scaled(second_gradient, hidden, error);
      for (std::size_t j = 0; j < hidden.size(); ++j) hidden[j] = hidden[j] > 0 ? error * second_[j] : 0;
      for (std::size_t i = 0; i < input.size(); ++i) add_scaled(first_gradient[i], hidden, input[i]);
    }
    for (std::size_t i = 0; i < first_.size(); ++i) add_scaled(first_[i], first_gradient[i], -1e-5F);
    add_scaled(second_, second_gradient, -1e-5F);
    return loss;
  }

 private:
  using Hidden = std::array<float, 64>;

  static void add_scaled(Hidden& sum, const Hidden& term, float factor) {
    for (std::size_t j = 0; j < sum.size(); ++j) sum[j] += factor * term[j];
  }

  std::array<std::array<float, 32>, batch> inputs_{};
  std::array<Hidden, 32> first_{};
  Hidden second_{};
  float target_ = 1;
  unsigned samples_ = 0;
};

void add_all_trackers(tt::Run& run, const support::MockServer& server) {
  run.add_tracker(tt::CsvTracker{});
  run.add_tracker(tt::TensorBoardTracker{});
  run.add_tracker(tt::PrometheusTracker{});
  run.add_tracker(tt::MlflowTracker{{.uri = server.url()}});
  run.add_tracker(tt::AimTracker{{.uri = server.url()}});
}

tt::Environment without_printing() {
  return {.warn = [](const std::string&) {}};
}

constexpr std::int64_t steps = 20'000;

/// Without trackers the run has no output folder either, so metrics.jsonl counts as their cost.
double train(const support::MockServer* server) {
  const support::TempDir folder;
  tt::Run run{{.output_dir = server != nullptr ? folder / "run" : "", .logging_steps = 50, .tracker_close_timeout = 0},
              without_printing()};
  if (server != nullptr) add_all_trackers(run, *server);
  Mlp model;
  run.begin();
  for (std::int64_t step = 0; step < steps; ++step) {
    run.step_begin();
    run.step_end(model.step(), {.samples = Mlp::batch});
  }
  return run.end().train_runtime;
}

void compare_times(const support::MockServer& server) {
  constexpr std::size_t pairs = 21;
  std::vector<double> ratios;
  std::vector<double> plain;
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    std::array<double, 2> seconds{};
    for (const std::size_t which : {pair % 2, 1 - (pair % 2)})
      seconds.at(which) = train(which == 1 ? &server : nullptr);
    ratios.push_back(seconds[1] / seconds[0]);
    plain.push_back(seconds[0]);
  }
  std::ranges::sort(ratios);
  std::ranges::sort(plain);
  fmt::print("time with all trackers / without: median {:.4f}, quartiles {:.4f} and {:.4f} ({:.1f} us a step)\n",
             ratios[pairs / 2], ratios[pairs / 4], ratios[3 * pairs / 4], 1e6 * plain[pairs / 2] / steps);
}

void watch_memory(const support::MockServer& server) {
  const support::TempDir folder;
  tt::Run run{{.output_dir = folder / "run", .logging_steps = 1, .tracker_close_timeout = 2}, without_printing()};
  add_all_trackers(run, server);
  run.begin();
  for (int step = 1; step <= 1'000'000; ++step) {
    run.step_begin();
    run.step_end(1.0 / step, {.samples = Mlp::batch});
    if (step % 200'000 != 0) continue;
    const auto bytes = static_cast<double>(tt::detail::read_resident_memory().value().current_bytes);
    fmt::print("resident after {:7} records: {:.0f} MiB\n", step, bytes / (1U << 20U));
  }
  const auto before = std::chrono::steady_clock::now();
  const tt::TrainOutput output = run.end();
  fmt::print("end() with a deadline of 2 s: {:.2f} s\n",
             std::chrono::duration<double>(std::chrono::steady_clock::now() - before).count());
  for (const tt::TrackerReport& report : output.trackers) {
    fmt::print("{}: {} delivered, {} not\n", report.name, report.delivered, report.undelivered);
  }
}

}  // namespace

int main() {
  const support::MockServer server{[](const support::Request&) { return std::nullopt; }};
  compare_times(server);
  watch_memory(server);
}
