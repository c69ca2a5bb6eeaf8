// Holds 256 MiB and is busy for half of the time, under a SystemSampler. It prints "ready", works until it gets a
// line on stdin, prints the summary and the log as JSON, and ends when stdin does.

#include <atomic>
#include <chrono>
#include <cstddef>
#include <iostream>
#include <limits>
#include <nlohmann/json.hpp>
#include <thread>
#include <vector>

#include "torchtally/callbacks/system_sampler.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/detail/support/os/process.hpp"

namespace tt = torchtally;
using namespace std::chrono_literals;

// No multiple of the kernel's tick: a load in step with it is counted up to a fifth too high or too low.
constexpr auto cycle = 20'618us;

int main() {
  const std::vector<char> held(std::size_t{256} << 20, 1);
  std::atomic<bool> done = false;
  std::thread worker{[&] {
    double worked = tt::detail::platform::process_cpu_seconds().value();
    for (auto next = std::chrono::steady_clock::now(); !done; std::this_thread::sleep_until(next += cycle)) {
      worked += std::chrono::duration<double>{cycle}.count() / 2;
      while (tt::detail::platform::process_cpu_seconds().value() < worked) {
      }
    }
  }};

  tt::Run run;
  run.add_callback(tt::SystemSampler{{.period = 0.2, .gpus = false}});
  run.begin();
  std::cout << "ready\n" << std::flush;
  std::cin.get();
  const tt::TrainOutput output = run.end();
  nlohmann::json summary = output.metrics;
  summary["log_history"] = output.log_history;
  std::cout << summary << '\n' << std::flush;

  done = true;
  worker.join();
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  return held.back() == 1 ? 0 : 1;
}
