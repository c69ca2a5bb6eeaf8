#include "torchtally/torch/trainer.hpp"

#include <torch/csrc/jit/api/module.h>

#include <cmath>
#include <functional>
#include <list>
#include <map>

#include "support/files.hpp"
#include "support/torch_test.hpp"
#include "torchtally/callbacks/cpu_memory.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/torch/detail/update/gradients.hpp"
#include "torchtally/torch/safetensors.hpp"

namespace tt = torchtally;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using support::records_of;
using torch::Tensor;

using support::check_refused;

namespace {

using Batches = std::vector<Tensor>;
using Step = std::function<tt::StepResult(const Tensor&, tt::Context&)>;

/// One weight, at 1. A batch's loss is the weight times its mean, so the gradient is that mean.
struct Scale : torch::nn::Module {
  Tensor weight = register_parameter("weight", torch::ones({}, torch::kDouble));
};

/// Most tests share this one type of Trainer, as each further one is slow to compile.
struct Fixture {
  Scale model;
  torch::optim::SGD optimizer{model.parameters(), 1.0};
  Batches batches;
  Step step = [this](const Tensor& batch, tt::Context& /*ctx*/) {
    return tt::StepResult{model.weight * batch.mean(), {.loss_tokens = batch.numel()}};
  };
  support::Script script;

  explicit Fixture(std::size_t count = 4) : batches(count, torch::ones({1}, torch::kDouble)) {}
  auto trainer(const tt::TrainingArguments& args) {
    return tt::Trainer{model, optimizer, batches, step, args, script.environment()};
  }
  [[nodiscard]] double weight() const { return model.weight.item<double>(); }
};

std::vector<double> column(const tt::TrainOutput& output, const std::string& key) {
  std::vector<double> values;
  for (const auto& record : records_of(output)) values.push_back(figure(record.logs, key));
  return values;
}

/// Gives 1, 2, 3... up to `last`, once: a second walk goes on where the first stopped.
struct Stream {
  struct End {};
  struct Position {
    Stream* stream;
    Tensor operator*() const { return torch::full({1}, ++stream->given, torch::kDouble); }
    void operator++() {}
    bool operator!=(End /*end*/) const { return stream->given < stream->last; }
  };
  int last = 0;
  int given = 0;
  Position begin() { return {this}; }
  static End end() { return {}; }
};

struct Numbers : torch::data::Dataset<Numbers, Tensor> {
  Tensor get(std::size_t index) override { return torch::full({1}, static_cast<double>(index), torch::kDouble); }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 12; }
};

torch::nn::Sequential seeded_network() {
  torch::manual_seed(3);
  return torch::nn::Sequential{torch::nn::Linear{4, 16}, torch::nn::Dropout{0.3}, torch::nn::Linear{16, 1}};
}

}  // namespace

