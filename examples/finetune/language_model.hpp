#pragma once

#include <torch/nn/module.h>
#include <torch/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <torchtally/core/run_setup.hpp>
#include <vector>

#include "input/batches.hpp"
#include "input/options.hpp"

namespace finetune {

struct ModelSizes {
  std::int64_t vocab_size = 0;
  std::int64_t positions = 0;
  std::int64_t width = 0;
};

/// A model's folder, which has been checked, and after load() the model itself.
class LanguageModel {
 public:
  LanguageModel() = default;
  LanguageModel(const LanguageModel&) = delete;
  LanguageModel& operator=(const LanguageModel&) = delete;
  virtual ~LanguageModel() = default;

  [[nodiscard]] virtual ModelSizes sizes() const = 0;
  virtual std::shared_ptr<torch::nn::Module> load(torch::Device device) = 0;

  /// Freezes every weight, and adds trainable low-rank updates to the attention's projections.
  virtual void add_lora(const Lora& lora) = 0;
  /// The mean over the batch's targets.
  virtual torch::Tensor loss(const Batch& batch) = 0;
  /// The weights for transformers, with the low-rank updates merged in.
  [[nodiscard]] virtual torch::OrderedDict<std::string, torch::Tensor> merged_weights() const = 0;
  /// Tells the diagnosis what padding costs, where the model has a formula for that.
  virtual void explain_padding(torchtally::RunSetup& /*setup*/, const Dataset& /*rows*/) const {}
};

/// A Hugging Face GPT-2 folder, for the model that gpt2.cpp builds.
std::unique_ptr<LanguageModel> open_gpt2(const Options& options);

/// A folder that ./run finetune has prepared, for tt::Exported.
std::unique_ptr<LanguageModel> open_exported(const Options& options);

/// One of a batch's lists as a [rows, positions] tensor on the host.
inline torch::Tensor as_grid(const Batch& batch, const std::vector<std::int64_t>& values) {
  return torch::tensor(values).view({batch.rows, batch.positions});
}

}  // namespace finetune
