// Evaluation over the whole set. tests/interop/test_everyday.py compares the metrics with scikit-learn's.

#include <functional>

#include "attempt.hpp"
#include "support/thread_group.hpp"
#include "torchtally/callbacks/early_stopping.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/report/html_report.hpp"
#include "torchtally/torch/classification_metrics.hpp"
#include "torchtally/torch/shard.hpp"

namespace whole_set {
namespace {

using namespace attempts;
using Tensors = std::vector<Tensor>;
using Step = std::function<Tensor(const Tensor&, tt::Context&)>;
using Function = std::function<Tensor(const Tensor&)>;

/// A model of one weight, which starts at 1, and a Trainer whose loss is that weight.
struct OneWeight {
  explicit OneWeight(const tt::TrainingArguments& args = {}, tt::Environment environment = {})
      : trainer{model, optimizer, batches, step, args, quiet(std::move(environment))} {}

  static tt::Environment quiet(tt::Environment environment) {
    environment.warn = [](const std::string&) {};
    return environment;
  }

  /// The evaluation gathers what `gather` does, and its loss is the weight.
  template <class Batches>
  void evaluate_on(Batches&& data, const std::function<void(const Tensor&, tt::Context&)>& gather) {
    trainer.set_evaluation(std::forward<Batches>(data), Step{[this, gather](const Tensor& batch, tt::Context& ctx) {
                             gather(batch, ctx);
                             return weight * 1;
                           }});
    trainer.set_metrics([this](const tt::Gathered& all, tt::Logs&) { gathered = all; });
  }

