// cuDNN's attention builds a plan for each new shape.

#include "cuda/finetune_steps.hpp"
#include "support/exported_files.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/torch/trainer.hpp"

namespace {

struct PlannedFinetune : support::FinetuneSteps {
  void write_small_gpt2() const {
    write_gpt2({{"model_type", "gpt2"}, {"n_embd", 64}, {"n_head", 1}, {"n_layer", 1}, {"vocab_size", 32}});
  }

  /// The committed model, with a mask that it ignores between its two inputs.
  void write_exported() const {
    namespace exported = support::exported;
    exported::Records records = exported::records_in(support::source_dir() / "tests/data/exported/tiny.pt2");
    auto program = nlohmann::json::parse(records.at("models/model.json"));
    nlohmann::json& whole = program["graph_module"];
    const auto put_before_the_last = [](nlohmann::json& list, const nlohmann::json& entry) {
      list.insert(list.end() - 1, entry);
    };
    put_before_the_last(whole["graph"]["inputs"], exported::tensor("mask"));
    put_before_the_last(whole["signature"]["input_specs"], {{"user_input", {{"arg", exported::tensor("mask")}}}});
    whole["graph"]["tensor_values"]["mask"] = whole["graph"]["tensor_values"]["tokens"];
    whole["module_call_graph"][0]["signature"] = nullptr;
    program.erase("guards_code");
    records["models/model.json"] = program.dump();

    support::write_file(dir / "model/config.json", "{}");
    support::write_file(dir / "model/export.json", R"({"format": 1, "form": "loss", "graph_file": "model.pt2",
      "eval_graph_file": "model.pt2", "from_scratch": true, "vocab_size": 32, "positions": 64, "width": 16,
      "saved_weights": []})");
    caffe2::serialize::PyTorchStreamWriter zip{(dir / "model/model.pt2").string()};
    for (const auto& [name, bytes] : records) zip.writeRecord(name, bytes.data(), bytes.size());
    zip.writeEndOfFile();
  }

  template <class Length>
  torchtally::TrainOutput train_and_evaluate(std::int64_t steps, const Length& length_of, const std::string& batching) {
    write_rows("train.jsonl", 200, length_of);
    const std::string validation = write_rows("validation.jsonl", 16, length_of);
    return train(steps, {batching, "validation_file=" + validation, "eval_steps=" + std::to_string(steps / 2)});
  }
};

int uneven_length(int row) { return 4 + (row * 37 % 61); }

const torchtally::Finding* plans_finding(const torchtally::TrainOutput& output) {
  const auto found = std::ranges::find(output.findings, "attention_plans", &torchtally::Finding::kind);
  return found != output.findings.end() ? &*found : nullptr;
}

torch::Tensor attention_loss(const torch::Tensor& weight, std::int64_t length) {
  const torch::Tensor heads = weight.expand({2, 1, length, 64}).contiguous();
  return torch::scaled_dot_product_attention(heads, heads, heads, {}, 0, /*is_causal=*/true).sum();
}

torch::Tensor attention_weight() {
  return torch::ones({64}, torch::device(torch::kCUDA).dtype(torch::kBFloat16).requires_grad(true));
}

}  // namespace

TEST_CASE_METHOD(PlannedFinetune, "finetune builds at most two attention plans in 100 steps of uneven rows") {
  write_small_gpt2();
  const auto output =
      train_and_evaluate(100, uneven_length, GENERATE("per_device_train_batch_size=2", "max_tokens_per_batch=128"));
  CHECK(all.cudnn_plans <= 2);
  CHECK(plans_finding(output) == nullptr);
  CHECK(at::globalContext().userEnabledCuDNNSDP());
}

TEST_CASE_METHOD(PlannedFinetune, "finetune builds at most two attention plans for an exported model's uneven rows") {
  write_exported();
  train_and_evaluate(100, uneven_length, "per_device_train_batch_size=2");
  CHECK(all.cudnn_plans <= 2);
  CHECK(std::ranges::count(all.copies, null_cuda::Memory::pinned, &null_cuda::Copy::from) >= 300);
}

TEST_CASE_METHOD(PlannedFinetune, "finetune keeps cuDNN's attention where all shapes are equal") {
  const std::int64_t layers = GENERATE(1, 2);
  layers == 1 ? write_small_gpt2() : write_exported();
  train_and_evaluate(4, [](int /*row*/) { return 32; }, "per_device_train_batch_size=2");
  CHECK(all.cudnn_launches >= layers * ((4 * 2) + 2));
}

TEST_CASE_METHOD(PlannedFinetune, "finetune gives cuDNN the one shape that most batches have") {
  write_small_gpt2();
  train_and_evaluate(
      20, [](int row) { return row % 4 == 0 ? uneven_length(row) : 64; }, "per_device_train_batch_size=1");
  CHECK(all.cudnn_plans == 2);
  CHECK(all.cudnn_launches > 20);
}

TEST_CASE("a loop whose attention shapes vary gets a finding, and the finding's cure works") {
  const bool is_cured = GENERATE(true, false);
  at::globalContext().setSDPUseCuDNN(!is_cured);
  const torch::Tensor weight = attention_weight();
  null_cuda::reset();
  torchtally::Run run{{}, torchtally::environment(torch::kCUDA)};
  run.begin();
  for (std::int64_t step = 0; step < 12; ++step) {
    run.step_begin();
    attention_loss(weight, 16 + (step % 6)).backward();
    run.step_end();
  }
  const torchtally::TrainOutput output = run.end();
  CHECK(null_cuda::counts().cudnn_plans == (is_cured ? 0 : 12));
  CHECK(null_cuda::counts().cudnn_launches == (is_cured ? 0 : 24));
  REQUIRE((plans_finding(output) == nullptr) == is_cured);
  if (is_cured) return;
  CHECK(output.metrics.number("cudnn_attention_shapes") == 6);
  CHECK_THAT(plans_finding(output)->advice, Catch::Matchers::ContainsSubstring("setSDPUseCuDNN(false)"));
}

TEST_CASE("a Trainer gets the finding on attention plans only where shapes keep changing") {
  const std::int64_t shapes = GENERATE(2, 8);
  torch::nn::Module model;
  const torch::Tensor weight = model.register_parameter("weight", attention_weight());
  std::vector<std::int64_t> lengths(8);
  for (std::size_t i = 0; i < lengths.size(); ++i) lengths[i] = (10 * shapes) + (static_cast<std::int64_t>(i) % shapes);
  const auto step = [&](std::int64_t length) { return attention_loss(weight, length); };
  torchtally::Trainer trainer{model, torch::optim::SGD{model.parameters(), 0.1}, lengths, step, {}};
  trainer.add_callback(torchtally::Mfu{});
  const torchtally::TrainOutput output = trainer.train();
  CHECK((plans_finding(output) != nullptr) == (shapes == 8));
  CHECK(support::figure(output.metrics, "total_flops") > 0);
}
