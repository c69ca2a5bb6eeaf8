#pragma once

#include <c10/util/ScopeExit.h>
#include <torch/optim/lbfgs.h>
#include <torch/utils.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/run/epoch_plan.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/torch/checkpoints.hpp"
#include "torchtally/torch/detail/device/torch_device.hpp"
#include "torchtally/torch/detail/loop/evaluation.hpp"
#include "torchtally/torch/detail/loop/job_windows.hpp"
#include "torchtally/torch/detail/loop/out_of_memory.hpp"
#include "torchtally/torch/detail/ranks/replica.hpp"
#include "torchtally/torch/detail/update/updater.hpp"
#include "torchtally/torch/device.hpp"
#include "torchtally/torch/footprint.hpp"

namespace torchtally {
namespace detail {

template <class Optimizer>
auto& optimizer_of(Optimizer& optimizer) {
  if constexpr (std::derived_from<Optimizer, torch::optim::Optimizer>) {
    return optimizer;
  } else {
    return pointee(optimizer, "the optimizer");
  }
}

template <class T>
concept OptimizerLike = std::derived_from<std::remove_reference_t<T>, torch::optim::Optimizer> || requires(T& pointer) {
  { *pointer } -> std::convertible_to<torch::optim::Optimizer&>;
};

}  // namespace detail

/// Runs the training loop, on a new Run for each train(). It borrows the lvalues that it is given and owns the rvalues.
///
/// `step` takes a batch, and optionally Context& second, and gives a StepResult or a bare loss tensor.
///
/// With a group of several ranks in its environment it trains data-parallel, on the batches that each rank is given.
template <class Model, class Optimizer, class Batches, class Step>
class Trainer : public RunSetup {
  static_assert(detail::ModelLike<Model>,
                "the model must be a torch::nn::Module, a TorchScript module, or a holder or pointer of one");
  static_assert(detail::OptimizerLike<Optimizer>,
                "the optimizer must be a torch::optim::Optimizer, or a pointer to one");
  static_assert(detail::BatchesLike<Batches>, "the data must be something that a range-for walks, or a pointer to it");

 public:
  /// An environment without a device gets that of the model's parameters.
  Trainer(Model&& model, Optimizer&& optimizer, Batches&& batches, Step&& step, TrainingArguments args = {},
          Environment environment = {})
      : model_(std::forward<Model>(model)),
        optimizer_(std::forward<Optimizer>(optimizer)),
        batches_(std::forward<Batches>(batches)),
        step_(std::forward<Step>(step)),
        args_(std::move(args)),
        environment_(std::move(environment)) {
    validate(args_);
    if (!environment_.group) {
      if (const std::string problem = detail::unjoined_job(); !problem.empty()) detail::fail("Trainer", "{}", problem);
      environment_.group = std::make_shared<Group>();
    }
    if (dynamic_cast<const torch::optim::LBFGS*>(&base_optimizer()) != nullptr) {
      detail::fail("Trainer",
                   "LBFGS needs a closure, which the Trainer does not give; write the loop with torchtally::Run");
    }
  }

  /// Evaluation runs in eval mode, without gradients. What its step writes to ctx.logs gets the prefix eval_.
  template <detail::BatchesLike EvalBatches, class EvalStep>
  void set_evaluation(EvalBatches&& batches, EvalStep&& step) {
    const auto held = std::make_shared<std::tuple<EvalBatches, EvalStep>>(std::forward<EvalBatches>(batches),
                                                                          std::forward<EvalStep>(step));
    auto& range = detail::range_of(std::get<0>(*held));
    if (group().size() == 1 && detail::length_of(range) == 0) detail::fail_on_empty_evaluation();
    shares_a_walk_ = !std::ranges::forward_range<decltype(range)> &&
                     static_cast<const void*>(&range) == static_cast<const void*>(&detail::range_of(batches_));
    evaluation_ = [held](Run& run, const Clock& clock, c10::Device device) {
      return detail::evaluate_batches(run, clock, device, detail::range_of(std::get<0>(*held)), std::get<1>(*held));
    };
  }

