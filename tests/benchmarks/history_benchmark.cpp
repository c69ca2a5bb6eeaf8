// What end() adds to the peak resident memory of a run with a large history.

#include <functional>
#include <string>
#include <thread>
#include <torchtally/core.hpp>
#include <vector>

#include "support/child_process.hpp"
#include "support/files.hpp"
#include "torchtally/detail/support/os/process.hpp"

namespace tt = torchtally;

namespace {

double peak_mib() { return static_cast<double>(tt::detail::platform::max_resident_bytes().value()) / (1 << 20); }

tt::Logs logs_with(int keys) {
  tt::Logs logs;
  for (int key = 0; key < keys; ++key) logs[fmt::format("layer.{}.grad_norm", key)] = 1.0 / (key + 1);
  return logs;
}

struct Shape {
  int keys = 300;
  int records = 20'000;
  bool has_report = false;
  /// System samples, which come from a thread of their own, in place of train records.
  bool is_sampled = false;
};

void measure_end(const Shape& shape) {
  const support::TempDir folder;
  tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}};
  if (shape.has_report) run.add_callback(tt::HtmlReport{});
  const tt::Logs logs = logs_with(shape.keys);
  run.begin();
  if (shape.is_sampled) {
    const std::jthread sampler{[&, feed = run.context().system_feed()] {
      for (int sample = 0; sample < shape.records; ++sample) feed->publish(logs);
    }};
  } else {
    for (int step = 0; step < shape.records; ++step) {
      run.step_begin();
      for (const auto& [key, value] : logs) run.logs()[key] = value;
      run.step_end(1.0);
    }
  }
  const double before = peak_mib();
  const tt::TrainOutput output = run.end();
  const double after = peak_mib();
  fmt::print("{:>3} keys x {:>6} {:<7} {:<10}  peak {:4.0f} MiB before end(), {:4.0f} after, ratio {:.3f}; {} kept\n",
             shape.keys, shape.records, shape.is_sampled ? "samples" : "records", shape.has_report ? "HtmlReport" : "",
             before, after, after / before, output.log_history.size());
}

/// A process has only one peak.
bool in_a_process(const std::function<void()>& measure) {
  support::ChildProcess child{[&] {
    measure();
    static_cast<void>(std::fflush(stdout));
  }};
  return child.wait() == 0;
}

}  // namespace

int main() {
  for (const Shape& shape : {Shape{}, Shape{.has_report = true}, Shape{15, 100'000, /*has_report=*/true},
                             Shape{25, 100'000, /*has_report=*/true, /*is_sampled=*/true}}) {
    if (!in_a_process([&] { measure_end(shape); })) return 1;
  }
}
