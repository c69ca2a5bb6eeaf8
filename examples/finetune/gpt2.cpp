#include "gpt2.hpp"

#include <torch/torch.h>

#include <cmath>
#include <stdexcept>
#include <string>
#include <torchtally/torch/dropout.hpp>
#include <torchtally/torch/linear_cross_entropy.hpp>
#include <torchtally/torch/recompute.hpp>

#include "gpt2_kernels.hpp"
#include "indices_on.hpp"
#include "packing.hpp"

namespace finetune {
namespace {

namespace tt = torchtally;
using torch::Tensor;
using torch::nn::Module;

/// Makes the weights of a new model.
struct WeightMaker {
  torch::TensorOptions options;
  Gpt2::Weights weights;

  [[nodiscard]] Tensor matrix(std::int64_t rows, std::int64_t columns, double deviation) const {
    auto tensor = torch::empty({rows, columns}, options);
    return weights == Gpt2::Weights::random ? tensor.normal_(0, deviation) : tensor;
  }
};

/// A module that only lends its name to what it holds.
Module& add_group(Module& parent, const std::string& name) {
  return *parent.register_module(name, std::make_shared<Module>());
}

Tensor activate(Activation activation, const Tensor& x) {
  switch (activation) {
    case Activation::gelu_tanh:
      return tanh_gelu(x);
    case Activation::gelu:
      return torch::gelu(x);
    case Activation::quick_gelu:
      return x * torch::sigmoid(1.702 * x);
    case Activation::relu:
      return torch::relu(x);
    case Activation::relu_squared:
      return torch::relu(x).square();
    case Activation::leaky_relu:
      return torch::leaky_relu(x);
    case Activation::silu:
      return torch::silu(x);
    case Activation::mish:
      return torch::mish(x);
    case Activation::tanh:
      return torch::tanh(x);
  }
  throw std::logic_error("unknown activation");
}

/// A linear layer whose weight is [inputs, outputs], as GPT-2's files have it.
class Projection : public Module {
 public:
  Projection(std::int64_t inputs, std::int64_t outputs, double deviation, const WeightMaker& make)
      : weight_(register_parameter("weight", make.matrix(inputs, outputs, deviation))),
        bias_(register_parameter("bias", torch::zeros({outputs}, make.options))) {}

  /// From [tokens, inputs] to [tokens, outputs].
  [[nodiscard]] Tensor forward(const Tensor& x) const {
    auto y = torch::addmm(bias_, x, weight_);
    return lora_down_.defined() ? torch::addmm(y, x.mm(lora_down_), lora_up_, 1, lora_scale_) : y;
  }

  /// The update starts at zero (arXiv 2106.09685).
  void add_lora(std::int64_t rank, double alpha) {
    const double bound = 1 / std::sqrt(static_cast<double>(weight_.size(0)));
    lora_down_ = register_parameter("lora_down", weight_.new_empty({weight_.size(0), rank}).uniform_(-bound, bound));
    lora_up_ = register_parameter("lora_up", weight_.new_zeros({rank, weight_.size(1)}));
    lora_scale_ = alpha / static_cast<double>(rank);
  }

  [[nodiscard]] Tensor merged_weight() const {
    return lora_down_.defined() ? torch::addmm(weight_, lora_down_, lora_up_, 1, lora_scale_) : weight_;
  }

 private:
  Tensor weight_;
  Tensor bias_;
  Tensor lora_down_;
  Tensor lora_up_;
  double lora_scale_ = 0;
};

}  // namespace

class Gpt2::LayerNorm : public Module {
 public:
  LayerNorm(const Gpt2Config& config, const torch::TensorOptions& options)
      : weight_(register_parameter("weight", torch::ones({config.n_embd}, options))),
        bias_(register_parameter("bias", torch::zeros({config.n_embd}, options))),
        epsilon_(config.layer_norm_epsilon) {}

  [[nodiscard]] Tensor forward(const Tensor& x) const {
    return torch::layer_norm(x, weight_.sizes(), weight_, bias_, epsilon_);
  }

 private:
  Tensor weight_;
  Tensor bias_;
  double epsilon_;
};

class Gpt2::Block : public Module {
 public:
  Block(const Gpt2Config& config, std::int64_t layer, const WeightMaker& make) : config_(config) {
    const std::int64_t width = config.n_embd;
    const std::int64_t inner = config.n_inner.value_or(4 * width);
    const double deviation = config.initializer_range;
    // What adds to the residual stream starts smaller in a deeper model.
    const double residual_deviation = deviation / std::sqrt(2 * static_cast<double>(config.n_layer));

    attention_norm_ = register_module("ln_1", std::make_shared<LayerNorm>(config, make.options));
    Module& attention = add_group(*this, "attn");
    qkv_ = attention.register_module("c_attn", std::make_shared<Projection>(width, 3 * width, deviation, make));
    mix_ = attention.register_module("c_proj", std::make_shared<Projection>(width, width, residual_deviation, make));
    mlp_norm_ = register_module("ln_2", std::make_shared<LayerNorm>(config, make.options));
    Module& mlp = add_group(*this, "mlp");
    up_ = mlp.register_module("c_fc", std::make_shared<Projection>(width, inner, deviation, make));
    down_ = mlp.register_module("c_proj", std::make_shared<Projection>(inner, width, residual_deviation, make));

    if (config.scale_attn_weights) scale_ = std::sqrt(static_cast<double>(config.n_head) / static_cast<double>(width));
    if (config.scale_attn_by_inverse_layer_idx) scale_ /= static_cast<double>(layer + 1);
  }

