#include "torchtally/torch/layer_stats.hpp"

#include <cmath>
#include <map>

#include "support/paths.hpp"
#include "support/thread_group.hpp"
#include "torch/attempt.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/config/configure.hpp"
#include "torchtally/torch/adamw.hpp"
#include "torchtally/torch/exported.hpp"
#include "torchtally/torch/mixed_precision.hpp"

namespace layer_stats_tests {
namespace {

using namespace attempts;
namespace nn = torch::nn;
using Figures = std::map<std::string, double>;

struct Net : nn::Module {
  explicit Net(bool is_sparse = false)
      : table(register_module("table", nn::Embedding{nn::EmbeddingOptions{6, 4}.sparse(is_sparse)})),
        body(register_module("body", nn::Sequential{nn::Linear{4, 4}, nn::Tanh{}, nn::Linear{4, 4}})) {
    double phase = 0;  // Not random, as ranks that are threads share the generator.
    for (const Tensor& weight : parameters()) {
      weight.data().copy_((torch::arange(weight.numel()) + ++phase).sin().view_as(weight) / 2);
    }
  }
  Tensor loss(const Tensor& ids) { return (body->forward(table(ids)).to(torch::kFloat) - 1).square().mean(); }
  tt::StepResult step(const Tensor& ids) { return {loss(ids), {.samples = ids.size(0)}}; }

  nn::Embedding table;
  nn::Sequential body;
};

const Tensor& all_ids() {
  static const Tensor ids = torch::tensor({0, 3, 3, 1, 5, 3});
  return ids;
}

double norm_of(const std::vector<Tensor>& tensors) {
  double squares = 0;
  for (const Tensor& tensor : tensors) squares += tensor.to_dense().to(torch::kDouble).square().sum().item<double>();
  return std::sqrt(squares);
}

/// The figures of one step on all_ids() that took a new Net to `trained`.
Figures directly(const Net& trained) {
  Net fresh;
  fresh.to(trained.table->weight.scalar_type());
  fresh.loss(all_ids()).backward();
  Figures figures;
  for (const std::string layer : {"table", "body.0", "body.2"}) {
    const std::vector<Tensor> before = fresh.named_modules("", false)[layer]->parameters();
    const std::vector<Tensor> after = trained.named_modules("", false)[layer]->parameters();
    std::vector<Tensor> gradients;
    std::vector<Tensor> changes;
    for (std::size_t i = 0; i < before.size(); ++i) {
      gradients.push_back(before[i].grad());
      changes.push_back(after[i].to(torch::kDouble) - before[i].to(torch::kDouble));
    }
    figures["grad_norm." + layer] = norm_of(gradients);
    figures["weight_norm." + layer] = norm_of(before);
    figures["update_ratio." + layer] = norm_of(changes) / norm_of(before);
  }
  return figures;
}

void check_figures(const tt::TrainOutput& output, const Net& trained, double tolerance = 1e-5) {
  const tt::Logs logs = records_of(output).at(0).logs;
  for (const auto& [key, expected] : directly(trained)) {
    CAPTURE(key);
    CHECK(expected > 0);
    CHECK(figure(logs, key) == Approx(expected).epsilon(tolerance));
  }
  CHECK(output.warnings.empty());
}

std::vector<std::string> keys_of(const tt::TrainOutput& output, const std::string& prefix) {
  std::vector<std::string> layers;
  const tt::Logs logs = records_of(output).back().logs;
  for (const auto& entry : logs) {
    if (entry.key.starts_with(prefix)) layers.push_back(entry.key.substr(prefix.size()));
  }
  return layers;
}

std::string evidence_of(const tt::TrainOutput& output) {
  const auto found = std::ranges::find(output.findings, "no_gradient", &tt::Finding::kind);
  return found != output.findings.end() ? found->evidence : "";
}

using Loss = std::function<tt::StepResult(const Tensor&)>;

tt::TrainOutput train(nn::Module& model, optim::Optimizer& optimizer, std::vector<Tensor> batches, Loss loss,
                      const tt::TrainingArguments& args, const tt::RunSetup& setup,
                      const tt::Environment& environment = {.warn = [](const std::string&) {}}) {
  tt::Trainer trainer{model, optimizer, std::move(batches), std::move(loss), args, environment};
  trainer.add_all(setup);
  return trainer.train();
}

tt::RunSetup with_stats(tt::LayerStatsOptions options = {}) {
  tt::RunSetup setup;
  setup.add_callback(tt::LayerStats{options});
  return setup;
}

Loss step_of(Net& net) {
  return [&net](const Tensor& ids) { return net.step(ids); };
}

TEST_CASE("LayerStats equals a direct computation, before clipping and unscaled, and changes no bit or FLOP") {
  const std::string kind = GENERATE("stock", "fused", "sparse", "bf16 weights", "fp16", "fused fp16");
  CAPTURE(kind);
  const auto run = [&](Net& net, tt::RunSetup setup, std::int64_t steps) {
    if (kind == "bf16 weights") net.to(torch::kBFloat16);
    const auto optimizer = kind.starts_with("fused") ? make<tt::AdamW>(optim::AdamWOptions{0.1})(net.parameters())
                                                     : make<optim::SGD>(optim::SGDOptions{5})(net.parameters());
    setup.add_callback(tt::Mfu{{.peak_flops = 1e12}});
    // Only the scaling of fp16 is under test, so the products stay in float32.
    const auto step = [&](const Tensor& ids) {
      const c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::DispatchKey::AutocastCPU};
      return net.step(ids);
    };
    return train(net, *optimizer, all_ids().split_with_sizes({1, 3, 2}), step,
                 {.max_steps = steps,
                  .gradient_accumulation_steps = 3,
                  .max_grad_norm = 0.05,
                  .logging_steps = 1,
                  .fp16 = kind.ends_with("fp16")},
                 setup);
  };
  Net once{kind == "sparse"};
  const tt::TrainOutput output = run(once, with_stats(), 1);
  check_figures(output, once, kind == "bf16 weights" ? 0.02 : 1e-5);
  CHECK(figure(records_of(output).at(0).logs, "grad_norm") > 0.5);

