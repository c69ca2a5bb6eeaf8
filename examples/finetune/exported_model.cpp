#include <torch/torch.h>

#include <cmath>
#include <map>
#include <memory>
#include <string>
#include <torchtally/torch/exported.hpp>
#include <torchtally/torch/linear_cross_entropy.hpp>
#include <torchtally/torch/tensor_heap.hpp>
#include <utility>

#include "indices_on.hpp"
#include "input/export_notes.hpp"
#include "input/text.hpp"
#include "language_model.hpp"
#include "packing.hpp"

namespace finetune {
namespace {

namespace tt = torchtally;
using torch::Tensor;

/// Adds scale * up * down to the [outputs, inputs] weight of a linear module (arXiv 2106.09685).
struct LowRankUpdate {
  Tensor down;
  Tensor up;
  double scale;

  Tensor operator()(const Tensor& input, const Tensor& output) const {
    return output.add(torch::linear(torch::linear(input, down), up), scale);
  }
};

class ExportedModel : public LanguageModel {
 public:
  ExportedModel(ExportNotes notes, bool recomputes) : notes_(std::move(notes)), recomputes_(recomputes) {}

  [[nodiscard]] ModelSizes sizes() const override { return {notes_.vocab_size, notes_.positions, notes_.width}; }

  std::shared_ptr<torch::nn::Module> load(torch::Device device) override {
    device_ = device;
    model_ =
        std::make_shared<tt::Exported>(notes_.graph_file, tt::ExportedOptions{notes_.eval_graph_file, recomputes_});
    model_->to(device);
    weights_ = model_->named_parameters();
    weights_.update(model_->named_buffers());
    for (const std::string& name : notes_.saved_weights) expect_weight(name);
    for (const std::string& name : notes_.lora_targets) expect_weight(name + ".weight");
    if (!notes_.head_weight.empty()) expect_weight(notes_.head_weight);
    if (!notes_.head_bias.empty()) expect_weight(notes_.head_bias);
    if (device.is_cpu()) tt::use_tensor_heap();  // Only now, or it would keep what loading has freed.
    return model_;
  }

  void add_lora(const Lora& lora) override {
    for (const Tensor& weight : model_->parameters()) weight.set_requires_grad(false);
    const auto modules = model_->named_modules();
    for (const std::string& name : notes_.lora_targets) {
      const Tensor& weight = weights_[name + ".weight"];
      const double bound = 1 / std::sqrt(static_cast<double>(weight.size(1)));
      const Tensor down = weight.new_empty({lora.rank, weight.size(1)}).uniform_(-bound, bound);
      const Tensor up = weight.new_zeros({weight.size(0), lora.rank});
      const LowRankUpdate update{modules[name]->register_parameter("lora_down", down),
                                 modules[name]->register_parameter("lora_up", up),
                                 lora.alpha / static_cast<double>(lora.rank)};
      model_->register_forward_hook(name, update);
      updates_.emplace(name + ".weight", update);
    }
  }

  Tensor loss(const Batch& batch) override {
    const Tensor input_ids = as_grid(batch, batch.input_ids);
    const Tensor targets = as_grid(batch, batch.targets);
    if (notes_.form == GraphForm::loss) {
      const Tensor mask = torch::arange(batch.positions).lt(torch::tensor(batch.lengths).unsqueeze(1));
      // The model shifts its labels itself. No row has a target at its end, so that becomes the first label.
      return model_->forward(on_device(input_ids), on_device(mask), on_device(targets.roll(1, 1)));
    }
    if (notes_.form == GraphForm::padded) return head_loss(model_->forward(on_device(input_ids)), targets);
    const Packing packing = Packing::up_to_last_targets(targets, torch::kCPU);
    return head_loss(packed_states(input_ids, packing), packing.pack(targets));
  }

  [[nodiscard]] torch::OrderedDict<std::string, Tensor> merged_weights() const override {
    const torch::NoGradGuard no_grad;
    torch::OrderedDict<std::string, Tensor> merged;
    for (const std::string& name : notes_.saved_weights) merged.insert(name, weights_[name]);
    for (const auto& [name, update] : updates_) {
      merged[name] = torch::addmm(weights_[name], update.up, update.down, 1, update.scale);
    }
    return merged;
  }

 private:
  void expect_weight(const std::string& name) const {
    if (weights_.contains(name)) return;
    fail("finetune", "{}: expected the weight '{}', which export.json names; prepare the model again",
         printable(notes_.graph_file.string()), excerpt(name));
  }

  [[nodiscard]] Tensor on_device(const Tensor& host) const { return indices_on(device_, host); }

  /// The graph's attention alone needs rows. `grid` has the token for each of their places, and `slots` the reverse.
  Tensor packed_states(const Tensor& input_ids, const Packing& packing) {
    const Tensor tokens = packing.pack(input_ids);
    const Tensor grid = packing.unpack(torch::arange(tokens.size(0)).unsqueeze(1)).squeeze(2);
    const Tensor slots = packing.pack(torch::arange(grid.numel()).view_as(grid));
    return model_->forward(on_device(tokens), on_device(slots), on_device(grid));
  }

  [[nodiscard]] Tensor head_loss(const Tensor& states, const Tensor& targets) const {
    const Tensor bias = notes_.head_bias.empty() ? Tensor{} : weights_[notes_.head_bias];
    return tt::linear_cross_entropy(states, weights_[notes_.head_weight], targets, {.bias = bias});
  }

  ExportNotes notes_;
  bool recomputes_;
  torch::Device device_ = torch::kCPU;
  std::shared_ptr<tt::Exported> model_;
  torch::OrderedDict<std::string, Tensor> weights_;
  std::map<std::string, LowRankUpdate> updates_;  // By the name of the weight.
};

}  // namespace

std::unique_ptr<LanguageModel> open_exported(const Options& options) {
  ExportNotes notes = read_export_notes(options.model_name_or_path);
  if (options.from_scratch != notes.from_scratch) {
    options.config.refuse("from_scratch", fmt::format("expected {}, as when the model was prepared, got {}",
                                                      notes.from_scratch, options.from_scratch));
  }
  if (options.lora && notes.lora_targets.empty()) {
    options.config.refuse("lora", "this model has none of the linear modules that LoRA adapts, such as q_proj");
  }
  if (options.validation_file.empty()) notes.eval_graph_file.clear();  // It would only add to the load time.
  return std::make_unique<ExportedModel>(std::move(notes), options.gradient_checkpointing);
}

}  // namespace finetune
