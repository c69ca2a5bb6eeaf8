#include <cstdint>
#include <optional>
#include <string>
#include <torchtally/torchtally.hpp>
#include <utility>
#include <vector>

#include "cuda/on_null_cuda.hpp"

namespace trainer_on_null_cuda {
namespace {

namespace tt = torchtally;

constexpr std::int64_t rows = 16;
constexpr std::int64_t width = 64;
/// Two layers, of which the first needs no gradient for its input.
constexpr double flops_a_step = 5 * 2 * rows * width * width;

struct Mlp {
  Mlp() { model->to(torch::kCUDA); }

  auto step() {
    return [this](const torch::Tensor& batch, tt::Context& ctx) {
      const torch::Tensor output = model->forward(batch);
      ctx.gather("outputs", output);
      if (plants_a_wait) static_cast<void>(output.sum().item<float>());
      return output.square().mean();
    };
  }

  auto trainer(tt::TrainingArguments args) {
    args.max_grad_norm = 1;
    return tt::Trainer{model, tt::AdamW{model->parameters(), 1e-3}, batches, step(), args};
  }

  /// Counts five steps, none of which is the first or logs.
  void count_quiet_steps(tt::RunSetup& setup) {
    setup.on_step_end([this](tt::Context& ctx) {
      if (ctx.state.global_step == 2) null_cuda::reset();
      if (ctx.state.global_step == 7) quiet = null_cuda::counts();
    });
  }

