#include <c10/util/ScopeExit.h>

#include "support/torch_test.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/system/detail/cpu_peak.hpp"
#include "torchtally/torch/device.hpp"

namespace peak_tests {
namespace {

namespace tt = torchtally;

tt::TrainOutput multiply_in(torch::ScalarType type) {
  tt::Run run{{}, tt::environment(torch::kCPU)};
  run.add_callback(tt::Mfu{});
  run.begin();
  const torch::Tensor matrix = torch::ones({8, 8}, type);
  for (int step = 0; step < 2; ++step) {
    run.step_begin();
    run.step_end(matrix.mm(matrix).sum(), {.samples = 8});
  }
  return run.end();
}

}  // namespace

TEST_CASE("a CPU's peak is measured once, and follows LibTorch's threads and use of oneDNN") {
  if (!tt::detail::read_cpu_units()) SKIP("this is no x86-64 CPU");
  const auto restore = c10::make_scope_exit([threads = at::get_num_threads()] {
    at::set_num_threads(threads);
    at::globalContext().setUserEnabledMkldnn(true);
  });
  const auto peak_a_core = [](int threads) {
    at::set_num_threads(threads);
    const double cores = tt::detail::cores_at_work("", tt::detail::usable_cpus(), threads, 1);
    return support::figure(multiply_in(torch::kFloat).metrics, "peak_flops") / cores;
  };
  CHECK(peak_a_core(1) == Catch::Approx(peak_a_core(2)).epsilon(1e-12));

  const double in_fp32 = support::figure(multiply_in(torch::kFloat).metrics, "peak_flops");
  at::globalContext().setUserEnabledMkldnn(false);
  for (const auto& [type, share] : {std::pair{torch::kBFloat16, 1.0}, {torch::kDouble, 0.5}}) {
    const tt::TrainOutput output = multiply_in(type);
    CHECK(support::figure(output.metrics, "peak_flops") == Catch::Approx(share * in_fp32).epsilon(1e-12));
    CHECK(std::ranges::count(output.findings, "slow_precision", &tt::Finding::kind) == 1);
  }
}

}  // namespace peak_tests
