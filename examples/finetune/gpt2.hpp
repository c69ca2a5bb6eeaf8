#pragma once

#include <torch/nn/module.h>
#include <torch/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gpt2_config.hpp"

namespace finetune {

class Packing;

/// GPT-2 with its language-model head. The weights have Hugging Face's names and shapes.
class Gpt2 : public torch::nn::Module {
 public:
  /// `unset` saves drawing random weights that a file will replace.
  enum class Weights : std::uint8_t { random, unset };

  /// `options` gives the weights' device and type.
  explicit Gpt2(const Gpt2Config& config, const torch::TensorOptions& options = {}, Weights weights = Weights::random);

  /// From [rows, positions] token ids to [rows, positions, vocabulary] logits. Padding must be on the right, where
  /// causal attention hides it without a mask.
  torch::Tensor forward(const torch::Tensor& input_ids);

  /// The mean cross-entropy. `targets` holds the token that should follow each position, or -100 for none.
  /// Leave them on the host: no work is then spent on what no target depends on, such as padding.
  torch::Tensor loss(const torch::Tensor& input_ids, const torch::Tensor& targets);

  /// Freezes every weight, and adds a trainable low-rank update to each block's query, key and value projection.
  void add_lora(std::int64_t rank, double alpha);

  /// If set, each block keeps only its input, and runs again in the backward pass.
  void recompute_blocks(bool is_on) { recomputes_blocks_ = is_on; }

  /// The weights of a plain GPT-2 that computes what this one does: low-rank updates are merged in.
  [[nodiscard]] torch::OrderedDict<std::string, torch::Tensor> merged_weights() const;

 private:
  class Block;
  class LayerNorm;

  /// The last [tokens, width] states of the positions that `packing` keeps, and the weight that makes them logits.
  [[nodiscard]] std::pair<torch::Tensor, torch::Tensor> states_and_head(const torch::Tensor& input_ids,
                                                                        const Packing& packing) const;

  Gpt2Config config_;
  torch::Tensor token_embedding_;
  torch::Tensor position_embedding_;
  std::vector<std::shared_ptr<Block>> blocks_;
  std::shared_ptr<LayerNorm> final_norm_;
  torch::Tensor head_;
  bool recomputes_blocks_ = false;
};

}  // namespace finetune
