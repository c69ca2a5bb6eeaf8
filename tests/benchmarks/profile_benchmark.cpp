// What Profile and NanTrace cost over a run, and the gain that a finding predicts against the gain of its fix. The two
// runs of each pair are processes of one thread that take turns, so that both meet the same machine.

#include <fmt/format.h>
#include <semaphore.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <torchtally/torchtally.hpp>

#include "support/child_process.hpp"
#include "support/planted_faults.hpp"
#include "torchtally/detail/figures/statistics.hpp"
#include "torchtally/detail/support/os/process.hpp"

namespace {

namespace tt = torchtally;
namespace models = support::models;

struct Result {
  double cpu_seconds = 0;
  double step_seconds = 0;
  double predicted_gain = 0;
  double profiled_steps = 0;
  bool is_as_expected = false;
};

/// Gets its side, 0 or 1, and hooks that it must add to its run.
using Contender = std::function<Result(std::size_t side, const tt::RunSetup& turns)>;

std::array<Result, 2> in_turns(std::int64_t steps_a_turn, const Contender& contender) {
  struct Shared {
    std::array<sem_t, 2> turn{};
    std::atomic<bool> one_has_ended = false;
    std::array<Result, 2> results{};
  };
  void* const memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::runtime_error{"cannot map memory"};
  Shared& shared = *new (memory) Shared;
  for (const unsigned side : {0U, 1U}) sem_init(&shared.turn.at(side), 1, 1 - side);
  const auto play = [&](std::size_t side) {
    cpu_set_t one_core{};
    CPU_SET(0, &one_core);
    sched_setaffinity(0, sizeof(one_core), &one_core);
    at::set_num_threads(1);
    tt::RunSetup turns;
    turns.on_step_end([&](tt::Context& ctx) {
      if (ctx.state.global_step % steps_a_turn != 0 || shared.one_has_ended) return;
      const tt::TimeScope scope = ctx.time(tt::Phase::other);
      sem_post(&shared.turn.at(1 - side));
      sem_wait(&shared.turn.at(side));
    });
    sem_wait(&shared.turn.at(side));
    shared.results.at(side) = contender(side, turns);
    shared.one_has_ended = true;
    sem_post(&shared.turn.at(1 - side));
  };
  support::ChildProcess first{[&] { play(0); }};
  support::ChildProcess second{[&] { play(1); }};
  if (first.wait() != 0 || second.wait() != 0) throw std::runtime_error{"a child process failed"};
  const std::array<Result, 2> results = shared.results;
  munmap(memory, sizeof(Shared));
  return results;
}

std::string median_and_range(const std::vector<double>& values, int digits) {
  const auto [least, most] = std::ranges::minmax(values);
  return fmt::format("{1:.{0}f} ({2:.{0}f} to {3:.{0}f})", digits, tt::detail::quantile_of(values, 0.5), least, most);
}

struct Workload {
  std::string_view name;
  std::int64_t samples;
  std::int64_t steps;
  std::int64_t steps_a_turn;
  std::function<std::unique_ptr<models::Model>()> make;
};

Result train_watched(const Workload& workload, std::string_view watcher, const tt::RunSetup& turns) {
  tt::keep_freed_memory();
  torch::manual_seed(0);
  const auto model = workload.make();
  tt::AdamW optimizer{model->parameters()};
  models::Trainer trainer = models::trainer_for(*model, optimizer, workload.samples, {.max_steps = workload.steps});
  trainer.add_all(turns);
  trainer.add_callback(tt::Mfu{});
  // Half of the default budget, as the run has only half of the time that passes.
  if (watcher == "Profile") trainer.add_callback(tt::Profile{{.budget = tt::ProfileOptions{}.budget / 2}});
  if (watcher == "NanTrace") trainer.add_callback(tt::NanTrace{});
  const double before = tt::detail::platform::process_cpu_seconds().value();
  const tt::TrainOutput output = trainer.train();
  return {.cpu_seconds = tt::detail::platform::process_cpu_seconds().value() - before,
          .profiled_steps = output.metrics.number("profiled_steps").value_or(0)};
}

void measure_costs(int rounds) {
  constexpr std::string_view longer = "the same x 4";
  const std::array<Workload, 5> workloads{{
      {"32-64-1 MLP", 8, 250'000, 100, [] { return std::make_unique<models::Tiny>(); }},
      {"transformer", 4, 1200, 1, [] { return std::make_unique<models::Gpt>(); }},
      {longer, 4, 4800, 1, [] { return std::make_unique<models::Gpt>(); }},
      {"ResNet", 4, 1000, 1, [] { return std::make_unique<models::ResNet>(); }},
      {"LSTM", 16, 1200, 1, [] { return std::make_unique<models::Lstm>(); }},
  }};
  fmt::print("{:<13}{:<10}{:>9}{:>10}   CPU time over a run without it (target: at most 1.005)\n", "Model", "With",
             "Seconds", "Recorded");
  for (const Workload& workload : workloads) {
    for (const std::string_view watcher : {"nothing", "Profile", "NanTrace"}) {
      if (watcher == "nothing" && &workload != &workloads.front()) continue;  // One control shows the noise.
      if (watcher == "NanTrace" && workload.name == longer) continue;         // It has no fixed cost to spread.
      std::vector<double> ratios;
      Result watched;
      for (int round = 0; round < rounds; ++round) {
        const auto watching = static_cast<std::size_t>(round % 2);
        const auto results = in_turns(workload.steps_a_turn, [&](std::size_t side, const tt::RunSetup& turns) {
          return train_watched(workload, side == watching ? watcher : "nothing", turns);
        });
        watched = results.at(watching);
        ratios.push_back(watched.cpu_seconds / results.at(1 - watching).cpu_seconds);
      }
      fmt::print("{:<13}{:<10}{:>9.1f}{:>10}   {}\n", workload.name, watcher, watched.cpu_seconds,
                 watched.profiled_steps, median_and_range(ratios, 4));
      std::fflush(stdout);
    }
  }
}

Result train_with_fault(const models::PlantedFault& fault, bool is_planted, const tt::RunSetup& turns) {
  const tt::TrainOutput output = models::train_with(fault.name, is_planted, 40, turns);
  // The median, as the mean would count what recording adds to the slow run as a gain of the fix.
  Result result{.step_seconds = output.metrics.number("step_time_p50").value()};
  if (output.findings.empty()) {
    result.is_as_expected = !is_planted;
  } else if (const tt::Finding& first = output.findings.front(); is_planted) {
    result.is_as_expected = first.kind == fault.kind && first.evidence.find(fault.place) != std::string::npos;
    result.predicted_gain = first.gain_seconds.value_or(0) / static_cast<double>(output.global_step);
  }
  return result;
}

void measure_gains(int rounds) {
  fmt::print("{:<19}{:>7}{:>13}{:>12}   Predicted over measured gain (target: 0.8 to 1.2)\n", "Fault", "Slower",
             "Named first", "Twin clean");
  for (const models::PlantedFault& fault : models::planted_faults) {
    std::vector<double> slowdowns;
    std::vector<double> ratios;
    int named = 0;
    int clean = 0;
    for (int round = 0; round < rounds; ++round) {
      const auto [slow, twin] =
          in_turns(4, [&](std::size_t side, const auto& turns) { return train_with_fault(fault, side == 0, turns); });
      slowdowns.push_back(slow.step_seconds / twin.step_seconds);
      ratios.push_back(slow.predicted_gain / (slow.step_seconds - twin.step_seconds));
      named += slow.is_as_expected ? 1 : 0;
      clean += twin.is_as_expected ? 1 : 0;
    }
    fmt::print("{:<19}{:>7.2f}{:>11}/{}{:>10}/{}   {}\n", fault.name, tt::detail::quantile_of(slowdowns, 0.5), named,
               rounds, clean, rounds, median_and_range(ratios, 2));
    std::fflush(stdout);
  }
}

}  // namespace

/// `gains` or `costs` runs that part alone.
int main(int argc, char** argv) {
  const std::string_view part = argc > 1 ? argv[1] : "";
  if (part != "costs") measure_gains(5);
  if (part != "gains") measure_costs(3);
}
