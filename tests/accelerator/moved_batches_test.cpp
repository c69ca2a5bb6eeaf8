#include <map>

#include "accelerator/fake_accelerator.hpp"
#include "support/torch_test.hpp"
#include "torchtally/torch/trainer.hpp"

namespace moved_batch_tests {
namespace {

namespace tt = torchtally;
using torch::Tensor;

struct Pair {
  Tensor input;
  std::optional<Tensor> target;
  auto tensors() { return std::tie(input, target); }
};

struct Opaque {
  Tensor input;
};

struct Unique {
  Tensor input;
  std::unique_ptr<int> extra;
  auto tensors() { return std::tie(input); }
};

/// Trains and evaluates on the batches. `tensor_of` picks a tensor of each.
template <class Batches, class Pick>
tt::TrainOutput train_on(Batches& batches, const Pick& tensor_of) {
  fake::install();
  torch::nn::Module model;
  const Tensor weight = model.register_parameter("weight", torch::ones({2}, fake::device));
  const auto step = [&](auto& batch) {
    CHECK(tensor_of(batch).device() == fake::device);
    return (weight * tensor_of(batch)).sum();
  };
  tt::Trainer trainer{model,
                      torch::optim::SGD{model.parameters(), 0},
                      batches,
                      step,
                      {.num_train_epochs = 2, .gradient_accumulation_steps = 2, .move_batches_to_device = true}};
  trainer.set_evaluation(batches, step);
  trainer.on_train_begin([](tt::Context&) { fake::machine.synchronizations = 0; });
  trainer.on_step_end([](tt::Context&) { CHECK(fake::machine.synchronizations == 0); });
  const tt::TrainOutput output = trainer.train();
  CHECK(trainer.evaluate().number("eval_loss") == output.training_loss);
  CHECK(trainer.predict(batches, [&](auto& batch) { return step(batch).reshape({1}); }).numel() == std::ssize(batches));
  return output;
}

TEST_CASE("move_batches_to_device moves each batch without a wait, and leaves the program's own where they are") {
  const Tensor ones = torch::ones({2});
  std::vector<Pair> pairs{{ones, ones * 2}, {ones, ones * 4}};
  CHECK(train_on(pairs, [](const Pair& pair) { return pair.target.value(); }).training_loss == 6);
  CHECK(pairs[0].input.is_same(ones));
  CHECK(pairs[1].target->is_cpu());

  const std::vector<std::map<std::string, Tensor>> named{{{"x", ones}}};
  CHECK(train_on(named, [](const auto& batch) { return batch.at("x"); }).training_loss == 2);
  CHECK(named[0].at("x").is_same(ones));

  auto made = pairs | std::views::transform([](const Pair& pair) { return Unique{pair.input, nullptr}; });
  CHECK(train_on(made, [](const Unique& batch) { return batch.input; }).training_loss == 2);
}

TEST_CASE(
    "move_batches_to_device refuses at once a batch whose tensors it cannot reach, or not without changing them") {
  std::vector<Opaque> opaque(1);
  support::check_refused([&] { train_on(opaque, [](const Opaque& batch) { return batch.input; }); },
                         {"move_batches_to_device finds no tensor", "Opaque", "auto tensors()"});
  std::vector<std::vector<Unique>> unique(1);
  support::check_refused([&] { train_on(unique, [](const auto& batch) { return batch[0].input; }); },
                         {"cannot be copied"});
}

}  // namespace
}  // namespace moved_batch_tests