TEST_CASE("watched and evaluated, training gives the very weights of the loop by hand") {
  const std::size_t accumulation = GENERATE(1U, 2U);
  const Batches batches = torch::randn({24, 4}).split(4);

  auto by_hand = seeded_network();
  torch::optim::AdamW by_hand_optimizer{by_hand->parameters()};
  for (std::size_t i = 0; i < 2 * batches.size(); ++i) {
    (by_hand->forward(batches[i % batches.size()]).square().mean() / static_cast<double>(accumulation)).backward();
    if ((i + 1) % accumulation != 0) continue;
    by_hand_optimizer.step();
    by_hand_optimizer.zero_grad();
  }

  auto model = seeded_network();
  const auto loss = [&](const Tensor& batch) { return model->forward(batch).square().mean(); };
  tt::Trainer trainer{model,
                      torch::optim::AdamW{model->parameters()},
                      batches,
                      loss,
                      {.num_train_epochs = 2,
                       .gradient_accumulation_steps = static_cast<std::int64_t>(accumulation),
                       .logging_steps = 2,
                       .eval_steps = 1}};
  trainer.set_evaluation(batches, [&](const Tensor& batch) { return loss(batch + torch::rand({4})); });
  trainer.add_callback(tt::Mfu{});
  trainer.add_callback(tt::CpuMemory{});
  trainer.add_callback(tt::GpuMemory{});
  trainer.on_step_end([&](tt::Context& ctx) {
    CHECK(ctx.get<torch::nn::Sequential>().ptr() == model.ptr());
    CHECK(&ctx.get<torch::nn::Module>() == model.get());
    CHECK(&ctx.get<torch::optim::AdamW>() == &ctx.get<torch::optim::Optimizer>());
    ctx.logs["first_norm"] = model->parameters()[0].norm();
  });
  const tt::TrainOutput output = trainer.train();

  for (std::size_t i = 0; i < 4; ++i) CHECK(torch::equal(model->parameters()[i], by_hand->parameters()[i]));
  CHECK(output.metrics.text("peak_flops_source") == "measured");
  CHECK(records_of(output).back().logs.number("first_norm") == model->parameters()[0].norm().item<double>());
  constexpr double gib_a_parameter = 4.0 / (1 << 30);
  CHECK(output.metrics.number("cpu_memory_parameters_gib") == 97 * gib_a_parameter);
  CHECK(output.metrics.number("cpu_memory_gradients_gib") == 97 * gib_a_parameter);
  CHECK(output.metrics.number("cpu_memory_optimizer_gib") == 2 * 97 * gib_a_parameter);
  CHECK(output.step_parts.size() == 3);
  CHECK(output.warnings.empty());
}

TEST_CASE("gradients are weighted by loss tokens, in either order, and no loss is scaled up") {
  Fixture f;
  f.batches = {torch::full({1}, 4.0), torch::full({9}, 1.0)};
  if (GENERATE(false, true)) std::swap(f.batches[0], f.batches[1]);
  const Step plain = f.step;
  f.step = [&](const Tensor& batch, tt::Context& ctx) {
    tt::StepResult result = plain(batch, ctx);
    result.loss.register_hook([](const Tensor& factor) { CHECK(factor.item<double>() <= 1); });
    return result;
  };
  const tt::TrainOutput output = f.trainer({.gradient_accumulation_steps = 2}).train();
  CHECK(output.training_loss.value() == Approx(1.3));
  CHECK(f.weight() == Approx(1 - 1.3));
  CHECK(column(output, "grad_norm").at(0) == Approx(1.3));
}

TEST_CASE("a masked micro-batch adds no NaN, and an empty step changes no weight") {
  Fixture f;
  const Tensor masked = torch::empty({0});
  f.batches = {masked, torch::full({4}, 2.0), masked, masked};
  f.optimizer.param_groups()[0].set_options(
      std::make_unique<torch::optim::SGDOptions>(torch::optim::SGDOptions{1.0}.weight_decay(0.5)));
  const tt::TrainOutput output =
      f.trainer({.gradient_accumulation_steps = 2, .max_grad_norm = 9, .logging_steps = 1}).train();
  CHECK(f.weight() == 1 - 2.5);
  CHECK(output.training_loss == 2);
  CHECK(output.metrics.number("empty_steps") == 1);
  CHECK_FALSE(records_of(output).at(1).logs.contains("loss"));
  CHECK_FALSE(records_of(output).at(1).logs.contains("grad_norm"));
  CHECK(f.script.warnings.size() == 1);
}

TEST_CASE("clipping comes before on_pre_optimizer_step, and grad_norm is from before it") {
  Fixture f;
  f.batches = {torch::full({1}, 5.0), torch::full({1}, 0.25)};
  auto trainer = f.trainer({.max_grad_norm = 2, .logging_steps = 1});
  trainer.on_pre_optimizer_step([&](tt::Context& ctx) { ctx.logs["clipped"] = f.model.weight.grad(); });
  const tt::TrainOutput output = trainer.train();
  CHECK(column(output, "grad_norm") == std::vector{5.0, 0.25});
  CHECK(column(output, "clipped").at(0) == Approx(2));
  CHECK(column(output, "clipped").at(1) == 0.25);
}

