// The peak that ten processes measure, every other one beside four busy loops. A precision may be given: fp64 or bf16.

#include <fmt/format.h>
#include <sys/mman.h>
#include <torch/torch.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <list>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "support/child_process.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/time/phases.hpp"
#include "torchtally/torch/device.hpp"

namespace {

namespace tt = torchtally;
using tt::detail::steady_seconds;

constexpr double seconds_of_training = 1.5;

struct Result {
  double peak = 0;
  double mfu = 0;
  double highest_mfu = 0;
  double seconds_measuring = 0;
  std::optional<double> contention{};
  bool has_finding = false;
};

Result train(torch::ScalarType type) {
  torch::nn::Sequential model{torch::nn::Linear{512, 512}, torch::nn::ReLU{}, torch::nn::Linear{512, 512}};
  model->to(type);
  torch::optim::SGD optimizer{model->parameters(), 0.01};
  const torch::Tensor batch = torch::randn({512, 512}, type);

  tt::Run run{{.logging_steps = 1}, tt::environment(torch::kCPU)};
  run.add_callback(tt::Mfu{});
  run.begin();
  const double deadline = steady_seconds() + seconds_of_training;
  for (int step = 0; step < 2 || steady_seconds() < deadline; ++step) {
    run.step_begin();
    optimizer.zero_grad();
    const torch::Tensor loss = torch::mse_loss(model->forward(batch), batch);
    loss.backward();
    optimizer.step();
    run.step_end(loss, {.samples = batch.size(0)});
  }
  const tt::TrainOutput output = run.end();

  Result result{.peak = output.metrics.number("peak_flops").value(),
                .mfu = output.metrics.number("mfu").value(),
                .seconds_measuring = output.callback_times.at(std::string{tt::detail::peak_measurement_account}),
                .contention = output.metrics.number("cpu_contention"),
                .has_finding = std::ranges::count(output.findings, "cpu_contention", &tt::Finding::kind) > 0};
  for (const tt::Record& record : output.log_history) {
    result.highest_mfu = std::max(result.highest_mfu, record.logs.number("mfu").value_or(0));
  }
  return result;
}

/// It ends by itself if the benchmark is killed.
void keep_busy() {
  const double deadline = steady_seconds() + 60;
  while (steady_seconds() < deadline) {
  }
}

Result train_in_new_process(torch::ScalarType type, int busy_loops) {
  std::list<support::ChildProcess> neighbours;
  for (int loop = 0; loop < busy_loops; ++loop) neighbours.emplace_back(keep_busy);
  void* const memory = mmap(nullptr, sizeof(Result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::runtime_error{"cannot map memory"};
  support::ChildProcess child{[&] { *static_cast<Result*>(memory) = train(type); }};
  if (child.wait() != 0) throw std::runtime_error{"the child process failed"};
  const Result result = *static_cast<Result*>(memory);
  munmap(memory, sizeof(Result));
  return result;
}

int busy_loops_beside(std::size_t process) { return process % 2 == 0 ? 0 : 4; }

}  // namespace

int main(int argc, char** argv) {
  const std::string_view precision = argc > 1 ? argv[1] : "fp32";
  const auto type = precision == "fp64" ? torch::kDouble : precision == "bf16" ? torch::kBFloat16 : torch::kFloat;
  std::array<Result, 10> results;
  std::array<double, 10> peaks{};
  for (std::size_t process = 0; process < results.size(); ++process) {
    results.at(process) = train_in_new_process(type, busy_loops_beside(process));
    peaks.at(process) = results.at(process).peak;
  }
  std::ranges::sort(peaks);
  const double median = (peaks[4] + peaks[5]) / 2;

  fmt::print("Busy loops  Peak GFLOP/s  From median     MFU  Measuring  cpu_contention  Finding\n");
  double farthest = 0;
  double highest_mfu = 0;
  double longest = 0;
  for (std::size_t process = 0; process < results.size(); ++process) {
    const Result& result = results.at(process);
    const double distance = (result.peak / median) - 1;
    fmt::print("{:10}  {:12.1f}  {:+10.1f}%  {:5.1f}%  {:6.1f} ms  {:>14}  {}\n", busy_loops_beside(process),
               result.peak / 1e9, 100 * distance, 100 * result.mfu, 1000 * result.seconds_measuring,
               result.contention ? fmt::format("{:.3f}", *result.contention) : "absent",
               result.has_finding ? "yes" : "no");
    farthest = std::max(farthest, std::abs(distance));
    highest_mfu = std::max(highest_mfu, result.highest_mfu);
    longest = std::max(longest, result.seconds_measuring);
  }
  fmt::print("\nFarthest peak from the median  {:5.1f}%    (target: within 10%)\n", 100 * farthest);
  fmt::print("Highest MFU of any step        {:5.1f}%    (target: at most 100%)\n", 100 * highest_mfu);
  fmt::print("Longest measuring              {:5.1f} ms  (target: under 50 ms)\n", 1000 * longest);
}
