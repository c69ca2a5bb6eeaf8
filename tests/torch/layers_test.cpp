#include <cmath>
#include <cstddef>
#include <limits>
#include <vector>

#include "support/torch_test.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/torch/device.hpp"
#include "torchtally/torch/dropout.hpp"
#include "torchtally/torch/linear_cross_entropy.hpp"
#include "torchtally/torch/mixed_precision.hpp"

namespace layers {

namespace tt = torchtally;
using Catch::Approx;
using torch::Tensor;

namespace {

struct Head {
  Head() { torch::manual_seed(0); }
  static constexpr std::int64_t classes = 4100;
  Tensor input = torch::randn({2, 4, 6}, torch::requires_grad());
  Tensor weight = torch::randn({classes, 6}, torch::requires_grad());
  Tensor bias = torch::randn({classes}, torch::requires_grad());
  Tensor targets = torch::tensor({{0, 2047, -100, 2048}, {4099, -100, 4096, 2047}});

  [[nodiscard]] Tensor ours() const { return tt::linear_cross_entropy(input, weight, targets, {.bias = bias}); }

  /// Against LibTorch in double precision, with the gradient of whatever needs one.
  void check_against_libtorch(double tolerance = 1e-5) const {
    const auto wide = [](const Tensor& tensor) { return tensor.defined() ? tensor.to(torch::kDouble) : tensor; };
    const Tensor logits = torch::linear(wide(input), wide(weight), wide(bias));
    const Tensor expected = torch::cross_entropy_loss(logits.flatten(0, 1), targets.flatten());
    const Tensor loss = ours();
    CHECK(loss.item<double>() == Approx(expected.item<double>()).epsilon(tolerance));
    std::vector leaves{input, weight, bias};
    std::erase_if(leaves, [](const Tensor& leaf) { return !leaf.defined() || !leaf.requires_grad(); });
    const auto gradients = [&](const Tensor& of) { return torch::autograd::grad({3 * of}, leaves, {}, true); };
    const std::vector<Tensor> wanted = gradients(expected);
    const std::vector<Tensor> found = gradients(loss);
    for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
      CHECK(((found[leaf] - wanted[leaf]).norm() / wanted[leaf].norm()).item<double>() < tolerance);
    }
  }
};

}  // namespace

TEST_CASE_METHOD(Head, "linear_cross_entropy gives LibTorch's loss and gradients") {
  SECTION("with a bias") {}
  SECTION("without one") { bias = Tensor{}; }
  SECTION("with a frozen weight") { weight.set_requires_grad(false); }
  SECTION("with a frozen input") { input.set_requires_grad(false); }
  SECTION("with logits that exp cannot take") { input = (input * 30).detach().requires_grad_(); }
  SECTION("with half of the classes ruled out") {
    bias.detach().slice(0, 0, 2048).fill_(-std::numeric_limits<float>::infinity());
    targets = torch::where(targets.lt(0), targets, targets.clamp_min(2048));
  }
  SECTION("with tensors that are not contiguous") {
    weight = torch::randn({6, classes}).t().requires_grad_();
    targets = torch::randint(classes, {2, 4, 2}, torch::kLong).select(2, 0);
  }
  SECTION("in double precision") {
    for (Tensor* leaf : {&input, &weight, &bias}) *leaf = leaf->detach().to(torch::kDouble).requires_grad_();
  }
  check_against_libtorch();
}

TEST_CASE_METHOD(Head, "linear_cross_entropy follows autocast, and passes NaN on") {
  const auto exact = ours().item<double>();
  {
    const tt::Autocast autocast{torch::kCPU, torch::kBFloat16};
    CHECK(ours().scalar_type() == torch::kFloat);
    CHECK(ours().item<double>() != exact);
    check_against_libtorch(0.05);
  }
  {
    const c10::InferenceMode inference;
    CHECK(ours().item<double>() == exact);
  }
  weight.detach()[3000][0] = std::nan("");
  CHECK(std::isnan(ours().item<double>()));
}

TEST_CASE_METHOD(Head, "linear_cross_entropy multiplies only the rows that have a target") {
  tt::Run run{{}, tt::environment(torch::kCPU)};
  run.add_callback(tt::Mfu{{.peak_flops = 1e15}});
  run.begin();
  run.step_begin();
  ours().backward();
  run.step_end({.tokens = 8});
  CHECK(run.end().metrics.number("total_flops") == 3 * 2 * 6 * weight.numel());

  CHECK(tt::linear_cross_entropy(input, weight, targets.clamp_min(0), {.ignore_index = 0})
            .equal(tt::linear_cross_entropy(input, weight, targets.masked_fill(targets == 0, -100))));
  targets.fill_(-100);
  CHECK(std::isnan(ours().item<double>()));
}

TEST_CASE_METHOD(Head, "linear_cross_entropy lets a fixed bias change before backward") {
  bias.set_requires_grad(false);
  const Tensor expected = torch::autograd::grad({ours()}, {weight})[0];
  const Tensor loss = ours();
  bias.zero_();
  CHECK(torch::autograd::grad({loss}, {weight})[0].equal(expected));
}

