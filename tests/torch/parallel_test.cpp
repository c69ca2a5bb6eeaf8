// The Trainer on ranks that are threads. tests/finetune/ has real processes.

#include <functional>

#include "support/files.hpp"
#include "support/thread_group.hpp"
#include "support/torch_test.hpp"
#include "torchtally/data/length_batches.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_content.hpp"
#include "torchtally/torch/shard.hpp"
#include "torchtally/torch/trainer.hpp"

namespace parallel {
namespace {

namespace tt = torchtally;
using Catch::Approx;
using support::figure;
using support::records_of;
using torch::Tensor;

/// The loss is `value` times a weight, so that is its gradient.
struct Item {
  double value;
  std::int64_t tokens = 1;
  std::size_t weight = 0;
};
using Items = std::vector<Item>;

struct Outcome {
  tt::TrainOutput output;
  std::vector<double> weights;
  std::vector<double> seen;
};

struct Training {
  tt::TrainingArguments args{};
  at::ScalarType type = at::kFloat;
  double decay = 0;
  std::function<void(tt::RunSetup&, support::ThreadGroup&)> prepare{};

  /// Only the first rank starts from weights of 1. Each rank gets its share of the items.
  [[nodiscard]] std::vector<Outcome> on(int ranks, const Items& items) const {
    return support::on_ranks(ranks, [&](const auto& group) {
      torch::nn::Module model;
      std::vector<Tensor> weights;
      for (const char* name : {"a", "b", "c"}) {
        weights.push_back(model.register_parameter(name, torch::full({}, 1 + group->rank(), type)));
      }
      const Tensor last_seen = model.register_buffer("last_seen", torch::zeros({}));
      const Tensor cache = model.register_buffer("cache", torch::zeros({1}));
      Outcome outcome;
      const auto step = [&](const Item& item, tt::Context& ctx) {
        if (model.is_training()) {
          outcome.seen.push_back(item.value);
          last_seen.fill_(item.value);
          cache.resize_({1 + group->rank()});
        }
        ctx.logs.add_mean("value", item.value);
        return tt::StepResult{weights.at(item.weight) * item.value, {.samples = 1, .loss_tokens = item.tokens}};
      };
      tt::Trainer trainer{model,
                          torch::optim::SGD{weights, torch::optim::SGDOptions{0.1}.weight_decay(decay)},
                          tt::Shard{items, *group},
                          step,
                          args,
                          {.group = group, .warn = [](const std::string&) {}}};
      trainer.set_evaluation(tt::Shard{items, *group}, step);
      if (prepare) prepare(trainer, *group);
      outcome.output = trainer.train();
      for (const Tensor& weight : weights) outcome.weights.push_back(weight.item<double>());
      outcome.weights.push_back(last_seen.item<double>());
      return outcome;
    });
  }
};

TEST_CASE("ranks update as one process would on the joined batch") {
  const Training training{.type = GENERATE(at::kFloat, at::kDouble)};
  for (const Outcome& rank : training.on(2, {{1}, {3}})) CHECK(rank.weights[0] == Approx(0.8));
  for (const Outcome& rank : training.on(2, {{4, 1}, {1, 9}})) {
    CHECK(rank.weights[0] == Approx(1 - 0.13));
    CHECK(rank.output.training_loss.value() == Approx(1.3));
  }
  const Training narrow{.type = at::kHalf};
  for (const Outcome& rank : narrow.on(2, {{1, 70'000}, {3, 70'000}}))
    CHECK(rank.weights[0] == Approx(0.8).margin(1e-3));
}

TEST_CASE("R ranks with accumulation G are one process with R x G, whatever is unused, empty or left over") {
  const Items items{{1, 2}, {2, 5, 1}, {NAN, 0}, {4, 1}, {5, 3}, {6, 2}, {7, 1, 1},
                    {8, 4}, {9, 1},    {3, 0},   {2, 0}, {1, 0}, {2, 7}};
  const auto [ranks, accumulation] = GENERATE(table<int, std::int64_t>({{3, 1}, {2, 2}, {16, 1}}));
  const auto steps_per_epoch = GENERATE(std::optional<std::int64_t>{}, std::optional<std::int64_t>{3});
  if (steps_per_epoch && ranks > std::ssize(items)) return;  // The data has no three steps then.
  Training training{.args = {.num_train_epochs = steps_per_epoch ? 4.0 : 2.0,
                             .steps_per_epoch = steps_per_epoch,
                             .gradient_accumulation_steps = ranks * accumulation,
                             .max_grad_norm = 4,
                             .lr_scheduler_type = tt::SchedulerType::linear,
                             .logging_steps = 1,
                             .eval_strategy = tt::IntervalStrategy::epoch},
                    .decay = 0.1};
  const Outcome alone = training.on(1, items)[0];
  training.args.gradient_accumulation_steps = accumulation;
  const std::vector<Outcome> together = training.on(ranks, items);
  std::size_t seen = 0;
  for (const Outcome& rank : together) {
    CHECK(rank.weights == together[0].weights);
    seen += rank.seen.size();
  }
  CHECK(seen == alone.seen.size());
  for (std::size_t weight = 0; weight < 2; ++weight)
    CHECK(together[0].weights[weight] == Approx(alone.weights[weight]));
  CHECK(together[0].weights[2] == 1);  // No gradient, so no decay.
  const auto& history = together[0].output.log_history;
  REQUIRE(history.size() == alone.output.log_history.size());
  for (std::size_t i = 0; i < history.size(); ++i) {
    for (const char* key : {"loss", "eval_loss", "epoch", "grad_norm", "learning_rate", "empty_steps", "loss_tokens"}) {
      CAPTURE(i, key);
      CHECK(history[i].logs.number(key).value_or(-1) ==
            Approx(alone.output.log_history[i].logs.number(key).value_or(-1)));
    }
  }
}

TEST_CASE("a loss that is not finite on one rank skips the update on all") {
  for (const Outcome& rank : Training{{.on_nonfinite = tt::NonFinitePolicy::skip}}.on(2, {{1}, {INFINITY}, {1}, {3}})) {
    CHECK(rank.weights[0] == Approx(0.8));
    CHECK(figure(rank.output.metrics, "skipped_steps") == 1);
  }
}

TEST_CASE("loaders of unknown length share each sample out once, and buckets leave during backward") {
  struct Numbers : torch::data::datasets::BatchDataset<Numbers, std::vector<std::size_t>> {
    std::vector<std::size_t> get_batch(c10::ArrayRef<std::size_t> indices) override { return indices.vec(); }
    [[nodiscard]] std::optional<std::size_t> size() const override { return 13; }
  };
  const auto ranks = support::on_ranks(3, [](const auto& group) {
    torch::nn::Module model;
    const Tensor first = model.register_parameter("first", torch::ones({1}));
    const Tensor last = model.register_parameter("last", torch::ones({300'000}));
    std::vector<std::size_t> seen;
    int sent_early = 0;
    const auto step = [&](const std::vector<std::size_t>& batch) {
      seen.insert(seen.end(), batch.begin(), batch.end());
      const Tensor hidden = first.sin();
      hidden.register_hook(
          [&, before = group->collectives](const Tensor&) { sent_early += group->collectives - before; });
      return (hidden * last).mean();
    };
    tt::Trainer trainer{model,
                        torch::optim::SGD{model.parameters(), 0.1},
                        torch::data::make_data_loader(Numbers{}, tt::SeededSampler{13, 1, *group}, 1),
                        step,
                        {.gradient_accumulation_steps = 2},
                        {.group = group}};
    return std::tuple{trainer.train().global_step, seen, sent_early};
  });
  std::vector<int> times(13);
  for (const auto& rank : ranks) {
    CHECK(std::get<0>(rank) == 3);
    for (const std::size_t sample : std::get<1>(rank)) ++times.at(sample);
  }
  CHECK(times == std::vector(13, 1));
  CHECK(std::get<2>(ranks[0]) == 3);  // Once an update, not once a micro-batch.
}

/// Holds up its rank's part of every save, and then notes whether the checkpoint was published without that part.
struct SlowToSave : tt::Callback {
  std::filesystem::path checkpoint;
  mutable std::optional<bool> was_left_behind;

  [[nodiscard]] nlohmann::json save_state() const override {
    std::this_thread::sleep_for(std::chrono::milliseconds{300});
    was_left_behind = std::filesystem::exists(checkpoint);
    return nullptr;
  }
};

TEST_CASE("a checkpoint waits for the slowest rank, and resumes with as many ranks or others") {
  const support::TempDir folder;
  Items items;
  for (int value = 1; value <= 22; ++value) items.push_back({static_cast<double>(value), 1 + value % 3});
  Training training{{.num_train_epochs = 2, .lr_scheduler_type = tt::SchedulerType::linear, .logging_steps = 5}};
  const Outcome unbroken = training.on(4, items)[0];

  training.args.output_dir = folder.path();
  training.args.resume_from_checkpoint = true;
  const auto slow = std::make_shared<SlowToSave>();
  slow->checkpoint = folder / "checkpoint-8";
  training.prepare = [&](tt::RunSetup& setup, support::ThreadGroup& group) {
    if (group.rank() == 3) setup.add_callback(slow);
    setup.on_step_end([&](tt::Context& ctx) {
      if (group.rank() != 3 || ctx.state.global_step != 8) return;
      std::this_thread::sleep_for(std::chrono::milliseconds{200});
      ctx.control = {.should_stop = true, .should_save = true, .killed = true};
    });
  };
  for (const Outcome& rank : training.on(4, items)) CHECK(rank.output.status == tt::RunStatus::killed);
  CHECK(slow->was_left_behind == false);
  tt::detail::checkpoints::verify(folder / "checkpoint-8");
  for (const char* name : {"random", "random-1", "random-2", "random-3"}) {
    CHECK(std::filesystem::exists(tt::detail::tensor_file(folder / "checkpoint-8", name)));
  }

  training.prepare = {};
  const auto [ranks, accumulation] = GENERATE(table<int, int>({{4, 1}, {2, 2}, {1, 4}, {5, 1}}));
  training.args.gradient_accumulation_steps = accumulation;
  const std::vector<Outcome> resumed = training.on(ranks, items);
  std::vector<double> seen;
  for (const Outcome& rank : resumed) seen.insert(seen.end(), rank.seen.begin(), rank.seen.end());
  std::ranges::sort(seen);
  CHECK(seen == std::vector<double>{9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22});
  const tt::TrainOutput& output = resumed[0].output;
  CHECK(output.warnings.size() == (ranks == 4 ? 0 : 1));
  if (ranks == 4) {
    CHECK(resumed[0].weights == unbroken.weights);
    CHECK(output.training_loss == unbroken.output.training_loss);
  }
  if (ranks == 5) {
    CHECK_THAT(output.warnings.at(0), Catch::Matchers::ContainsSubstring("5 micro-batches instead of 4"));
    CHECK(figure(records_of(output).back().logs, "learning_rate") == Approx(0.1 / 11));
  } else {
    CHECK(resumed[0].weights[0] == Approx(unbroken.weights[0]));
    CHECK(output.training_loss.value() == Approx(unbroken.output.training_loss.value()));
  }
}

TEST_CASE("a shard goes on from its source's last round, and refuses an order that differs between ranks") {
  support::ThreadGroup::Meeting unused;
  const support::ThreadGroup first_of_two{unused, 0, 2};
  const auto make = [&] {
    return tt::Shard{tt::LengthBatches{std::vector<std::int64_t>{3, 2, 1}, {.max_samples = 1}}, first_of_two};
  };
  auto saving = make();
  auto position = saving.begin();
  CHECK(*++position == std::vector<std::size_t>{2});
  auto resumed = make();
  resumed.load_state(saving.save_state());
  CHECK((resumed.begin() == std::default_sentinel));
  CHECK(*resumed.begin() == std::vector<std::size_t>{0});

  struct Shuffled {
    std::vector<Tensor> order;
    auto begin() { return (order = torch::randperm(9).unbind()).begin(); }
    auto end() { return order.end(); }
  };
  support::check_refused([&] { tt::Shard{Shuffled{}, first_of_two}.begin(); }, {"seed of its own"});
}

TEST_CASE("a gradient that comes after its bucket has left still counts") {
  const auto weights = support::on_ranks(2, [](const auto& group) {
    torch::nn::Module model;
    const Tensor weight = model.register_parameter("weight", torch::ones({}));
    const auto step = [&](int) {
      Tensor outer = weight * 1;
      // A backward pass within backward, as activation checkpointing runs.
      if (group->rank() == 1) {
        outer.register_hook([&](const Tensor&) {
          const torch::AutoGradMode with_gradients{true};
          (weight * 4).backward();
        });
      }
      return outer;
    };
    tt::Trainer{model, torch::optim::SGD{model.parameters(), 0.1}, std::vector{0}, step, {}, {.group = group}}.train();
    return weight.item<double>();
  });
  for (const double weight : weights) CHECK(weight == Approx(0.7));
}

TEST_CASE("a rank that is slowed on purpose is named") {
  Training training{{.max_steps = 4}};
  training.prepare = [](tt::RunSetup& setup, support::ThreadGroup& group) {
    if (group.rank() == 2)
      setup.on_step_end([](tt::Context&) { std::this_thread::sleep_for(std::chrono::milliseconds{200}); });
  };
  const tt::Logs summary = training.on(3, {{1}, {2}, {3}})[0].output.metrics;
  CHECK(figure(summary, "straggler_rank") == 2);
  CHECK(figure(summary, "rank_wait_time") > 0.2);
}

TEST_CASE("a rank that fails in evaluate(), or before its run begins, tells the others at once") {
  enum class Where { evaluate, evaluate_in_a_hook, before_the_run };
  const Where where = GENERATE(Where::evaluate, Where::evaluate_in_a_hook, Where::before_the_run);
  const auto errors = support::on_ranks(2, [&](const auto& group) {
    const bool fails = group->rank() == 1;
    torch::nn::Linear model{1, 1};
    const auto step = [&](int) {
      if (fails && !model->is_training()) throw std::domain_error{"the step broke"};
      return model->bias.sum();
    };
    tt::Trainer trainer{
        model, torch::optim::SGD{model->parameters(), 0.1}, std::vector{1}, step, {.eval_steps = 1}, {.group = group}};
    if (!fails || where != Where::before_the_run) trainer.set_evaluation(std::vector{1}, step);
    std::string first_error;
    const auto survive = [&](const std::function<void()>& action) {
      try {
        action();
      } catch (const std::exception& error) {
        if (first_error.empty()) first_error = error.what();
        if (fails) group->abandon("too late");  // In place of the timeout.
      }
    };
    if (where == Where::evaluate_in_a_hook)
      trainer.on_step_end([&](tt::Context&) { survive([&] { trainer.evaluate(); }); });
    survive([&] { where == Where::evaluate ? void(trainer.evaluate()) : void(trainer.train()); });
    return first_error;
  });
  CHECK_THAT(errors[1],
             Catch::Matchers::ContainsSubstring(where == Where::before_the_run ? "set_evaluation" : "broke"));
  CHECK(errors[0] == "a rank failed: " + errors[1]);
}

TEST_CASE("ranks with different models are told so") {
  const auto errors = support::on_ranks(2, [](const auto& group) -> std::string {
    torch::nn::Linear model{2 + group->rank(), 1};
    try {
      tt::Trainer{model,
                  torch::optim::SGD{model->parameters(), 0.1},
                  std::vector{1},
                  [&](int) { return model->bias.sum(); },
                  {},
                  {.group = group}}
          .train();
    } catch (const std::exception& error) {
      return error.what();
    }
    return "";
  });
  for (const std::string& error : errors)
    CHECK_THAT(error,
               Catch::Matchers::ContainsSubstring("[1, 2] on rank 0 and float [1, 3]", Catch::CaseSensitive::No));
}

}  // namespace
}  // namespace parallel
