#pragma once

// A small training that can die and be resumed.

#include <functional>
#include <map>

#include "support/files.hpp"
#include "support/torch_test.hpp"
#include "torchtally/torch/trainer.hpp"

namespace attempts {

namespace tt = torchtally;
namespace optim = torch::optim;
namespace fs = std::filesystem;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::check_refused;
using support::figure;
using support::records_of;
using torch::Tensor;

using Indices = std::vector<std::size_t>;
using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(std::vector<Tensor>)>;

struct Died : std::exception {};

struct EightSamples : torch::data::datasets::BatchDataset<EightSamples, Indices> {
  std::shared_ptr<std::atomic<int>> loaded = std::make_shared<std::atomic<int>>();
  Indices get_batch(c10::ArrayRef<std::size_t> indices) override {
    ++*loaded;
    return indices.vec();
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 8; }
};

/// An endless stream that can say where it is.
struct Counter {
  struct Position {
    Counter* counter;
    Indices operator*() const { return {counter->next++, counter->next++}; }
    void operator++() {}
    bool operator!=(const Position& /*end*/) const { return true; }
  };
  std::size_t next = 0;
  Position begin() { return {this}; }
  Position end() { return {this}; }
  [[nodiscard]] nlohmann::json save_state() const { return next; }
  void load_state(const nlohmann::json& state) { next = state; }
};

template <class Optimizer, class Options>
MakeOptimizer make(const Options& options) {
  return [=](std::vector<Tensor> parameters) { return std::make_unique<Optimizer>(std::move(parameters), options); };
}

/// One attempt at a training with dropout and batch statistics, as a fresh process would make it.
struct Attempt {
  tt::TrainingArguments args;
  MakeOptimizer make_optimizer = make<optim::AdamW>(optim::AdamWOptions{0.01});
  std::int64_t width = 6;
  std::function<Tensor(const Tensor&, tt::Context&)> change_loss{};
  tt::RunSetup setup{};

  torch::nn::Sequential model{};
  Indices seen{};
  support::Script script{};

  template <class Batches>
  tt::TrainOutput train(Batches&& batches) {
    torch::manual_seed(1);
    model = torch::nn::Sequential{torch::nn::Linear{1, width}, torch::nn::BatchNorm1d{width}, torch::nn::Dropout{0.3},
                                  torch::nn::Linear{width, 1}};
    const auto step = [this](const Indices& batch, tt::Context& ctx) {
      if (model->is_training()) seen.insert(seen.end(), batch.begin(), batch.end());
      script.now += 1;
      const Tensor x = torch::tensor(std::vector<float>(batch.begin(), batch.end())).unsqueeze(1);
      const Tensor loss = (model->forward(x) - x.sin()).square().mean();
      return tt::StepResult{change_loss ? change_loss(loss, ctx) : loss, {.samples = std::ssize(batch)}};
    };
    tt::Trainer trainer{model, make_optimizer(model->parameters()), batches, step, args, script.environment()};
    trainer.set_evaluation(pairs(), step);
    trainer.add_all(setup);
    return trainer.train();
  }
  tt::TrainOutput train(std::vector<Indices> batches = pairs()) { return train<std::vector<Indices>&>(batches); }

  void die_after(std::int64_t step) {
    setup.on_step_begin([step](tt::Context& ctx) {
      if (ctx.state.global_step == step) throw Died{};
    });
  }

  [[nodiscard]] Tensor weights() const {
    std::vector<Tensor> all;
    for (const auto& tensors : {model->parameters(), model->buffers()}) {
      for (const Tensor& tensor : tensors) all.push_back(tensor.flatten().to(torch::kDouble));
    }
    return torch::cat(all);
  }

  static std::vector<Indices> pairs() { return {{0, 1}, {2, 3}, {4, 5}, {6, 7}}; }
};

/// metrics.jsonl without what a restart rightly changes.
inline std::vector<nlohmann::json> curve(const fs::path& folder) {
  std::vector<nlohmann::json> records;
  for (const std::string& line : support::read_lines(folder / "metrics.jsonl")) {
    nlohmann::json& record = records.emplace_back(nlohmann::json::parse(line));
    for (const char* key : {"lost_time", "goodput", "first_step_time", "first_data_time"}) record.erase(key);
    support::erase_steady_figures(record);
  }
  return records;
}

/// Dies after each of `steps` in turn, and checks that the resumed run is the unbroken one.
template <class Train>
void check_resumes(Attempt plan, const std::vector<std::int64_t>& steps, const Train& train) {
  const support::TempDir folder;
  plan.args.resume_from_checkpoint = true;
  plan.setup.on_save([](tt::Context&) { torch::rand({3}); });
  plan.args.output_dir = folder / "unbroken";
  Attempt unbroken = plan;
  train(unbroken);
  for (const std::int64_t step : steps) {
    CAPTURE(step);
    plan.args.output_dir = folder / std::to_string(step);
    Attempt dying = plan;
    dying.die_after(step);
    CHECK_THROWS_AS(train(dying), Died);
    Attempt resumed = plan;
    train(resumed);
    REQUIRE(resumed.seen.size() < unbroken.seen.size());
    CHECK(resumed.seen == Indices(unbroken.seen.end() - std::ssize(resumed.seen), unbroken.seen.end()));
    CHECK(torch::equal(resumed.weights(), unbroken.weights()));
    CHECK(curve(plan.args.output_dir) == curve(folder / "unbroken"));
    CHECK(resumed.script.warnings == unbroken.script.warnings);
  }
}

inline const auto on_pairs = [](Attempt& attempt) { attempt.train(); };

}  // namespace attempts
