// The rest of the library on a model from Python. tests/data/exported/models.py has the models.

#include <map>
#include <set>
#include <string>

#include "support/files.hpp"
#include "support/paths.hpp"
#include "support/thread_group.hpp"
#include "support/torch_test.hpp"
#include "torchtally/torchtally.hpp"

namespace exported_features {
namespace {

namespace tt = torchtally;
namespace nn = torch::nn;
namespace fs = std::filesystem;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using torch::Tensor;
using Names = std::set<std::string>;
using Model = std::shared_ptr<tt::Exported>;

fs::path data(const char* name) { return support::source_dir() / "tests/data/exported" / name; }
Model load(const char* name) { return std::make_shared<tt::Exported>(data(name)); }
Model tiny_with_its_twin() {
  return std::make_shared<tt::Exported>(data("tiny.pt2"), tt::ExportedOptions{.eval_file = data("tiny_eval.pt2")});
}
nlohmann::json from_python(const char* key) {
  return nlohmann::json::parse(support::read_file(data("expected.json"))).at(key);
}

/// Those that Python has trained on.
Tensor tokens() { return (torch::arange(15) * 7 % 32).view({3, 5}); }
tt::StepResult step_of(tt::Exported& tiny, const Tensor& batch) {
  return {tiny.forward(batch, (batch + 1) % 32), {.samples = batch.size(0)}};
}

Tensor all_weights(const nn::Module& model) {
  std::vector<Tensor> all;
  for (const auto& tensors : {model.parameters(), model.buffers()}) {
    for (const Tensor& tensor : tensors) all.push_back(tensor.detach().flatten().to(torch::kDouble));
  }
  return torch::cat(all);
}

/// Trains Tiny. The Trainer is given `whole`, which is Tiny unless a test changes that.
struct Training {
  tt::TrainingArguments args{};
  Model tiny = tiny_with_its_twin();
  std::shared_ptr<nn::Module> whole = tiny;
  tt::RunSetup setup{};
  std::shared_ptr<tt::Group> group{};
  bool has_evaluation = true;
  int calls = 0;

