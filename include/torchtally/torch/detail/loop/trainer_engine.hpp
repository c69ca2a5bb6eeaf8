#pragma once

#include <c10/util/ScopeExit.h>
#include <torch/optim/lbfgs.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/ranks/launch.hpp"
#include "torchtally/detail/run/epoch_plan.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/tf32.hpp"
#include "torchtally/torch/detail/checkpoint/part_names.hpp"
#include "torchtally/torch/detail/evaluation/eval_mode_check.hpp"
#include "torchtally/torch/detail/evaluation/evaluator.hpp"
#include "torchtally/torch/detail/face/batch_source.hpp"
#include "torchtally/torch/detail/face/trainee.hpp"
#include "torchtally/torch/detail/loop/job_windows.hpp"
#include "torchtally/torch/detail/loop/training_loop.hpp"
#include "torchtally/torch/detail/ranks/replica.hpp"
#include "torchtally/torch/device.hpp"
#include "torchtally/torch/footprint.hpp"

namespace torchtally::detail {

/// What a Trainer keeps between calls. It checks each call, and makes the Run for it.
class TrainerEngine {
 public:
  TrainerEngine(std::unique_ptr<Trainee> trainee, std::unique_ptr<BatchSource> data, Environment environment)
      : trainee_(std::move(trainee)),
        data_(std::move(data)),
        environment_(std::move(environment)),
        evaluator_(environment_.clock ? environment_.clock : Clock{steady_seconds}) {
    for (const char* own : {"model", "optimizer", "data", "updates"}) part_names_.take(own);
    if (!environment_.group) {
      if (const std::string problem = unjoined_job(); !problem.empty()) fail("Trainer", "{}", problem);
      environment_.group = std::make_shared<Group>();
    }
    if (dynamic_cast<const torch::optim::LBFGS*>(&trainee_->optimizer()) != nullptr) {
      fail("Trainer", "LBFGS needs a closure, which the Trainer does not give; write the loop with torchtally::Run");
    }
  }

  [[nodiscard]] bool is_training() const { return loop_ != nullptr; }
  /// The Run of the current or the last train(); null before the first.
  [[nodiscard]] const Run* last_run() const { return run_.get(); }

  void set_evaluation(std::unique_ptr<BatchSource> data) {
    const bool shares_a_walk = walks_the_training_data(*data);
    if (group().size() == 1 && data->length() == 0) fail_on_empty_evaluation();
    evaluator_.set_data(std::move(data));
    shares_a_walk_ = shares_a_walk;
  }

  void set_metrics(std::function<void(const Gathered&, Logs&)> metrics) { evaluator_.set_metrics(std::move(metrics)); }

  void add_part(const std::string& name, TrainingLoop::AddPart add) {
    if (is_training()) fail<std::logic_error>("Trainer", "'{}' must be added before training begins", printable(name));
    part_names_.take(name);
    parts_.push_back(std::move(add));
  }

  TrainOutput train(const TrainingArguments& args, const RunSetup& setup,
                    const std::vector<std::shared_ptr<Callback>>& callbacks) {
    try {
      const std::vector<std::string> warnings = check_evaluation(args);
      const EpochPlan plan{args, batches_an_epoch(args)};
      run_ = make_run(args);
      for (const std::string& warning : warnings) run_->context().warn(warning);
      TrainingLoop loop{*run_, *trainee_, *data_, evaluator_, plan};
      run_->add_all(setup);
      for (const auto& callback : callbacks) run_->add_callback(callback);
      loop_ = &loop;
      const auto done = c10::make_scope_exit([this] { loop_ = nullptr; });
      return loop.train(parts_);
    } catch (...) {
      tell_the_other_ranks();
      throw;
    }
  }

  Logs evaluate(const TrainingArguments& args, const RunSetup& setup) {
    return on_a_run(args, setup, [this](Run& run) {
      if (!evaluator_.has_data()) fail<std::logic_error>("Trainer", "evaluate() needs set_evaluation() first");
      return evaluator_.evaluate(run, trainee_->model());
    });
  }

