#include "torchtally/torch/safetensors.hpp"

#include <torch/csrc/jit/api/module.h>

#include <fstream>
#include <map>
#include <string>

#include "support/files.hpp"
#include "support/torch_test.hpp"
#include "torchtally/detail/time/load_trace.hpp"

namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using Tensors = std::map<std::string, torch::Tensor>;

struct TwoMatrices : torch::nn::Module {
  explicit TwoMatrices(bool tied)
      : embedding(register_parameter("embedding", torch::randn({5, 3}))),
        head(register_parameter("head", tied ? embedding : torch::randn({5, 3}))) {}
  torch::Tensor embedding;
  torch::Tensor head;
};

std::int64_t status_bytes(const std::string& field) {
  for (const auto& line : support::read_lines("/proc/self/status")) {
    if (line.starts_with(field)) return std::stoll(line.substr(field.size())) * 1024;
  }
  return 0;
}

}  // namespace

TEST_CASE("safetensors: a linear layer is 36 bytes under its two names, and comes back bit for bit") {
  const support::TempDir dir;
  const torch::nn::Linear saved{2, 3};
  tt::save_safetensors(saved, dir / "w.safetensors", {.metadata = {{"step", "7"}}});

  const auto content = tt::read_safetensors(dir / "w.safetensors");
  CHECK(content.tensors.size() == 2);
  CHECK(content.tensors.at("weight").sizes().equals({3, 2}));
  CHECK(content.tensors.at("bias").sizes().equals({3}));

  const torch::nn::Linear loaded{2, 3};
  const tt::detail::LoadTrace trace;
  const auto result = tt::load_safetensors(loaded, dir / "w.safetensors");
  CHECK(result.bytes == 36);
  CHECK(result.metadata.at("step") == "7");
  CHECK(loaded->weight.equal(saved->weight));
  CHECK(loaded->bias.equal(saved->bias));
  CHECK(loaded->weight.requires_grad());
  REQUIRE(trace.loads().size() == 2);
  CHECK(trace.loads()[0].bytes + trace.loads()[1].bytes == 36);
}

TEST_CASE("safetensors: a mismatch names the key and changes no weight") {
  const support::TempDir dir;
  const torch::nn::Linear model{2, 3};
  const auto before = model->bias.detach().clone();
  const auto bias = torch::ones({3});
  const std::vector<std::pair<Tensors, std::string>> files{
      {{{"bias", bias}}, "the file lacks 'weight'"},
      {{{"bias", bias}, {"weight", torch::ones({2, 3})}}, "'weight' must have the model's shape [3, 2], got [2, 3]"},
      {{{"bias", bias}, {"weight", torch::ones({3, 2}, torch::kChar)}},
       "'weight' must have the model's type F32, got I8"},
      {{{"bias", bias}, {"weight", torch::ones({3, 2})}, {"scale", bias}}, "the model has no place for 'scale'"},
  };
  for (const auto& [tensors, cause] : files) {
    tt::save_safetensors(tensors, dir.path());
    CHECK_THROWS_WITH(tt::load_safetensors(model, dir.path()),
                      ContainsSubstring("model.safetensors") && ContainsSubstring(cause));
    CHECK(model->bias.equal(before));
  }
}

TEST_CASE("safetensors: keys can be renamed, ignored, missing or unexpected") {
  const support::TempDir dir;
  const torch::nn::Linear model{2, 3};
  tt::save_safetensors(Tensors{{"bias", torch::ones({3})}, {"mask", torch::ones({1})}, {"more", torch::ones({1})}},
                       dir.path(), {.rename = [](const std::string& name) { return "net." + name; }});
  const auto strip = [](const std::string& name) -> std::optional<std::string> {
    if (name == "net.mask") return std::nullopt;
    return name.substr(4);
  };
  const auto result =
      tt::load_safetensors(model, dir.path(), {.rename = strip, .allow_missing = true, .allow_unexpected = true});
  CHECK(model->bias.equal(torch::ones({3})));
  CHECK(result.missing == std::vector<std::string>{"weight"});
  CHECK(result.unexpected == std::vector<std::string>{"net.more"});
  CHECK_THROWS_WITH(tt::save_safetensors(model, dir.path(), {.rename = [](const std::string&) { return "same"; }}),
                    ContainsSubstring("two tensors are named 'same'"));
}

TEST_CASE("safetensors: modules, pointers and TorchScript modules share one format, with buffers and shards") {
  const support::TempDir dir;
  torch::nn::BatchNorm1d saved{4};
  saved(torch::randn({8, 4}));
  tt::save_safetensors(*saved, dir.path(), {.max_shard_bytes = 32});
  CHECK(std::filesystem::exists(dir / "model-00003-of-00003.safetensors"));

  torch::jit::Module script{"Script"};
  for (const char* name : {"weight", "bias"}) script.register_parameter(name, torch::zeros({4}), false);
  for (const char* name : {"running_mean", "running_var"}) script.register_buffer(name, torch::zeros({4}));
  script.register_buffer("num_batches_tracked", torch::zeros({}, torch::kLong));
  tt::load_safetensors(script, dir.path());
  tt::save_safetensors(&script, dir / "again");

  const std::shared_ptr<torch::nn::Module> loaded = std::make_shared<torch::nn::BatchNorm1dImpl>(4);
  tt::load_safetensors(loaded, dir / "again");
  CHECK(loaded->named_buffers()["running_mean"].equal(saved->running_mean));
  CHECK(loaded->named_buffers()["num_batches_tracked"].item<std::int64_t>() == 1);

  tt::save_safetensors(saved->named_parameters(), dir / "parameters");
  CHECK(tt::read_safetensors(dir / "parameters").tensors.size() == 2);
  CHECK_THROWS_WITH(tt::load_safetensors(torch::nn::Linear{nullptr}, dir.path()), ContainsSubstring("empty pointer"));
}

