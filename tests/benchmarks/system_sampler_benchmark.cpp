// The CPU time that a SystemSampler takes, metrics.jsonl included. The run only sleeps, so all the process's time is
// the sampler's, and its caches are as cold as they are in training.

#include <fmt/format.h>

#include <chrono>
#include <optional>
#include <thread>

#include "support/files.hpp"
#include "torchtally/core.hpp"
#include "torchtally/detail/support/os/process.hpp"

namespace tt = torchtally;

namespace {

constexpr int rounds = 3;
constexpr std::chrono::duration<double> span{3};

double share_of_a_core(std::optional<double> period) {
  const support::TempDir folder;
  tt::Run run{{.output_dir = folder / "run"}, {.warn = [](const auto&) {}}};
  if (period) run.add_callback(tt::SystemSampler{{.period = *period}});
  run.begin();
  std::this_thread::sleep_for(std::chrono::milliseconds{500});  // Start-up is paid once.
  const double before = tt::detail::platform::process_cpu_seconds().value();
  std::this_thread::sleep_for(span);
  const double seconds = tt::detail::platform::process_cpu_seconds().value() - before;
  run.end();
  return seconds / span.count();
}

}  // namespace

int main() {
  for (const double period : {1.0, 0.1, 0.01}) {
    double with = 0;
    double without = 0;
    for (int round = 0; round < rounds; ++round) {
      without += share_of_a_core(std::nullopt) / rounds;
      with += share_of_a_core(period) / rounds;
    }
    fmt::print("period {:4} s: {:.3f}% of a core, against {:.3f}% without the sampler\n", period, 100 * with,
               100 * without);
  }
}