  /// `callbacks` serve this call only, after those that were added.
  TrainOutput train(const std::vector<std::shared_ptr<Callback>>& callbacks = {}) {
    if (training_) detail::fail<std::logic_error>("Trainer", "train() cannot be called while it is running");
    if (!evaluation_ && detail::evaluation_strategy(args_) != IntervalStrategy::no) {
      detail::fail("Trainer", "eval_strategy or eval_steps asks for evaluation, but set_evaluation() was not called");
    }
    if (shares_a_walk_ && detail::evaluation_strategy(args_) == IntervalStrategy::steps) {
      detail::fail("Trainer",
                   "evaluating by steps on the training loader itself would restart it; use a second loader");
    }
    auto& range = detail::range_of(batches_);
    detail::EpochPlan plan{args_, detail::JobBatches::gather(group(), detail::length_of(range)).longest()};

    run_ = make_run(args_);
    Run& run = *run_;
    detail::Updater updater{run, base_optimizer(), schedule_for(plan)};
    run.on_log([&updater](Context& ctx) { updater.on_log(ctx); });
    run.add_all(*this);
    for (const auto& callback : callbacks) run.add_callback(callback);
    if (plan.total_steps()) run.plan_steps(*plan.total_steps());
    // Not otherwise, as that would wake the parts that were put in eval mode on purpose.
    if (!module().is_training()) module().train();
    if (args_.seed) torch::manual_seed(*args_.seed + static_cast<std::uint64_t>(group().rank()));

    seal(training_ = true);
    const auto unseal = c10::make_scope_exit([this] { seal(training_ = false); });
    Windows windows{run, range};
    try {
      if (group().size() > 1) {
        share_weights();
        updater.share_gradients(detail::parameters_of(module()));
      }
      Checkpoints checkpoints{run, model_, base_optimizer()};
      checkpoints.add_state("data", windows);
      checkpoints.add_state("updates", updater);
      const bool resumed = checkpoints.resume().has_value();
      run.begin();
      if (resumed) {
        const TimeScope scope = run.time(Phase::checkpoint);
        windows.return_to_place();
        checkpoints.restore_random_state();
        plan.add_steps(windows.extra_steps());
        if (plan.total_steps()) run.plan_steps(*plan.total_steps());
        updater.set_schedule(schedule_for(plan));
      }
      run_epochs({run, plan, windows, updater, checkpoints, device()});
      share_buffers();
      checkpoints.finish();
      return run.end();
    } catch (...) {
      const std::exception_ptr error = detail::explain_current_exception(run.context(), run.state().global_step + 1);
      run.fail(error);
      std::rethrow_exception(error);
    }
  }

  /// Evaluates once and gives the figures. It makes no record and fires no hook.
  Logs evaluate() {
    if (!evaluation_) detail::fail<std::logic_error>("Trainer", "evaluate() needs set_evaluation() first");
    if (training_) return evaluate_on(*run_);
    const std::unique_ptr<Run> run = make_run(args_);
    run->add_all(*this);
    if (group().size() > 1) share_weights();
    return evaluate_on(*run);
  }

  /// The figures of the current or the last train(), also after an exception.
  [[nodiscard]] TrainOutput output() const { return run_ ? run_->output() : TrainOutput{}; }

  [[nodiscard]] const TrainingArguments& args() const { return args_; }

 private:
  using Windows = detail::JobWindows<std::remove_reference_t<decltype(detail::range_of(std::declval<Batches&>()))>>;

  /// What one train() works with.
  struct Loop {
    Run& run;
    const detail::EpochPlan& plan;
    Windows& windows;
    detail::Updater& updater;
    Checkpoints& checkpoints;
    c10::Device device;

    [[nodiscard]] bool goes_on() const {
      return !run.should_stop() && !plan.is_done(windows.whole_epochs(), run.state().global_step);
    }
  };

  void run_epochs(const Loop& loop) {
    Run& run = loop.run;
    if (run.state().resumed && run.should_evaluate()) serve_requests(loop);
    while (run.is_inside_epoch() || loop.goes_on()) {
      run.epoch_begin();
      while (loop.goes_on() && loop.windows.next()) {
        run.set_epoch(loop.windows.epochs());
        run_step(loop);
        serve_requests(loop);
      }
      if (run.is_killed()) break;  // The resumed run ends this epoch.
      if (loop.windows.epoch_is_empty() && loop.goes_on()) stop_for_lack_of_data(run, loop.windows.whole_epochs());
      run.set_epoch(loop.windows.epochs());
      loop.windows.end_epoch();
      run.epoch_end();
      serve_requests(loop);
    }
    serve_requests(loop);
  }