  at::Tensor predict(const TrainingArguments& args, const RunSetup& setup, BatchSource& data) {
    return on_a_run(args, setup, [&](Run& run) {
      if (is_training() && walks_the_training_data(data)) {
        fail("Trainer", "predict() on the training loader itself would restart it; use a second loader");
      }
      return evaluator_.predict(run, trainee_->model(), data);
    });
  }

 private:
  /// Calls `action` with the Run of the train() in progress, or else with one that never begins.
  template <class Action>
  std::invoke_result_t<Action, Run&> on_a_run(const TrainingArguments& args, const RunSetup& setup,
                                              const Action& action) {
    try {
      if (is_training()) return action(*run_);
      const std::unique_ptr<Run> run = make_run(args);
      run->add_all(setup);
      const std::shared_ptr<void> tf32 = apply_tf32(run->context());
      share_weights(group(), trainee_->model(), trainee_->optimizer());
      return action(*run);
    } catch (...) {
      // A hook may catch the exception, but the ranks are out of step, so training cannot go on.
      if (is_training() && group().size() > 1) loop_->fail_run();
      tell_the_other_ranks();
      throw;
    }
  }

  /// A collective. A program that gives steps_per_epoch for a loader has its schedule planned by that alone.
  [[nodiscard]] std::optional<std::int64_t> batches_an_epoch(const TrainingArguments& args) const {
    const auto own = args.steps_per_epoch ? data_->length() : data_->expected_length();
    const std::optional<std::int64_t> longest = JobBatches::gather(group(), own).longest();
    if (longest == 0 && data_->loader_shape()) return std::nullopt;  // A hook may yet put the real loader there.
    return longest;
  }

  /// A loader or a stream has only one walk at a time.
  [[nodiscard]] bool walks_the_training_data(BatchSource& other) const {
    const void* range = other.address();
    return !other.kind().is_container && range == data_->address();
  }

  [[nodiscard]] Group& group() const { return *environment_.group; }

  /// Call it while handling an exception. The others would else wait in their next collective until the timeout.
  void tell_the_other_ranks() const { group().abandon(message_of(std::current_exception())); }

  /// Throws if an evaluation is sure to fail. Gives a warning where one may.
  [[nodiscard]] std::vector<std::string> check_evaluation(const TrainingArguments& args) const {
    const IntervalStrategy strategy = evaluation_strategy(args);
    const bool is_planned = strategy != IntervalStrategy::no || args.eval_on_start;
    if (!evaluator_.has_data() && is_planned) {
      fail("Trainer", "{} asks for evaluation, but set_evaluation() was not called",
           args.eval_on_start ? "eval_on_start" : "eval_strategy or eval_steps");
    }
    if (shares_a_walk_ && strategy == IntervalStrategy::steps) {
      fail("Trainer", "evaluating by steps on the training loader itself would restart it; use a second loader");
    }
    if (!evaluator_.has_data()) return {};
    return trainee_->model().visit([&](const auto& module) { return check_eval_mode(module, is_planned); });
  }

  [[nodiscard]] std::unique_ptr<Run> make_run(const TrainingArguments& args) const {
    const ModelHandle model = trainee_->model();
    torch::optim::Optimizer& optimizer = trainee_->optimizer();
    Environment filled = environment_;
    if (!filled.device) filled.device = torchtally::environment(training_device(model.parameters())).device;
    auto run = std::make_unique<Run>(args, filled);
    // Under each type that a callback may know them by.
    trainee_->attach_to(*run);
    run->attach(optimizer);
    model.visit([&](auto& module) {
      run->attach(module);
      run->attach(footprint(module, optimizer));
    });
    return run;
  }

  std::unique_ptr<Trainee> trainee_;
  std::unique_ptr<BatchSource> data_;
  Environment environment_;
  Evaluator evaluator_;
  PartNames part_names_;
  std::vector<TrainingLoop::AddPart> parts_;
  std::unique_ptr<Run> run_;
  bool shares_a_walk_ = false;    // Training and evaluation use one loader or stream.
  TrainingLoop* loop_ = nullptr;  // Set while train() runs.
};

}  // namespace torchtally::detail
