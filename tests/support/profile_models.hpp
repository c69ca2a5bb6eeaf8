#pragma once

// Small models for the profile: a transformer with faults that can be planted, a ResNet and an LSTM. Each marks by hand
// which module is running, to check the labels against.

#include <ATen/SequenceNumber.h>
#include <torch/torch.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "torchtally/torchtally.hpp"

namespace support::models {

namespace nn = torch::nn;
using torch::Tensor;

/// The module whose forward() is running.
struct Scope {
  explicit Scope(const nn::Module& module) : outer(std::exchange(current, &module)) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { current = outer; }

  static inline thread_local const nn::Module* current = nullptr;
  const nn::Module* outer;
};

template <class Holder>
auto call(Holder& module, const Tensor& x) {
  const Scope scope{*module};
  return module->forward(x);
}

struct Batch {
  Tensor x;
  Tensor y;
};

struct Model : nn::Module {
  virtual Tensor loss(const Batch& batch) = 0;
  [[nodiscard]] virtual Batch batch(std::int64_t samples) const = 0;
};

struct GptShape {
  std::int64_t layers = 2;
  std::int64_t width = 128;
  std::int64_t heads = 4;
  std::int64_t vocabulary = 256;
  std::int64_t length = 64;
  bool fused_attention = true;
  double dropout = 0;
  bool tied = false;
  /// Runs inside the last block's MLP.
  std::function<Tensor(const Tensor&)> planted{};
};

struct Attention : nn::Module {
  explicit Attention(const GptShape& given)
      : shape(given),
        qkv(register_module("qkv", nn::Linear(given.width, 3 * given.width))),
        out(register_module("out", nn::Linear(given.width, given.width))),
        drop(register_module("drop", nn::Dropout(given.dropout))) {}

  Tensor forward(const Tensor& x) {
    const Tensor heads = call(qkv, x).view({x.size(0), x.size(1), 3, shape.heads, -1}).permute({2, 0, 3, 1, 4});
    const std::vector<Tensor> parts = heads.unbind();
    const Tensor mixed = shape.fused_attention
                             ? torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0, true)
                             : written_out(parts[0], parts[1], parts[2]);
    return call(drop, call(out, mixed.transpose(1, 2).reshape(x.sizes())));
  }

  static Tensor written_out(const Tensor& queries, const Tensor& keys, const Tensor& values) {
    const Tensor future = torch::ones({keys.size(2), keys.size(2)}, torch::kBool).triu(1);
    const Tensor scores = queries.matmul(keys.transpose(2, 3)) / std::sqrt(static_cast<double>(keys.size(3)));
    return scores.masked_fill(future, -std::numeric_limits<double>::infinity()).softmax(-1).matmul(values);
  }

  GptShape shape;
  nn::Linear qkv, out;
  nn::Dropout drop;
};

struct Mlp : nn::Module {
  Mlp(const GptShape& shape, bool is_last)
      : up(register_module("up", nn::Linear(shape.width, 4 * shape.width))),
        act(register_module("act", nn::GELU())),
        down(register_module("down", nn::Linear(4 * shape.width, shape.width))),
        planted(is_last ? shape.planted : nullptr) {}

  Tensor forward(const Tensor& x) {
    const Tensor hidden = call(act, call(up, x));
    return call(down, planted ? planted(hidden) : hidden);
  }

  nn::Linear up;
  nn::GELU act;
  nn::Linear down;
  std::function<Tensor(const Tensor&)> planted;
};

struct Block : nn::Module {
  Block(const GptShape& shape, bool is_last)
      : norm1(register_module("norm1", nn::LayerNorm(nn::LayerNormOptions({shape.width})))),
        attention(register_module("attention", std::make_shared<Attention>(shape))),
        norm2(register_module("norm2", nn::LayerNorm(nn::LayerNormOptions({shape.width})))),
        mlp(register_module("mlp", std::make_shared<Mlp>(shape, is_last))) {}

  Tensor forward(const Tensor& x) {
    const Tensor mixed = x + call(attention, call(norm1, x));
    return mixed + call(mlp, call(norm2, mixed));
  }

  nn::LayerNorm norm1;
  std::shared_ptr<Attention> attention;
  nn::LayerNorm norm2;
  std::shared_ptr<Mlp> mlp;
};