  void run_step(const Loop& loop) {
    const std::size_t size = loop.windows.size();
    loop.run.step_begin();
    loop.updater.begin_window(size);
    if (size == 0) {  // Only other ranks have batches left.
      loop.updater.update();
      loop.run.step_end();
      return;
    }
    for (std::size_t position = 0; position + 1 < size; ++position) {
      const StepResult result = run_micro_batch(loop, position);
      loop.run.substep_end(result.loss, result.counts);
    }
    const StepResult result = run_micro_batch(loop, size - 1);
    loop.updater.update();
    loop.run.step_end(result.loss, result.counts);
  }

  StepResult run_micro_batch(const Loop& loop, std::size_t position) {
    const TimeScope forward = loop.run.time(StepPart::forward);
    StepResult result = detail::call_step(step_, loop.windows[position], loop.run.context(), loop.device);
    loop.updater.backward(result, position + 1 == loop.windows.size());
    return result;
  }

  void serve_requests(const Loop& loop) {
    Run& run = loop.run;
    if (run.should_evaluate()) {
      if (evaluation_) {
        run.log_evaluation(evaluate_on(run));
      } else {
        run.context().warn("[Trainer] a callback asked for an evaluation, but set_evaluation() was not called");
      }
    }
    if (run.should_save()) {
      const TimeScope scope = run.time(Phase::checkpoint);
      share_buffers();
      loop.updater.restore_rates();
      loop.checkpoints.save();
    }
    loop.checkpoints.poll();
  }

  static void stop_for_lack_of_data(Run& run, std::int64_t epoch) {
    if (epoch == 0) detail::fail_on_empty_training_data();
    run.context().warn(fmt::format("[Trainer] the data gave no batch in epoch {}, so training stops", epoch + 1));
    run.context().control.should_stop = true;
    run.context().control.stop_reason = "out of data";
  }

  Logs evaluate_on(Run& run) {
    const TimeScope scope = run.time(Phase::evaluate);
    share_buffers();
    const detail::EvalMode eval_mode{module()};
    // How often a run evaluates must not change its training.
    const auto restore = c10::make_scope_exit([state = detail::RandomState::now(device())] { state.restore(); });
    return evaluation_(run, environment_.clock ? environment_.clock : Clock{detail::steady_seconds}, device());
  }

  void share_weights() {
    std::vector<at::Tensor> tensors = detail::parameters_of(module());
    for (at::Tensor& buffer : detail::buffers_of(module())) tensors.push_back(std::move(buffer));
    detail::copy_first_ranks_weights(group(), std::move(tensors), base_optimizer());
  }

  /// Such as a batch norm's statistics, which each rank takes from its own batches.
  void share_buffers() {
    if (group().size() > 1) detail::copy_first_ranks_buffers(group(), detail::buffers_of(module()));
  }

  [[nodiscard]] Schedule schedule_for(const detail::EpochPlan& plan) const {
    return {args_.lr_scheduler_type, args_.warmup_steps, plan.total_steps()};
  }

  std::unique_ptr<Run> make_run(const TrainingArguments& args) {
    Environment environment = environment_;
    if (!environment.device) environment.device = detail::TorchDevice::of(device());
    auto run = std::make_unique<Run>(args, environment);
    // Under each type that a callback may know them by.
    run->attach(model_);
    run->attach(module());
    if constexpr (std::derived_from<std::remove_reference_t<decltype(module())>, torch::nn::Module>) {
      run->attach(static_cast<torch::nn::Module&>(module()));
    }
    run->attach(detail::optimizer_of(optimizer_));
    run->attach(base_optimizer());
    run->attach(footprint(model_, base_optimizer()));
    return run;
  }

  [[nodiscard]] Group& group() const { return *environment_.group; }
  auto& module() { return detail::module_of(model_); }
  torch::optim::Optimizer& base_optimizer() { return detail::optimizer_of(optimizer_); }
  c10::Device device() { return detail::training_device(detail::parameters_of(module())); }

  Model model_;
  Optimizer optimizer_;
  Batches batches_;
  Step step_;
  TrainingArguments args_;
  Environment environment_;
  std::function<Logs(Run&, const Clock&, c10::Device)> evaluation_;
  std::unique_ptr<Run> run_;
  bool shares_a_walk_ = false;  // Training and evaluation use one loader or stream.
  bool training_ = false;
};

template <class Model, class Optimizer, class Batches, class Step>
Trainer(Model&&, Optimizer&&, Batches&&, Step&&, TrainingArguments = {}, Environment = {})
    -> Trainer<Model, Optimizer, Batches, Step>;

}  // namespace torchtally
