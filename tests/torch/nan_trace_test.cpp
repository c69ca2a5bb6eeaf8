#include "torchtally/torch/nan_trace.hpp"

#include <torch/jit.h>

#include <future>
#include <limits>

#include "support/files.hpp"
#include "support/thread_group.hpp"
#include "support/torch_test.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/torch/dropout.hpp"
#include "torchtally/torch/trainer.hpp"

namespace nan_trace_tests {
namespace {

namespace tt = torchtally;
namespace nn = torch::nn;
using Catch::Matchers::ContainsSubstring;
using torch::Tensor;
using Step = std::function<tt::StepResult(Tensor&, tt::Context&)>;
using Policy = tt::NonFinitePolicy;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Runs `code` between two layers of its own.
struct Block : nn::Module {
  Tensor forward(const Tensor& x) { return out(code(in(x))); }
  nn::Linear in = register_module("in", nn::Linear{4, 4});
  nn::Linear out = register_module("out", nn::Linear{4, 4});
  std::function<Tensor(const Tensor&)> code = [](const Tensor& x) { return x; };
};

struct Net : nn::Module {
  Tensor loss(const Tensor& x) { return head(block->forward(norm(stem(x)))).square().mean(); }
  nn::Linear stem = register_module("stem", nn::Linear{4, 4});
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d{4});
  std::shared_ptr<Block> block = register_module("block", std::make_shared<Block>());
  nn::Linear head = register_module("head", nn::Linear{4, 1});
};

/// Six steps of two micro-batches. The second micro-batch of step 3 has one row more, by which a test knows it.
struct Rig {
  explicit Rig(const tt::TrainingArguments& given = {}, const tt::Environment& environment = {})
      : trainer(net, optimizer, batches, step, with_accumulation(given), quiet(environment)) {}

  static bool is_marked(const Tensor& x) { return x.size(0) == 5; }
  static tt::TrainingArguments with_accumulation(tt::TrainingArguments args) {
    args.gradient_accumulation_steps = 2;
    args.num_train_epochs = 1;
    return args;
  }
  static tt::Environment quiet(tt::Environment environment) {
    environment.warn = [](const std::string&) {};
    return environment;
  }
  static std::vector<Tensor> make_batches() {
    std::vector<Tensor> all;
    all.reserve(12);
    for (int index = 0; index < 12; ++index) all.push_back(torch::randn({index == 5 ? 5 : 4, 4}));
    return all;
  }

  void plant(const std::function<Tensor(const Tensor&)>& fault) const {
    net->block->code = [fault](const Tensor& x) { return is_marked(x) ? fault(x) : x; };
  }
  tt::TrainOutput train() { return trainer.train({std::make_shared<tt::NanTrace>()}); }