struct Gpt : Model {
  explicit Gpt(GptShape given = {})
      : shape(std::move(given)), tokens(register_module("tokens", nn::Embedding(shape.vocabulary, shape.width))) {
    nn::ModuleList list = register_module("blocks", nn::ModuleList());
    for (std::int64_t layer = 1; layer <= shape.layers; ++layer) {
      list->push_back(blocks.emplace_back(std::make_shared<Block>(shape, layer == shape.layers)));
    }
    norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({shape.width})));
    if (!shape.tied)
      head = register_module("head", nn::Linear(nn::LinearOptions(shape.width, shape.vocabulary).bias(false)));
  }

  Tensor loss(const Batch& batch) override {
    const Scope scope{*this};
    Tensor x = call(tokens, batch.x);
    for (auto& block : blocks) x = call(block, x);
    x = call(norm, x);
    const Tensor logits = shape.tied ? torch::linear(x, tokens->weight) : call(head, x);
    return torch::cross_entropy_loss(logits.flatten(0, 1), batch.y.flatten());
  }

  [[nodiscard]] Batch batch(std::int64_t samples) const override {
    const auto ids = [&] { return torch::randint(shape.vocabulary, {samples, shape.length}); };
    return {ids(), ids()};
  }

  GptShape shape;
  nn::Embedding tokens;
  std::vector<std::shared_ptr<Block>> blocks;
  nn::LayerNorm norm{nullptr};
  nn::Linear head{nullptr};
};

inline nn::Conv2d convolution(std::int64_t from, std::int64_t to) {
  return nn::Conv2d{nn::Conv2dOptions(from, to, 3).padding(1).bias(false)};
}

/// It uses its one ReLU twice.
struct Residual : nn::Module {
  explicit Residual(std::int64_t channels)
      : conv1(register_module("conv1", convolution(channels, channels))),
        norm1(register_module("norm1", nn::BatchNorm2d(channels))),
        relu(register_module("relu", nn::ReLU())),
        conv2(register_module("conv2", convolution(channels, channels))),
        norm2(register_module("norm2", nn::BatchNorm2d(channels))) {}

  Tensor forward(const Tensor& x) {
    const Tensor inner = call(relu, call(norm1, call(conv1, x)));
    return call(relu, call(norm2, call(conv2, inner)) + x);
  }

  nn::Conv2d conv1;
  nn::BatchNorm2d norm1;
  nn::ReLU relu;
  nn::Conv2d conv2;
  nn::BatchNorm2d norm2;
};

struct ResNet : Model {
  Tensor loss(const Batch& batch) override {
    const Scope scope{*this};
    const Tensor x = call(second, call(first, call(pool, call(relu, call(stem, batch.x)))));
    return torch::cross_entropy_loss(call(head, call(mean, x).flatten(1)), batch.y);
  }

  [[nodiscard]] Batch batch(std::int64_t samples) const override {
    return {torch::randn({samples, 3, 32, 32}), torch::randint(10, {samples})};
  }

  nn::Conv2d stem = register_module("stem", convolution(3, 64));
  nn::ReLU relu = register_module("relu", nn::ReLU());
  nn::MaxPool2d pool = register_module("pool", nn::MaxPool2d(2));
  std::shared_ptr<Residual> first = register_module("first", std::make_shared<Residual>(64));
  std::shared_ptr<Residual> second = register_module("second", std::make_shared<Residual>(64));
  nn::AdaptiveAvgPool2d mean = register_module("mean", nn::AdaptiveAvgPool2d(1));
  nn::Linear head = register_module("head", nn::Linear(64, 10));
};

struct Lstm : Model {
  Tensor loss(const Batch& batch) override {
    const Scope scope{*this};
    const Tensor states = std::get<0>(call(lstm, call(drop, call(tokens, batch.x))));
    return torch::cross_entropy_loss(call(head, states).flatten(0, 1), batch.y.flatten());
  }

  [[nodiscard]] Batch batch(std::int64_t samples) const override {
    return {torch::randint(100, {samples, 32}), torch::randint(100, {samples, 32})};
  }

  nn::Embedding tokens = register_module("tokens", nn::Embedding(100, 128));
  nn::Dropout drop = register_module("drop", nn::Dropout(0.1));
  nn::LSTM lstm = register_module("lstm", nn::LSTM(nn::LSTMOptions(128, 128).num_layers(2).batch_first(true)));
  nn::Linear head = register_module("head", nn::Linear(128, 100));
};

/// 32-64-1.
struct Tiny : Model {
  Tensor loss(const Batch& batch) override { return torch::mse_loss(second(first(batch.x).relu()), batch.y); }

  [[nodiscard]] Batch batch(std::int64_t samples) const override {
    return {torch::randn({samples, 32}), torch::randn({samples, 1})};
  }

  nn::Linear first = register_module("first", nn::Linear(32, 64));
  nn::Linear second = register_module("second", nn::Linear(64, 1));
};

using Step = std::function<torchtally::StepResult(const Batch&)>;

/// One type of Trainer for all of them, which compiles once.
using Trainer = torchtally::Trainer<Model&, torch::optim::Optimizer&, std::vector<Batch>, Step>;

inline Trainer trainer_for(Model& model, torch::optim::Optimizer& optimizer, std::int64_t samples,
                           const torchtally::TrainingArguments& args, const torchtally::Environment& environment = {}) {
  Step step = [&model](const Batch& batch) {
    return torchtally::StepResult{model.loss(batch), {.samples = batch.x.size(0)}};
  };
  return {model, optimizer, std::vector(16, model.batch(samples)), std::move(step), args, environment};
}

}  // namespace support::models