TEST_CASE("safetensors: tied weights are stored once, and load from either name") {
  const support::TempDir dir;
  const TwoMatrices saved{true};
  tt::save_safetensors(saved, dir.path());
  CHECK(tt::read_safetensors(dir.path()).tensors.size() == 1);
  for (const bool tied : {true, false}) {
    const TwoMatrices loaded{tied};
    tt::load_safetensors(loaded, dir.path());
    CHECK(loaded.embedding.equal(saved.head));
    CHECK(loaded.head.equal(saved.head));
  }
  for (const Tensors& file :
       {Tensors{{"head", saved.head}}, Tensors{{"head", saved.head}, {"embedding", saved.head}}}) {
    tt::save_safetensors(file, dir.path());
    CHECK(tt::read_safetensors(dir.path()).tensors.size() == file.size());
    const TwoMatrices loaded{true};
    CHECK(tt::load_safetensors(loaded, dir.path()).bytes == 60);
    CHECK(loaded.embedding.equal(saved.head));
  }
  tt::save_safetensors(TwoMatrices{false}, dir.path());
  CHECK_THROWS_WITH(tt::load_safetensors(saved, dir.path()), ContainsSubstring("'embedding' and 'head' differ"));
}

TEST_CASE("safetensors: floating-point types convert, whatever the strides") {
  const auto stored = GENERATE(torch::kFloat, torch::kHalf, torch::kBFloat16);
  const auto held = GENERATE(torch::kFloat, torch::kBFloat16);
  const support::TempDir dir;
  // The first two are larger than the buffer that converts them.
  const Tensors saved{{"plain", torch::randn({1500, 1500})},
                      {"transposed", torch::randn({1500, 1501}).t()},
                      {"strided", torch::randn({9}).slice(0, 1, 9, 2)},
                      {"scalar", torch::randn({})},
                      {"empty", torch::randn({0, 2})},
                      {"count", torch::arange(3)}};
  tt::save_safetensors(saved, dir.path(), {.dtype = stored});
  Tensors loaded;
  for (const auto& [name, tensor] : saved)
    loaded[name] = torch::zeros_like(tensor, name == "count" ? torch::kLong : held);
  REQUIRE_FALSE(loaded["transposed"].is_contiguous());
  tt::load_safetensors(loaded, dir.path());
  for (const auto& [name, tensor] : saved) {
    CAPTURE(name);
    CHECK(loaded[name].equal(name == "count" ? tensor : tensor.to(stored).to(held)));
  }
}

TEST_CASE("safetensors: what cannot be saved is refused, and the old file stays") {
  const support::TempDir dir;
  tt::save_safetensors(Tensors{{"w", torch::tensor({INFINITY, 1.0F})}}, dir.path(), {.dtype = torch::kHalf});
  const auto save = [&](const torch::Tensor& tensor, const tt::SaveSafetensorsOptions& options = {}) {
    tt::save_safetensors(Tensors{{"w", tensor}}, dir.path(), options);
  };
  CHECK_THROWS_WITH(save(torch::full({2}, 1e5), {.dtype = torch::kHalf}), ContainsSubstring("too large for F16"));
  CHECK_THROWS_WITH(save(torch::ones({2}), {.dtype = torch::kInt}), ContainsSubstring("got Int"));
  CHECK_THROWS_WITH(save(torch::ones({2}), {.max_shard_bytes = 0}), ContainsSubstring("max_shard_bytes"));
  CHECK_THROWS_WITH(save(torch::eye(2).to_sparse()), ContainsSubstring("'w' must be dense"));
  CHECK_THROWS_WITH(save(torch::empty({2}, torch::kMeta)), ContainsSubstring("meta device"));
  CHECK_THROWS_WITH(save({}), ContainsSubstring("'w' is undefined"));
  CHECK(tt::read_safetensors(dir.path()).tensors.at("w")[1].item<float>() == 1);
}

TEST_CASE("safetensors: autograd notices a load between forward and backward") {
  const support::TempDir dir;
  const TwoMatrices model{false};
  tt::save_safetensors(model, dir.path());
  const auto loss = (model.embedding * model.head).sum();
  tt::load_safetensors(model, dir.path());
  CHECK_THROWS_WITH(loss.backward(), ContainsSubstring("inplace"));
}

TEST_CASE("safetensors: loading needs less than one tensor beyond the model") {
  const auto stored = GENERATE(torch::kFloat, torch::kBFloat16);
  const support::TempDir dir;
  Tensors model;
  for (const char* name : {"a", "b", "c"}) model[name] = torch::ones({3072, 3072});
  model["c"] = model["c"].t();
  tt::save_safetensors(model, dir.path(), {.dtype = stored});
  for (const auto& [name, tensor] : model) tensor.zero_();

  if (!(std::ofstream{"/proc/self/clear_refs"} << "5" << std::flush))
    SKIP("the peak resident set cannot be reset here");
  const std::int64_t before = status_bytes("VmRSS:");
  REQUIRE(before > 0);
  tt::load_safetensors(model, dir.path());
  CHECK(status_bytes("VmHWM:") - before < static_cast<std::int64_t>(model["a"].nbytes()));
  for (const auto& [name, tensor] : model) CHECK(tensor.min().item<float>() == 1);
}