  Net watched{kind == "sparse"};
  Net plain{kind == "sparse"};
  CHECK(figure(run(watched, with_stats(), 3).metrics, "total_flops") ==
        figure(run(plain, {}, 3).metrics, "total_flops"));
  CHECK(
      nn::utils::parameters_to_vector(watched.parameters()).equal(nn::utils::parameters_to_vector(plain.parameters())));
}

TEST_CASE("LayerStats gives every rank the norm of the shared gradient") {
  const std::vector<Tensor> shares = all_ids().split_with_sizes({2, 4});
  const auto ranks = support::on_ranks(2, [&](const auto& group) {
    const auto net = std::make_shared<Net>();
    optim::SGD optimizer{net->parameters(), 1};
    const Tensor& own = shares.at(static_cast<std::size_t>(group->rank()));
    return std::pair{
        train(*net, optimizer, {own}, step_of(*net), {.max_grad_norm = 0.1}, with_stats(), {.group = group}), net};
  });
  for (const auto& [output, net] : ranks) check_figures(output, *net);
}

TEST_CASE("LayerStats shows a skipped update as no change") {
  Net net;
  optim::SGD optimizer{net.parameters(), 1};
  const auto step = [&](const Tensor& ids) { return tt::StepResult{net.loss(ids) * NAN}; };
  const tt::TrainOutput output = train(net, optimizer, {all_ids()}, step,
                                       {.max_steps = 4, .on_nonfinite = tt::NonFinitePolicy::skip}, with_stats());
  CHECK(figure(records_of(output).at(0).logs, "update_ratio.body.0") == 0);
  CHECK(std::isnan(figure(records_of(output).at(0).logs, "grad_norm.body.0")));
  CHECK(evidence_of(output).empty());
}

TEST_CASE("LayerStats in an own loop sees the gradients before the loop unscales, clips and drops them") {
  const bool makes_its_own = GENERATE(false, true);
  Net net;
  optim::SGD optimizer{net.parameters(), 1};
  tt::GradScaler scaler;
  tt::Run run{{.logging_steps = 1}};
  run.attach(static_cast<nn::Module&>(net));
  const tt::LayerStats& stats = run.add_callback(tt::LayerStats{});
  run.begin();
  CHECK_FALSE(run.has_pre_optimizer_hooks());
  run.step_begin();
  if (makes_its_own) {
    const std::vector<Tensor> gradients = torch::autograd::grad({net.loss(all_ids())}, net.parameters());
    for (std::size_t i = 0; i < gradients.size(); ++i) net.parameters()[i].mutable_grad() = gradients[i].clone();
    stats.read_gradients();
  } else {
    for (const Tensor& half : all_ids().split(3)) scaler.scale(net.loss(half) / 2).backward();
    REQUIRE(scaler.unscale(optimizer));
  }
  nn::utils::clip_grad_norm_(net.parameters(), 0.1);
  optimizer.step();
  net.loss(all_ids()).backward();  // As a generator's loss reaches a critic that has had its update.
  optimizer.zero_grad();
  run.step_end(1.0);
  check_figures(run.end(), net);
  CHECK(torch::autograd::impl::post_acc_grad_hooks(net.table->weight) == nullptr);
}

TEST_CASE("LayerStats samples the steps that make a record, or every so many") {
  const auto sampled = [](const tt::TrainingArguments& args, tt::LayerStatsOptions options = {}) {
    Net net;
    optim::SGD optimizer{net.parameters(), 0.1};
    std::vector<double> steps;
    for (const tt::Record& record :
         records_of(train(net, optimizer, all_ids().split(2), step_of(net), args, with_stats(options)))) {
      steps.push_back(record.logs.number("layer_stats_step").value_or(-1));
    }
    return steps;
  };
  CHECK(sampled({.num_train_epochs = 3, .logging_steps = 4}) == std::vector{4.0, 8.0, 9.0});
  CHECK(sampled({.num_train_epochs = 2, .logging_strategy = tt::IntervalStrategy::epoch}) == std::vector{3.0, 6.0});
  CHECK(sampled({.max_steps = 4, .logging_steps = 4, .logging_first_step = true}) == std::vector{1.0, 4.0});
  CHECK(sampled({.max_steps = 8, .logging_steps = 2}, {.steps = 3}) == std::vector{-1.0, 3.0, 6.0, -1.0});
}

TEST_CASE("LayerStats joins modules by depth, counts a tied weight once, and gives a frozen layer only its norm") {
  Net net;
  net.register_module("tied", std::make_shared<nn::Module>())->register_parameter("weight", net.table->weight);
  net.register_parameter("frozen", torch::full({4}, 1.5), /*requires_grad=*/false);
  const double body = norm_of(net.body->parameters());
  tt::AdamW optimizer{net.parameters()};
  const tt::TrainOutput output = train(net, optimizer, {all_ids()}, step_of(net), {}, with_stats({.depth = 1}));
  CHECK(keys_of(output, "weight_norm.") == std::vector<std::string>{"frozen", "table", "body"});
  CHECK(keys_of(output, "grad_norm.") == std::vector<std::string>{"table", "body"});
  CHECK(keys_of(output, "update_ratio.") == std::vector<std::string>{"table", "body"});
  CHECK(figure(records_of(output).at(0).logs, "weight_norm.frozen") == 3);
  CHECK(figure(records_of(output).at(0).logs, "weight_norm.body") == Approx(body));
}

TEST_CASE("a finding names the layers that never get a gradient, and no layer that is frozen, slow or seldom used") {
  const bool is_own_loop = GENERATE(false, true);
  nn::Module model;
  std::map<std::string, nn::Linear> layers;
  for (const char* name : {"unused", "detached", "zeroed", "frozen", "lora_a", "lora_b", "seldom"}) {
    layers.emplace(name, model.register_module(name, nn::Linear{nn::LinearOptions{2, 2}.bias(false)}));
  }
  layers.at("frozen")->weight.set_requires_grad(false);
  layers.at("lora_b")->weight.data().zero_();
  int calls = 0;
  const auto step = [&](const Tensor& x) {
    Tensor y = layers.at("detached")(x).detach() + (layers.at("zeroed")(x) * 0) + layers.at("frozen")(x);
    y = y + layers.at("lora_b")(layers.at("lora_a")(x));
    if (++calls == 4) y = y + layers.at("seldom")(x);  // In no step that is sampled.
    return tt::StepResult{y.square().mean()};
  };
  optim::SGD optimizer{model.parameters(), 0.1};
  const Tensor x = torch::ones({1, 2});
  tt::TrainOutput output;
  if (is_own_loop) {
    tt::Run run{{.max_steps = 6}};
    run.add_callback(tt::LayerStats{model});
    for (run.begin(); !run.should_stop(); run.step_end()) {
      run.step_begin();
      step(x).loss.backward();
      optimizer.step();
      optimizer.zero_grad();
    }
    output = run.end();
  } else {
    output = train(model, optimizer, {x}, step, {.max_steps = 6, .warmup_steps = 2}, with_stats());
  }
  CHECK_THAT(evidence_of(output), ContainsSubstring("zero in detached, unused, zeroed."));
  CHECK(figure(output.metrics, "no_gradient_layers") == 3);
  CHECK(figure(records_of(output).at(0).logs, "grad_norm.unused") == 0);
}

TEST_CASE("LayerStats resumes exactly, between a sample and its record too") {
  Attempt plan{{.num_train_epochs = 2, .logging_steps = 4, .save_steps = 1}};
  plan.setup.add_callback(tt::LayerStats{{.steps = 3}});
  // The first layer gets a gradient in the first step alone, and the batch norm in none.
  plan.setup.on_train_begin([](tt::Context& ctx) {
    for (const auto& weight : ctx.get<nn::Module>().named_parameters()) {
      const std::int64_t steps = weight.key().starts_with("0.") ? 1 : weight.key().starts_with("1.") ? 0 : 100;
      weight.value().register_hook([steps, &state = ctx.state](const Tensor& gradient) {
        return gradient * (state.global_step < steps ? 1 : 0);
      });
    }
  });
  check_resumes(plan, {3, 7}, [](Attempt& attempt) {
    const tt::TrainOutput output = attempt.train();
    CHECK_THAT(evidence_of(output), ContainsSubstring("zero in 1."));
    CHECK(figure(records_of(output).at(0).logs, "layer_stats_step") == 3);
  });
}

TEST_CASE("LayerStats knows the modules of TorchScript and of an exported model") {
  const auto layers_of = [](auto& model, const Tensor& batch, const std::function<Tensor(const Tensor&)>& loss) {
    tt::Trainer trainer{model, optim::SGD{tt::detail::parameters_of(model), 0.1}, std::vector{batch}, loss};
    trainer.add_callback(tt::LayerStats{});
    return trainer.train();
  };
  torch::jit::Module inner{"Inner"};
  inner.register_attribute("training", c10::BoolType::get(), true);
  inner.register_parameter("weight", torch::ones({4}, torch::requires_grad()), false);
  torch::jit::Module script{"Outer"};
  script.register_attribute("training", c10::BoolType::get(), true);
  script.register_module("inner", inner);
  script.define("def forward(self, x):\n  return (x * self.inner.weight).sum()\n");
  const auto forward = [&](const Tensor& x) { return script.forward({x}).toTensor(); };
  const tt::Logs logs = records_of(layers_of(script, torch::full({4}, 3.0), forward)).at(0).logs;
  CHECK(figure(logs, "grad_norm.inner") == 6);
  CHECK(figure(logs, "update_ratio.inner") == Approx(0.3));

  tt::Exported exported{support::source_dir() / "tests/data/exported/fragile.pt2"};
  const auto output =
      layers_of(exported, torch::rand({3, 4}) + 1, [&](const Tensor& x) { return exported.forward(x).sum(); });
  CHECK(figure(records_of(output).at(0).logs, "grad_norm.gain") > 0);
}

TEST_CASE("LayerStats has a name in configs, refuses bad options, and says what it cannot see") {
  tt::RunSetup setup;
  tt::configure(setup, tt::Config::from_json({{"callbacks", {{"layer_stats", {{"steps", 10}, {"depth", 2}}}}}}));
  CHECK(setup.find_callback<tt::LayerStats>()->options().steps == 10);
  CHECK(setup.find_callback<tt::LayerStats>()->options().depth == 2);
  check_refused([] { tt::LayerStats{{.steps = 0}}; }, {"[LayerStats]", "steps must be at least 1, got 0"});
  check_refused([] { tt::LayerStats{{.depth = -1}}; }, {"depth must be at least 1, got -1"});

  const bool has_a_model = GENERATE(false, true);
  const Net net;
  support::Script script;
  tt::Run run{{}, script.environment()};
  run.add_callback(has_a_model ? tt::LayerStats{net} : tt::LayerStats{});
  run.begin();
  for (int step = 0; step < 4; ++step) script.step(run, 1, 1);
  const tt::TrainOutput output = run.end();
  CHECK_THAT(output.warnings.at(0), ContainsSubstring(has_a_model ? "call read_gradients()" : "no model"));
  CHECK(keys_of(output, "grad_norm.").empty());
  CHECK(evidence_of(output).empty());
}

}  // namespace
}  // namespace layer_stats_tests