  torch::nn::Module model;
  Tensor weight = model.register_parameter("weight", torch::ones({}));
  optim::SGD optimizer{model.parameters(), 0.125};
  Tensors batches{torch::ones({1}), torch::ones({1})};
  Step step = [this](const Tensor&, tt::Context&) { return weight * 1; };
  tt::Trainer<torch::nn::Module&, optim::SGD&, Tensors&, Step&> trainer;
  tt::Gathered gathered;
};

void gather_as_x(const Tensor& batch, tt::Context& ctx) { ctx.gather("x", batch); }

tt::Logs classified(const Tensor& logits, const Tensor& labels, const tt::ClassificationMetricsOptions& options = {}) {
  tt::Logs logs;
  tt::ClassificationMetrics{options}({{"logits", logits}, {"labels", labels}}, logs);
  return logs;
}

}  // namespace

TEST_CASE("gathered tensors are joined over uneven batches, as they were when the step gave them") {
  const Tensor all = torch::arange(14.0).view({7, 2});
  OneWeight setup;
  const Tensor buffer = torch::zeros({1});
  setup.evaluate_on(all.split_with_sizes({3, 0, 1, 3}), [&](const Tensor& batch, tt::Context& ctx) {
    ctx.gather("rows", batch);
    ctx.gather("scalars", batch.sum());
    ctx.gather("reused", buffer.add_(1));
  });
  setup.trainer.evaluate();
  CHECK(torch::equal(setup.gathered["rows"], all));
  CHECK(torch::equal(setup.gathered["scalars"], torch::tensor({15.0F, 0.0F, 13.0F, 63.0F})));
  CHECK(torch::equal(setup.gathered["reused"], torch::arange(1.0, 5.0)));
}

TEST_CASE("metrics are the same in train() and evaluate(), get the prefix, and can choose the best checkpoint") {
  const support::TempDir folder;
  OneWeight setup{{.output_dir = folder / "run", .eval_steps = 1, .metric_for_best_model = "median"}};
  setup.step = [&](const Tensor& batch, tt::Context& ctx) {
    ctx.gather("x", batch * setup.weight);
    return setup.weight * 1;
  };
  setup.trainer.set_evaluation(Tensors{torch::tensor({1.0F, 100.0F}), torch::tensor({8.0F})}, setup.step);
  setup.trainer.set_metrics([](const auto& gathered, tt::Logs& logs) {
    logs["median"] = gathered["x"].median();
    logs["eval_twice_the_loss"] = 2 * figure(logs, "eval_loss");
  });
  const tt::TrainOutput output = setup.trainer.train();
  const tt::Logs last = records_of(output, tt::RecordKind::eval).back().logs;
  for (const tt::Logs& logs : {last, setup.trainer.evaluate()}) {
    CHECK(figure(logs, "eval_median") == 6);
    CHECK(figure(logs, "eval_twice_the_loss") == 1.5);
    CHECK_FALSE(logs.contains("median"));
  }
  CHECK(figure(output.metrics, "best_metric") == 7);
}

TEST_CASE("every rank gets all gathered rows and predictions in the data's order, though some ranks have no batch") {
  const int ranks = GENERATE(2, 3, 6);
  const Tensor all = torch::arange(3 * 700'000).view({-1, 3});  // A rank's share takes several exchanges.
  const Tensors data = all.split_with_sizes({3, 1, 0, 699'990, 6});
  const auto results = support::on_ranks(ranks, [&](const auto& group) {
    OneWeight setup{{}, {.group = group}};
    setup.evaluate_on(tt::Shard{data, *group}, [](const Tensor& batch, tt::Context& ctx) {
      ctx.gather("x", batch);
      if (batch.size(0) == 1) ctx.gather("rare", batch.gt(9));
    });
    setup.trainer.evaluate();
    const Function negated = [](const Tensor& batch) { return -batch; };
    return std::pair{setup.gathered, setup.trainer.predict(tt::Shard{data, *group}, negated)};
  });
  for (const auto& [gathered, predicted] : results) {
    CHECK(torch::equal(gathered["x"], all));
    CHECK(torch::equal(gathered["rare"], torch::tensor({{false, true, true}})));
    CHECK(torch::equal(predicted, -all));
  }
}

TEST_CASE("predict() runs in eval mode and without gradients, and changes nothing") {
  OneWeight setup;
  torch::manual_seed(0);
  const Tensor expected = torch::rand({2});
  torch::manual_seed(0);
  const Function function = [&](const Tensor& batch) {
    CHECK_FALSE(setup.model.is_training());
    CHECK_FALSE(torch::GradMode::is_enabled());
    return batch * torch::rand({1}) * setup.weight;
  };
  CHECK(torch::equal(setup.trainer.predict(setup.batches, function), expected));
  CHECK(torch::equal(torch::rand({2}), expected));
  CHECK(setup.model.is_training());
  check_refused([&] { setup.trainer.predict(Tensors{}, function); }, {"predict()", "empty"});

  std::vector<float> seen;
  const Function weight = [&](const Tensor&) { return setup.weight; };
  setup.trainer.on_step_end(
      [&](tt::Context&) { seen.push_back(setup.trainer.predict(setup.batches, weight)[0].item<float>()); });
  setup.trainer.train();
  CHECK(seen == std::vector{0.875F, 0.75F});
}

TEST_CASE("gathered tensors that do not fit together are named, with their shapes") {
  const auto refuses = [](const Tensors& data, std::initializer_list<std::string_view> parts) {
    OneWeight setup;
    setup.evaluate_on(data, gather_as_x);
    check_refused([&] { setup.trainer.evaluate(); }, parts);
  };
  refuses({torch::zeros({2, 5}), torch::zeros({2, 7})}, {"'x'", "[2, 5] in batch 1", "[2, 7] in batch 2", "pad"});
  refuses({torch::zeros({2}), torch::zeros({2, 1})}, {"'x'", "[2] in", "[2, 1] in"});
  refuses({torch::zeros({2}), torch::zeros({2}, torch::kLong)}, {"'x'", "Float", "Long"});
  refuses({Tensor{}}, {"'x'", "undefined"});
  refuses({torch::eye(2).to_sparse()}, {"'x'", "sparse"});

  const auto on_two_ranks = [] {
    support::on_ranks(2, [](const auto& group) {
      OneWeight setup{{}, {.group = group}};
      setup.evaluate_on(Tensors{torch::zeros({1, 2 + group->rank()})}, gather_as_x);
      return setup.trainer.evaluate();
    });
  };
  check_refused(on_two_ranks, {"'x'", "[1, 2] in batch 1 of rank 0", "[1, 3] in batch 1 of rank 1"});
}

TEST_CASE("gathering stops at its limit before it takes the memory") {
  OneWeight by_default;
  by_default.evaluate_on(Tensors{torch::zeros({1}).expand({1 << 20, 1 << 20})}, gather_as_x);
  check_refused([&] { by_default.trainer.evaluate(); }, {"'x'", "4294967296", "max_gathered_bytes"});

  const auto evaluate = [](std::int64_t limit) {
    support::on_ranks(2, [&](const auto& group) {
      OneWeight setup{{.max_gathered_bytes = limit}, {.group = group}};
      setup.evaluate_on(Tensors{torch::zeros({10})}, gather_as_x);
      return setup.trainer.evaluate();
    });
  };
  CHECK_NOTHROW(evaluate(80));
  check_refused([&] { evaluate(79); }, {"'x'", "80 bytes", "limit of 79"});
}

TEST_CASE("gather() outside a Trainer's evaluation says where it works") {
  tt::Run run;
  tt::Logs logs;
  CHECK_THROWS_WITH(run.evaluation_context(logs).gather("x", torch::ones({1})), ContainsSubstring("set_evaluation()"));
}

TEST_CASE("eval_on_start evaluates once before the first step, and steers nothing") {
  const support::TempDir folder;
  tt::TrainingArguments args{.output_dir = folder / "run",
                             .max_steps = 2,
                             .eval_steps = 1,
                             .save_steps = 1,
                             .metric_for_best_model = "loss",
                             .greater_is_better = true,  // So the start is the best.
                             .resume_from_checkpoint = true,
                             .eval_on_start = true};
  const auto steps_evaluated = [&] {
    OneWeight setup{args};
    setup.evaluate_on(setup.batches, gather_as_x);
    setup.trainer.add_callback(tt::EarlyStopping{{.patience = 3}});
    const tt::TrainOutput output = setup.trainer.train();
    CHECK(figure(output.metrics, "best_step") == 1);
    std::vector<std::pair<std::int64_t, double>> losses;
    for (const auto& record : records_of(output, tt::RecordKind::eval)) {
      losses.emplace_back(record.step, figure(record.logs, "eval_loss"));
    }
    return losses;
  };
  using Losses = decltype(steps_evaluated());
  CHECK(steps_evaluated() == Losses{{0, 1}, {1, 0.875}, {2, 0.75}});
  args.max_steps = 9;
  CHECK(steps_evaluated() == Losses{{0, 1}, {1, 0.875}, {2, 0.75}, {3, 0.625}, {4, 0.5}});

  check_refused([] { OneWeight{{.eval_on_start = true}}.trainer.train(); }, {"eval_on_start", "set_evaluation()"});
  tt::Run own_loop{{.eval_on_start = true}};
  own_loop.begin();
  CHECK(own_loop.should_evaluate());
}

TEST_CASE("eval_with_grad lets the evaluation differentiate, and its gradients stay out of training") {
  OneWeight setup{{.gradient_accumulation_steps = 2, .eval_with_grad = true}};
  setup.evaluate_on(Tensors{torch::tensor({3.0F})}, [&](const Tensor& batch, tt::Context& ctx) {
    (setup.weight * batch).sum().backward();
    ctx.gather("slope", setup.weight.grad());
  });
  setup.trainer.on_substep_end([&](tt::Context&) { setup.trainer.evaluate(); });
  setup.trainer.train();
  CHECK(setup.gathered["slope"].item<float>() == 3);
  CHECK(setup.weight.item<float>() == 0.875F);
}

TEST_CASE("two classes are judged by class 1, from two logits or from one") {
  const Tensor margin = torch::tensor({-50.0F, 1.0F, 1.0F, 60.0F, 70.0F, -1.0F, 9.0F});
  const Tensor labels = torch::tensor({0, 0, 1, 0, 1, 1, -100});
  for (const tt::Logs& logs : {classified(margin, labels), classified(margin.view({-1, 1}), labels.view({-1, 1}) * 1.0),
                               classified(torch::stack({-margin, margin}, 1).to(torch::kBFloat16), labels)}) {
    CHECK(figure(logs, "eval_accuracy") == Approx(3.0 / 6));
    CHECK(figure(logs, "eval_precision") == Approx(2.0 / 4));
    CHECK(figure(logs, "eval_recall") == Approx(2.0 / 3));
    CHECK(figure(logs, "eval_f1") == Approx(4.0 / 7));
    CHECK(figure(logs, "eval_roc_auc") == Approx(5.5 / 9));
  }
}

TEST_CASE("the confusion matrix has a row for each label, and reaches the report with what the step drew") {
  const support::TempDir folder;
  OneWeight setup{{.output_dir = folder / "run", .eval_steps = 2}};
  setup.evaluate_on(setup.batches, [](const Tensor&, tt::Context& ctx) {
    ctx.gather("logits", torch::tensor({1.0F, 1.0F, 1.0F}));
    ctx.gather("labels", torch::tensor({0, 0, 1}));
    ctx.logs.image("input", torch::zeros({2, 2}));
  });
  setup.trainer.set_metrics(tt::ClassificationMetrics{{.class_names = {"tabby", "terrier"}}});
  setup.trainer.add_callback(tt::HtmlReport{});
  setup.trainer.train();
  CHECK_THAT(support::read_file(folder / "run/report.html"),
             ContainsSubstring("terrier") && ContainsSubstring("eval_input"));
  const tt::Logs logs = setup.trainer.evaluate();
  CHECK(std::get<tt::detail::ConfusionMatrix>(tt::detail::media_of(logs).back()->content).counts ==
        std::vector<std::int64_t>{0, 4, 0, 2});
}

TEST_CASE("a classification figure that has no value is absent, and only NaN logits give NaN") {
  const tt::Logs of_one_class = classified(torch::tensor({1.0F, -1.0F}), torch::tensor({1, 1}));
  CHECK(figure(of_one_class, "eval_accuracy") == 0.5);
  CHECK_FALSE(of_one_class.contains("eval_roc_auc"));
  CHECK(classified(torch::zeros({2, 3}), torch::tensor({-100, -100})).empty());
  for (const std::int64_t columns : {1, 2, 3}) {
    const Tensor logits = torch::zeros({2, columns});
    logits[0].fill_(-INFINITY);
    logits[1][-1] = INFINITY;
    CHECK(figure(classified(logits, torch::tensor({0, columns == 3 ? 2 : 1})), "eval_roc_auc") == 1);
    logits[1][0] = std::nan("");
    CHECK(std::isnan(figure(classified(logits, torch::tensor({0, 1})), "eval_accuracy")));
  }
}

TEST_CASE("labels outside the classes, wrong shapes and tensors that were not gathered are named") {
  const Tensor logits = torch::zeros({2, 3});
  check_refused([&] { classified(logits, torch::tensor({0, 3})); }, {"label 3 in row 1", "3 classes", "0 to 2"});
  check_refused([&] { classified(logits, torch::tensor({-1, 0})); }, {"label -1 in row 0"});
  check_refused([&] { classified(logits, torch::tensor({0.5, 0.0})); }, {"label 0.5"});
  check_refused([&] { classified(logits, torch::zeros({3})); }, {"logits [2, 3] and labels [3]"});
  check_refused([&] { classified(torch::zeros({2, 4, 3}), torch::zeros({2, 4})); }, {"[2, 4, 3]", "token"});
  check_refused([&] { classified(torch::tensor({0, 1}), torch::tensor({0, 1})); }, {"argmax()"});
  check_refused([&] { classified(logits, torch::zeros({2}), {.class_names = {"cat"}}); }, {"class_names", "3 classes"});
  tt::Logs logs;
  check_refused([&] { tt::ClassificationMetrics{}({{"logits", logits}, {"label", logits}}, logs); },
                {"'labels'", "only 'label', 'logits'"});
}

}  // namespace whole_set