TEST_CASE("each of LibTorch's optimizers steps as it does by hand, and a graph of the old weights is refused") {
  namespace optim = torch::optim;
  const int kind = GENERATE(0, 1, 2, 3, 4, 5);
  const auto make_optimizer = [kind](const Batches& weights) -> std::unique_ptr<optim::Optimizer> {
    if (kind == 0) return std::make_unique<optim::Adam>(weights, optim::AdamOptions{0.1}.amsgrad(true));
    if (kind == 1) return std::make_unique<optim::AdamW>(weights, optim::AdamWOptions{0.1});
    if (kind == 2) return std::make_unique<optim::RMSprop>(weights, optim::RMSpropOptions{0.1}.centered(true));
    if (kind == 3) return std::make_unique<optim::SGD>(weights, optim::SGDOptions{0.1}.momentum(0.9).nesterov(true));
    return std::make_unique<optim::Adagrad>(weights, optim::AdagradOptions{0.1});
  };
  const auto loss_of = [sparse = kind == 5](const Tensor& table) {
    return torch::embedding(table, torch::tensor({1, 1, 3}), -1, false, sparse).sin().sum();
  };

  const Tensor by_hand = torch::randn({5, 2}, torch::requires_grad());
  const Tensor trained = by_hand.detach().clone().requires_grad_();
  const auto by_hand_optimizer = make_optimizer({by_hand});
  for (int step = 0; step < 4; ++step) {
    by_hand_optimizer->zero_grad();
    loss_of(by_hand).backward();
    by_hand_optimizer->step();
  }

  const Tensor unused = torch::ones({1}, torch::requires_grad());
  const Tensor of_old_weights = trained.square().sum();
  const Tensor of_unused_weight = unused.square().sum();
  Fixture f;
  f.step = [&](const Tensor&, tt::Context&) { return tt::StepResult{loss_of(trained)}; };
  tt::Trainer{f.model, make_optimizer({trained, unused}), f.batches, f.step, {.num_train_epochs = 1}}.train();
  CHECK(torch::equal(trained, by_hand));
  CHECK_THROWS_WITH(of_old_weights.backward(), ContainsSubstring("modified by an inplace operation"));
  CHECK_NOTHROW(of_unused_weight.backward());
}

