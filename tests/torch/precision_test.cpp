// Mixed precision, and steps that are not finite.

#include <ATen/autocast_mode.h>

#include "torch/attempt.hpp"

namespace attempts {

TEST_CASE("a loss scale keeps a small fp16 gradient, and an overflow halves it") {
  const Tensor weight = torch::ones({}, torch::requires_grad());
  optim::SGD optimizer{std::vector{weight}, 1.0};
  tt::GradScaler scaler{{.growth_interval = 2}};
  const auto backward = [&](double gradient, bool scaled) {
    optimizer.zero_grad();
    const Tensor loss = weight.to(torch::kHalf).to(torch::kFloat) * gradient;
    (scaled ? scaler.scale(loss) : loss).backward();
    return weight.grad().item<double>();
  };
  CHECK(backward(1e-8, false) == 0);
  CHECK(backward(1e-8, true) == Approx(6.55e-4).epsilon(1e-3));
  CHECK(scaler.unscale(optimizer));
  CHECK(weight.grad().item<double>() == Approx(1e-8).epsilon(1e-3));
  backward(2, true);
  CHECK_FALSE(scaler.unscale(optimizer));
  CHECK(scaler.loss_scale() == 32'768);
  scaler.adapt(true);
  scaler.adapt(true);
  CHECK(scaler.loss_scale() == 65'536);
}

TEST_CASE("mixed precision trains close to fp32, and resumes exactly with its scale") {
  const bool fp16 = GENERATE(false, true);
  Attempt plan{{.num_train_epochs = 4, .logging_steps = 1, .save_steps = 1, .bf16 = !fp16, .fp16 = fp16}};
  check_resumes(plan, {1, 9}, on_pairs);

  plan.args.save_steps.reset();
  plan.change_loss = [&](const Tensor& loss, tt::Context&) {
    CHECK(torch::ones({1, 1}).mm(torch::ones({1, 1})).scalar_type() == (fp16 ? torch::kHalf : torch::kBFloat16));
    return loss;
  };
  const tt::TrainOutput mixed = plan.train();
  const tt::TrainOutput plain = Attempt{{.max_steps = 1}}.train();
  CHECK(figure(records_of(mixed).at(0).logs, "loss") == Approx(plain.training_loss.value()).epsilon(0.05));
  CHECK_FALSE(at::autocast::is_autocast_enabled(at::kCPU));
  CHECK(plan.script.warnings.empty());
  if (!fp16) return;
  const double skipped = figure(mixed.metrics, "skipped_steps");
  CHECK(skipped > 0);
  CHECK(mixed.metrics.number("loss_scale") == 65'536 / std::pow(2, skipped));
  CHECK(figure(records_of(mixed).back().logs, "grad_norm") < 100);
}

TEST_CASE("a non-finite loss or gradient is skipped or stops the run, and is counted") {
  const auto policy = GENERATE(tt::NonFinitePolicy::proceed, tt::NonFinitePolicy::skip, tt::NonFinitePolicy::stop);
  const bool in_loss = GENERATE(true, false);
  Attempt attempt{{.on_nonfinite = policy}};
  attempt.change_loss = [&](const Tensor& loss, tt::Context& ctx) {
    if (ctx.state.global_step != 1) return loss;
    if (in_loss) return policy == tt::NonFinitePolicy::proceed ? loss * NAN : loss + INFINITY;
    return loss + (loss * 0).sqrt();
  };
  const tt::TrainOutput output = attempt.train();
  CHECK(attempt.weights().isfinite().all().item<bool>() == (policy != tt::NonFinitePolicy::proceed));
  if (policy == tt::NonFinitePolicy::proceed) return;
  CHECK(output.metrics.number("skipped_steps") == 1);
  CHECK(output.metrics.number("nonfinite_steps") == (in_loss ? 1 : 0));
  CHECK(output.global_step == (policy == tt::NonFinitePolicy::stop ? 2 : 4));
  CHECK((policy == tt::NonFinitePolicy::stop ? output.stop_reason : output.warnings.at(0))
            .find(in_loss ? "non-finite loss at step 2" : "non-finite gradient at step 2") != std::string::npos);
}

}  // namespace attempts