  torch::nn::Sequential model{torch::nn::Linear{width, width}, torch::nn::Dropout{0.1},
                              torch::nn::Linear{width, width}};
  std::vector<torch::Tensor> batches = std::vector(8, torch::ones({rows, width}, torch::kCUDA));
  bool plants_a_wait = false;
  null_cuda::Counts quiet;
};

}  // namespace

TEST_CASE_METHOD(Mlp, "in each precision, the Trainer makes no wait, and Mfu counts what cuBLAS gets") {
  using tt::Precision;
  // fp32 comes last, so it shows that tf32 was put back.
  for (const Precision precision : {Precision::bf16, Precision::fp16, Precision::tf32, Precision::fp32}) {
    const std::string name{to_string(precision)};
    CAPTURE(name);
    auto made = trainer({.bf16 = name == "bf16",
                         .fp16 = name == "fp16",
                         .on_nonfinite = tt::NonFinitePolicy::skip,
                         .tf32 = name == "tf32" ? std::optional{true} : std::nullopt});
    made.add_callback(tt::Mfu{});
    count_quiet_steps(made);
    const tt::Logs summary = made.train().metrics;
    CHECK(quiet.waits.total() == 0);
    double in_cublas = 0;
    for (const null_cuda::Product& product : quiet.products) in_cublas += product.math == name ? product.flops() : 0;
    CHECK(in_cublas == 5 * flops_a_step);
    CHECK(summary.number("total_flops") == 8 * flops_a_step);
    CHECK(summary.text("peak_flops_precision") == name);
    const double listed = tt::listed_peak_flops(null_cuda::conditions().name, precision).value();
    CHECK(summary.number("peak_flops").value() == Catch::Approx(listed));
  }
}

TEST_CASE("tf32 false reaches convolutions, which LibTorch would run in TF32") {
  torch::nn::Conv2d model{8, 8, 3};
  model->to(torch::kCUDA);
  const std::vector batches(2, torch::ones({2, 8, 8, 8}, torch::kCUDA));
  const auto precision_with = [&](std::optional<bool> tf32) {
    const auto step = [&](const torch::Tensor& batch) { return model(batch).mean(); };
    tt::Trainer trainer{model, tt::AdamW{model->parameters(), 1e-3}, batches, step, {.tf32 = tf32}};
    trainer.add_callback(tt::Mfu{});
    return std::string{trainer.train().metrics.text("peak_flops_precision").value()};
  };
  CHECK(precision_with(false) == "fp32");
  CHECK(precision_with({}) == "tf32");
}

TEST_CASE("on a GPU before Ampere, tf32 warns, and Mfu stays with fp32") {
  null_cuda::set({.name = "Tesla V100-SXM2-32GB", .compute_capability = 70});
  Mlp mlp;
  auto trainer = mlp.trainer({.tf32 = true});
  trainer.add_callback(tt::Mfu{{.peak_flops = 15e12}});
  const tt::TrainOutput output = trainer.train();
  CHECK(output.metrics.text("flops_precision") == "fp32");
  REQUIRE(output.warnings.size() == 1);
  CHECK_THAT(output.warnings[0], Catch::Matchers::ContainsSubstring("tf32 has no effect on 'Tesla V100"));
}

TEST_CASE_METHOD(Mlp, "Profile on CUDA has the operators, the modules and the memory, and finds a planted wait") {
  plants_a_wait = true;
  auto made = trainer({.max_steps = 30, .bf16 = true});
  made.add_callback(tt::Mfu{});
  made.add_callback(tt::Profile{{.budget = 1}});
  const tt::TrainOutput output = made.train();
  CHECK(output.warnings.empty());
  const nlohmann::json profile = nlohmann::json(output).at("profile");
  CAPTURE(profile.dump());
  const auto sum_of = [&](const char* list, const char* field) {
    double sum = 0;
    for (const nlohmann::json& row : profile.at(list)) sum += row.value(field, 0.0);
    return sum;
  };
  CHECK(sum_of("operators", "flops") == Catch::Approx(30 * flops_a_step));
  CHECK(sum_of("waterfall", "share") == Catch::Approx(1));
  CHECK(sum_of("device_waits", "calls") == 1);
  CHECK(sum_of("modules", "flops") == Catch::Approx(30 * flops_a_step));
  constexpr double weights_and_moments = 3 * 2 * width * width * 4;
  CHECK(sum_of("memory_at_peak", "gib") * (1 << 30) >= weights_and_moments);
}

TEST_CASE_METHOD(Mlp, "LayerStats and Ema make no wait on CUDA") {
  auto made = trainer({.fp16 = true});
  made.add_callback(tt::LayerStats{{.steps = 1}});
  const tt::Ema& ema = made.add_callback(tt::Ema{});
  count_quiet_steps(made);
  const tt::TrainOutput output = made.train();
  CHECK(quiet.launches > 0);
  CHECK(quiet.waits.total() == 0);
  CAPTURE(output.warnings, fmt::format("{}", output.log_history.at(0).logs));
  CHECK(output.log_history.at(0).logs.contains("grad_norm.2"));
  CHECK(ema.save_tensors().at("2.weight").is_cuda());
}

TEST_CASE_METHOD(Mlp, "NanTrace waits at most once a step on CUDA") {
  auto made = trainer({.bf16 = true});
  made.add_callback(tt::NanTrace{});
  count_quiet_steps(made);
  const tt::TrainOutput output = made.train();
  CAPTURE(output.warnings);
  CHECK(quiet.launches > 0);
  CHECK(quiet.waits.total() <= 5);
  CHECK(output.warnings.empty());
}

TEST_CASE_METHOD(Mlp, "an evaluation on CUDA gathers to the host, with Ema's weights") {
  auto made = trainer({.max_steps = 2, .eval_steps = 2, .bf16 = true});
  made.add_callback(tt::Ema{{.evaluate = true}});
  made.set_evaluation(batches, step());
  torch::Tensor outputs;
  made.set_metrics([&](const tt::Gathered& gathered, tt::Logs& /*logs*/) { outputs = gathered["outputs"]; });
  made.train();
  CHECK(outputs.is_cpu());
  CHECK(outputs.sizes().vec() == std::vector{8 * rows, width});
}

// Copies do move bytes on the stand-in, and LibTorch counts the generator's offset on the host.
TEST_CASE("a checkpoint brings back the weights on CUDA, and the place of its generator") {
  const support::TempDir folder;
  const auto train = [&](std::uint64_t seed, const char* name, const tt::ResumeFrom& resume) {
    torch::manual_seed(seed);
    Mlp mlp;
    auto trainer = mlp.trainer(
        {.output_dir = folder / name, .max_steps = 4, .save_steps = 2, .resume_from_checkpoint = resume, .bf16 = true});
    trainer.add_callback(tt::Ema{});
    CHECK(trainer.train().warnings.empty());
    CHECK(mlp.model->parameters()[0].is_cuda());
    return std::pair{mlp.model->parameters()[0].cpu(), at::globalContext().defaultGenerator(torch::kCUDA).get_state()};
  };
  const auto [weight, place] = train(1, "whole", false);
  const auto [resumed_weight, resumed_place] = train(2, "resumed", folder / "whole/checkpoint-2");
  CHECK(weight.count_nonzero().item<std::int64_t>() > 0);
  CHECK(resumed_weight.equal(weight));
  CHECK(resumed_place.equal(place));
}

TEST_CASE("an exported model trains on CUDA with no wait") {
  tt::Exported model{support::source_dir() / "tests/data/exported/tiny.pt2"};
  model.to(torch::kCUDA);
  const std::vector batches(4, torch::arange(24).view({3, 8}).to(torch::kCUDA));
  const auto step = [&](const torch::Tensor& ids) { return model.forward(ids, ids); };
  tt::Trainer trainer{model, tt::AdamW{model.parameters(), 1e-3}, batches, step, {.bf16 = true}};
  null_cuda::Counts quiet;
  trainer.on_step_end([&](tt::Context& ctx) {
    if (ctx.state.global_step == 2) null_cuda::reset();
    if (ctx.state.global_step == 3) quiet = null_cuda::counts();
  });
  trainer.train();
  CHECK(quiet.waits.total() == 0);
  REQUIRE_FALSE(quiet.products.empty());
  for (const null_cuda::Product& product : quiet.products) CHECK(product.math == "bf16");
}

}  // namespace trainer_on_null_cuda
