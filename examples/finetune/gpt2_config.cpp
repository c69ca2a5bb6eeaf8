#include "gpt2_config.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <string>
#include <string_view>
#include <torchtally/formats/text_file.hpp>
#include <utility>

#include "input/text.hpp"

namespace finetune {
namespace {

/// Each reader leaves its result alone where the file lacks the key.
class Fields {
 public:
  explicit Fields(std::filesystem::path file)
      : file_(std::move(file)), json_(torchtally::TextFile{file_, "finetune"}.read_json()) {
    if (!json_.is_object()) refuse("the file", "a JSON object", json_);
  }

  [[nodiscard]] bool is_set(const std::string& key) const { return json_.contains(key) && !json_[key].is_null(); }

  void size(const std::string& key, std::int64_t& result, std::int64_t most = 100'000'000) const {
    if (!json_.contains(key)) return;
    const double value = json_[key].is_number() ? json_[key].get<double>() : 0;
    if (value < 1 || value > static_cast<double>(most) || value != std::floor(value)) {
      refuse(key, fmt::format("a whole number from 1 to {}", most), json_[key]);
    }
    result = static_cast<std::int64_t>(value);
  }

  void fraction(const std::string& key, double& result) const {
    if (!json_.contains(key)) return;
    result = json_[key].is_number() ? json_[key].get<double>() : -1;
    if (result < 0 || result > 1) refuse(key, "a number from 0 to 1", json_[key]);
  }

  void flag(const std::string& key, bool& result) const {
    if (!json_.contains(key)) return;
    if (!json_[key].is_boolean()) refuse(key, "true or false", json_[key]);
    result = json_[key].get<bool>();
  }

  void activation(const std::string& key, Activation& result) const {
    static const std::map<std::string, Activation> known{
        {"gelu_new", Activation::gelu_tanh},
        {"gelu_fast", Activation::gelu_tanh},
        {"gelu_accurate", Activation::gelu_tanh},
        {"gelu_pytorch_tanh", Activation::gelu_tanh},
        {"gelu_python_tanh", Activation::gelu_tanh},
        {"gelu", Activation::gelu},
        {"gelu_python", Activation::gelu},
        {"quick_gelu", Activation::quick_gelu},
        {"relu", Activation::relu},
        {"relu2", Activation::relu_squared},
        {"leaky_relu", Activation::leaky_relu},
        {"silu", Activation::silu},
        {"swish", Activation::silu},
        {"mish", Activation::mish},
        {"tanh", Activation::tanh},
    };
    if (!json_.contains(key)) return;
    const auto found = json_[key].is_string() ? known.find(json_[key].get<std::string>()) : known.end();
    if (found == known.end())
      refuse(key, fmt::format("one of {}", fmt::join(std::views::keys(known), ", ")), json_[key]);
    result = found->second;
  }

  /// For features of which only one setting is built.
  void require(const std::string& key, const nlohmann::json& only) const {
    if (is_set(key) && json_[key] != only) refuse(key, only.is_null() ? "absent" : only.dump(), json_[key]);
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view expected, const nlohmann::json& got) const {
    fail("finetune", "{}: {} must be {}, got {}", printable(file_.string()), key, expected, excerpt(got.dump()));
  }

 private:
  std::filesystem::path file_;
  nlohmann::json json_;
};

}  // namespace

Gpt2Config read_gpt2_config(const std::filesystem::path& file) {
  const Fields fields{file};
  fields.require("model_type", "gpt2");
  fields.require("add_cross_attention", false);
  fields.require("is_causal", true);
  fields.require("pruned_heads", nlohmann::json::object());
  fields.require("quantization_config", nullptr);
  fields.require("transformers_weights", nullptr);

  Gpt2Config config;
  fields.size("vocab_size", config.vocab_size);
  // Hugging Face has two names for these, of which the second wins.
  for (const char* key : {"n_positions", "max_position_embeddings"}) fields.size(key, config.n_positions);
  for (const char* key : {"n_embd", "hidden_size"}) fields.size(key, config.n_embd);
  for (const char* key : {"n_layer", "num_hidden_layers"}) fields.size(key, config.n_layer, 10'000);
  for (const char* key : {"n_head", "num_attention_heads"}) fields.size(key, config.n_head);
  if (fields.is_set("n_inner")) fields.size("n_inner", config.n_inner.emplace());
  fields.activation("activation_function", config.activation_function);
  fields.fraction("resid_pdrop", config.resid_pdrop);
  fields.fraction("embd_pdrop", config.embd_pdrop);
  fields.fraction("attn_pdrop", config.attn_pdrop);
  fields.fraction("layer_norm_epsilon", config.layer_norm_epsilon);
  fields.fraction("initializer_range", config.initializer_range);
  fields.flag("scale_attn_weights", config.scale_attn_weights);
  fields.flag("scale_attn_by_inverse_layer_idx", config.scale_attn_by_inverse_layer_idx);
  fields.flag("tie_word_embeddings", config.tie_word_embeddings);

  if (config.n_embd % config.n_head != 0) {
    fields.refuse("n_head", fmt::format("a divisor of n_embd ({})", config.n_embd), config.n_head);
  }
  return config;
}

}  // namespace finetune
