#include <functional>
#include <ranges>
#include <string>

#include "support/torch_test.hpp"
#include "torchtally/torchtally.hpp"

namespace sparse_test {
namespace {

namespace tt = torchtally;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using torch::Tensor;

Tensor laid_out(const Tensor& dense, at::Layout layout) { return dense.to_sparse(layout); }

tt::TrainOutput count(const std::function<void()>& work) {
  tt::Run run{{}, tt::environment(torch::kCPU)};
  run.add_callback(tt::Mfu{{.peak_flops = 1e15}});
  run.begin();
  run.step_begin();
  work();
  run.step_end({.samples = 1});
  return run.end();
}

double flops_of(const std::function<void()>& work) { return figure(count(work).metrics, "total_flops"); }

TEST_CASE("sparse: a product with a dense operand counts the stored values, in any layout and on either side") {
  const Tensor graph = laid_out(torch::eye(6), GENERATE(at::kSparse, at::kSparseCsr, at::kSparseCsc));
  CAPTURE(graph.layout());
  CHECK(flops_of([&] { graph.mm(torch::ones({6, 5})); }) == 2 * 6 * 5);
  CHECK(flops_of([&] { torch::ones({4, 6}).mm(graph); }) == 2 * 6 * 4);
  if (graph.layout() != at::kSparseCsc) CHECK(flops_of([&] { graph.mv(torch::ones({6})); }) == 2 * 6);
}

TEST_CASE("sparse: blocks and batches count all their stored values") {
  const Tensor blocks = torch::eye(6).to_sparse_bsr({2, 2});
  CHECK(flops_of([&] { blocks.mv(torch::ones({6})); }) == 2 * 12);
  const Tensor batch = torch::eye(6).repeat({3, 1, 1}).to_sparse();
  CHECK(flops_of([&] { batch.bmm(torch::ones({3, 6, 5})); }) == 2 * 18 * 5);
}

TEST_CASE("sparse: a product of two sparse matrices is not taken for a dense one without a count") {
  const Tensor graph = torch::eye(6).to_sparse_csr();
  const tt::TrainOutput output = count([&] { graph.mm(graph); });
  CHECK_FALSE(output.metrics.number("total_flops"));
  CHECK_THAT(output.warnings.at(0), ContainsSubstring("two sparse matrices") && ContainsSubstring("Counts::flops"));
}

TEST_CASE("sparse: a footprint weighs what is stored") {
  const auto [layout, indices] = GENERATE(table<at::Layout, int>({{at::kSparse, 200}, {at::kSparseCsr, 201}}));
  torch::nn::Module model;
  model.register_buffer("graph", laid_out(torch::eye(100), layout));
  CHECK(tt::footprint(model).total().buffers == (indices * 8) + (100 * 4));
}

TEST_CASE("sparse: a sparse parameter is clipped, and Ema leaves it out") {
  const at::Layout layout = GENERATE(at::kSparse, at::kSparseCsr);
  torch::nn::Module model;
  const Tensor graph = model.register_parameter("graph", laid_out(torch::eye(4), layout));
  const Tensor weight = model.register_parameter("weight", torch::ones({}));
  torch::optim::SGD optimizer{model.parameters(), 0.1};
  const auto step = [&](int) { return (2 * graph.values().sum()) + (3 * weight); };
  tt::Trainer trainer{model, optimizer, std::views::iota(0), step, {.max_steps = 2, .max_grad_norm = 1}};
  const tt::Ema& ema = trainer.add_callback(tt::Ema{});
  trainer.on_pre_optimizer_step([&](tt::Context&) {
    CHECK(graph.grad().to_dense().sum().item<double>() == Approx(4 * 2.0 / 5));
    CHECK(weight.grad().item<double>() == Approx(3.0 / 5));
    graph.mutable_grad().reset();  // LibTorch's optimizers cannot update every layout.
  });
  const tt::TrainOutput output = trainer.train();
  CHECK(ema.save_tensors().size() == 1);
  CHECK_THAT(output.warnings.at(0), ContainsSubstring("'graph'") && ContainsSubstring("not averaged"));
}

TEST_CASE("sparse: NanTrace names a sparse buffer, and its replay leaves a sparse tensor as it was") {
  const at::Layout layout = GENERATE(at::kSparse, at::kSparseCsr);
  CAPTURE(layout);
  torch::nn::Module model;
  const Tensor degrees = torch::tensor({1.0F, 0.0F, 2.0F});
  const Tensor graph = model.register_buffer("graph", laid_out(degrees.reciprocal().diag(), layout));
  const Tensor fading = model.register_buffer("fading", laid_out(torch::eye(3), layout));
  const Tensor weight = model.register_parameter("weight", torch::ones({3, 2}));
  torch::optim::SGD optimizer{model.parameters(), 0.1};
  const auto step = [&](int) {
    fading.mul_(0.5);
    return graph.mm(weight).sum();
  };
  tt::Trainer trainer{model, optimizer, std::views::iota(0), step, {.max_steps = 1}};
  trainer.add_callback(tt::NanTrace{});
  const tt::TrainOutput output = trainer.train();
  CHECK(output.metrics.text("nonfinite_origin").value_or("") == "weight");
  CHECK(output.metrics.text("nonfinite_origin_tensor").value_or("") == "graph");
  CHECK(fading.to_dense().equal(torch::eye(3) / 2));
}

}  // namespace
}  // namespace sparse_test