  tt::TrainOutput train(std::vector<Tensor> batches = {tokens()}) {
    const auto step = [this](const Tensor& batch) {
      ++calls;
      return step_of(*tiny, batch);
    };
    tt::Trainer trainer{whole, tt::AdamW{tt::decay_groups(whole, {0.01})},         batches, step,
                        args,  {.group = group, .warn = [](const std::string&) {}}};
    if (has_evaluation) trainer.set_evaluation(batches, step);
    trainer.add_all(setup);
    return trainer.train();
  }
};

std::shared_ptr<nn::Module> parent_of(const Model& child) {
  auto parent = std::make_shared<nn::Module>();
  parent->register_module("body", child);
  return parent;
}

template <class Row>
Row named(const std::vector<Row>& rows, const std::string& name) {
  const auto found = std::ranges::find(rows, name, &Row::name);
  INFO(name);
  REQUIRE(found != rows.end());
  return *found;
}

/// At two a multiply-add, for 15 tokens in rows of 5. The backward pass takes twice the forward pass.
constexpr double flops_of_attention = 3.0 * 2 * 2 * 15 * 5 * 16;
constexpr double flops_of_head = 3.0 * 2 * 15 * 16 * 32;
constexpr double flops_of_tiny = (2 * (flops_of_attention + (3.0 * 2 * 15 * 16 * (48 + 16 + 32 + 32)))) + flops_of_head;

TEST_CASE("exported: Mfu counts its products, and the load timer and the footprint weigh a tied weight once") {
  const tt::ModelLoadTimer timer;
  Training training{{.max_steps = 3}, timer.measure([] { return load("tiny.pt2"); })};
  training.setup.add_callback(tt::Mfu{{.peak_flops = 1e12}});
  training.setup.add_callback(timer);
  const tt::TrainOutput output = training.train();
  CHECK(figure(output.metrics, "total_flops") == 3 * flops_of_tiny);
  CHECK(figure(output.metrics, "mfu") > 0);

  constexpr std::int64_t block = (2 * 16) + (17 * 48) + (17 * 16) + 16 + (17 * 32) + (33 * 16);
  constexpr std::int64_t parameter_bytes = 4 * ((32 * 16) + (2 * block) + (2 * 16));
  constexpr std::int64_t buffer_bytes = (4 * ((64 * 16) + (2 * 16))) + 8;
  const tt::ModelBytes bytes = tt::footprint(training.tiny).total();
  CHECK(bytes.parameters == parameter_bytes);
  CHECK(bytes.buffers == buffer_bytes);
  CHECK(figure(output.metrics, "model_load_bytes") == parameter_bytes + buffer_bytes);
  CHECK(figure(output.metrics, "predicted_load_time") == Approx(output.model_load_time.value()));
}

TEST_CASE("exported: a resumed run is the unbroken one, with its evaluations, also in bf16") {
  const support::TempDir folder;
  tt::TrainingArguments args{.max_steps = 4, .logging_steps = 1, .eval_steps = 2, .save_steps = 1};
  args.bf16 = GENERATE(false, true);
  args.seed = 1;
  args.resume_from_checkpoint = true;
  args.output_dir = folder / "unbroken";
  Training unbroken{args};
  std::set<at::ScalarType> types;
  unbroken.tiny->register_forward_hook("head", [&](const Tensor& /*input*/, const Tensor& output) {
    types.insert(output.scalar_type());
    return output;
  });
  const tt::TrainOutput expected = unbroken.train();
  CHECK(types == std::set{args.bf16 ? torch::kBFloat16 : torch::kFloat});
  CHECK(figure(support::records_of(expected).at(0).logs, "loss") ==
        Approx(from_python("losses").at(0).get<double>()).epsilon(args.bf16 ? 0.01 : 1e-6));

  args.output_dir = folder / "broken";
  Training dying{args};
  dying.setup.on_step_begin([](tt::Context& ctx) {
    if (ctx.state.global_step == 3) throw std::domain_error{"died"};
  });
  CHECK_THROWS_AS(dying.train(), std::domain_error);
  CHECK(tt::read_safetensors(folder / "broken/checkpoint-3").tensors.contains("positions"));
  Training resumed{args};
  const tt::TrainOutput output = resumed.train();
  CHECK(resumed.calls == 2);
  CHECK(torch::equal(all_weights(*resumed.tiny), all_weights(*unbroken.tiny)));
  const auto last_evaluation = [](const tt::TrainOutput& of) {
    return figure(support::records_of(of, tt::RecordKind::eval).back().logs, "eval_loss");
  };
  CHECK(last_evaluation(output) == last_evaluation(expected));
  CHECK(output.warnings.empty());
}

TEST_CASE("exported: ranks with different batches end with the same weights and statistics") {
  const std::vector<Tensor> weights = support::on_ranks(2, [](const auto& group) {
    Training training{{.max_steps = 3, .eval_steps = 2}};
    training.group = group;
    training.train({(tokens() + group->rank()) % 32});
    return all_weights(*training.tiny);
  });
  CHECK(torch::equal(weights.at(0), weights.at(1)));
  CHECK_FALSE(torch::equal(weights.at(0), all_weights(*load("tiny.pt2"))));
}

TEST_CASE("exported: an evaluation that would be refused is told of before the first step") {
  Training training{{.max_steps = 2}, load("tiny.pt2")};
  SECTION("a planned one fails") {
    training.args.eval_steps = 2;
    support::check_refused([&] { training.train(); }, {"eval_file"});
    CHECK(training.calls == 0);
  }
  SECTION("one that may be asked for is a warning") {
    CHECK_THAT(training.train().warnings.at(0), ContainsSubstring("calls the model") && ContainsSubstring("eval_file"));
  }
  SECTION("and so is that of a child") {
    training.args.eval_steps = 2;
    training.tiny = tiny_with_its_twin();
    training.whole = parent_of(training.tiny);
    training.whole->register_module("unused", load("tiny.pt2"));
    const std::vector<std::string> warnings = training.train().warnings;
    REQUIRE(warnings.size() == 1);
    CHECK_THAT(warnings.at(0), ContainsSubstring("calls 'unused'") && ContainsSubstring("eval_file"));
  }
  SECTION("without evaluation data there is nothing to tell") {
    training.has_evaluation = false;
    CHECK(training.train().warnings.empty());
  }
}

TEST_CASE("exported: safetensors has the names of Python's state_dict") {
  const Model tiny = load("tiny.pt2");
  const std::string prefix = GENERATE("", "body.");
  const std::shared_ptr<nn::Module> whole = prefix.empty() ? tiny : parent_of(tiny);
  const support::TempDir folder;
  tt::save_safetensors(whole, folder.path());
  std::map<std::string, Tensor> saved = tt::read_safetensors(folder.path()).tensors;
  Names names;
  Names expected;
  for (const auto& each : saved) names.insert(each.first);
  for (const auto& name : from_python("state_dict")) expected.insert(prefix + name.get<std::string>());
  REQUIRE(names == expected);

  const Tensor positions = tiny->named_buffers()["positions"].clone();
  saved[prefix + "embed.weight"] = saved[prefix + "head.weight"] = torch::ones({32, 16});
  SECTION("both names of the tied weight") {}
  SECTION("its first") { saved.erase(prefix + "head.weight"); }
  SECTION("its second") { saved.erase(prefix + "embed.weight"); }
  SECTION("a buffer that is not persistent") { saved[prefix + "positions"] = torch::zeros({2}); }
  tt::save_safetensors(saved, folder.path());
  tt::load_safetensors(whole, folder.path());
  CHECK(tiny->named_parameters()["embed.weight"].eq(1).all().item<bool>());
  CHECK(torch::equal(tiny->named_buffers()["positions"], positions));

  saved.erase(prefix + "stats.running_mean");
  tt::save_safetensors(saved, folder.path());
  support::check_refused([&] { tt::load_safetensors(whole, folder.path()); }, {"lacks", "stats.running_mean"});
}

TEST_CASE("exported: decay_groups spares what Hugging Face spares, and norms of any shape") {
  const Model tiny = load("tiny.pt2");
  const auto add = [&](const char* module, const char* name) {
    tiny->named_modules()[module]->register_parameter(name, torch::ones({2, 2}));
  };
  add("blocks.0.second", "table");  // A TinyRMSNorm.
  add("blocks.0", "q_norm");
  add("blocks.0", "normal");
  const std::vector<Tensor> decaying = tt::decay_groups(tiny).at(0).params();
  Names names;
  for (const auto& each : tiny->named_parameters()) {
    const bool decays = std::ranges::any_of(decaying, [&](const Tensor& other) { return other.is_same(each.value()); });
    if (decays && !each.key().starts_with("blocks.1")) names.insert(each.key());
  }
  CHECK(names == Names{"embed.weight", "blocks.0.normal", "blocks.0.attention.qkv.weight",
                       "blocks.0.attention.out.weight", "blocks.0.mlp.0.weight", "blocks.0.mlp.2.weight"});
}

/// `prefix` is what comes before Python's names.
void check_profile_of_tiny(const tt::TrainOutput& output, const std::string& prefix) {
  const tt::StepProfile& profile = output.profile.value();
  const auto steps = static_cast<double>(output.global_step);
  CHECK(named(profile.modules, prefix + "head").flops == Approx(steps * flops_of_head));
  CHECK(named(profile.modules, prefix + "embed").flops == 0);
  CHECK(named(profile.modules, prefix + "blocks.1.attention").flops == Approx(steps * flops_of_attention));
  CHECK(named(profile.modules, prefix + "blocks.1.second").type == "TinyRMSNorm");
  CHECK(named(profile.modules, prefix + "blocks.1.mlp.1").backward_seconds > 0);
  // It comes before the norm's weight, where a guess would give it to the block.
  const tt::StepProfile::Operator root = named(profile.operators, "aten::rsqrt");
  CHECK_THAT(root.module, Catch::Matchers::StartsWith(prefix + "blocks.") && Catch::Matchers::EndsWith(".second"));
  CHECK_THAT(root.line, ContainsSubstring("models.py:16") && ContainsSubstring("torch.rsqrt(x.pow(2)"));
  CHECK_THAT(named(profile.operators, "aten::nll_loss_backward").line, ContainsSubstring("cross_entropy"));
  CHECK(named(profile.operators, "aten::remainder").line.empty());
  CHECK(named(profile.operators, "aten::remainder").module == "(model)");
}

TEST_CASE("exported: Profile has Python's modules and lines") {
  Training training{{.max_steps = 3}};
  training.setup.add_callback(tt::Profile{});
  SECTION("as the model") {
    const tt::TrainOutput output = training.train();
    check_profile_of_tiny(output, "");
    CHECK(named(output.profile.value().memory_at_peak, "weights").gib > 0);
  }
  SECTION("as a child") {
    training.whole = parent_of(training.tiny);
    check_profile_of_tiny(training.train(), "body.");
  }
  SECTION("as no part of the model") {
    training.whole = nn::Linear{1, 1}.ptr();
    check_profile_of_tiny(training.train(), "(Exported).");
  }
  SECTION("in a loop that names no model") {
    tt::Run run{training.args};
    run.add_callback(tt::Profile{});
    run.begin();
    for (int step = 0; step < 3; ++step) {
      run.step_begin();
      const Tensor loss = step_of(*training.tiny, tokens()).loss;
      loss.backward();
      run.step_end(loss);
    }
    check_profile_of_tiny(run.end(), "");
  }
}

TEST_CASE("exported: Profile predicts the peak of tensors at another batch size") {
  const auto profile_at = [](std::int64_t samples) {
    Training training{{.max_steps = 3}};
    training.setup.add_callback(tt::Profile{});
    return training.train({torch::randint(32, {samples, 24})});
  };
  CHECK(profile_at(3).profile.value().tensor_peak_gib(21).value() ==
        Approx(figure(profile_at(21).metrics, "tensor_peak_gib")).epsilon(0.02));
}

TEST_CASE("exported: NanTrace names the module and the line, in either pass") {
  const Model fragile = load("fragile.pt2");
  const std::string prefix = GENERATE("", "body.");
  std::shared_ptr<nn::Module> whole = prefix.empty() ? fragile : parent_of(fragile);
  const auto trace = [&](double input) {
    tt::Trainer trainer{whole,
                        torch::optim::SGD{whole->parameters(), 0.01},
                        std::vector{torch::ones({2, 4}), torch::full({3, 4}, input)},
                        [&](const Tensor& batch) { return fragile->forward(batch).sum(); },
                        {.max_steps = 2, .on_nonfinite = tt::NonFinitePolicy::skip},
                        {.warn = [](const std::string&) {}}};
    return trainer.train({std::make_shared<tt::NanTrace>()});
  };
  for (const auto& [input, pass] : {std::pair{-1.0, "forward"}, {0.0, "backward"}}) {
    const tt::TrainOutput output = trace(input);
    CHECK(output.metrics.text("nonfinite_origin_pass") == pass);
    CHECK(output.metrics.text("nonfinite_origin_operator") == "aten::sqrt");
    CHECK(output.metrics.text("nonfinite_origin_module") == prefix + "root");
    CHECK(output.metrics.text("nonfinite_origin_line") == "models.py:67: return torch.sqrt(x)");
    CHECK_THAT(nlohmann::json(output.warnings).dump(), ContainsSubstring("models.py:67"));
  }

  fragile->register_forward_hook("out", [](const Tensor& /*input*/, const Tensor& out) { return (-out.abs()).log(); });
  const tt::TrainOutput hooked = trace(1);
  CHECK(hooked.metrics.text("nonfinite_origin_module") == prefix + "out");
  CHECK_FALSE(hooked.metrics.contains("nonfinite_origin_line"));
}

TEST_CASE("exported: NanTrace's replay leaves dropout and batch statistics as they would have been") {
  const auto weights_after = [](bool traces) {
    Training training{{.max_steps = 3, .on_nonfinite = tt::NonFinitePolicy::skip}};
    training.args.seed = 1;
    training.tiny->register_forward_hook(
        "head", [](const Tensor& input, const Tensor& output) { return input.size(0) == 2 ? output / 0 : output; });
    if (traces) training.setup.add_callback(tt::NanTrace{});
    const tt::TrainOutput output = training.train({tokens(), tokens().slice(0, 1), tokens()});
    CHECK(output.metrics.text("nonfinite_origin_module").value_or("") == (traces ? "head" : ""));
    return all_weights(*training.tiny);
  };
  CHECK(torch::equal(weights_after(true), weights_after(false)));
}

}  // namespace
}  // namespace exported_features
