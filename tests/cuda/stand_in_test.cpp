// The stand-in itself. The other tests expect counts of zero, which would mean nothing if it did not count.

#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDAGuard.h>

#include "cuda/on_null_cuda.hpp"

TEST_CASE("the stand-in counts kernels, copies and waits") {
  const torch::Tensor numbers = torch::arange(6.0F);
  null_cuda::reset();
  const torch::Tensor on_gpu = numbers.pin_memory().to(torch::kCUDA, /*non_blocking=*/true);
  const torch::Tensor doubled = on_gpu * 2;
  CHECK(null_cuda::counts().launches == 1);
  CHECK(null_cuda::counts().waits.total() == 0);

  CHECK(torch::equal(on_gpu.cpu(), numbers));
  const null_cuda::Counts counts = null_cuda::counts();
  CHECK(counts.waits.in_copy == 1);
  REQUIRE(counts.copies.size() == 2);
  CHECK(counts.copies[0].from == null_cuda::Memory::pinned);
  CHECK(counts.copies[1].to == null_cuda::Memory::pageable);
  CHECK(counts.contexts == std::set{0});
}

TEST_CASE("the stand-in sees a product's alignment and math") {
  const auto product_with = [](std::int64_t columns, torch::ScalarType type) {
    const auto options = torch::device(torch::kCUDA).dtype(type);
    null_cuda::reset();
    torch::mm(torch::empty({16, 32}, options), torch::empty({32, columns}, options));
    return null_cuda::counts().products.at(0);
  };
  CHECK(product_with(64, torch::kBFloat16).aligned);
  CHECK(product_with(64, torch::kBFloat16).flops() == 2 * 16 * 32 * 64);
  CHECK(!product_with(65, torch::kBFloat16).aligned);
  CHECK(product_with(64, torch::kFloat).math == "fp32");
  at::globalContext().setAllowTF32CuBLAS(true);
  CHECK(product_with(64, torch::kFloat).math == "tf32");
}

TEST_CASE("the stand-in counts a plan for each new shape of cuDNN's attention") {
  for (const std::int64_t length : {64, 128, 64}) {
    const torch::Tensor heads = torch::empty({2, 4, length, 64}, torch::device(torch::kCUDA).dtype(torch::kBFloat16));
    torch::scaled_dot_product_attention(heads, heads, heads, {}, 0, /*is_causal=*/true);
  }
  CHECK(null_cuda::counts().cudnn_launches == 3);
  CHECK(null_cuda::counts().cudnn_plans == 2);
}

TEST_CASE("the stand-in runs behind the host, and out of memory") {
  null_cuda::set({.memory_bytes = 1 << 30, .kernel_seconds = 1000});
  CHECK_THROWS_AS(torch::empty({1 << 30}, torch::kCUDA), c10::OutOfMemoryError);
  const torch::Tensor ones = torch::ones({4}, torch::kCUDA);
  c10::Event event{torch::kCUDA};
  event.record(c10::cuda::getCurrentCUDAStream());
  CHECK(!event.query());
}

TEST_CASE("the stand-in sees the context that a bare event opens on the first GPU") {
  null_cuda::set({.gpus = 2});
  const torch::Tensor ones = torch::ones({4}, torch::Device{torch::kCUDA, 1});
  CHECK(null_cuda::counts().contexts == std::set{1});
  c10::Event event{torch::kCUDA};
  event.record(c10::cuda::getCurrentCUDAStream(1));
  CHECK(null_cuda::counts().contexts == std::set{0, 1});
}

TEST_CASE("the stand-in refuses to query an event of a graph") {
  const c10::cuda::CUDAStreamGuard side{c10::cuda::getStreamFromPool()};
  torch::Tensor numbers = torch::ones({4}, torch::kCUDA);
  c10::Event event{torch::kCUDA};
  at::cuda::CUDAGraph graph;
  graph.capture_begin();
  numbers.add_(1);
  event.record(side.current_stream());
  graph.capture_end();
  graph.replay();
  CHECK(null_cuda::counts().capture_errors == 0);
  CHECK_THROWS(event.query());

  null_cuda::begin_capture(side.current_stream().stream());
  CHECK_THROWS(side.current_stream().synchronize());
  CHECK(!null_cuda::end_capture(side.current_stream().stream()));
}
