// A Run alone, at ten times the steps, the keys and the callbacks.

#include <algorithm>
#include <string>
#include <torchtally/core.hpp>
#include <vector>

#include "torchtally/detail/support/clock.hpp"

namespace tt = torchtally;

namespace {

struct Size {
  int steps = 20'000;
  int keys = 10;
  int callbacks = 10;
};

struct Cost {
  double seconds_a_step;
  double history_bytes;
};

Cost cost_of(const Size& size) {
  tt::Run run{{.logging_steps = 100}};
  std::vector<std::string> keys;
  keys.reserve(static_cast<std::size_t>(size.keys));
  for (int key = 0; key < size.keys; ++key) keys.push_back(fmt::format("layer.{}.norm", key));
  std::int64_t calls = 0;
  for (int callback = 0; callback < size.callbacks; ++callback) run.on_step_end([&](tt::Context&) { ++calls; });
  run.begin();
  const double start = tt::detail::steady_seconds();
  for (int step = 0; step < size.steps; ++step) {
    run.step_begin();
    for (const std::string& key : keys) run.logs().add_mean(key, step);
    run.step_end(1.0, {.samples = 8});
  }
  return {(tt::detail::steady_seconds() - start) / size.steps, static_cast<double>(run.context().history_bytes())};
}

void compare(const char* what, const Size& small, const Size& large) {
  std::vector<double> ratios(11);
  for (double& ratio : ratios) ratio = cost_of(large).seconds_a_step / cost_of(small).seconds_a_step;
  std::ranges::sort(ratios);
  fmt::print("10 x the {:<10} {:5.2f} x the time a step ({:.2f} to {:.2f}), {:5.2f} x the history's memory\n", what,
             ratios[ratios.size() / 2], ratios.front(), ratios.back(),
             cost_of(large).history_bytes / cost_of(small).history_bytes);
}

}  // namespace

int main() {
  fmt::print("A bare step takes {:.2f} us\n",
             1e6 * cost_of({.steps = 1'000'000, .keys = 0, .callbacks = 0}).seconds_a_step);
  compare("steps", {}, {.steps = 200'000});
  compare("keys", {.steps = 2000, .keys = 100}, {.steps = 2000, .keys = 1000});
  compare("callbacks", {.steps = 2000, .callbacks = 100}, {.steps = 2000, .callbacks = 1000});
}