  /// `x` is [tokens, width].
  [[nodiscard]] Tensor forward(Tensor x, const Packing& packing) const {
    x = x + drop(mix_->forward(attend(attention_norm_->forward(x), packing)));
    return x + drop(down_->forward(activate(config_.activation_function, up_->forward(mlp_norm_->forward(x)))));
  }

  void add_lora(std::int64_t rank, double alpha) { qkv_->add_lora(rank, alpha); }

 private:
  [[nodiscard]] Tensor attend(const Tensor& x, const Packing& packing) const {
    const auto qkv = packing.unpack(qkv_->forward(x)).unflatten(2, {3, config_.n_head, -1});
    return packing.pack(causal_attention(qkv, scale_, is_training() ? config_.attn_pdrop : 0).flatten(2));
  }

  [[nodiscard]] Tensor drop(const Tensor& x) const { return tt::dropout(x, config_.resid_pdrop, is_training()); }

  Gpt2Config config_;
  double scale_ = 1;
  std::shared_ptr<LayerNorm> attention_norm_;
  std::shared_ptr<Projection> qkv_;
  std::shared_ptr<Projection> mix_;
  std::shared_ptr<LayerNorm> mlp_norm_;
  std::shared_ptr<Projection> up_;
  std::shared_ptr<Projection> down_;
};

Gpt2::Gpt2(const Gpt2Config& config, const torch::TensorOptions& options, Weights weights) : config_(config) {
  const WeightMaker make{options, weights};
  const auto add_table = [&](Module& parent, const std::string& name, std::int64_t rows) {
    return add_group(parent, name)
        .register_parameter("weight", make.matrix(rows, config.n_embd, config.initializer_range));
  };
  Module& body = add_group(*this, "transformer");
  token_embedding_ = add_table(body, "wte", config.vocab_size);
  position_embedding_ = add_table(body, "wpe", config.n_positions);
  Module& layers = add_group(body, "h");
  for (std::int64_t layer = 0; layer < config.n_layer; ++layer) {
    blocks_.push_back(layers.register_module(std::to_string(layer), std::make_shared<Block>(config, layer, make)));
  }
  final_norm_ = body.register_module("ln_f", std::make_shared<LayerNorm>(config, options));
  // A tied head is not registered again, or an optimizer would update it twice.
  head_ = config.tie_word_embeddings ? token_embedding_ : add_table(*this, "lm_head", config.vocab_size);
}

std::pair<Tensor, Tensor> Gpt2::states_and_head(const Tensor& input_ids, const Packing& packing) const {
  const auto ids = packing.pack(indices_on(head_.device(), input_ids));
  const auto places = packing.pack(torch::arange(input_ids.size(1), ids.options()).expand_as(input_ids));
  auto [x, head] = config_.tie_word_embeddings ? tied_lookup(token_embedding_, ids)
                                               : std::pair{torch::embedding(token_embedding_, ids), head_};
  x = tt::dropout(x + torch::embedding(position_embedding_, places), config_.embd_pdrop, is_training());
  for (const auto& block : blocks_) {
    const auto layer = [block, packing](const Tensor& states) { return block->forward(states, packing); };
    x = recomputes_blocks_ ? tt::recompute(layer, x) : layer(x);
  }
  return {final_norm_->forward(x), head};
}

Tensor Gpt2::forward(const Tensor& input_ids) {
  const Packing all{input_ids.size(0), input_ids.size(1)};
  const auto [states, head] = states_and_head(input_ids, all);
  return all.unpack(torch::linear(states, head));
}

Tensor Gpt2::loss(const Tensor& input_ids, const Tensor& targets) {
  const Packing packing = Packing::up_to_last_targets(targets, head_.device());
  const auto [states, head] = states_and_head(input_ids, packing);
  return tt::linear_cross_entropy(states, head, packing.pack(targets));
}

void Gpt2::add_lora(std::int64_t rank, double alpha) {
  for (const Tensor& weight : parameters()) weight.set_requires_grad(false);
  for (const auto& block : blocks_) block->add_lora(rank, alpha);
}

torch::OrderedDict<std::string, Tensor> Gpt2::merged_weights() const {
  const torch::NoGradGuard no_grad;
  torch::OrderedDict<std::string, Tensor> weights;
  for (const auto& weight : named_parameters()) {
    if (weight.key().find(".lora_") == std::string::npos) weights.insert(weight.key(), weight.value());
  }
  for (const auto& module : named_modules("", /*include_self=*/false)) {
    if (const auto* projection = module.value()->as<Projection>()) {
      weights[module.key() + ".weight"] = projection->merged_weight();
    }
  }
  return weights;
}

}  // namespace finetune
