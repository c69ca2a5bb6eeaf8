#include "torchtally/torch/adamw.hpp"

#include <sstream>

#include "support/torch_test.hpp"
#include "torchtally/system/detail/single_threaded.hpp"
#include "torchtally/torch/decay_groups.hpp"
#include "torchtally/torch/trainer.hpp"

namespace {

namespace tt = torchtally;
using Catch::Approx;
using torch::Tensor;
using torch::optim::AdamWOptions;

/// Contiguous, channels last, transposed, with gaps, of another type, and empty.
std::vector<Tensor> weights_of_every_layout() {
  torch::manual_seed(0);
  std::vector<Tensor> weights{torch::randn({5, 7}),
                              torch::randn({2, 3, 4, 5}).contiguous(torch::MemoryFormat::ChannelsLast),
                              torch::randn({6, 4}).t(),
                              torch::randn({4, 8}).slice(1, 0, 8, 2),
                              torch::randn({9}, torch::kDouble),
                              torch::randn({0})};
  for (Tensor& weight : weights) weight = weight.detach().requires_grad_();
  return weights;
}

void give_gradients(const std::vector<Tensor>& weights, std::uint64_t seed) {
  torch::manual_seed(seed);
  for (const Tensor& weight : weights) weight.mutable_grad() = torch::randn(weight.sizes(), weight.options());
}

void check_alike(const std::vector<Tensor>& ours, const std::vector<Tensor>& theirs) {
  for (std::size_t i = 0; i < ours.size(); ++i) CHECK(torch::allclose(ours[i], theirs[i], 1e-5, 1e-6));
}

}  // namespace

TEST_CASE("the fused AdamW's first step is the textbook's, with or without loss scaling") {
  const Tensor weight = torch::ones({}).requires_grad_();
  tt::AdamW optimizer{std::vector{weight, weight}, AdamWOptions{0.1}.weight_decay(0.01)};  // Tied.
  tt::GradScaler scaler{{.growth_interval = 1}};
  if (GENERATE(false, true)) {
    scaler.scale(weight * 1e35).backward();
    CHECK(scaler.step(optimizer).isinf().item<bool>());
    CHECK(weight.item<double>() == 1);
    CHECK(scaler.loss_scale() == 32768);
    optimizer.zero_grad();
    scaler.scale(weight * 0.5).backward();
    CHECK(scaler.step(optimizer, 10).item<double>() == 0.5);
    CHECK(scaler.loss_scale() == 65536);
  } else {
    optimizer.step([&] {
      (weight * 0.5).backward();
      return weight.detach();
    });
  }
  CHECK(weight.item<double>() == Approx(0.899).margin(1e-6));
}

TEST_CASE("the fused AdamW follows LibTorch's on any layout, clips alike, and takes over its saved state") {
  const auto options = AdamWOptions{0.05}.weight_decay(0.1).betas({0.8, 0.9}).amsgrad(GENERATE(false, true));
  const std::vector<Tensor> theirs = weights_of_every_layout();
  const std::vector<Tensor> ours = weights_of_every_layout();
  torch::optim::AdamW stock{theirs, options};
  tt::AdamW fused{ours, options};
  for (std::uint64_t step = 0; step < 6; ++step) {
    give_gradients(theirs, step);
    give_gradients(ours, step);
    if (step == 1) theirs[0].mutable_grad() = ours[0].mutable_grad() = Tensor{};
    const double norm = torch::nn::utils::clip_grad_norm_(theirs, 2);
    stock.step();
    CHECK(fused.step_clipped(2).item<double>() == Approx(norm));
    check_alike(ours, theirs);
    std::stringstream saved;
    if (step == 2) {
      torch::save(stock, saved);
      torch::load(fused, saved);
    } else if (step == 4) {
      torch::save(fused, saved);
      torch::load(stock, saved);
    }
  }
}

