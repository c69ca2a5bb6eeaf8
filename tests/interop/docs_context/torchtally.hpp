#pragma once

// What a snippet of the manual takes as given if it includes <torchtally/torchtally.hpp>.

#include "core.hpp"

struct Batch {
  torch::Tensor input;
  torch::Tensor target;
};

struct Model : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& input);
  torch::Tensor loss(const Batch& batch);
  torch::nn::Linear head{nullptr};
};

struct Images : torch::data::Dataset<Images> {
  torch::data::Example<> get(std::size_t index) override;
  [[nodiscard]] std::optional<std::size_t> size() const override;
};

extern std::shared_ptr<Model> model, generator, critic;
extern tt::AdamW optimizer, generator_optimizer, critic_optimizer;
extern std::vector<Batch> batches, validation_batches, loader;
extern std::function<tt::StepResult(const Batch&)> step;
extern decltype(tt::Trainer{model, optimizer, batches, step}) trainer;
extern tt::GradScaler scaler;
extern tt::Job job;
extern torch::Device device;
extern torch::Tensor loss, hidden, targets;
extern Batch batch;
extern Images dataset;

std::shared_ptr<Model> load_my_model(const std::string& folder);
torch::Tensor my_update(const Batch& rows);
Batch collate(const std::vector<std::size_t>& rows);
