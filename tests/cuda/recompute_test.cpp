#include <thread>

#include "cuda/on_null_cuda.hpp"
#include "torchtally/torchtally.hpp"

TEST_CASE("recompute replays a GPU's dropout and autocast on autograd's thread, with no wait and exact FLOPs") {
  namespace nn = torch::nn;
  namespace tt = torchtally;
  struct Call {
    std::thread::id thread;
    std::uint64_t random_offset;
    at::ScalarType type;
  };
  const torch::Device gpu{torch::kCUDA, 0};
  nn::Sequential block{nn::Linear(64, 64), nn::BatchNorm1d(64), nn::Dropout(0.5), nn::Linear(64, 64)};
  block->to(gpu);
  const at::Generator generator = at::globalContext().defaultGenerator(gpu);
  const torch::Tensor input = torch::ones({32, 64}, gpu).requires_grad_();
  std::vector<Call> calls;
  const auto layer = [&](const torch::Tensor& x) {
    torch::Tensor y = block->forward(x);
    calls.push_back({std::this_thread::get_id(), generator.get_offset(), y.scalar_type()});
    return y;
  };

  tt::Run run{{.logging_steps = 100}, tt::environment(gpu)};
  run.add_callback(tt::Mfu{});
  run.begin();
  for (int step = 0; step < 3; ++step) {
    calls.clear();
    null_cuda::reset();
    run.step_begin();
    const torch::Tensor loss = [&] {
      const tt::Autocast autocast{gpu, at::kBFloat16};
      return tt::recompute(layer, tt::recompute(layer, input)).sum();
    }();
    loss.backward();
    run.step_end();
  }

  const null_cuda::Counts last_step = null_cuda::counts();
  CHECK(last_step.waits.total() == 0);
  REQUIRE(calls.size() == 4);
  CHECK(calls[0].random_offset < calls[1].random_offset);
  CHECK(generator.get_offset() == calls[1].random_offset);
  for (std::size_t first = 0; first < 2; ++first) {
    const Call& second = calls[3 - first];
    CHECK(second.thread != std::this_thread::get_id());
    CHECK(second.random_offset == calls[first].random_offset);
    CHECK(second.type == at::kBFloat16);
  }
  constexpr double forward = 4 * 2 * 32 * 64 * 64;
  double on_the_gpu = 0;
  for (const null_cuda::Product& product : last_step.products) on_the_gpu += product.flops();
  CHECK(on_the_gpu == 4 * forward);
  const tt::Logs summary = run.end().metrics;
  CHECK(summary.number("total_flops") == 3 * 3 * forward);
  CHECK(summary.number("hfu").value() / summary.number("mfu").value() == Catch::Approx(4.0 / 3));
}

TEST_CASE("recompute accepts a recurrent layer that flattens its weights in each call") {
  const torch::Device gpu{torch::kCUDA, 0};
  torch::nn::LSTM lstm{8, 8};
  lstm->to(gpu);
  const auto layer = [&](const torch::Tensor& x) {
    lstm->flatten_parameters();
    return std::get<0>(lstm(x));
  };
  torchtally::recompute(layer, torchtally::recompute(layer, torch::ones({5, 2, 8}, gpu))).sum().backward();
  for (const torch::Tensor& weight : lstm->parameters()) CHECK(weight.grad().defined());
}
