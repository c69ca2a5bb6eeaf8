#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <torchtally/formats/text_file.hpp>
#include <torchtally/torch/safetensors.hpp>
#include <torchtally/torch/tensor_heap.hpp>

#include "gpt2.hpp"
#include "gpt2_padding.hpp"
#include "input/text.hpp"
#include "language_model.hpp"

namespace finetune {
namespace {

namespace tt = torchtally;

void refuse_other_families(const Options& options) {
  const std::filesystem::path file = options.model_name_or_path / "config.json";
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) return;  // Its reader says so.
  const nlohmann::json config = tt::TextFile{file, "finetune"}.read_json();
  const auto type = config.find("model_type");
  if (type == config.end() || !type->is_string() || *type == "gpt2") return;
  fail("finetune", "{}: model_type must be \"gpt2\", got {}. Any other model is exported first, by:\n  {}",
       printable(file.string()), excerpt(type->dump()), options.preparing_command);
}

/// Loading into no tensors reads only the files' headers, so a broken file is refused before the data is read.
void check_weights_files(const std::filesystem::path& folder) {
  tt::load_safetensors(std::map<std::string, torch::Tensor>{}, folder, {.allow_unexpected = true});
}

/// Published files name the weights with or without "transformer.", and older ones also hold the attention masks.
void load_weights(const Gpt2& model, const Gpt2Config& config, const std::filesystem::path& folder) {
  const auto rename = [&](const std::string& name) -> std::optional<std::string> {
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) return std::nullopt;
    if (name == "lm_head.weight") return config.tie_word_embeddings ? "transformer.wte.weight" : name;
    return name.starts_with("transformer.") ? name : "transformer." + name;
  };
  tt::load_safetensors(model, folder, {.rename = rename});
}

class Gpt2Model : public LanguageModel {
 public:
  explicit Gpt2Model(const Options& options)
      : folder_(options.model_name_or_path),
        from_scratch_(options.from_scratch),
        recomputes_(options.gradient_checkpointing),
        config_(read_gpt2_config(folder_ / "config.json")) {}

  [[nodiscard]] ModelSizes sizes() const override { return {config_.vocab_size, config_.n_positions, config_.n_embd}; }

  std::shared_ptr<torch::nn::Module> load(torch::Device device) override {
    if (device.is_cpu()) tt::use_tensor_heap();
    model_ = std::make_shared<Gpt2>(config_, device, from_scratch_ ? Gpt2::Weights::random : Gpt2::Weights::unset);
    if (!from_scratch_) load_weights(*model_, config_, folder_);
    model_->recompute_blocks(recomputes_);
    return model_;
  }

  void add_lora(const Lora& lora) override { model_->add_lora(lora.rank, lora.alpha); }

  torch::Tensor loss(const Batch& batch) override {
    return model_->loss(as_grid(batch, batch.input_ids), as_grid(batch, batch.targets));
  }

  [[nodiscard]] torch::OrderedDict<std::string, torch::Tensor> merged_weights() const override {
    return model_->merged_weights();
  }

  void explain_padding(tt::RunSetup& setup, const Dataset& rows) const override {
    report_padding_cost(setup, config_, rows);
  }

 private:
  std::filesystem::path folder_;
  bool from_scratch_;
  bool recomputes_;
  Gpt2Config config_;
  std::shared_ptr<Gpt2> model_;
};

}  // namespace

std::unique_ptr<LanguageModel> open_gpt2(const Options& options) {
  refuse_other_families(options);
  if (!options.from_scratch) check_weights_files(options.model_name_or_path);
  return std::make_unique<Gpt2Model>(options);
}

}  // namespace finetune
