// Trained values, which no stand-in gives. Each part also runs on a CPU.

#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "check.hpp"

namespace gpu_check {
namespace {

struct Arithmetic {
  std::string name;
  std::optional<at::ScalarType> autocast;
  /// A few roundings in that type.
  double margin;
};

std::vector<Arithmetic> each_arithmetic() {
  return {{"fp32", std::nullopt, 1e-4}, {"bf16", at::kBFloat16, 2e-2}, {"fp16", at::kHalf, 3e-3}};
}

template <class Forward>
torch::Tensor computed_in(const Arithmetic& arithmetic, torch::Device device, const Forward& forward) {
  std::optional<tt::Autocast> autocast;
  if (arithmetic.autocast) autocast.emplace(device, *arithmetic.autocast);
  return forward();
}

std::vector<torch::Tensor> seeded_batches(torch::Device device) {
  torch::manual_seed(1);
  return torch::randn({6, 16, 32}).to(device).unbind();
}

void compare_losses(const std::string& title, const Arithmetic& arithmetic, const torch::Tensor& ours,
                    const torch::Tensor& stock, const std::vector<torch::Tensor>& leaves) {
  expect_close(title + ": the loss", ours, stock, arithmetic.margin / 10);
  const auto rows = static_cast<double>(leaves[0].size(0));
  const double scale = arithmetic.name == "fp16" ? 8 * rows : 1;  // As a GradScaler's.
  const auto got = torch::autograd::grad({ours * scale}, leaves);
  const auto expected = torch::autograd::grad({stock * scale}, leaves);
  const std::vector<std::string> names{"input", "weight", "bias"};
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    expect_close(fmt::format("{}: the {}'s gradient", title, names[i]), got[i], expected[i], arithmetic.margin);
  }
}

}  // namespace