TEST_CASE_METHOD(Head, "linear_cross_entropy refuses what does not fit") {
  support::check_refused([&] { tt::linear_cross_entropy(input, weight.t(), targets); }, {"[2, 4, 6]", "[6, 4100]"});
  support::check_refused([&] { tt::linear_cross_entropy(input, weight, targets[0]); }, {"targets [...]", "and [4]"});
  support::check_refused([&] { tt::linear_cross_entropy(input, weight, targets.to(torch::kInt)); }, {"Long", "Int"});
  support::check_refused([&] { tt::linear_cross_entropy(input, weight, targets + 101); }, {"0 to 4099", "got 4200"});
  support::check_refused([&] { tt::linear_cross_entropy(input, weight, targets, {.bias = weight}); }, {"bias [4100]"});
}

TEST_CASE_METHOD(Head, "linear_cross_entropy gives the same over several chunks, in each type") {
  constexpr std::int64_t rows = 2200;
  constexpr std::int64_t many_classes = 16400;
  input = torch::randn({2, rows / 2, 6}, torch::requires_grad());
  weight = torch::randn({many_classes, 6}, torch::requires_grad());
  bias = torch::randn({many_classes}, torch::requires_grad());
  targets = torch::randint(many_classes, {2, rows / 2}, torch::kLong);
  targets.slice(1, 0, 20).fill_(-100);
  SECTION("float32") { check_against_libtorch(); }
  SECTION("bfloat16") {
    const tt::Autocast autocast{torch::kCPU, torch::kBFloat16};
    check_against_libtorch(0.05);
  }
  SECTION("float16") {
    const tt::Autocast autocast{torch::kCPU, torch::kHalf};
    check_against_libtorch(0.01);
  }
  SECTION("when the graph is not kept") {
    const Tensor expected = torch::autograd::grad({3 * ours()}, {weight}, {}, /*retain_graph=*/true)[0];
    const Tensor loss = 3 * ours();
    loss.backward();
    CHECK(weight.grad().equal(expected));
    CHECK_THROWS_WITH(loss.backward(), Catch::Matchers::ContainsSubstring("a second time"));
  }
}

TEST_CASE_METHOD(Head, "linear_cross_entropy has a second derivative, also where the weight is tied") {
  const auto penalty_gradient = [&](const auto& loss_of) {
    const Tensor states = torch::embedding(weight, targets.clamp_min(0)).tanh();
    const Tensor slope = torch::autograd::grad({loss_of(states)}, {weight}, {}, true, /*create_graph=*/true)[0];
    return torch::autograd::grad({slope.square().sum()}, {weight})[0];
  };
  const Tensor expected = penalty_gradient([&](const Tensor& states) {
    return torch::cross_entropy_loss(torch::linear(states, weight, bias).flatten(0, 1), targets.flatten());
  });
  const Tensor found = penalty_gradient(
      [&](const Tensor& states) { return tt::linear_cross_entropy(states, weight, targets, {.bias = bias}); });
  CHECK(((found - expected).norm() / expected.norm()).item<double>() < 1e-5);
}

TEST_CASE("dropout drops each element by itself, and backward drops the same") {
  const double p = GENERATE(0.1, 0.5, 0.9);
  torch::manual_seed(0);
  const Tensor input = torch::ones({500, 400}).t().requires_grad_();
  const Tensor output = tt::dropout(input, p, true);
  const Tensor dropped = output == 0;
  const auto share = [](const Tensor& flags) { return flags.to(torch::kDouble).mean().item<double>(); };
  constexpr double margin = 0.005;  // Over four standard deviations.
  CHECK(share(dropped) == Approx(p).margin(margin));
  CHECK(share(dropped & dropped.roll(1, 0)) == Approx(p * p).margin(margin));
  CHECK(share(dropped & dropped.roll(1, 1)) == Approx(p * p).margin(margin));
  CHECK(share(dropped & (tt::dropout(input, p, true) == 0)) == Approx(p * p).margin(margin));
  CHECK(output.masked_select(~dropped).eq(static_cast<float>(1 / (1 - p))).all().item<bool>());

  const Tensor upstream = torch::randn({500, 400}).t();
  CHECK(torch::autograd::grad({output}, {input}, {upstream})[0].equal(upstream * output));
}

TEST_CASE("dropout depends on the seed and not on the threads, and leaves the rest to LibTorch") {
  const Tensor input = torch::randn({100'003});
  const auto seeded = [&](std::uint64_t seed, const auto& draw) {
    torch::manual_seed(seed);
    return draw();
  };
  const auto draw = [&] { return tt::dropout(input, 0.5, true); };
  const int threads = torch::get_num_threads();
  torch::set_num_threads(3);
  const Tensor first = seeded(1, draw);
  torch::set_num_threads(1);
  CHECK(seeded(1, draw).equal(first));
  CHECK_FALSE(seeded(2, draw).equal(first));
  torch::set_num_threads(threads);

  CHECK(tt::dropout(input, 0.5, false).equal(input));
  CHECK(tt::dropout(input, 0, true).equal(input));
  CHECK_FALSE(tt::dropout(input, 1, true).any().item<bool>());
  CHECK(tt::dropout(torch::empty({0, 3}), 0.5, true).size(1) == 3);
  const Tensor wide = input.to(torch::kDouble);
  CHECK(seeded(1, [&] {
          return tt::dropout(wide, 0.5, true);
        }).equal(seeded(1, [&] { return torch::dropout(wide, 0.5, true); })));
  support::check_refused([&] { tt::dropout(input, 1.5, true); }, {"dropout", "0 to 1", "1.5"});
}

}  // namespace layers
