#include <torch/csrc/autograd/profiler_kineto.h>

#include <map>
#include <string>
#include <thread>

#include "support/files.hpp"
#include "support/planted_faults.hpp"
#include "support/thread_group.hpp"
#include "support/torch_test.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/face/step_watch.hpp"
#include "torchtally/detail/profile/labels.hpp"
#include "torchtally/torch/detail/profile/step_recorder.hpp"

namespace profile_test {
namespace {

namespace tt = torchtally;
namespace models = support::models;
namespace profile = tt::detail::profile;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using torch::Tensor;

std::unique_ptr<models::Model> make(const std::string& name) {
  torch::manual_seed(0);
  if (name == "resnet") return std::make_unique<models::ResNet>();
  if (name == "lstm") return std::make_unique<models::Lstm>();
  return std::make_unique<models::Gpt>(models::GptShape{.fused_attention = name == "gpt", .dropout = 0.1});
}

template <class Row>
Row row_named(const std::vector<Row>& rows, const std::string& name) {
  const auto found = std::ranges::find(rows, name, &Row::name);
  INFO(name);
  REQUIRE(found != rows.end());
  return *found;
}

template <class Row>
double total(const std::vector<Row>& rows, double Row::* field) {
  double sum = 0;
  for (const Row& row : rows) sum += row.*field;
  return sum;
}

/// Notes the module that the models' own scopes name, for each call and each node that it makes.
struct Truth final : profile::OperatorInspector {
  void before(const profile::Observed& observed, profile::Values /*inputs*/) override {
    if (models::Scope::current == nullptr) return;
    by_call.try_emplace(observed.call, models::Scope::current);
    by_first_node[at::sequence_number::peek()] = models::Scope::current;
  }
  void after(const profile::Observed& /*observed*/, profile::Values /*results*/) override {}