TEST_CASE("the norm counts a tied weight once, and takes sparse and half-precision gradients") {
  const Tensor tied = torch::zeros({1}, torch::requires_grad());
  const Tensor half = torch::zeros({1}, torch::dtype(torch::kHalf).requires_grad(true));
  torch::nn::Embedding table{torch::nn::EmbeddingOptions{5, 1}.sparse(true)};
  (tied.sum() * 30'000 + half.sum() * 40'000 + table(torch::tensor({1, 1})).sum() * 60'000).backward();
  const torch::optim::SGD optimizer{std::vector{tied, tied, half, table->weight}, 1.0};
  const tt::detail::Gradients gradients{optimizer};
  CHECK(gradients.norm().item<double>() == Approx(130'000));
  gradients.scale(0.5);
  CHECK(tied.grad().item<double>() == 15'000);
  CHECK(table->weight.grad().to_dense().sum().item<double>() == 60'000);
}

TEST_CASE("a schedule scales each group's own rate, and gives it back") {
  Fixture f{11};
  f.optimizer.param_groups()[0].options().set_lr(1e-3);
  f.optimizer.add_param_group(
      {{torch::ones({1}, torch::requires_grad())}, std::make_unique<torch::optim::SGDOptions>(0.5)});
  auto trainer = f.trainer(
      {.num_train_epochs = 10, .lr_scheduler_type = tt::SchedulerType::cosine, .warmup_steps = 10, .logging_steps = 1});
  trainer.on_step_end([&](tt::Context& ctx) { ctx.logs["second"] = f.optimizer.param_groups()[1].options().get_lr(); });
  for (int repeat = 0; repeat < 2; ++repeat) {
    const tt::TrainOutput output = trainer.train();
    CHECK(column(output, "learning_rate").at(5) == Approx(5e-4));
    CHECK(column(output, "learning_rate").at(10) == Approx(1e-3));
    CHECK(column(output, "learning_rate").at(35) == Approx(8.536e-4).epsilon(1e-4));
    CHECK(column(output, "second").at(5) == Approx(0.25));
  }
  CHECK(f.optimizer.param_groups()[0].options().get_lr() == 1e-3);
}

TEST_CASE("with no schedule, the rate is the user's to change") {
  Fixture f{2};
  auto trainer = f.trainer({.logging_steps = 1});
  torch::optim::StepLR halving{f.optimizer, 1, 0.5};
  halving.step();
  trainer.on_optimizer_step([&](tt::Context&) { halving.step(); });
  CHECK(column(trainer.train(), "learning_rate") == std::vector{1.0, 0.5});
}

TEST_CASE("epochs, max_steps and fractions decide the length") {
  const auto epochs = [](tt::TrainingArguments args) {
    args.logging_steps = 1;
    args.gradient_accumulation_steps = 3;
    return column(Fixture{}.trainer(args).train(), "epoch");
  };
  CHECK(epochs({.num_train_epochs = 2}) == std::vector{0.75, 1.0, 1.75, 2.0});
  CHECK(epochs({.num_train_epochs = 1.5}) == std::vector{0.75, 1.0, 1.75});
  CHECK(epochs({.num_train_epochs = 1, .max_steps = 3}) == std::vector{0.75, 1.0, 1.75});
  const tt::TrainOutput wrapping = Fixture{}.trainer({.num_train_epochs = 3, .steps_per_epoch = 3}).train();
  CHECK(wrapping.global_step == 9);
  CHECK(wrapping.metrics.number("epoch") == 3);
  CHECK(Fixture{}.trainer({.max_steps = 5}).train().metrics.number("epoch") == 1.25);
}

TEST_CASE("hooks fire in Hugging Face's order, by steps or by epochs") {
  const std::string step = "step_begin pre_optimizer_step optimizer_step step_end ";
  const auto events = [](const tt::TrainingArguments& args) {
    Fixture f{2};
    auto trainer = f.trainer(args);
    trainer.set_evaluation(f.batches, f.step);
    const auto hooks = std::make_shared<support::HookRecorder>();
    trainer.train({hooks});
    trainer.train();  // The list served one call.
    return hooks->events;
  };
  CHECK(events({.logging_steps = 2, .eval_steps = 1}) ==
        "train_begin epoch_begin " + step + "evaluate " + step + "log evaluate epoch_end summary train_end");
  CHECK(events({.logging_strategy = tt::IntervalStrategy::epoch, .eval_strategy = tt::IntervalStrategy::epoch}) ==
        "train_begin epoch_begin " + step + step + "epoch_end log evaluate summary train_end");
  CHECK(events({.max_steps = 1}) == "train_begin epoch_begin " + step + "epoch_end log summary train_end");
}

TEST_CASE("evaluation is weighted, in eval mode without gradients, and booked apart") {
  Fixture f{1};
  const auto frozen = f.model.register_module("frozen", torch::nn::Dropout{});
  frozen->eval();
  auto trainer = f.trainer({.eval_steps = 1});
  trainer.set_evaluation(Batches{torch::full({1}, 4.0), torch::full({9}, 1.0)},
                         [&](const Tensor& batch, tt::Context& ctx) {
                           CHECK_FALSE(f.model.is_training());
                           CHECK_FALSE(torch::GradMode::is_enabled());
                           f.script.now += 1;
                           ctx.logs.add_sum("batches", 1);
                           return tt::StepResult{batch.mean(), {.samples = batch.numel()}};
                         });
  const tt::Logs alone = trainer.evaluate();
  const tt::TrainOutput output = trainer.train();
  for (const tt::Logs& logs : {alone, records_of(output, tt::RecordKind::eval).at(0).logs}) {
    CHECK(figure(logs, "eval_loss") == Approx(1.3));
    CHECK(logs.number("eval_batches") == 2);
    CHECK(logs.number("eval_samples_per_second") == 5);
  }
  CHECK(output.time.evaluate == 2);
  CHECK(f.model.is_training());
  CHECK_FALSE(frozen->is_training());
}

TEST_CASE("a stream of unknown length is never read ahead") {
  Fixture f;
  Stream stream{.last = 5};
  const auto train = [&](const tt::TrainingArguments& args) {
    return tt::Trainer{f.model, &f.optimizer, stream, f.step, args, f.script.environment()}.train();
  };
  SECTION("max_steps leaves the rest") {
    train({.max_steps = 2, .gradient_accumulation_steps = 2});
    CHECK(stream.given == 4);
  }
  SECTION("running dry ends training") {
    const tt::TrainOutput output = train({.max_steps = 99, .gradient_accumulation_steps = 2, .logging_steps = 1});
    CHECK(column(output, "epoch") == std::vector{0.0, 0.0, 1.0});
    CHECK(output.stop_reason == "out of data");
  }
  SECTION("steps_per_epoch cuts it into epochs") {
    const tt::TrainOutput output = train({.num_train_epochs = 2, .steps_per_epoch = 2, .logging_steps = 1});
    CHECK(column(output, "epoch") == std::vector{0.5, 1.0, 1.5, 2.0});
    CHECK(column(output, "grad_norm") == std::vector{1.0, 2.0, 3.0, 4.0});
  }
  SECTION("it cannot be empty, or have a decay without a length") {
    check_refused([&] { train({.lr_scheduler_type = tt::SchedulerType::linear}); }, {"linear", "max_steps"});
    stream.last = 0;
    check_refused([&] { train({}); }, {"training data is empty"});
  }
}

TEST_CASE("a data loader can be walked again after an early stop") {
  Fixture f;
  const auto loader = torch::data::make_data_loader<torch::data::samplers::SequentialSampler>(
      Numbers{}, torch::data::DataLoaderOptions{2}.workers(GENERATE(0U, 2U)));
  const auto train = [&](const tt::TrainingArguments& args) {
    const auto step = [&](const Batches& examples) { return f.model.weight * examples[0].sum(); };
    return column(tt::Trainer{f.model, f.optimizer, loader, step, args}.train(), "grad_norm");
  };
  CHECK(train({.max_steps = 2, .logging_steps = 1}) == std::vector{0.0, 2.0});
  const auto any_step = [&](const Batches& /*examples*/) { return f.model.weight * 1; };
  tt::Trainer sharing{f.model, f.optimizer, loader, any_step, {.eval_steps = 1}};
  sharing.set_evaluation(loader, any_step);
  check_refused([&] { sharing.train(); }, {"second loader"});
  // The last step of an epoch has fewer micro-batches.
  const std::vector twice{3.0, 9.0, 3.0, 9.0};
  CHECK(train({.num_train_epochs = 2, .gradient_accumulation_steps = 4, .logging_steps = 1}) == twice);
  CHECK(train({.num_train_epochs = 2, .steps_per_epoch = 2, .gradient_accumulation_steps = 4, .logging_steps = 1}) ==
        twice);
}

TEST_CASE("a TorchScript module trains, and its products are counted") {
  torch::jit::Module model{"Linear"};
  model.register_attribute("training", c10::BoolType::get(), false);
  model.register_parameter("weight", torch::ones({3, 2}, torch::requires_grad()), false);
  model.define("def forward(self, x):\n  return torch.mm(x, self.weight).sum()\n");
  tt::Trainer trainer{model, torch::optim::SGD{tt::detail::parameters_of(model), 0.125},
                      std::list<Tensor>(2, torch::ones({4, 3})),
                      [&](const Tensor& batch) { return model.forward({batch}).toTensor(); }};
  trainer.add_callback(tt::Mfu{{.peak_flops = 1e12}});
  CHECK(trainer.train().metrics.number("total_flops") == 2 * 2 * (2 * 4 * 3 * 2));
  CHECK(model.attr("weight").toTensor().sum().item<double>() == 0);
  CHECK(model.is_training());
}

TEST_CASE("a logged tensor keeps the value that it had when written") {
  Fixture f{2};
  const Tensor reused = torch::zeros({1});
  auto trainer = f.trainer({});
  trainer.on_step_end([&](tt::Context& ctx) {
    ctx.logs.add_mean("reused", reused.add_(1));
    ctx.logs["last"] = reused;
  });
  trainer.on_epoch_end([&](tt::Context&) { reused.fill_(100); });
  const tt::TrainOutput output = trainer.train();
  CHECK(column(output, "reused").at(0) == 1.5);
  CHECK(column(output, "last").at(0) == 2);
}

TEST_CASE("an exception in a step reaches the caller unchanged, after the records so far are written") {
  const support::TempDir folder;
  Fixture f{10};
  const Step plain = f.step;
  f.step = [&](const Tensor& batch, tt::Context& ctx) {
    if (ctx.state.global_step == 2) throw std::domain_error{"mine"};
    return plain(batch, ctx);
  };
  auto trainer = f.trainer({.output_dir = folder.path(), .warmup_steps = 5, .logging_steps = 1});
  const auto& tracker = trainer.add_tracker(support::KeepingTracker{});
  CHECK_THROWS_AS(trainer.train(), std::domain_error);
  CHECK(to_string(tracker.statuses.at(0)) == "failed");
  CHECK(support::read_lines(folder / "metrics.jsonl").size() == 2);
  CHECK(trainer.output().global_step == 2);
  CHECK(trainer.output().stop_reason == "exception: mine");
  CHECK(f.optimizer.param_groups()[0].options().get_lr() == 1);
}

TEST_CASE("the Trainer refuses what it cannot train") {
  Fixture f;
  const auto train_giving = [&](const Tensor& loss) {
    f.step = [=](const Tensor&, tt::Context&) { return tt::StepResult{loss}; };
    f.trainer({}).train();
  };
  check_refused([&] { train_giving(f.model.weight * torch::ones({2, 3})); }, {"loss", "scalar", "[2, 3]"});
  check_refused([&] { train_giving({}); }, {"loss", "undefined"});
  check_refused([&] { train_giving(torch::ones({})); }, {"no gradient", "create_graph"});
  check_refused([&] { Fixture{0}.trainer({}).train(); }, {"training data is empty"});
  check_refused([&] { f.trainer({.gradient_accumulation_steps = 0}); }, {"gradient_accumulation_steps"});
  check_refused([&] { f.trainer({.eval_steps = 1}).train(); }, {"set_evaluation"});
  check_refused([&] { f.trainer({}).set_evaluation(Batches{}, f.step); }, {"evaluation data is empty"});
  check_refused([&] { tt::Trainer{f.model, torch::optim::LBFGS{f.model.parameters()}, f.batches, f.step}; },
                {"LBFGS", "Run"});
  check_refused([] { tt::Logs{}["norms"] = torch::ones({2}); }, {"norms", "[2]"});
}

TEST_CASE("callback_times has only what the user added") {
  const support::TempDir folder;
  Fixture f;
  const tt::TrainingArguments args{
      .output_dir = folder.path(), .overwrite_output_dir = true, .eval_steps = 1, .metric_for_best_model = "loss"};
  // The clock moves at each reading, as a hook that takes no time has no entry.
  tt::Trainer trainer{f.model, f.optimizer, f.batches, f.step, args, {.clock = [&] { return f.script.now += 1; }}};
  trainer.set_evaluation(f.batches, f.step);
  const tt::TrainOutput bare = trainer.train();
  CHECK(bare.metrics.contains("best_step"));
  CHECK(bare.callback_times.empty());
  trainer.on_step_end([](tt::Context&) {});
  const tt::TrainOutput watched = trainer.train();
  CHECK(watched.callback_times.size() == 1);
  CHECK(watched.callback_times.contains("on_step_end lambda"));
}

TEST_CASE("figures() gives the totals so far, without the records") {
  Fixture f;
  auto trainer = f.trainer({.logging_steps = 1});
  CHECK(trainer.figures().global_step == 0);
  trainer.on_step_begin([&](tt::Context& ctx) {
    CHECK(trainer.figures().global_step == ctx.state.global_step);
    CHECK(trainer.figures().log_history.empty());
  });
  const tt::TrainOutput output = trainer.train();
  CHECK(trainer.figures().training_loss == output.training_loss);
  CHECK(trainer.figures().log_history.empty());
}

TEST_CASE("a moved Trainer works in its new place, and refuses to in its old one") {
  Fixture f;
  auto first = f.trainer({.eval_steps = 2});
  first.set_evaluation(f.batches, f.step);
  std::optional<decltype(first)> second;
  static_assert(std::is_nothrow_move_constructible_v<decltype(first)>);
  static_assert(!std::is_copy_constructible_v<decltype(first)>);
  static_assert(!std::is_move_constructible_v<tt::Checkpoints>);
  const auto move = [&] { second.emplace(std::move(first)); };
  SECTION("before train()") {
    move();
    CHECK(records_of(second->train(), tt::RecordKind::eval).size() == 2);
  }
  SECTION("by a hook") {
    first.on_step_end([&](tt::Context&) {
      if (second) return;
      move();
      CHECK_THROWS_WITH(second->train(), ContainsSubstring("while it is running"));
    });
    CHECK(records_of(first.train(), tt::RecordKind::eval).size() == 2);
  }
  CHECK(second->output().global_step == 4);
  CHECK(figure(second->evaluate(), "eval_loss") == f.weight());
  CHECK_NOTHROW(second->on_log([](tt::Context&) {}));

  CHECK_THROWS_AS(first.train(), std::logic_error);
  CHECK_THROWS_WITH(first.train(), ContainsSubstring("moved from"));
  CHECK_THROWS_WITH(first.evaluate(), ContainsSubstring("moved from"));
  CHECK_THROWS_WITH(first.set_evaluation(f.batches, f.step), ContainsSubstring("moved from"));
  CHECK(first.output().global_step == 0);
}

TEST_CASE("an evaluation's step cannot start or replace the evaluation") {
  Fixture f{1};
  auto trainer = f.trainer({});
  Step nested = [&](const Tensor& batch, tt::Context& ctx) {
    CHECK_THROWS_WITH(trainer.evaluate(), ContainsSubstring("during an evaluation"));
    CHECK_THROWS_WITH(trainer.set_evaluation(f.batches, f.step), ContainsSubstring("during an evaluation"));
    return f.step(batch, ctx);
  };
  trainer.set_evaluation(f.batches, nested);
  CHECK(figure(trainer.evaluate(), "eval_loss") == 1);
}

TEST_CASE("a kept loss tensor is named as growth") {
  Fixture f{40};
  Batches kept;
  f.step = [&](const Tensor&, tt::Context&) {
    // The branch that backward does not reach keeps its saved input.
    kept.push_back((f.model.weight * torch::ones({5'000'000}, torch::kDouble)).sum());
    return tt::StepResult{f.model.weight * 1};
  };
  auto trainer = f.trainer({.max_steps = 18});
  trainer.add_callback(tt::CpuMemory{});
  CHECK_THAT(trainer.train().warnings.at(0), ContainsSubstring("grows steadily"));
}

TEST_CASE("a model's own eval() and named_parameters() are used, though they are not virtual") {
  struct Adapted : torch::nn::Module {
    Tensor adapter = register_parameter("adapter", torch::ones({}));
    Tensor frozen = register_parameter("frozen", torch::ones({}), /*requires_grad=*/false);
    int evals = 0;

    // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
    void eval() {
      Module::eval();
      ++evals;
    }
    [[nodiscard]] std::map<std::string, Tensor> named_parameters() const { return {{"renamed", adapter}}; }
    // NOLINTEND(bugprone-derived-method-shadowing-base-method)
  } model;
  const support::TempDir folder;
  const auto step = [&](int) { return model.adapter * model.frozen; };
  tt::Trainer trainer{model,
                      torch::optim::SGD{model.parameters(), 0.1},
                      std::vector{1},
                      step,
                      {.output_dir = folder.path(), .eval_steps = 1, .save_steps = 1}};
  trainer.set_evaluation(std::vector{1}, step);
  trainer.train();
  CHECK(model.evals == 1);
  const auto saved = tt::read_safetensors(folder / "checkpoint-1/model.safetensors").tensors;
  CHECK(saved.size() == 1);
  CHECK(saved.contains("renamed"));
}
