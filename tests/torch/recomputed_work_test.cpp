// Recomputation under the Trainer: the FLOPs, the callbacks that look into a step, ranks, and exported models.

#include "gpt2.hpp"
#include "support/counting_allocator.hpp"
#include "support/paths.hpp"
#include "support/profile_models.hpp"
#include "support/thread_group.hpp"
#include "support/torch_test.hpp"
#include "torchtally/detail/exported/layers.hpp"

namespace recomputed_work_tests {
namespace {

namespace tt = torchtally;
namespace models = support::models;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using torch::Tensor;

/// Recomputation as a user would write it.
struct RunAgain : torch::autograd::Function<RunAgain> {
  static Tensor forward(torch::autograd::AutogradContext* ctx, const Tensor& x, const Tensor& weight) {
    ctx->save_for_backward({x, weight});
    return x.mm(weight).tanh();
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx,
                                                 const torch::autograd::variable_list& gradients) {
    const at::AutoGradMode with_gradients{true};
    const Tensor x = ctx->get_saved_variables()[0].detach().requires_grad_();
    const Tensor weight = ctx->get_saved_variables()[1].detach().requires_grad_();
    return torch::autograd::grad({x.mm(weight).tanh()}, {x, weight}, gradients);
  }
};

/// It has a second derivative, and repeats nothing.
struct OwnProduct : torch::autograd::Function<OwnProduct> {
  static Tensor forward(torch::autograd::AutogradContext* ctx, const Tensor& x, const Tensor& weight) {
    ctx->save_for_backward({x, weight});
    return x.mm(weight);
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx,
                                                 const torch::autograd::variable_list& gradients) {
    const torch::autograd::variable_list saved = ctx->get_saved_variables();
    return {gradients[0].mm(saved[1].t()), saved[0].t().mm(gradients[0])};
  }
};

constexpr double product = 2 * 4 * 8 * 8;

/// Three steps on a [4, 8] input and an [8, 8] weight, each with a record.
tt::TrainOutput three_steps(const std::function<void(const Tensor&, const Tensor&)>& step,
                            const tt::MfuOptions& options = {.peak_flops = 1e12}, nlohmann::json* state = nullptr) {
  tt::Run run{{.logging_steps = 1}, tt::environment(at::kCPU)};
  run.add_callback(tt::Mfu{options});
  if (state != nullptr && !state->is_null()) run.load_state(*state);
  run.begin();
  for (int number = 0; number < 3; ++number) {
    run.step_begin();
    step(torch::ones({4, 8}).requires_grad_(), torch::ones({8, 8}).requires_grad_());
    run.step_end(1.0, {.samples = 4});
  }
  if (state != nullptr) *state = run.save_state();
  return run.end();
}

void with_recompute(const Tensor& x, const Tensor& weight) {
  tt::recompute([&](const Tensor& input) { return OwnProduct::apply(input, weight).tanh(); }, x).sum().backward();
}

void check_hfu_over_mfu(const tt::TrainOutput& output, double ratio) {
  const tt::Logs last = support::records_of(output, tt::RecordKind::train).back().logs;
  for (const tt::Logs& logs : {last, output.metrics}) {
    CHECK(logs.number("hfu").value() / logs.number("mfu").value() == Approx(ratio).epsilon(1e-12));
  }
}

/// Its first block also runs a second time, outside any segment.
struct Stack : models::Gpt {
  Stack(bool is_recomputed, const models::GptShape& given) : Gpt(given), recomputes(is_recomputed) {}

  Tensor loss(const models::Batch& batch) override {
    Tensor x = tokens(batch.x);
    for (auto& block : blocks) {
      x = recomputes ? tt::recompute([&](const Tensor& input) { return block->forward(input); }, x) : block->forward(x);
    }
    return torch::cross_entropy_loss(head(norm(blocks.front()->forward(x))).flatten(0, 1), batch.y.flatten());
  }

