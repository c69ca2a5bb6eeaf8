// Both calls change the whole process. ctest gives each test one of its own.

#include <c10/core/CPUAllocator.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <cstdint>
#include <thread>
#include <vector>

#include "support/child_process.hpp"
#include "support/torch_test.hpp"
#include "torchtally/callbacks/cpu_memory.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/torch/detail/kernels/product_kernels.hpp"
#include "torchtally/torch/device.hpp"
#include "torchtally/torch/onednn_products.hpp"
#include "torchtally/torch/tensor_heap.hpp"

namespace cpu_speed {

namespace tt = torchtally;
using torch::Tensor;

namespace {

void need_onednn_products() {
  if (!tt::use_onednn_products()) SKIP("it needs an AMD CPU with AVX-512, and a LibTorch with MKL and oneDNN");
  torch::manual_seed(0);
}

Tensor random_matrix(std::int64_t rows, std::int64_t columns, bool is_transposed) {
  return is_transposed ? torch::randn({columns, rows}).t() : torch::randn({rows, columns});
}

void check_close(const Tensor& found, const Tensor& exact) {
  REQUIRE(found.sizes() == exact.sizes());
  CHECK(found.is_contiguous());
  CHECK(((found - exact).abs().max() / exact.abs().max()).item<double>() < 2e-6);
}

}  // namespace

TEST_CASE("oneDNN's products are right in each layout, at sizes that are padded and that are not") {
  need_onednn_products();
  const std::int64_t rows = GENERATE(1, 17, 254, 256, 301);
  const std::int64_t inner = GENERATE(130, 512);
  const Tensor left = random_matrix(rows, inner, GENERATE(false, true));
  const Tensor right = random_matrix(inner, 515, GENERATE(false, true));
  const Tensor exact = left.to(torch::kDouble).mm(right.to(torch::kDouble));
  const Tensor bias = torch::randn({515});
  check_close(left.mm(right), exact);
  check_close(torch::addmm(bias, left, right, 0.5, -2), (0.5 * bias) - (2 * exact));
  check_close(torch::addmm(bias, left, right, true), bias + exact);
  check_close(torch::addmm(bias * std::nan(""), left, right, 0), exact);
  check_close(left.slice(1, 0, inner, 2).mm(right.slice(0, 0, inner, 2)),
              left.to(torch::kDouble).slice(1, 0, inner, 2).mm(right.to(torch::kDouble).slice(0, 0, inner, 2)));
}

TEST_CASE("oneDNN's products of batches are right") {
  need_onednn_products();
  const std::int64_t positions = GENERATE(120, 127, 128);
  const Tensor queries = torch::randn({6, positions, 64});
  const Tensor keys = torch::randn({6, positions, 64}).mT();
  const Tensor mask = torch::randn({positions, positions});
  const Tensor exact = queries.to(torch::kDouble).bmm(keys.to(torch::kDouble));
  check_close(queries.bmm(keys), exact);
  check_close(torch::baddbmm(mask, queries, keys, 1, 0.125), mask + (0.125 * exact));
}

TEST_CASE("oneDNN's products repeat, can be switched off, and keep LibTorch's errors and FLOPs") {
  const Tensor left = torch::randn({250, 1024}, torch::requires_grad());
  const Tensor right = torch::randn({1024, 256}, torch::requires_grad());
  need_onednn_products();
  const Tensor stock = at::cpu::mm(left.detach(), right.detach());
  CHECK_FALSE(left.mm(right).equal(stock));
  CHECK(left.mm(right).equal(left.mm(right)));
  at::globalContext().setUserEnabledMkldnn(false);
  CHECK(left.mm(right).equal(stock));
  at::globalContext().setUserEnabledMkldnn(true);

  using Catch::Matchers::ContainsSubstring;
  CHECK_THROWS_WITH(left.mm(left), ContainsSubstring("cannot be multiplied"));
  CHECK_THROWS_WITH(torch::addmm(torch::ones({3}), left, right), ContainsSubstring("expanded size"));

  tt::Run run{{}, tt::environment(torch::kCPU)};
  run.add_callback(tt::Mfu{{.peak_flops = 1e15}});
  run.begin();
  run.step_begin();
  left.mm(right).relu_().sum().backward();
  run.step_end({.tokens = 250});
  CHECK(run.end().metrics.number("total_flops") == 3 * 2 * 250 * right.numel());
  check_close(right.grad(), left.detach().t().to(torch::kDouble).mm(left.mm(right).gt(0).to(torch::kDouble)));
}

TEST_CASE("Sizes are rounded up to eight in a doubling, by at most an eighth") {
  std::vector<std::int64_t> sizes;
  for (std::int64_t size = 1025; size <= 2048; ++size) {
    const std::int64_t rounded = tt::detail::product_kernels::rounded_size(size);
    REQUIRE((rounded >= size && rounded <= size + (size / 8)));
    if (sizes.empty() || sizes.back() != rounded) sizes.push_back(rounded);
  }
  CHECK(sizes.size() == 8);
}

TEST_CASE("In the tensor heap, a large tensor takes the place of small ones that were freed") {
  const Tensor older = torch::ones({1 << 16});
  REQUIRE(tt::use_tensor_heap());
  CHECK(tt::use_tensor_heap());
  std::vector<Tensor> activations(8);
  for (Tensor& activation : activations) activation = torch::ones({1 << 16});
  const void* const start = activations.front().data_ptr();
  activations.clear();
  CHECK(torch::ones({1 << 19}).data_ptr() == start);
  CHECK(older.resize_({1 << 17}).slice(0, 0, 1 << 16).sum().item<double>() == 1 << 16);
  CHECK_THROWS_WITH(torch::empty({std::int64_t{1} << 50}), Catch::Matchers::ContainsSubstring("allocate"));
}

TEST_CASE("What an earlier run left in the tensor heap does not hide the rise of the next") {
  REQUIRE(tt::use_tensor_heap());
  const Tensor kept = torch::ones({10'001});
  for (int attempt = 0; attempt < 2; ++attempt) {
    tt::Run run{{}, tt::environment(torch::kCPU)};
    run.add_callback(tt::CpuMemory{});
    run.begin();
    run.step_begin();
    torch::ones({1 << 24});
    run.step_end();
    CHECK(run.end().metrics.number("cpu_memory_rise_gib") > 0.05);
  }
  CHECK(kept.sum().item<double>() == 10'001);
}

TEST_CASE("A child can use the tensor heap, though another thread did so at the fork") {
  REQUIRE(tt::use_tensor_heap());
  const auto allocate = [] { c10::GetCPUAllocator()->allocate(1 << 16); };
  std::atomic<bool> is_over = false;
  std::thread other{[&] {
    while (!is_over) allocate();
  }};
  for (int attempt = 0; attempt < 10; ++attempt) {
    support::ChildProcess child{[&] {
      ::alarm(10);
      allocate();
    }};
    CHECK(child.wait() == 0);
  }
  is_over = true;
  other.join();
}

TEST_CASE("The tensor heap leaves a program's own allocator in place") {
  struct Own final : c10::Allocator {
    c10::DataPtr allocate(std::size_t bytes) override { return c10::GetDefaultCPUAllocator()->allocate(bytes); }
    void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }
  } own;
  c10::Allocator* const before = c10::GetCPUAllocator();
  c10::SetCPUAllocator(&own);
  CHECK_FALSE(tt::use_tensor_heap());
  CHECK(c10::GetCPUAllocator() == &own);
  c10::SetCPUAllocator(before);
}

}  // namespace cpu_speed
