// tt::recompute against the same function called plainly. Every comparison is bit for bit.

#include <ATen/CPUGeneratorImpl.h>
#include <torch/jit.h>

#include <thread>

#include "support/counting_allocator.hpp"
#include "support/torch_test.hpp"
#include "torchtally/torchtally.hpp"

namespace recompute_tests {
namespace {

namespace nn = torch::nn;
namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using torch::Tensor;
using Tensors = std::vector<Tensor>;
using Layer = std::function<Tensor(const Tensor&)>;
/// Calls a layer, plainly or through recompute().
using Call = std::function<Tensor(const Layer&, const Tensor&)>;

Tensor plainly(const Layer& layer, const Tensor& x) { return layer(x); }
Tensor recomputed(const Layer& layer, const Tensor& x) { return tt::recompute(layer, x); }

/// Also that the default generator is left in the same state.
void check_the_same(const std::function<Tensors(const Call&)>& experiment) {
  std::vector<Tensors> results;
  for (const Call& call : {Call{plainly}, Call{recomputed}}) {
    torch::manual_seed(3);
    results.push_back(experiment(call));
    results.back().push_back(torch::rand({4}));
  }
  REQUIRE(results[0].size() == results[1].size());
  for (std::size_t index = 0; index < results[0].size(); ++index) {
    CAPTURE(index);
    CHECK(results[0][index].equal(results[1][index]));
  }
}

Tensor trained(torch::IntArrayRef sizes) { return torch::randn(sizes).requires_grad_(); }

}  // namespace

TEST_CASE("recompute: dropout, autocast and the norms' statistics are as without it") {
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  CAPTURE(type);
  check_the_same([&](const Call& call) {
    nn::Sequential block{nn::Linear(8, 8),
                         nn::BatchNorm1d(6),
                         nn::Dropout(0.3),
                         nn::BatchNorm1d(nn::BatchNorm1dOptions(6).momentum(std::nullopt)),
                         nn::Linear(8, 8),
                         nn::Functional([](const Tensor& x) { return tt::dropout(x.to(at::kFloat), 0.3, true); }),
                         nn::InstanceNorm1d(nn::InstanceNorm1dOptions(6).track_running_stats(true))};
    const Layer layer = [&](const Tensor& x) { return block->forward(x); };
    tt::AdamW optimizer{block->parameters()};
    tt::GradScaler scaler{{.init_scale = 8}};
    for (int step = 0; step < 3; ++step) {
      std::optional<tt::Autocast> autocast;
      if (type != at::kFloat) autocast.emplace(at::kCPU, type);
      // The block's weights serve two segments, and also the code between them.
      const Tensor loss = call(layer, layer(call(layer, torch::randn({4, 6, 8})))).sin().mean();
      autocast.reset();
      optimizer.zero_grad();
      scaler.scale(loss).backward();
      scaler.step(optimizer);
    }
    Tensors state = block->parameters();
    for (const Tensor& buffer : block->buffers()) state.push_back(buffer);
    CHECK(block->named_buffers()["1.num_batches_tracked"].item<int>() == 9);
    return state;
  });
}

TEST_CASE("recompute: a buffer that the function changes and reads, and a generator of its own, are replayed") {
  check_the_same([](const Call& call) {
    const Tensor weight = trained({4});
    const Tensor count = torch::ones({4});
    const at::Generator generator = at::detail::createCPUGenerator(5);
    const Layer layer = [&](const Tensor& x) {
      count.slice(0, 1).mul_(3);
      count.add_(1);
      return (x * weight * count.clone() * torch::rand({4}, generator)).sin();
    };
    const Tensor inner = call(layer, call(layer, torch::ones({4})));
    const Tensor loss = (inner * count).sum() + (weight * count).sum();  // These save the buffer itself.
    loss.backward({}, /*retain_graph=*/true);
    loss.backward();
    return Tensors{weight.grad(), count, torch::rand({2}, generator)};
  });
}

TEST_CASE("recompute: a buffer that the function resizes has its earlier shape in the second run") {
  check_the_same([](const Call& call) {
    const Tensor weight = trained({4});
    const Tensor scale = torch::empty({0});
    const Layer layer = [&](const Tensor& x) {
      if (scale.numel() == 0) scale.resize_({4}).fill_(2);
      scale.add_(1);
      return (x * weight * scale.clone()).sin();
    };
    call(layer, call(layer, torch::ones({4}))).sum().backward();
    return Tensors{weight.grad(), scale};
  });
}

TEST_CASE("recompute takes a module or a generic lambda") {
  nn::Linear linear{4, 4};
  const Tensor x = torch::ones({4});
  CHECK(tt::recompute(linear, x).equal(linear(x)));
  CHECK(tt::recompute([&](const auto& input) { return linear->forward(input); }, x).equal(linear(x)));
}

TEST_CASE("recompute: any inputs, any result, frozen weights and captured activations") {
  check_the_same([](const Call& call) {
    const bool recomputes = *call.target<decltype(&plainly)>() == recomputed;
    const Tensor frozen = torch::randn({4, 4});
    const Tensor weight = trained({4, 4});
    const Tensor x = trained({2, 4});
    const Tensor captured = weight.exp();
    const auto pair = [=](const Tensor& a, const Tensor& same, const Tensor& ids, const Tensor& absent) {
      CHECK((a.is_same(same) && !absent.defined()));
      return std::tuple{a.mm(frozen).tanh() * same, torch::embedding(captured, ids).cos(), ids + 1};
    };
    const auto list = [](const Tensors& all) { return (all[0] * all[1]).sigmoid().unbind(); };
    const auto none = [owned = std::make_unique<Tensor>(weight)] { return owned->square().sum(); };
    const Tensor ids = torch::tensor({3, 1});
    const auto [a, b, next] = recomputes ? tt::recompute(pair, x, x, ids, Tensor{}) : pair(x, x, ids, Tensor{});
    const Tensors rows = recomputes ? tt::recompute(list, Tensors{a, b}) : list({a, b});
    const Tensor penalty = recomputes ? tt::recompute([&] { return none(); }) : none();
    (rows[1].sum() + penalty).backward();
    return Tensors{weight.grad(), x.grad(), next};
  });
}

TEST_CASE("recompute: nested calls, retain_graph, autograd::grad and second derivatives") {
  check_the_same([](const Call& call) {
    nn::Linear linear{4, 4};
    nn::BatchNorm1d norm{4};
    const Layer inner = [&](const Tensor& x) { return torch::dropout(norm(linear(x)).tanh(), 0.2, true); };
    const Layer outer = [&](const Tensor& x) { return call(inner, call(inner, x.sin()).cos()); };
    const Layer with_a_derivative = [&](const Tensor& x) {
      return torch::autograd::grad({call([](const Tensor& y) { return torch::dropout(y, 0.2, true).tanh(); }, x).sum()},
                                   {x}, {}, true, true)[0]
          .sin();
    };
    const Tensor x = trained({5, 4});
    const Tensor loss = call(with_a_derivative, call(outer, x)).square().sum();
    const Tensor slope = torch::autograd::grad({loss}, {x}, {}, true, /*create_graph=*/true)[0];
    const Tensor of_the_bias = torch::autograd::grad({loss}, {norm->bias}, {}, true)[0];
    (loss + slope.square().sum()).backward();
    return Tensors{slope, of_the_bias, x.grad(), linear->weight.grad(), norm->running_var, norm->num_batches_tracked};
  });
}

TEST_CASE("recompute: a TorchScript function, and a table that is made at the first call") {
  check_the_same([](const Call& call) {
    const auto script = torch::jit::compile("def f(x):\n  return (x * x).tanh() * x\n");
    const torch::jit::GraphOptimizerEnabledGuard as_in_a_segment{*call.target<decltype(&plainly)>() == recomputed};
    Tensor table;
    const Layer layer = [&](const Tensor& x) {
      if (!table.defined()) table = torch::arange(4.0).cos();
      return script->run_method("f", x * table).toTensor();
    };
    const Tensor x = trained({4});
    for (int step = 0; step < 3; ++step) call(layer, x).sum().backward();
    return Tensors{x.grad()};
  });
}

TEST_CASE("recompute: the function runs once more for a backward pass, and never without gradients") {
  int runs = 0;
  int gradients = 0;
  const Tensor weight = trained({3});
  weight.register_hook([&](const Tensor&) { ++gradients; });
  const auto owned = std::make_shared<int>();
  const auto run = [&] {
    return tt::recompute([&, owned](const Tensor& x) { return ++runs, (x * weight).sin().exp(); }, torch::ones({3}));
  };
  {
    const torch::NoGradGuard no_grad;
    CHECK_FALSE(run().requires_grad());
  }
  {
    const c10::InferenceMode inference;
    CHECK(run().is_inference());
  }
  run();
  CHECK(runs == 3);
  const Tensor loss = (run() + run()).sum();
  loss.backward();
  CHECK(runs == 7);
  CHECK(gradients == 1);
  CHECK(owned.use_count() == 1);
  CHECK_THROWS_WITH(loss.backward(), ContainsSubstring("a second time"));
}

TEST_CASE("recompute: activations are held for one segment at a time, also with retain_graph") {
  const bool retains = GENERATE(false, true);
  const auto peak = [&](const Call& call) {
    const support::CountingAllocator allocator;
    const Layer layer = [](Tensor x) {
      for (int depth = 0; depth < 16; ++depth) x = x.sin();
      return x;
    };
    Tensor x = trained({4096});
    for (int depth = 0; depth < 8; ++depth) x = call(layer, x);
    x.sum().backward({}, retains);
    return support::CountingAllocator::peak_gib();
  };
  CHECK(peak(recomputed) < peak(plainly) / 4);
}

TEST_CASE("recompute: a second run that differs is refused, and leaves the buffers and the generator as they were") {
  nn::Linear first{4, 4};
  nn::Linear other{4, 4};
  nn::BatchNorm1d norm{4};
  bool is_later = false;
  const auto check = [&](const Layer& layer, const std::string& words) {
    is_later = false;
    const Tensor loss =
        tt::recompute([&](const Tensor& x) { return layer(norm(x + torch::rand({4}))); }, trained({3, 4})).sum();
    is_later = true;
    const Tensor mean = norm->running_mean.clone();
    const Tensor state = at::detail::getDefaultCPUGenerator().get_state();
    CHECK_THROWS_WITH(loss.backward(), ContainsSubstring(words));
    CHECK(norm->running_mean.equal(mean));
    CHECK(at::detail::getDefaultCPUGenerator().get_state().equal(state));
  };
  check([&](const Tensor& x) { return is_later ? x.tanh() : x.relu(); }, "aten::tanh where it had called aten::relu");
  check([&](const Tensor& x) { return (x * (is_later ? 2 : 3)).sin(); }, "aten::mul with other arguments");
  check([&](const Tensor& x) { return (is_later ? other : first)(x); }, "used a weight or an activation (Float [4");
  check([&](const Tensor& x) { return x * torch::ones({is_later ? 1 : 4}); }, "Float [1] on cpu where it had made");
  check([&](const Tensor& x) { return is_later ? throw std::runtime_error{"its own error"} : x.sin(); },
        "its own error");
  check([&](const Tensor& x) { return (x + (is_later ? torch::rand({4}) : torch::ones({4}))).sin(); }, "other random");
}

TEST_CASE("recompute: a tensor that is changed in place is refused") {
  const Tensor weight = trained({4});
  Tensor x = weight * 2;
  const Tensor shift = torch::ones({4});
  const auto shifted = [&](const Tensor& input) { return (input + shift).exp(); };
  SECTION("an input, by the function") {
    CHECK_THROWS_WITH(tt::recompute([](const Tensor& input) { return input.relu_(); }, x),
                      ContainsSubstring("[recompute] aten::relu_ changes an input"));
    CHECK_THROWS_WITH(tt::recompute([&](const Tensor& input) { return input.mul_(2) * weight; }, shift),
                      ContainsSubstring("input 1 of 1 is needed for the second run, but was changed in place by"));
  }
  SECTION("an input, later") {
    const Tensor loss = tt::recompute(shifted, x).sum();
    x.mul_(2);
    CHECK_THROWS_WITH(loss.backward(), ContainsSubstring("changed in place before the backward pass"));
  }
  SECTION("a captured tensor") {
    const Tensor loss = tt::recompute(shifted, x).sum();
    shift.mul_(2);
    CHECK_THROWS_WITH(loss.backward(), ContainsSubstring("a tensor that the function reads (Float [4] on cpu)"));
  }
  SECTION("a result that autograd needs") {
    CHECK_THROWS_WITH(tt::recompute(shifted, x).mul_(2).sum().backward(), ContainsSubstring("the backward pass needs"));
  }
}

TEST_CASE("recompute: another thread's draws from the default generator neither disturb it nor are repeated") {
  Tensors of_the_thread;
  const Layer layer = [&](const Tensor& x) {
    const Tensor dropped = torch::dropout(x, 0.5, true);
    std::thread{[&] { of_the_thread.push_back(torch::rand({8})); }}.join();
    return tt::dropout(dropped, 0.5, true) * torch::randperm(64) * torch::randn({64}).sign() * torch::randint(9, {64});
  };
  const Tensor x = torch::ones({64}).requires_grad_();
  const Tensor y = recomputed([&](const Tensor& input) { return recomputed(layer, input); }, x);
  y.sum().backward();
  CHECK(x.grad().equal(y));
  REQUIRE(of_the_thread.size() == 3);
  CHECK_FALSE(of_the_thread[0].equal(of_the_thread[1]));
  CHECK_FALSE(of_the_thread[1].equal(of_the_thread[2]));
}

}  // namespace recompute_tests