TEST_CASE("small tensors are updated on one thread to the same bits, and the threads come back") {
  const int threads = torch::get_num_threads();
  torch::set_num_threads(2);
  const auto updated_beside = [](std::int64_t other_size) {
    torch::manual_seed(0);
    const std::vector weights{torch::randn({1001}, torch::requires_grad()),
                              torch::zeros({other_size}, torch::requires_grad())};
    give_gradients(weights, 1);
    tt::AdamW{weights}.step();
    return weights.front();
  };
  CHECK(torch::equal(updated_beside(1), updated_beside(100'000)));
  CHECK(torch::get_num_threads() == 2);
  {
    const tt::detail::SingleThreaded alone;
    CHECK(torch::get_num_threads() == 1);
  }
  torch::set_num_threads(threads);
}

TEST_CASE("the fused AdamW tells autograd of its update, and names what it cannot take") {
  const Tensor weight = torch::ones({2}).requires_grad_();
  tt::AdamW optimizer{std::vector{weight}};
  const Tensor stale = weight.square().sum();
  weight.mutable_grad() = torch::ones({2});
  optimizer.step();
  CHECK_THROWS_WITH(stale.backward(), Catch::Matchers::ContainsSubstring("inplace operation"));
  support::check_refused([&] { optimizer.step_clipped(0); }, {"max_norm", "got 0"});
  support::check_refused([&] { optimizer.step_scaled(torch::ones({2})); }, {"one element"});
  weight.mutable_grad() = torch::ones({2}).to_sparse();
  support::check_refused([&] { optimizer.step(); }, {"sparse", "Adagrad"});
}

TEST_CASE("decay groups spare biases and norms, and leave out what is frozen or tied") {
  const torch::nn::Linear shared{3, 3};
  const torch::nn::Linear frozen{3, 3};
  for (const Tensor& parameter : frozen->parameters()) parameter.requires_grad_(false);
  torch::nn::Sequential model{shared, torch::nn::LayerNorm{std::vector<std::int64_t>{2, 3}}, shared, frozen};
  const tt::AdamW optimizer{tt::decay_groups(model, AdamWOptions{0.5}.weight_decay(0.25))};
  REQUIRE(optimizer.param_groups().size() == 2);
  const auto options_of = [&](std::size_t group) {
    return dynamic_cast<const AdamWOptions&>(optimizer.param_groups()[group].options());
  };
  REQUIRE(optimizer.param_groups()[0].params().size() == 1);
  CHECK(optimizer.param_groups()[0].params()[0].is_same(shared->weight));
  CHECK(optimizer.param_groups()[1].params().size() == 3);
  CHECK(options_of(0).weight_decay() == 0.25);
  CHECK(options_of(1).weight_decay() == 0);
  CHECK(options_of(1).lr() == 0.5);
  support::check_refused([&] { tt::decay_groups(frozen); }, {"no parameter"});
}

TEST_CASE("the Trainer folds weighting and clipping into the fused AdamW, and a hook on the gradients changes no bit") {
  const auto train = [](bool fuses, bool watches) {
    torch::manual_seed(0);
    torch::nn::Linear model{20, 3};
    std::unique_ptr<torch::optim::Optimizer> optimizer = std::make_unique<torch::optim::AdamW>(model->parameters());
    if (fuses) optimizer = std::make_unique<tt::AdamW>(model->parameters());
    tt::Trainer trainer{
        model,
        optimizer,
        torch::randn({10, 20}).split_with_sizes({1, 4, 2, 3}),
        [&](const Tensor& batch) { return tt::StepResult{model(batch).square().mean(), {.samples = batch.size(0)}}; },
        {.num_train_epochs = 3, .gradient_accumulation_steps = 2, .max_grad_norm = 0.1, .logging_steps = 2}};
    const auto check_clipped = [&](tt::Context&) {
      CHECK(torch::nn::utils::clip_grad_norm_(model->parameters(), 1e9) == Approx(0.1));
    };
    trainer.on_step_end(check_clipped);
    if (watches) trainer.on_pre_optimizer_step(check_clipped);
    const double norm = support::figure(trainer.train().log_history.at(2).logs, "grad_norm");
    return std::pair{model->weight, norm};
  };
  const auto [weight, norm] = train(true, false);
  CHECK(train(true, true).first.equal(weight));
  const auto [stock_weight, stock_norm] = train(false, false);
  check_alike({weight}, {stock_weight});
  CHECK(norm == Approx(stock_norm));
}