  std::shared_ptr<Net> net = (torch::manual_seed(0), std::make_shared<Net>());
  torch::optim::SGD optimizer{net->parameters(), 0.01};
  std::vector<Tensor> batches = make_batches();
  Step step = [this](Tensor& x, tt::Context&) { return tt::StepResult{net->loss(x), {.samples = x.size(0)}}; };
  tt::Trainer<std::shared_ptr<Net>&, torch::optim::SGD&, std::vector<Tensor>&, Step&> trainer;
};

std::string text(const tt::TrainOutput& output, const std::string& suffix = "") {
  return output.metrics.text("nonfinite_origin" + suffix).value_or("");
}

double number(const tt::TrainOutput& output, const std::string& suffix) {
  return output.metrics.number("nonfinite_origin" + suffix).value_or(-1);
}

std::string warnings_of(const tt::TrainOutput& output) {
  std::string all;
  for (const std::string& warning : output.warnings) all += warning.starts_with("[NanTrace]") ? warning + '\n' : "";
  return all;
}

tt::Finding finding_of(const tt::TrainOutput& output) {
  const auto found = std::ranges::find(output.findings, "nonfinite_origin", &tt::Finding::kind);
  return found != output.findings.end() ? *found : tt::Finding{};
}

Tensor log_of_negative(const Tensor& x) { return (-x.abs() - 1).log(); }
Tensor root_of_zero(const Tensor& x) { return (x * 0).sqrt(); }
Tensor upper_half(const Tensor& x) { return torch::ones_like(x, torch::kBool).triu(1); }

/// Every way to mask, and memory that holds NaN but is never read.
Tensor healthy_masks(const Tensor& x) {
  const Tensor filled = x.masked_fill(upper_half(x), -inf).softmax(1);
  const Tensor added = (x + torch::full_like(x, -inf).triu(1)).softmax(1);
  const Tensor logged = (x + upper_half(x).logical_not().to(x.dtype()).log()).log_softmax(1).exp();
  const Tensor heads = x.view({1, 1, -1, 4});
  const Tensor allowed = torch::ones({x.size(0), x.size(0)}, torch::kBool).tril();
  const Tensor attended = torch::scaled_dot_product_attention(heads, heads, heads, allowed).view_as(x);
  Tensor stale = torch::full({x.size(0), 8}, not_a_number, x.options()).slice(1, 0, 8, 2);
  torch::tanh_out(stale, x.detach());
  return filled + added + logged + attended + stale;
}

/// Writes NaN without an operator, in one of its passes.
struct Raw : torch::autograd::Function<Raw> {
  static Tensor spoilt(const Tensor& x, bool spoils) {
    Tensor result = torch::empty_like(x, torch::MemoryFormat::Contiguous);
    std::fill_n(result.mutable_data_ptr<float>(), result.numel(), spoils ? static_cast<float>(not_a_number) : 1.0F);
    return result;
  }
  static Tensor forward(torch::autograd::AutogradContext* ctx, const Tensor& x, bool in_forward) {
    ctx->saved_data["in_forward"] = in_forward;
    return spoilt(x, in_forward);
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx,
                                                 const torch::autograd::variable_list& gradients) {
    return {spoilt(gradients[0], !ctx->saved_data["in_forward"].toBool()), {}};
  }
};

struct Planted {
  std::function<Tensor(const Tensor&)> fault;
  std::string operation;
  std::string pass = "forward";
  std::string value = "NaN";
  std::string source = "operator";
};

std::vector<Planted> planted_faults() {
  using X = const Tensor&;
  return {{log_of_negative, "aten::log"},
          {[](X x) { return (x.abs() + 100).exp(); }, "aten::exp", "forward", "Inf"},
          {[](X x) { return (-x.abs() - 1).sqrt_(); }, "aten::sqrt_"},
          {[](X x) { return x.masked_fill(torch::ones_like(x, torch::kBool), -inf).softmax(1); }, "aten::softmax"},
          {[](X x) { return x.masked_fill(upper_half(x), -inf) * upper_half(x).logical_not(); }, "aten::mul"},
          {[](X x) { return x + upper_half(x) * -inf; }, "aten::mul"},
          {[](X x) { return (x.abs() + 100).masked_fill(upper_half(x), -inf).exp(); }, "aten::exp", "forward", "Inf"},
          {[](X x) { return ((x * 0).log() + x); }, "aten::log", "forward", "-Inf"},
          {[](X x) { return torch::where(x > 100, (x - 100).sqrt(), x); }, "aten::sqrt"},
          {[](X x) { return torch::where(x > 100, log_of_negative(x).detach(), (x + 100).acos()); }, "aten::acos"},
          {[](X x) { return tt::dropout(log_of_negative(x), 0.5, true); }, "aten::log"},
          {[](X x) { return log_of_negative(x.to(torch::kDouble)).to(x.dtype()); }, "aten::log"},
          {[](X x) { return (x * 0).sqrt().abs().add(x) * 0; }, "aten::sqrt", "backward"},
          {[](X x) { return x * log_of_negative(x).sum().item<double>(); }, "aten::log"},
          {[](X x) { return x + not_a_number; }, "aten::add", "forward", "NaN", "number"},
          {[](X x) { return Raw::apply(x, true); }, "the autograd::Function nan_trace_tests::Raw", "forward", "NaN",
           "own_code"},
          {[](X x) { return Raw::apply(x, false); }, "the autograd::Function nan_trace_tests::Raw", "backward", "NaN",
           "own_code"}};
}

TEST_CASE("NanTrace names the operator and the module of a planted fault, also behind healthy masks") {
  const bool has_masks = GENERATE(false, true);
  for (const Planted& planted : planted_faults()) {
    Rig rig;
    rig.plant([&](const Tensor& x) { return planted.fault(has_masks ? healthy_masks(x) : x); });
    const tt::TrainOutput output = rig.train();
    INFO(planted.operation << ": " << warnings_of(output));
    CHECK(text(output) == planted.source);
    CHECK(text(output, "_operator") == planted.operation);
    CHECK(text(output, "_module") == "block");
    CHECK(text(output, "_pass") == planted.pass);
    CHECK(text(output, "_value") == planted.value);
    CHECK(number(output, "_step") == 3);
    CHECK(number(output, "_micro_batch") == 2);
    CHECK_THAT(finding_of(output).title, ContainsSubstring(planted.operation + " in block"));
    CHECK(warnings_of(output) == "[NanTrace] " + finding_of(output).evidence + '\n');
  }
}

TEST_CASE("NanTrace catches a bad gradient under a finite loss, however the update is checked") {
  const tt::TrainingArguments args = GENERATE(
      tt::TrainingArguments{}, tt::TrainingArguments{.max_grad_norm = 1}, tt::TrainingArguments{.logging_steps = 1},
      tt::TrainingArguments{.bf16 = true}, tt::TrainingArguments{.on_nonfinite = Policy::skip},
      tt::TrainingArguments{.on_nonfinite = Policy::stop});
  Rig rig{args};
  rig.plant(root_of_zero);
  CHECK_THAT(finding_of(rig.train()).evidence,
             Catch::Matchers::Matches("At step 3, micro-batch 2, aten::sqrt in block made -?Inf in the backward pass "
                                      R"(\(aten::div in SqrtBackward0\), from inputs of \[5x4\] \[5x4\]\. )"
                                      R"(It reached a gradient\.)"));
}

TEST_CASE("NanTrace catches a bad loss under finite gradients") {
  Rig rig{{.max_grad_norm = GENERATE(0.0, 1.0)}};
  rig.step = [&](Tensor& x, tt::Context&) {
    return tt::StepResult{rig.net->loss(x) + torch::full({}, Rig::is_marked(x) ? 0.0 : 1.0).reciprocal()};
  };
  const tt::TrainOutput output = rig.train();
  CHECK(text(output, "_operator") == "aten::reciprocal");
  CHECK(text(output, "_reached") == "loss");
}

TEST_CASE("NanTrace raises no alarm over masks, a norm that overflows, or the loss scale") {
  const auto [args, factor] = GENERATE(table<tt::TrainingArguments, double>({{{.max_steps = 6}, 1},
                                                                             {{.max_grad_norm = 1}, 1e25},
                                                                             {{.on_nonfinite = Policy::skip}, 1e25},
                                                                             {{.fp16 = true}, 1e3}}));
  Rig rig{args};
  rig.net->block->code = healthy_masks;
  int calls = 0;
  rig.step = [&, scale = factor](Tensor& x, tt::Context&) {
    ++calls;
    return tt::StepResult{rig.net->loss(x).to(torch::kFloat) * scale};
  };
  const tt::TrainOutput output = rig.train();
  if (args.fp16) CHECK(output.metrics.number("skipped_steps") > 0);
  CHECK(calls == 12);
  CHECK(text(output) + warnings_of(output) + finding_of(output).kind == "");
}

TEST_CASE("NanTrace blames the forward pass under a loss scale") {
  Rig rig{{.fp16 = true}};
  rig.plant([](const Tensor& x) { return (x.abs() + 300).square(); });
  const tt::TrainOutput output = rig.train();
  CHECK(text(output, "_operator") == "aten::square");
  CHECK(text(output, "_value") == "Inf");
}

TEST_CASE("NanTrace tells what was there before the step") {
  Rig rig;
  SECTION("in the batch") {
    rig.net->block->code = healthy_masks;
    rig.batches[5][1][2] = GENERATE(not_a_number, inf);
    const tt::TrainOutput output = rig.train();
    CHECK(text(output) == "batch");
    CHECK_THAT(finding_of(output).evidence,
               ContainsSubstring("micro-batch 2") && ContainsSubstring("first read by aten::addmm in stem"));
  }
  SECTION("in a weight or a buffer") {
    const Tensor table = rig.net->block->register_buffer("table", torch::ones({4}));
    rig.net->block->code = [&](const Tensor& x) { return x * table; };
    const bool is_the_buffer = GENERATE(false, true);
    rig.trainer.on_step_end([&](tt::Context& ctx) {
      if (ctx.state.global_step == 4) (is_the_buffer ? table : rig.net->head->bias).detach()[0] = not_a_number;
    });
    const tt::TrainOutput output = rig.train();
    CHECK(text(output) == "weight");
    CHECK(text(output, "_tensor") == (is_the_buffer ? "block.table" : "head.bias"));
    CHECK(number(output, "_step") == 5);
  }
}

struct Counter {
  [[nodiscard]] nlohmann::json save_state() const { return calls; }
  void load_state(const nlohmann::json& state) { state.get_to(calls); }
  int calls = 0;
};

TEST_CASE("NanTrace leaves no trace on training") {
  const auto everything = [](bool traces, Policy policy) {
    Rig rig{{.max_grad_norm = 1, .logging_steps = 4, .on_nonfinite = policy}};
    nn::BatchNorm1d added{4};
    nn::Linear stranger{4, 4};
    Tensor carried = torch::zeros({4});
    const Tensor unlisted = torch::zeros({4});
    at::Generator generator = at::detail::createCPUGenerator(7);
    Counter counter;
    rig.trainer.add_model("added", added);
    rig.trainer.add_tensor("carried", carried);
    rig.trainer.add_state("counter", counter);
    rig.trainer.add_callback(tt::Mfu{{.peak_flops = 1e12}});
    rig.plant(root_of_zero);
    rig.step = [&](Tensor& x, tt::Context& ctx) {
      const tt::TimeScope own_work = ctx.time("own_work");
      ++counter.calls;
      ctx.logs.add_sum("calls", 1);
      x.mul_(0.5);
      x = x + torch::rand({4}, generator);
      unlisted.add_(x[0]);
      carried = carried + x[0];
      return tt::StepResult{rig.net->loss(torch::dropout(stranger(added(x)) + carried, 0.3, true)), {.tokens = 3}};
    };
    const tt::TrainOutput output = traces ? rig.train() : rig.trainer.train();
    CHECK(text(output, "_operator") == (traces ? "aten::sqrt" : ""));
    CHECK(text(output, "_note").starts_with("The step function changes its batch") == traces);
    CHECK(output.callback_times.contains("NanTrace") == traces);
    std::vector<Tensor> all = rig.batches;
    for (const auto& more : {rig.net->parameters(), rig.net->buffers(), added->buffers()}) {
      all.insert(all.end(), more.begin(), more.end());
    }
    all.insert(all.end(), {carried, unlisted, added->weight.grad(), stranger->weight.grad(), torch::rand({4}),
                           torch::rand({4}, generator), torch::tensor(counter.calls)});
    for (const char* key : {"calls", "total_flops", "num_input_tokens_seen"}) {
      all.push_back(torch::tensor(support::figure(output.metrics, key), torch::kDouble));
    }
    for (Tensor& each : all) each = each.detach().reshape(-1).view(torch::kByte);
    return torch::cat(all);
  };
  const Policy policy = GENERATE(Policy::skip, Policy::stop, Policy::proceed);
  CHECK(everything(true, policy).equal(everything(false, policy)));
}

TEST_CASE("NanTrace replays with the random numbers and the added state of each micro-batch") {
  Rig rig;
  Tensor carried = torch::zeros({1});
  rig.trainer.add_tensor("carried", carried);
  const std::int64_t drawn_between = GENERATE(1, 700);
  rig.trainer.on_substep_end([&](tt::Context&) { static_cast<void>(torch::randn({drawn_between})); });
  std::vector<float> seen;
  rig.step = [&](Tensor& x, tt::Context& ctx) {
    seen.push_back((torch::randn({1}) + carried).item<float>());
    if (seen.size() > 6) ctx.control.should_stop = seen.size() <= 8;
    const Tensor loss = rig.net->loss(x) + carried;
    carried = loss.detach();
    return tt::StepResult{loss};
  };
  rig.plant(log_of_negative);
  const tt::TrainOutput output = rig.train();
  CHECK(text(output, "_operator") == "aten::log");
  CHECK(seen.at(6) == seen.at(4));
  CHECK(seen.at(7) == seen.at(5));
  CHECK(output.global_step == 6);
}

TEST_CASE("NanTrace checks the following steps where the replay shows nothing") {
  const bool throws = GENERATE(false, true);
  const Policy policy = GENERATE(Policy::skip, Policy::proceed);
  Rig rig{{.on_nonfinite = policy}};
  int calls = 0;
  rig.net->block->code = [&](const Tensor& x) {
    ++calls;
    if (throws && calls == 4) throw std::runtime_error{"once is enough"};
    return calls == 1 || calls == 9 ? root_of_zero(x) : x;
  };
  const tt::TrainOutput output = rig.train();
  CHECK(output.global_step == 6);
  CHECK_THAT(warnings_of(output), ContainsSubstring(throws ? "failed: once is enough" : "The replay was finite"));
  CHECK_THAT(text(output, "_note"), ContainsSubstring("Step 1 was not finite either"));
  CHECK(text(output) == (policy == Policy::skip ? "operator" : "weight"));
  CHECK(number(output, "_step") == (policy == Policy::skip ? 4 : 2));
}

TEST_CASE("NanTrace does not blame the data for what the step function did to its batch") {
  Rig rig;
  const bool in_place = GENERATE(false, true);
  rig.step = [&](Tensor& x, tt::Context&) {
    if (Rig::is_marked(x)) x = in_place ? x.mul_(0).div_(0) : (x * 0) / 0;
    return tt::StepResult{rig.net->loss(x)};
  };
  const tt::TrainOutput output = rig.train();
  CHECK(text(output) == "state");
  CHECK_THAT(text(output, "_note"), ContainsSubstring(in_place ? "in place, by aten::mul_" : "by assignment"));
}

TEST_CASE("NanTrace says so where a thread of the program's own hides the origin") {
  Rig rig{{.on_nonfinite = Policy::skip}};
  rig.plant([](const Tensor& x) { return std::async(std::launch::async, log_of_negative, x).get(); });
  const tt::TrainOutput output = rig.train();
  CHECK(text(output) == "unknown");
  CHECK_THAT(text(output, "_note"), ContainsSubstring("thread"));
}

TEST_CASE("NanTrace reaches the output of a run that fails in its first step") {
  Rig rig;
  rig.net->block->code = log_of_negative;
  rig.trainer.on_pre_optimizer_step([](tt::Context&) { throw std::runtime_error{"NaN"}; });
  CHECK_THROWS(rig.train());
  CHECK(finding_of(rig.trainer.output()).title == "The first NaN came from aten::log in block");
}

TEST_CASE("NanTrace keeps its result over a resume") {
  const support::TempDir folder;
  for (const bool resumes : {false, true}) {
    tt::TrainingArguments args{.output_dir = folder.path(), .max_steps = resumes ? 6 : 4, .save_steps = 2};
    args.on_nonfinite = Policy::skip;
    if (resumes) args.resume_from_checkpoint = folder.path() / "checkpoint-4";
    Rig rig{args};
    rig.plant(log_of_negative);
    const tt::TrainOutput output = rig.train();
    CHECK(number(output, "_step") == 3);
    CHECK(warnings_of(output).empty() == resumes);
  }
}

TEST_CASE("every rank learns which rank made the NaN, whichever has the NanTrace") {
  const bool is_only_the_loss = GENERATE(false, true);
  const int tracing_rank = GENERATE(0, 1, -1);
  const auto outputs = support::on_ranks(3, [&](const auto& group) {
    Rig rig{{}, {.group = group}};
    if (group->rank() == 2) rig.batches.resize(2);
    rig.step = [&](Tensor& x, tt::Context&) {
      const Tensor loss = rig.net->loss(x);
      if (group->rank() != 1 || !Rig::is_marked(x)) return tt::StepResult{loss};
      return tt::StepResult{loss + (is_only_the_loss ? root_of_zero(loss.detach()) - 1 : loss * 0).sqrt()};
    };
    return tracing_rank == -1 || tracing_rank == group->rank() ? rig.train() : rig.trainer.train();
  });
  for (const tt::TrainOutput& output : outputs) {
    CHECK(text(output, "_operator") == "aten::sqrt");
    CHECK_THAT(warnings_of(output), ContainsSubstring("At step 3, micro-batch 2, on rank 1"));
  }
}

TEST_CASE("NanTrace replays a TorchScript module, and puts its attributes back") {
  torch::jit::Module script{"Script"};
  script.register_parameter("weight", torch::ones({4}, torch::requires_grad()), false);
  script.register_attribute("calls", c10::IntType::get(), 0);
  script.define(R"(
def forward(self, x):
    self.calls = self.calls + 1
    return torch.sqrt((x * self.weight).abs() * (5 - x.size(0))).mean()
)");
  Rig rig;
  rig.step = [&](Tensor& x, tt::Context&) { return tt::StepResult{script.forward({x}).toTensor()}; };
  torch::optim::SGD optimizer{{script.attr("weight").toTensor()}, 0.01};
  tt::Trainer trainer{script, optimizer, rig.batches, rig.step, rig.trainer.args(), Rig::quiet({})};
  const tt::TrainOutput output = trainer.train({std::make_shared<tt::NanTrace>()});
  INFO(warnings_of(output));
  CHECK(text(output) == "operator");
  CHECK(text(output, "_pass") == "backward");
  CHECK(script.attr("calls").toInt() == 12);
}

TEST_CASE("in a loop of one's own, NanTrace checks the steps after a bad one") {
  const bool skips = GENERATE(false, true);
  const bool in_backward = GENERATE(false, true);
  Rig rig;
  tt::Run run{{}, Rig::quiet({})};
  run.add_callback(tt::NanTrace{rig.net});
  rig.net->block->code = [&](const Tensor& x) {
    const bool is_bad = run.state().global_step % 3 == 1;
    return !is_bad ? healthy_masks(x) : in_backward ? root_of_zero(x) : log_of_negative(x);
  };
  run.begin();
  for (const Tensor& batch : rig.batches) {
    run.step_begin();
    rig.optimizer.zero_grad();
    const Tensor loss = rig.net->loss(batch);
    loss.backward();
    if (!skips || rig.net->stem->weight.grad().isfinite().all().item<bool>()) rig.optimizer.step();
    run.step_end(loss);
  }
  const tt::TrainOutput output = run.end();
  CHECK_THAT(warnings_of(output), ContainsSubstring("At step 2, a loss or a gradient was not finite"));
  CHECK(number(output, "_step") == (skips ? 5 : 3));
  CHECK(text(output, "_tensor").starts_with("stem.") == !skips);
  CHECK(text(output, "_operator") == (!skips ? "aten::addmm" : in_backward ? "aten::sqrt" : "aten::log"));
  CHECK(text(output, "_module") == (skips ? "block" : "stem"));
}

TEST_CASE("in a loop of one's own, a loss scale that finds its level is no alarm") {
  Rig rig;
  tt::GradScaler scaler{{.init_scale = 0x1p22}};
  tt::Run run{{}, Rig::quiet({})};
  run.add_callback(tt::NanTrace{rig.net});
  if (GENERATE(false, true)) run.attach(scaler);
  run.begin();
  for (const Tensor& batch : rig.batches) {
    run.step_begin();
    rig.optimizer.zero_grad();
    const Tensor loss = [&] {
      const tt::Autocast autocast{torch::kCPU, torch::kHalf};
      return rig.net->loss(batch);
    }();
    scaler.scale(loss).backward();
    if (scaler.unscale(rig.optimizer)) rig.optimizer.step();
    run.step_end(loss);
  }
  CHECK(scaler.loss_scale() < 0x1p20);
  CHECK(warnings_of(run.end()).empty());
}

TEST_CASE("NanTrace finds one bad gradient at any place, of any size and type") {
  const std::int64_t size = GENERATE(1, 64, 131, 40'000);
  const auto type = GENERATE(torch::kFloat, torch::kDouble, torch::kBFloat16);
  for (const std::int64_t place : {std::int64_t{0}, size / 2, size - 1}) {
    Rig rig{{.max_steps = 1}};
    const Tensor wide = torch::ones({size}, type);
    wide[place] = 0;
    rig.optimizer.add_param_group(std::vector{wide.set_requires_grad(true)});
    rig.step = [&](Tensor&, tt::Context&) { return tt::StepResult{wide.sqrt().mean()}; };
    CHECK(text(rig.train(), "_operator") == "aten::sqrt");
  }
}

}  // namespace
}  // namespace nan_trace_tests
