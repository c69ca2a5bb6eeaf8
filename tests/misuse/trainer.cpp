#include "torchtally/torch/trainer.hpp"

#include <torch/data.h>
#include <torch/nn/modules/linear.h>

namespace tt = torchtally;

namespace {

[[maybe_unused]] void give_a_loader(torch::nn::Linear& model, torch::optim::SGD& optimizer, const at::Tensor& rows) {
  auto loader = torch::data::make_data_loader(torch::data::datasets::TensorDataset{rows}, 2);
  const auto step = [&](const auto& batch) { return model(batch[0].data).sum(); };
#ifdef MISUSE
  // Expect first: pass a loader as the pointer that make_data_loader gives
  tt::Trainer trainer{model, optimizer, std::move(*loader), step};
  // Expect: the evaluation's data cannot be moved
  tt::Trainer{model, optimizer, loader, step}.set_evaluation(std::move(*loader), step);
#else
  tt::Trainer{model, optimizer, *loader, step}.set_evaluation(std::move(loader), step);
#endif
}

[[maybe_unused]] void give_arguments(torch::nn::Linear& model, torch::optim::SGD& optimizer,
                                     std::vector<at::Tensor>& batches) {
  const auto step = [&](const at::Tensor& batch) { return model(batch).sum(); };
#ifdef MISUSE
  // Expect no: deduction (failed|guide)
  // Expect: learning_rate is no field of torchtally::TrainingArguments
  tt::Trainer{model, optimizer, batches, step, {.learning_rate = 3}};
  // Expect: weight_decay is no field of torchtally::TrainingArguments
  tt::Trainer(model, optimizer, batches, step, {.max_steps = 3, .weight_decay = 3});
  // Expect: eval_strategy takes a torchtally::IntervalStrategy
  tt::Trainer{model, optimizer, batches, step, {.max_steps = 3, .eval_strategy = "epoch"}};
  // Expect: max_steps takes no value of this type
  tt::Trainer{model, optimizer, batches, step, {.max_steps = "3"}};
  // Expect: (named|designator) [^a-z]+max_step[^s]
  tt::Trainer{model, optimizer, batches, step, {.max_step = 3}};
  // Expect: (named|designator) [^a-z]+wrn
  tt::Trainer{model, optimizer, batches, step, {}, {.wrn = nullptr}};
  // Expect: last arguments must be a torchtally::TrainingArguments
  tt::Trainer{model, optimizer, batches, step, "out"};
#else
  const tt::Trainer first{
      model, optimizer, batches, step, {.max_steps = 3, .eval_strategy = tt::IntervalStrategy::epoch}};
  const tt::Trainer second{model, optimizer, batches, step, {.warmup_ratio = 0.1}, {}};
#endif
}

[[maybe_unused]] void use(torch::nn::Linear& model, torch::optim::SGD& optimizer, std::vector<at::Tensor>& batches) {
  const auto step = [&](const at::Tensor& batch) { return model(batch).sum(); };
#ifdef MISUSE
  // Expect: must return a torchtally::StepResult or a loss tensor
  tt::Trainer{model, optimizer, batches, [](const at::Tensor&) { return 1.0; }}.train();
  // Expect: must take one batch of the data
  tt::Trainer{model, optimizer, batches, [&](const std::string&) { return batches[0]; }}.train();
  // Expect: the model must be a torch::nn::Module
  tt::Trainer{optimizer, model, batches, step};
  // Expect: something that a range-for walks
  tt::Trainer{model, optimizer, 3, step};
  // Expect: the evaluation's data must be something that a range-for walks
  tt::Trainer{model, optimizer, batches, step}.set_evaluation(3, step);
#else
  tt::Trainer{model, optimizer, batches, step}.train();
#endif
}

}  // namespace