  std::map<int, const torch::nn::Module*> by_call;
  std::map<std::uint64_t, const torch::nn::Module*> by_first_node;
};

TEST_CASE("profile: the work is booked to the modules that scopes placed by hand name") {
  const std::string name = GENERATE("gpt", "gpt with attention written out", "resnet", "lstm");
  const std::shared_ptr<models::Model> model = make(name);
  std::map<const torch::nn::Module*, std::string> paths;
  for (const auto& each : model->named_modules())
    paths[each.value().get()] = each.key().empty() ? "(model)" : each.key();
  const models::Batch batch = model->batch(4);
  profile::ModelMap map{tt::detail::handle_of(*model)};
  profile::OperatorKinds kinds{at::kCPU};
  Truth truth;
  profile::StepRecorder recorder{kinds, map, {.inspector = &truth}};
  model->loss(batch).backward();
  profile::StepEvents events = recorder.finish();
  label_modules(events, map.tree());

  // By bytes and FLOPs, which unlike time are the same in every run.
  double all = 0;
  double right = 0;
  for (const profile::Kernel& kernel : events.kernels) {
    const profile::Call& call = events.call(kernel.call);
    if (call.stage == profile::Stage::backward && call.end_node == call.first_node) continue;
    const bool is_forward = call.stage == profile::Stage::forward;
    const auto* module =
        is_forward ? truth.by_call[kernel.call] : std::prev(truth.by_first_node.upper_bound(call.first_node))->second;
    const double work = kernel.bytes + (kernel.flops / 4);
    all += work;
    if (paths[module] == module_name(events, map.tree(), kernel.call)) right += work;
  }
  INFO(name);
  CHECK(right / all >= 0.98);
}

TEST_CASE("profile: with NanTrace it changes no weight, and it agrees with Mfu and the ledger") {
  const std::string name = GENERATE("gpt", "resnet", "lstm");
  const bool is_mixed = name == "gpt" && GENERATE(false, true);
  const tt::TrainingArguments args{
      .max_steps = 5, .gradient_accumulation_steps = 2, .max_grad_norm = 1, .bf16 = is_mixed};
  const auto train = [&](bool is_watched) {
    const auto model = make(name);
    tt::AdamW optimizer{model->parameters()};
    models::Trainer trainer = models::trainer_for(*model, optimizer, 2, args);
    trainer.add_callback(tt::Mfu{});
    if (is_watched) trainer.add_callback(tt::Profile{});
    if (is_watched) trainer.add_callback(tt::NanTrace{});
    return std::pair{trainer.train(), model->parameters()};
  };
  const auto [plain, plain_weights] = train(false);
  const auto [output, weights] = train(true);
  for (std::size_t index = 0; index < weights.size(); ++index) CHECK(weights[index].equal(plain_weights[index]));
  CHECK_FALSE(plain.profile);
  CHECK(output.warnings == plain.warnings);

  const tt::StepProfile& found = output.profile.value();
  const double flops = figure(output.metrics, "total_flops");
  CHECK(flops == figure(plain.metrics, "total_flops"));
  CHECK(total(found.operators, &tt::StepProfile::Operator::flops) == Approx(flops));
  CHECK(total(found.modules, &tt::StepProfile::Module::flops) == Approx(flops));
  CHECK(total(found.waterfall, &tt::StepProfile::Share::share) == Approx(1));
  CHECK(total(found.waterfall, &tt::StepProfile::Share::seconds) == Approx(output.time.working()));
  CHECK(found.waterfall.front().share == figure(output.metrics, "mfu"));
  CHECK(row_named(found.operators, "aten::_fused_adamw_").module == "(optimizer)");
  CHECK(row_named(found.modules, "head").backward_seconds > 0);
  CHECK(found.device_waits.empty());
  CHECK(figure(output.metrics, "profiled_steps") >= 2);
}

// How much each costs is a matter of time, and so for the benchmark.
TEST_CASE("profile: a planted fault is recognised with its module, and its twin has no such pattern") {
  const auto [fault, pattern, module] = GENERATE(table<std::string, std::string, std::string>({
      {"tiny operators", "tiny_operators", "blocks.1.mlp"},
      {"item", "waiting_loop", "blocks.1.mlp"},
      {"unfused attention", "unfused_attention", ".attention"},
      {"fp64", "fp64", ""},
      {"stock AdamW", "unfused_adam", "(optimizer)"},
  }));
  CHECK_THAT(row_named(models::train_with(fault, true, 3).profile.value().patterns, pattern).module,
             ContainsSubstring(module));
  const tt::StepProfile twin = models::train_with(fault, false, 3).profile.value();
  CHECK(std::ranges::count(twin.patterns, pattern, &tt::StepProfile::Pattern::name) == 0);
}

TEST_CASE("profile: it lists the waits with their module, and a tied head in a row of its own") {
  models::Gpt model{{.tied = true, .planted = [](const Tensor& x) {
                       static_cast<void>(x.index({torch::arange(1)}));
                       static_cast<void>(x.index({x > 1}));
                       return x / (x.max().item<float>() - x.min().item<float>());
                     }}};
  torch::optim::SGD optimizer{model.parameters(), 0.1};
  const tt::StepProfile found = models::trainer_for(model, optimizer, 2, {.max_steps = 3})
                                    .train({std::make_shared<tt::Profile>()})
                                    .profile.value();
  CHECK(nlohmann::json(found)["device_waits"] == nlohmann::json::parse(R"([
      {"name": "aten::item", "module": "blocks.1.mlp", "calls": 2},
      {"name": "aten::index", "module": "blocks.1.mlp", "calls": 1}])"));
  CHECK(row_named(found.modules, "tokens").flops == 0);
  CHECK(row_named(found.modules, "tokens (linear)").flops == 3 * 3 * 2.0 * (2 * 64) * 128 * 256);
  CHECK(found.waterfall.front().name == "products_at_peak");
}

/// Your own loop, which books nothing.
tt::TrainOutput train_by_hand(tt::Run& run, std::vector<Tensor> parameters, int steps,
                              const std::function<Tensor()>& loss) {
  torch::optim::AdamW optimizer{std::move(parameters)};
  run.begin();
  for (int step = 0; step < steps; ++step) {
    run.step_begin();
    optimizer.zero_grad();
    const Tensor value = loss();
    value.backward();
    optimizer.step();
    run.step_end(value, {.samples = 4});
  }
  return run.end();
}

TEST_CASE("profile: in your own loop it finds the optimizer, and leaves hooks out") {
  models::Tiny model;
  const bool has_the_model = GENERATE(true, false);
  const int steps = GENERATE(1, 4);
  tt::Run run{{}, has_the_model ? tt::environment(at::kCPU) : tt::Environment{}};
  run.add_callback(has_the_model ? tt::Profile{model} : tt::Profile{});
  run.on_step_end([](tt::Context& /*ctx*/) { static_cast<void>(torch::ones({3}).cos()); });
  const tt::StepProfile found =
      train_by_hand(run, model.parameters(), steps, [&] { return model.loss(model.batch(4)); }).profile.value();
  CHECK(row_named(found.operators, "aten::addcdiv_").module == "(optimizer)");
  CHECK(row_named(found.operators, "aten::addcdiv_").calls == 4 * steps);
  CHECK(row_named(found.waterfall, "optimizer").share > 0);
  CHECK(total(found.waterfall, &tt::StepProfile::Share::share) == Approx(1));
  CHECK(std::ranges::count(found.operators, "aten::cos", &tt::StepProfile::Operator::name) == 0);
  CHECK(found.modules.size() == (has_the_model ? 3 : 0));
}

/// Runs `inner` again in its backward pass.
struct Recomputed : torch::autograd::Function<Recomputed> {
  static Tensor forward(torch::autograd::AutogradContext* ctx, const Tensor& x) {
    ctx->save_for_backward({x});
    return inner(x);
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx,
                                                 const torch::autograd::variable_list& gradients) {
    const at::AutoGradMode with_gradients{true};
    const Tensor x = ctx->get_saved_variables()[0].detach().requires_grad_();
    inner(x).backward(gradients[0]);
    return {x.grad()};
  }
  static inline std::function<Tensor(const Tensor&)> inner;
};

TEST_CASE("profile: passes inside a backward pass keep their modules") {
  models::Tiny model;
  const Tensor x = torch::ones({4, 32}).requires_grad_();
  const auto forward = [&](const Tensor& input) { return model.second(model.first(input).tanh()); };
  std::function<Tensor()> loss = [&] { return Recomputed::apply(x).sum(); };
  double products = 4;
  SECTION("a recomputation") { Recomputed::inner = forward; }
  SECTION("a second derivative") {
    loss = [&] { return torch::autograd::grad({forward(x).sum()}, {x}, {}, true, true)[0].square().sum(); };
    products = 6;
  }
  tt::Run run{{}, tt::environment(at::kCPU)};
  run.add_callback(tt::Profile{model});
  const tt::StepProfile found = train_by_hand(run, model.parameters(), 2, loss).profile.value();
  CHECK(row_named(found.modules, "first").flops == 2 * products * (2 * 4 * 32 * 64));
  CHECK(row_named(found.modules, "(model)").flops == 0);
}

TEST_CASE("profile: one callback serves two runs at once") {
  const auto shared = std::make_shared<tt::Profile>();
  tt::Run first{{}, tt::environment(at::kCPU)};
  tt::Run second{{}, tt::environment(at::kCPU)};
  for (tt::Run* run : {&first, &second}) {
    run->add_callback(shared);
    run->begin();
    run->step_begin();
    static_cast<void>(run == &first ? torch::ones({1}).sin() : torch::ones({1}).cos());
    run->step_end();
  }
  CHECK(row_named(first.end().profile.value().operators, "aten::sin").calls == 1);
  CHECK(row_named(second.end().profile.value().operators, "aten::cos").calls == 1);
}

TEST_CASE("profile: a step that moves to another thread drops the profile with a warning") {
  tt::Run run{{}, tt::environment(at::kCPU)};
  run.add_callback(tt::Profile{});
  run.begin();
  std::thread{[&] { run.step_begin(); }}.join();
  run.step_end();
  const tt::TrainOutput output = run.end();
  CHECK_FALSE(output.profile);
  CHECK_THAT(output.warnings.at(0), ContainsSubstring("another thread"));
}

TEST_CASE("profile: a data set or a teacher with a size like the batch's does not grow with it") {
  const Tensor data = torch::zeros({20'000, 32});
  const torch::nn::Linear teacher{32, 5000};
  models::Tiny model;
  const auto profile_at = [&](std::int64_t samples) {
    tt::Run run{{}, tt::environment(at::kCPU)};
    run.add_callback(tt::Profile{model});
    run.begin();
    for (int step = 0; step < 2; ++step) {
      run.step_begin();
      const Tensor x = data.index_select(0, torch::randint(data.size(0), {samples}));
      model.loss({x, torch::linear(x, teacher->weight.detach()).mean(1, true)}).backward();
      run.step_end(1.0, {.samples = samples});
    }
    return run.end();
  };
  CHECK(profile_at(32).profile.value().tensor_peak_gib(256).value() ==
        Approx(figure(profile_at(256).metrics, "tensor_peak_gib")).epsilon(0.05));
}

TEST_CASE("profile: a TorchScript module has its modules") {
  const auto layer = [](const char* type) {
    torch::jit::Module made{type};
    made.register_parameter("weight", torch::randn({16, 16}).requires_grad_(), false);
    made.define("def forward(self, x):\n  return torch.mm(x, self.weight).tanh() * 2 + 1\n");
    return made;
  };
  torch::jit::Module script{"Outer"};
  script.register_module("first", layer("First"));
  script.register_module("second", layer("Second"));
  script.define("def forward(self, x):\n  return self.second.forward(self.first.forward(x)).sum()\n");
  tt::Run run{{}, tt::environment(at::kCPU)};
  run.add_callback(tt::Profile{script, {.budget = 1}});
  const auto loss = [&] { return script.forward({torch::ones({4, 16})}).toTensor(); };
  const tt::StepProfile found = train_by_hand(run, tt::detail::parameters_of(script), 10, loss).profile.value();
  constexpr double product = 2 * 4 * 16 * 16;
  CHECK(row_named(found.modules, "first").flops == Approx(10 * 2 * product));
  CHECK(row_named(found.modules, "second").flops == Approx(10 * 3 * product));
  CHECK(row_named(found.modules, "second").type == "Second");
}

TEST_CASE("profile: it stands back from another profiler with one warning") {
  namespace kineto = torch::autograd::profiler;
  const kineto::ProfilerConfig config{kineto::ProfilerState::KINETO};
  const auto start = [&] {
    kineto::prepareProfiler(config, {kineto::ActivityType::CPU});
    kineto::enableProfiler(config, {kineto::ActivityType::CPU});
  };
  models::Tiny model;
  tt::Run run{{}, tt::environment(at::kCPU)};
  run.add_callback(tt::Profile{model});
  const auto loss = [&] { return model.loss(model.batch(4)); };
  SECTION("around the run") {
    start();
    const tt::TrainOutput output = train_by_hand(run, model.parameters(), 20, loss);
    CHECK_FALSE(kineto::disableProfiler()->events().empty());
    CHECK_FALSE(output.profile);
    REQUIRE(output.warnings.size() == 1);
    CHECK_THAT(output.warnings[0], ContainsSubstring("another profiler"));
  }
  SECTION("inside each step") {
    const tt::TrainOutput output = train_by_hand(run, model.parameters(), 3, [&] {
      start();
      const Tensor value = loss();
      CHECK_FALSE(kineto::disableProfiler()->events().empty());
      return value;
    });
    CHECK(output.global_step == 3);
    CHECK_FALSE(output.profile);
    CHECK(output.warnings.size() == 1);
  }
}

TEST_CASE("profile: a failure inside it drops the profile and not the run") {
  struct Broken : tt::detail::OperatorObserver {
    [[nodiscard]] std::optional<std::int64_t> first_wanted(std::int64_t step) const override {
      if (step == 3) throw std::runtime_error{"it broke"};
      return step;
    }
    void on_operators(std::int64_t /*step*/, std::span<const tt::detail::OperatorSpan> /*spans*/) noexcept override {}
  };
  models::Tiny model;
  tt::Run run{{}, tt::environment(at::kCPU)};
  run.add_callback(tt::Profile{model});
  run.on_train_begin(
      [](tt::Context& ctx) { tt::detail::services_of(ctx).insight().observers.push_back(std::make_shared<Broken>()); });
  const tt::TrainOutput output = train_by_hand(run, model.parameters(), 6, [&] { return model.loss(model.batch(4)); });
  CHECK(output.global_step == 6);
  CHECK_FALSE(output.profile);
  CHECK(output.warnings == std::vector<std::string>{"[Profile] there is no profile: it broke"});
  CHECK_FALSE(at::hasThreadLocalCallbacks());
}

TEST_CASE("profile: a run that fails keeps the profile of its finished steps, and records no more") {
  int calls = 0;
  models::Gpt model{{.planted = [&](const Tensor& x) { return ++calls == 4 ? x.mm(x) : x; }}};
  tt::AdamW optimizer{model.parameters()};
  models::Trainer trainer = models::trainer_for(model, optimizer, 1, {.max_steps = 9});
  trainer.add_callback(tt::Profile{{.budget = 1}});
  CHECK_THROWS_AS(trainer.train(), c10::Error);
  CHECK(row_named(trainer.output().profile.value().operators, "aten::gelu").calls == 3 * 2);
  CHECK_FALSE(at::hasThreadLocalCallbacks());
}

TEST_CASE("profile: each rank has the profile of its own steps") {
  const auto outputs = support::on_ranks(2, [](const auto& group) {
    models::Tiny model;
    tt::AdamW optimizer{model.parameters()};
    models::Trainer trainer =
        models::trainer_for(model, optimizer, 4 + group->rank(), {.max_steps = 6}, {.group = group});
    trainer.add_callback(tt::Profile{});
    return trainer.train();
  });
  for (std::size_t rank = 0; rank < 2; ++rank) {
    const tt::StepProfile& found = outputs[rank].profile.value();
    CHECK(row_named(found.modules, "first").flops == Approx(6 * 2 * 2.0 * static_cast<double>(4 + rank) * 32 * 64));
    CHECK(row_named(found.waterfall, "communication").share > 0);
    CHECK(total(found.waterfall, &tt::StepProfile::Share::share) == Approx(1));
    CHECK(found.device_waits.empty());
  }
}

TEST_CASE("profile: a config adds it, the trace gets its operators, and the folder keeps it") {
  const support::TempDir folder;
  models::Tiny model;
  tt::AdamW optimizer{model.parameters()};
  models::Trainer trainer = models::trainer_for(model, optimizer, 4, {.output_dir = folder.path(), .max_steps = 30});
  tt::configure(trainer, tt::Config::from_json(nlohmann::json::parse(
                             R"({"callbacks": {"profile": {"budget": 0.01}, "nan_trace": true,
                        "trace": {"first_step": 21, "steps": 3}}})")));
  CHECK(trainer.find_callback<tt::Profile>()->options().budget == 0.01);
  CHECK(trainer.find_callback<tt::NanTrace>() != nullptr);
  const tt::TrainOutput output = trainer.train();
  CHECK(tt::read_train_output(folder / "train_output.json").profile == output.profile.value());
  std::vector<std::string> modules;
  const auto trace = nlohmann::json::parse(support::read_file(folder / "trace.json"));
  for (const auto& event : trace["traceEvents"]) {
    if (event["name"] == "aten::addmm") modules.push_back(event["args"]["module"]);
  }
  CHECK(modules == std::vector<std::string>{"first", "second", "first", "second", "first", "second"});
}

TEST_CASE("profile: a budget out of range is refused") {
  const double budget = GENERATE(0.0, -1.0, 1.5, std::numeric_limits<double>::quiet_NaN());
  CHECK_THROWS_AS(tt::Profile{{.budget = budget}}, tt::InputError);
}

TEST_CASE("a profile is of the steps that train, however many steps without samples came first") {
  const int idle_steps = GENERATE(1, 60);
  constexpr int training_steps = 20;
  torch::nn::Linear model{32, 32};
  tt::Run run{{}, {.warn = [](const auto& /*text*/) {}}};
  run.add_callback(tt::Profile{model});
  run.begin();
  for (int step = 0; step < idle_steps + training_steps; ++step) {
    run.step_begin();
    if (step >= idle_steps) model(torch::ones({8, 32})).sum().backward();
    run.step_end(tt::Counts{.samples = step >= idle_steps ? 8 : 0});
  }
  const auto product = row_named(run.end().profile.value().operators, "aten::addmm");
  CHECK(product.calls == Approx(training_steps));
  CHECK(product.flops == Approx(training_steps * 2 * 8 * 32 * 32));
}

}  // namespace
}  // namespace profile_test
