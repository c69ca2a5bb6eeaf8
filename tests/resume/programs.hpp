#pragma once

// Four small programs, in shapes that need more in a checkpoint than one model and one optimizer.

#include "resume/toy.hpp"

namespace resume::programs {

struct Setup {
  tt::TrainingArguments args{};
  /// The name of a part that is not to be added to the checkpoints.
  std::string forgotten{};
  std::function<void()> after_each_step = [] {};

  [[nodiscard]] bool keeps(const char* name) const { return forgotten != name; }
};

struct Outcome {
  tt::TrainOutput output;
  /// All that the program has made.
  std::vector<Tensor> tensors;
};

/// An LSTM that carries h and c from step to step, and an average of its weights that the loss leans on.
inline Outcome recurrent(const Setup& setup) {
  torch::manual_seed(1);
  nn::LSTM model{nn::LSTMOptions{1, 6}.num_layers(2).dropout(0.2)};
  nn::LSTM average{std::dynamic_pointer_cast<nn::LSTMImpl>(model->clone())};
  average->eval();
  Tensor h;
  Tensor c;
  const std::vector<Tensor> text = torch::arange(56.0).sin().view({-1, 2, 1}).split(4);
  const auto step = [&](const Tensor& x) {
    const auto [y, next] = h.defined() && c.defined() ? model->forward(x, std::tuple{h, c}) : model->forward(x);
    h = std::get<0>(next).detach();
    c = std::get<1>(next).detach();
    return (y - x.cos()).square().mean() + (y - std::get<0>(average->forward(x)).detach()).square().mean();
  };
  tt::Trainer trainer{model, optim::Adam{model->parameters(), 0.01}, text, step, setup.args};
  if (setup.keeps("h")) trainer.add_tensor("h", h);
  trainer.add_tensor("c", c);
  if (setup.keeps("average")) trainer.add_model("average", average);
  trainer.on_epoch_begin([&](tt::Context&) { h = c = Tensor{}; });
  trainer.on_step_end([&](tt::Context&) {
    for (const auto& weight : average->named_parameters()) {
      weight.value().detach().lerp_(model->named_parameters()[weight.key()].detach(), 0.1);
    }
    setup.after_each_step();
  });
  Outcome outcome{trainer.train(), model->parameters()};
  for (const Tensor& weight : average->parameters()) outcome.tensors.push_back(weight);
  return outcome;
}

template <class Step>
tt::TrainOutput loop_by_hand(const Setup& setup, tt::Run& run, tt::Checkpoints& checkpoints, const Step& step) {
  checkpoints.resume();
  run.begin();
  while (!run.should_stop()) {
    run.step_begin();
    run.step_end(step());
    if (run.should_save()) checkpoints.save();
    setup.after_each_step();
  }
  checkpoints.finish();
  return run.end();
}

/// Solves u'' = -u by LBFGS, on points that are drawn anew for each step.
inline Outcome physics(const Setup& setup) {
  torch::manual_seed(2);
  nn::Sequential model{nn::Linear{1, 8}, nn::Tanh{}, nn::Linear{8, 1}};
  optim::LBFGS optimizer{model->parameters(),
                         optim::LBFGSOptions{0.5}.max_iter(3).history_size(7).line_search_fn("strong_wolfe")};
  tt::Run run{setup.args};
  tt::Checkpoints checkpoints{run};
  checkpoints.add_model("model", model);
  if (setup.keeps("lbfgs")) checkpoints.add_optimizer("lbfgs", optimizer);
  const auto derivative = [](const Tensor& y, const Tensor& x) {
    return torch::autograd::grad({y.sum()}, {x}, {}, /*retain_graph=*/true, /*create_graph=*/true)[0];
  };
  const auto step = [&] {
    const Tensor x = torch::rand({32, 1}, torch::requires_grad());
    return optimizer.step([&] {
      optimizer.zero_grad();
      const Tensor u = model->forward(x);
      const Tensor loss = (derivative(derivative(u, x), x) + u).square().mean() +
                          (model->forward(torch::zeros({1, 1})) - 1).square().sum();
      loss.backward();
      return loss;
    });
  };
  return {loop_by_hand(setup, run, checkpoints, step), model->parameters()};
}

/// Fits a curve with Gaussians, whose number grows from 50. There is no module, and each tensor has its own optimizer.
inline Outcome splats(const Setup& setup) {
  torch::manual_seed(3);
  Tensor centres = torch::rand({50}, torch::requires_grad());
  Tensor heights = torch::zeros({50}, torch::requires_grad());
  optim::Adam mover{std::vector{centres}, 0.01};
  auto raiser = std::make_unique<optim::RMSprop>(std::vector{heights}, 0.01);
  tt::Run run{setup.args};
  tt::Checkpoints checkpoints{run};
  checkpoints.add_tensor("centres", centres);
  if (setup.keeps("heights")) checkpoints.add_tensor("heights", heights);
  checkpoints.add_optimizer("mover", mover);
  if (setup.keeps("raiser") && setup.keeps("heights")) checkpoints.add_optimizer("raiser", raiser);
  const auto longer = [](const Tensor& tensor, const Tensor& more) { return torch::cat({tensor.detach(), more}); };
  // One optimizer is handed the new tensor and keeps its averages. The other is made anew.
  const auto grow = [&] {
    auto state = std::move(mover.state().at(centres.unsafeGetTensorImpl()));
    mover.state().clear();
    auto& adam = static_cast<optim::AdamParamState&>(*state);
    adam.exp_avg(longer(adam.exp_avg(), torch::zeros({10})));
    adam.exp_avg_sq(longer(adam.exp_avg_sq(), torch::zeros({10})));
    centres = longer(centres, torch::rand({10})).requires_grad_();
    mover.param_groups()[0].params()[0] = centres;
    mover.state()[centres.unsafeGetTensorImpl()] = std::move(state);
    heights = longer(heights, torch::zeros({centres.size(0) - heights.size(0)})).requires_grad_();
    raiser = std::make_unique<optim::RMSprop>(std::vector{heights}, 0.01);
  };
  const auto step = [&] {
    const Tensor x = torch::rand({16, 1});
    const Tensor bells = (-100 * (x - centres.narrow(0, 0, heights.size(0))).square()).exp();
    const Tensor loss = (bells.mv(heights) - (6 * x).sin().squeeze()).square().mean();
    mover.zero_grad();
    raiser->zero_grad();
    loss.backward();
    mover.step();
    raiser->step();
    if (run.state().global_step % 8 == 7) grow();
    return loss;
  };
  const tt::TrainOutput output = loop_by_hand(setup, run, checkpoints, step);
  return {output, {centres, heights}};
}

/// A classifier with batch norm, whose rate warms up and is cut every few steps.
inline Outcome step_decay(const Setup& setup) {
  torch::manual_seed(4);
  nn::Sequential model{nn::Linear{3, 8}, nn::BatchNorm1d{8}, nn::ReLU{}, nn::Linear{8, 3}};
  optim::SGD optimizer{model->parameters(), optim::SGDOptions{0.1}.momentum(0.9)};
  optim::StepLR decay{optimizer, 4, 0.8};
  const std::vector<Tensor> batches = torch::randn({40, 3}).split(8);
  const auto step = [&](const Tensor& x) { return torch::cross_entropy_loss(model->forward(x), x.argmax(1)); };
  tt::TrainingArguments args = setup.args;
  args.warmup_steps = 15;
  tt::Trainer trainer{model, optimizer, batches, step, args};
  if (setup.keeps("decay")) trainer.add_scheduler("decay", decay);
  trainer.on_optimizer_step([&](tt::Context&) { decay.step(); });
  trainer.on_step_end([&](tt::Context&) { setup.after_each_step(); });
  return {trainer.train(), model->parameters()};
}

inline Outcome run(const std::string& name, const Setup& setup) {
  const std::map<std::string, Outcome (*)(const Setup&)> all{
      {"recurrent", recurrent}, {"physics", physics}, {"splats", splats}, {"step_decay", step_decay}};
  return all.at(name)(setup);
}

}  // namespace resume::programs