void check_adamw(const Setting& setting) {
  torch::manual_seed(0);
  std::vector<torch::Tensor> ours;
  std::vector<torch::Tensor> stock;
  for (const std::int64_t size : {1, 7, 4096, setting.sized(3'000'001, 70'001)}) {
    ours.push_back(torch::randn({size}, setting.device).div(50).requires_grad_());
    stock.push_back(ours.back().detach().clone().requires_grad_());
  }
  const auto options = torch::optim::AdamWOptions{1e-2}.weight_decay(0.1);
  tt::AdamW fused{ours, torch::optim::AdamWOptions{options}.weight_decay(setting.plants_fault ? 0.11 : 0.1)};
  torch::optim::AdamW plain{stock, options};
  for (int step = 1; step <= 20; ++step) {
    for (std::size_t i = 0; i < ours.size(); ++i) {
      ours[i].mutable_grad() = torch::randn_like(ours[i]) * step;
      stock[i].mutable_grad() = ours[i].grad().clone();
    }
    if (step % 2 == 0) {
      fused.step_clipped(100);
      torch::nn::utils::clip_grad_norm_(stock, 100);
    } else {
      fused.step();
    }
    plain.step();
  }
  expect_close("weights after 20 steps against LibTorch's AdamW, half of them clipped", joined(ours), joined(stock),
               1e-5);
}

void check_infinity(const Setting& setting) {
  const auto train = [&](const std::vector<torch::Tensor>& batches, const tt::TrainingArguments& args) {
    auto model = seeded_mlp(setting.device);
    // A loss in fp16 would overflow at the first scale.
    const auto step = [&](const torch::Tensor& batch) {
      return model->forward(batch).to(torch::kFloat).square().mean();
    };
    const auto output = tt::Trainer{model, tt::AdamW{model->parameters(), 1e-2}, batches, step, args}.train();
    return std::pair{joined(model->parameters()), output.metrics.number("skipped_steps")};
  };
  const std::vector<torch::Tensor> clean = seeded_batches(setting.device);
  std::vector<torch::Tensor> spoilt = clean;
  spoilt.insert(spoilt.begin() + 3, torch::full_like(clean[0], std::numeric_limits<float>::infinity()));
  for (const Arithmetic& arithmetic : each_arithmetic()) {
    const tt::TrainingArguments args{
        .bf16 = arithmetic.name == "bf16",
        .fp16 = arithmetic.name == "fp16",
        .on_nonfinite = setting.plants_fault ? tt::NonFinitePolicy::proceed : tt::NonFinitePolicy::skip};
    const auto [weights, skipped] = train(spoilt, args);
    expect_value(arithmetic.name + ": skipped steps", skipped, 1, 0);
    expect_close(arithmetic.name + ": weights against a run without that batch", weights, train(clean, args).first,
                 arithmetic.name == "fp16" ? arithmetic.margin : 1e-6);  // fp16 goes on at half the scale.
  }
}

void check_resume(const Setting& setting) {
  const auto train = [&](const tt::TrainingArguments& args) {
    const std::vector<torch::Tensor> batches = seeded_batches(setting.device);
    auto model = seeded_mlp(setting.device, 0.3);
    double unsaved = 1;
    const auto step = [&](const torch::Tensor& batch) {
      if (setting.plants_fault) unsaved += 0.01;
      return model->forward(batch * unsaved).to(torch::kFloat).square().mean();
    };
    tt::Trainer trainer{model, tt::AdamW{model->parameters(), 1e-2}, batches, step, args};
    trainer.add_callback(tt::Ema{});
    return trainer.train();
  };
  for (const Arithmetic& arithmetic : each_arithmetic()) {
    const tt::ResumeCheck check = tt::check_resume(
        train,
        {.max_steps = 4, .max_grad_norm = 1, .bf16 = arithmetic.name == "bf16", .fp16 = arithmetic.name == "fp16"});
    if (!check.exact) fmt::print(stderr, "{}\n", check);
    expect_value(arithmetic.name + ": differences after a resume with dropout",
                 static_cast<double>(check.differences.size()), 0, 0);
  }
}

/// The device lags behind, so a buffer that is used again too early holds a later batch when the device reads it.
void check_prefetch(const Setting& setting) {
  std::vector<int> numbers(setting.sized(200U, 8U));
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto make_batch = [&](int number) {
    const int content = setting.plants_fault && number == 5 ? 6 : number;
    return torch::full({setting.sized(1 << 20, 64)}, content, torch::kInt);
  };
  const auto size = setting.sized<std::int64_t>(4096, 16);
  const torch::Tensor load = torch::randn({size, size}, setting.device);
  torch::Tensor wrong = torch::zeros({}, torch::dtype(torch::kLong).device(setting.device));
  int seen = 0;
  for (const torch::Tensor& batch : tt::Prefetch{numbers, {.batches = 4, .device = setting.device}, make_batch}) {
    wrong += batch.ne(seen).sum();
    load.mm(load);
    wrong += batch.ne(seen).sum();
    ++seen;
  }
  expect_count("batches", seen, static_cast<double>(numbers.size()));
  expect_value("wrong elements, with a busy device", wrong.item<double>(), 0, 0);
}

void check_loss(const Setting& setting) {
  torch::manual_seed(0);
  const torch::Device device = setting.device;
  const auto rows = setting.sized<std::int64_t>(8191, 71);
  const auto width = setting.sized<std::int64_t>(768, 32);
  const auto classes = setting.sized<std::int64_t>(50257, 203);
  const torch::Tensor input = torch::randn({rows, width}, device).requires_grad_();
  const torch::Tensor weight = torch::randn({classes, width}, device).div(20).requires_grad_();
  const torch::Tensor bias = torch::randn({classes}, device).requires_grad_();
  const torch::Tensor targets = torch::randint(classes, {rows}).masked_fill(torch::rand({rows}) < 0.2, -100);
  targets[0] = classes - 1;  // Beside the padding.

  for (const Arithmetic& arithmetic : each_arithmetic()) {
    for (const bool is_plain : {true, false}) {
      std::vector<torch::Tensor> leaves{input, weight};
      if (!is_plain) leaves.push_back(bias);
      const torch::Tensor offset = is_plain ? torch::Tensor{} : bias;
      const torch::Tensor ours = computed_in(arithmetic, device, [&] {
        return tt::linear_cross_entropy(setting.plants_fault ? input * 1.05 : input, weight,
                                        is_plain ? targets : targets.to(device), {.bias = offset});
      });
      const torch::Tensor stock = computed_in(arithmetic, device, [&] {
        return torch::cross_entropy_loss(torch::linear(input, weight, offset).to(torch::kFloat), targets.to(device));
      });
      const std::string title = arithmetic.name + (is_plain ? ", targets on the host" : ", with a bias");
      compare_losses(title, arithmetic, ours, stock, leaves);
    }
  }
}

void check_recompute(const Setting& setting) {
  for (const Arithmetic& arithmetic : each_arithmetic()) {
    const auto train = [&](bool recomputes) {
      const std::vector<torch::Tensor> batches = seeded_batches(setting.device);
      auto model = seeded_mlp(setting.device, 0.3);
      int calls = 0;
      const auto block = [&](const torch::Tensor& input) {
        ++calls;
        const bool goes_astray = setting.plants_fault && recomputes && calls % 2 == 0;
        return model->forward(input * (goes_astray ? 1.05 : 1.0));
      };
      const auto step = [&](const torch::Tensor& batch) {
        return (recomputes ? tt::recompute(block, batch) : block(batch)).to(torch::kFloat).square().mean();
      };
      const tt::TrainingArguments args{.bf16 = arithmetic.name == "bf16", .fp16 = arithmetic.name == "fp16"};
      tt::Trainer{model, tt::AdamW{model->parameters(), 1e-2}, batches, step, args}.train();
      if (recomputes) expect_count(arithmetic.name + ": calls", calls, 2 * static_cast<double>(batches.size()));
      return joined(model->parameters());
    };
    expect_close(arithmetic.name + ": weights against a run that recomputes nothing", train(true), train(false), 0);
  }
}

}  // namespace gpu_check