  bool recomputes;
};

models::GptShape small_shape() { return {.width = 16, .heads = 2, .vocabulary = 32, .length = 8}; }

bool have_equal_weights(const torch::nn::Module& one, const torch::nn::Module& other) {
  const auto equal = [](const Tensor& a, const Tensor& b) { return a.equal(b); };
  return std::ranges::equal(one.parameters(), other.parameters(), equal) &&
         std::ranges::equal(one.buffers(), other.buffers(), equal);
}

}  // namespace

TEST_CASE("recompute gives the 4-layer GPT-2 the same weights and FLOPs in at most half the step's memory") {
  struct Outcome {
    std::vector<torch::Tensor> weights;
    double flops;
    double step_gib;
  };
  const auto train = [](bool recomputes) {
    torch::manual_seed(1);
    finetune::Gpt2 model{{.vocab_size = 256, .n_positions = 128, .n_embd = 128, .n_layer = 4, .n_head = 4}};
    model.recompute_blocks(recomputes);
    const torch::Tensor ids = torch::randint(256, {8, 128});
    tt::AdamW optimizer{model.parameters()};
    tt::Run run{{}, tt::environment(at::kCPU)};
    run.add_callback(tt::Mfu{{.peak_flops = 1e13}});
    run.begin();
    std::optional<support::CountingAllocator> allocator;
    for (int step = 0; step < 2; ++step) {
      if (step == 1) allocator.emplace();  // By now the optimizer has its state.
      run.step_begin();
      model.loss(ids, ids.roll(-1, 1)).backward();
      optimizer.step();
      optimizer.zero_grad();
      run.step_end();
    }
    const double step_gib = support::CountingAllocator::peak_gib();
    return Outcome{model.parameters(), run.end().metrics.number("total_flops").value(), step_gib};
  };
  const Outcome plain = train(false);
  const Outcome recomputed = train(true);
  CHECK(std::ranges::equal(plain.weights, recomputed.weights, [](const auto& a, const auto& b) { return a.equal(b); }));
  CHECK(recomputed.flops == plain.flops);
  CHECK(recomputed.step_gib <= plain.step_gib / 2);
}

TEST_CASE("recomputed work counts towards hfu alone, a user's own too") {
  const bool retains = GENERATE(false, true);
  const auto by_hand = [&](const Tensor& x, const Tensor& weight) {
    RunAgain::apply(x, weight).sum().backward({}, retains);
  };
  for (const tt::TrainOutput& output : {three_steps(with_recompute), three_steps(by_hand)}) {
    CHECK(output.metrics.number("total_flops") == 3 * 3 * product);
    check_hfu_over_mfu(output, 4.0 / 3);
  }
}

TEST_CASE("a gradient penalty is the model's work, and gives no hfu") {
  const bool is_own = GENERATE(false, true);
  const tt::TrainOutput output = three_steps([&](const Tensor& x, const Tensor& weight) {
    const Tensor y = (is_own ? OwnProduct::apply(x, weight) : x.mm(weight)).sum();
    const std::vector<Tensor> slopes = torch::autograd::grad({y}, {x, weight}, {}, true, /*create_graph=*/true);
    (slopes[0].square().sum() + slopes[1].square().sum()).backward();
  });
  CHECK(output.metrics.number("total_flops") == 3 * 5 * product);
  CHECK(output.metrics.contains("mfu"));
  for (const tt::Record& record : output.log_history) CHECK_FALSE(record.logs.contains("hfu"));
}

TEST_CASE("hfu adds the counted recomputation to a formula, and goes on after a resume") {
  tt::MfuOptions options{.flops_per_sample = product / 2};
  if (GENERATE(false, true)) options.peak_flops = 1e12;
  nlohmann::json state;
  for (const double steps : {3, 6}) {
    const tt::TrainOutput output = three_steps(with_recompute, options, &state);
    CHECK(output.metrics.number("total_flops") == steps * 2 * product);
    check_hfu_over_mfu(output, 1.5);
  }
  const tt::MfuOptions estimated{.num_params = 64, .sequence_length = 1, .add_rematerialization = true};
  CHECK_FALSE(three_steps(with_recompute, estimated).metrics.contains("hfu"));
}

TEST_CASE("recompute on two ranks with accumulation gives the same weights, and hfu is that of both") {
  const auto train = [](const std::array<bool, 2>& recomputes) {
    torch::manual_seed(1);
    std::vector<std::shared_ptr<Stack>> stacks;
    std::vector<std::vector<models::Batch>> batches;
    for (const bool is_recomputed : recomputes) {
      stacks.push_back(std::make_shared<Stack>(is_recomputed, small_shape()));
      batches.emplace_back(6, stacks.back()->batch(2));
    }
    const std::vector<tt::TrainOutput> outputs = support::on_ranks(2, [&](const auto& group) {
      const auto rank = static_cast<std::size_t>(group->rank());
      Stack& model = *stacks[rank];
      tt::AdamW optimizer{model.parameters()};
      tt::Environment environment = tt::environment(at::kCPU);
      environment.group = group;
      tt::TrainingArguments args{.max_steps = 3, .logging_steps = 1};
      args.gradient_accumulation_steps = 2;
      models::Step step = [&](const models::Batch& batch) { return tt::StepResult{model.loss(batch), {.samples = 2}}; };
      models::Trainer trainer{model, optimizer, std::move(batches[rank]), std::move(step), args, environment};
      trainer.add_callback(tt::Mfu{{.peak_flops = 1e12}});
      return trainer.train();
    });
    return std::pair{stacks.back(), outputs.front()};
  };
  const auto [plain_model, plain] = train({false, false});
  const double total = plain.metrics.number("total_flops").value();
  const double block = (2 * 16 * 12 * 16 * 16) + (4 * 16 * 8 * 16);  // Its linear layers, and its attention.
  for (const bool on_both : {false, true}) {
    const auto [model, output] = train({on_both, true});
    CHECK(have_equal_weights(*model, *plain_model));
    CHECK(output.metrics.number("total_flops") == total);
    check_hfu_over_mfu(output, 1 + ((on_both ? 2 : 1) * 6 * 2 * block / total));
  }
}

TEST_CASE("Profile has a row for recomputation, and LayerStats and NanTrace see what they do without it") {
  const bool has_an_mfu = GENERATE(false, true);
  std::vector<tt::TrainOutput> outputs;
  std::vector<std::shared_ptr<Stack>> stacks;
  for (const bool recomputes : {false, true}) {
    torch::manual_seed(1);
    models::GptShape shape = small_shape();
    shape.dropout = 0.1;
    Stack& model = *stacks.emplace_back(std::make_shared<Stack>(recomputes, shape));
    tt::AdamW optimizer{model.parameters()};
    auto trainer = models::trainer_for(model, optimizer, 2, {.max_steps = 4, .logging_steps = 1});
    if (has_an_mfu) trainer.add_callback(tt::Mfu{{.peak_flops = 1e13}});
    trainer.add_callback(tt::Profile{});
    trainer.add_callback(tt::LayerStats{});
    trainer.add_callback(tt::NanTrace{});
    outputs.push_back(trainer.train());
  }
  CHECK(have_equal_weights(*stacks[0], *stacks[1]));
  const auto layer_figures = [](const tt::TrainOutput& output) {
    std::vector<double> figures;
    for (const tt::Record& record : output.log_history) {
      for (const auto& [key, value] : record.logs) {
        if (key.starts_with("grad_norm.")) figures.push_back(record.logs.number(key).value());
      }
    }
    return figures;
  };
  CHECK_FALSE(layer_figures(outputs[0]).empty());
  CHECK(layer_figures(outputs[0]) == layer_figures(outputs[1]));

  const tt::StepProfile& plain = outputs[0].profile.value();
  const tt::StepProfile& profile = outputs[1].profile.value();
  CHECK(std::ranges::count(plain.waterfall, "recomputation", &tt::StepProfile::Share::name) == 0);
  CHECK(std::ranges::count(profile.waterfall, "recomputation", &tt::StepProfile::Share::name) == 1);
  double shares = 0;
  for (const auto& row : profile.waterfall) shares += row.share;
  CHECK(shares == Approx(1));
  if (has_an_mfu) CHECK(profile.waterfall.front().share == outputs[1].metrics.number("mfu"));
  for (const char* name : {"blocks.1.attention.qkv", "blocks.1.mlp.up", "blocks.1.mlp.down"}) {
    const auto flops = [&](const tt::StepProfile& of) {
      return std::ranges::find(of.modules, name, &tt::StepProfile::Module::name)->flops;
    };
    CHECK(flops(profile) == Approx(flops(plain) * 4 / 3));
  }
}

TEST_CASE("NanTrace finds a fault inside a recomputed block") {
  const bool is_in_backward = GENERATE(false, true);
  models::GptShape shape = small_shape();
  shape.planted = [&](const Tensor& x) { return (is_in_backward ? x * 0 : x - 9).sqrt(); };
  Stack model{true, shape};
  tt::AdamW optimizer{model.parameters()};
  tt::Environment environment = tt::environment(at::kCPU);
  environment.warn = [](const std::string&) {};
  auto trainer = models::trainer_for(model, optimizer, 2, {.max_steps = 1}, environment);
  trainer.add_callback(tt::NanTrace{});
  const tt::Logs found = trainer.train().metrics;
  CHECK(found.text("nonfinite_origin_operator") == "aten::sqrt");
  CHECK(found.text("nonfinite_origin_pass") == (is_in_backward ? "backward" : "forward"));
  CHECK_THAT(found.text("nonfinite_origin_module").value(), ContainsSubstring("blocks.1.mlp"));
}

TEST_CASE("the Trainer's advice on a want of memory names recompute") {
  models::Tiny model;
  tt::AdamW optimizer{model.parameters()};
  auto trainer = models::trainer_for(model, optimizer, 4096, {.max_steps = 1});
  const support::CountingAllocator allocator{100'000};
  CHECK_THROWS_WITH(trainer.train(), ContainsSubstring("tt::recompute, or finetune's gradient_checkpointing"));
}

TEST_CASE("an exported model recomputes its layers, with the hooks in them") {
  std::vector<tt::Exported> both;
  both.reserve(2);
  for (const bool recomputes : {false, true}) {
    torch::manual_seed(1);
    tt::Exported& model = both.emplace_back(support::source_dir() / "tests/data/exported/tiny.pt2",
                                            tt::ExportedOptions{.recompute_layers = recomputes});
    const Tensor gain = model.register_parameter("gain", torch::ones({16}));
    int calls = 0;
    for (const char* name : {"blocks.0.attention.out", "blocks.1.first", "blocks.1"}) {
      model.register_forward_hook(name, [&](const Tensor&, const Tensor& output) { return ++calls, output * gain; });
    }
    torch::optim::SGD optimizer{model.parameters(), 0.1};
    const Tensor tokens = (torch::arange(15) * 7 % 32).view({3, 5});
    for (int step = 0; step < 2; ++step) {
      optimizer.zero_grad();
      model.forward(tokens, (tokens + 1) % 32).backward();
      optimizer.step();
    }
    CHECK(calls == (recomputes ? 12 : 6));
  }
  CHECK(have_equal_weights(both[0], both[1]));
  support::check_refused(
      [] { tt::Exported{support::source_dir() / "tests/data/exported/fragile.pt2", {.recompute_layers = true}}; },
      {"fragile.pt2", "no layer to recompute"});
}

TEST_CASE("a layer of an exported model begins after an operator that changes its input") {
  using namespace tt::detail::exported;
  Places places;
  Graph graph{.slots = std::vector(9, SlotKind::tensor)};
  const auto add = [&](const char* name, const char* stack) {
    const std::size_t from = graph.nodes.size();
    graph.nodes.push_back({.target = fmt::format("torch.ops.aten.{}.default", name),
                           .inputs = {{Slot{from}}},
                           .outputs = {{Slot{from + 1}}},
                           .stack = places.add_stack(stack)});
  };
  for (const char* name : {"relu_", "sin", "relu_"}) add(name, "a,h.0,Block;b,h.0.mlp.1,Linear");
  for (const char* name : {"sin", "cos"}) add(name, "a@1,h.0@1,Block");
  add("sin", "c,h.1,Sine");
  for (const char* name : {"sin", "cos"}) add(name, "d,head,Head");
  CHECK(LayerFinder::mark(graph, places) == 2);
  CHECK(graph.nodes[1].layer_length == 2);
  CHECK(graph.nodes[3].layer_length == 2);
}

}  // namespace recomputed_work_tests
