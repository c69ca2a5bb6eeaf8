#pragma once

#include <torch/optim.h>
#include <torch/utils.h>

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "torchtally/core/json.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/core/schedule.hpp"
#include "torchtally/torch/checkpoints.hpp"
#include "torchtally/torch/detail/face/batch_source.hpp"
#include "torchtally/torch/detail/face/mistaken_arguments.hpp"
#include "torchtally/torch/detail/face/trainee.hpp"
#include "torchtally/torch/detail/face/trainer_base.hpp"
#include "torchtally/torch/device.hpp"
#include "torchtally/torch/footprint.hpp"
#include "torchtally/torch/gathered.hpp"
#include "torchtally/torch/seeded_sampler.hpp"
#include "torchtally/torch/step.hpp"

namespace torchtally {

/// Runs the training loop, on a new Run for each train(). Add callbacks and trackers with the members of RunSetup.
///
///     tt::Trainer trainer{model, optimizer, batches, step, {.num_train_epochs = 3}};
///     tt::TrainOutput out = trainer.train();
///
/// With a group of several ranks in its environment, the Trainer trains data-parallel, on the batches that each rank is
/// given. An exception from train() or evaluate() then calls Group::abandon(), so that the other ranks do not wait.
///
/// A Trainer can be moved but not copied. After a move, train(), evaluate() and set_evaluation() of the old object
/// throw a std::logic_error. A train() that is in progress goes on, and the old object must outlive that call.
template <class Model, class Optimizer, class Batches, class Step>
class Trainer : public detail::TrainerBase {
  static_assert(detail::ModelLike<Model>,
                "the model must be a torch::nn::Module, a TorchScript module, or a holder or pointer of one");
  static_assert(detail::OptimizerLike<Optimizer>,
                "the optimizer must be a torch::optim::Optimizer, or a pointer to one");
  static_assert(detail::BatchesLike<Batches>, "the data must be something that a range-for walks, or a pointer to it");
  static_assert(detail::BorrowedOrMovable<Batches>,
                "the data cannot be moved: pass a loader as the pointer that make_data_loader gives, or as *loader");
  static_assert(detail::BorrowedOrMovable<Model> && detail::BorrowedOrMovable<Optimizer> &&
                    detail::BorrowedOrMovable<Step>,
                "the model, the optimizer or the step function cannot be moved: pass a variable, without std::move");

 public:
  /// Borrows the lvalues among the first four arguments, and owns the rvalues.
  ///
  /// `batches` is walked again for each epoch. `step` takes a batch, and optionally Context& second, and gives a
  /// StepResult or a bare loss tensor. An environment without a device gets the device of the model's parameters.
  ///
  /// Throws an InputError if the arguments are invalid, if the optimizer is LBFGS or a null pointer, or if a launcher
  /// started several ranks and the environment has no group.
  Trainer(Model&& model, Optimizer&& optimizer, Batches&& batches, Step&& step, const TrainingArguments& args = {},
          const Environment& environment = {})
      : TrainerBase(std::make_unique<detail::TraineeOf<Model, Optimizer>>(std::forward<Model>(model),
                                                                          std::forward<Optimizer>(optimizer)),
                    std::make_unique<detail::BatchSourceOf<Batches, Step>>(std::forward<Batches>(batches),
                                                                           std::forward<Step>(step)),
                    args, environment) {}

  /// Sets the data and the step function for evaluation, which are borrowed or owned as in the constructor. Evaluation
  /// runs in eval mode and without gradients, and leaves the random generators as they were. What the step writes to
  /// ctx.logs gets the prefix eval_. With one rank, throws an InputError if the data has a size of 0.
  template <class EvalBatches, class EvalStep>
  void set_evaluation(EvalBatches&& batches, EvalStep&& step) {
    static_assert(detail::BatchesLike<EvalBatches>,
                  "the evaluation's data must be something that a range-for walks, or a pointer to it");
    static_assert(detail::BorrowedOrMovable<EvalBatches>,
                  "the evaluation's data cannot be moved: pass a loader as the pointer that make_data_loader gives, or "
                  "as *loader");
    using Source = detail::BatchSourceOf<EvalBatches, EvalStep, /*SavesPlace=*/false>;
    evaluate_on(std::make_unique<Source>(std::forward<EvalBatches>(batches), std::forward<EvalStep>(step)));
  }

  /// Sets the function that works out metrics over a whole evaluation, in place of any earlier function. It is called
  /// at the end of each evaluation, on every rank. It gets the tensors of Context::gather() and the evaluation's logs.
  /// The keys that it adds get the prefix eval_.
  void set_metrics(std::function<void(const Gathered&, Logs&)> metrics) { keep_metrics(std::move(metrics)); }

  /// Adds another model to the checkpoints, as Checkpoints::add_model() does. The model is borrowed. A holder or
  /// pointer is followed anew at each save.
  ///
  /// Throws an InputError for a wrong name; "model", "optimizer", "data" and "updates" are the Trainer's own. Throws a
  /// std::logic_error while train() runs.
  template <detail::ModelLike OtherModel>
  void add_model(const std::string& name, OtherModel& model) {
    keep_model(name, [&model] { return detail::handle_of(model); });
  }
  /// Adds another optimizer to the checkpoints, as Checkpoints::add_optimizer() does. It borrows and throws as
  /// add_model() does.
  template <detail::OptimizerLike OtherOptimizer>
  void add_optimizer(const std::string& name, OtherOptimizer& optimizer) {
    keep_part(name, [name, &optimizer](Checkpoints& checkpoints) { checkpoints.add_optimizer(name, optimizer); });
  }
  /// Adds a tensor to the checkpoints, as Checkpoints::add_tensor() does. It borrows and throws as add_model() does.
  void add_tensor(const std::string& name, at::Tensor& variable) {
    keep_part(name, [name, &variable](Checkpoints& checkpoints) { checkpoints.add_tensor(name, variable); });
  }
  /// Adds a scheduler to the checkpoints, as Checkpoints::add_scheduler() does. It borrows and throws as add_model()
  /// does.
  template <class Scheduler>
  void add_scheduler(const std::string& name, Scheduler& scheduler) {
    keep_part(name, [name, &scheduler](Checkpoints& checkpoints) { checkpoints.add_scheduler(name, scheduler); });
  }
  /// Adds an object's state to the checkpoints, as Checkpoints::add_state() does. It borrows and throws as add_model()
  /// does.
  template <Stateful T>
  void add_state(const std::string& name, T& object) {
    keep_part(name, [name, &object](Checkpoints& checkpoints) { checkpoints.add_state(name, object); });
  }

  /// Trains for as long as the arguments say, or until a callback stops the run, and gives the run's figures.
  /// `callbacks` serve this call only, after the callbacks that were added. A run that reaches its planned end
  /// evaluates its last step if evaluation is on, and saves that step if saving is on.
  ///
  /// An exception from the step function or a callback comes through unchanged, after on_exception has fired and the
  /// records so far are written. Only a failed allocation is replaced, by an OutOfMemoryError. Throws a
  /// std::logic_error if train() is already running.
  TrainOutput train(const std::vector<std::shared_ptr<Callback>>& callbacks = {}) { return run_training(callbacks); }

  /// Evaluates once, and gives eval_loss, eval_runtime, the rates and what the step logged. It makes no record and
  /// fires no hook, and a hook may call it. Throws a std::logic_error unless set_evaluation() came first.
  Logs evaluate() { return run_evaluation(); }

  /// Calls `function` on each batch as an evaluation would, and joins the tensors that it gives as Context::gather()
  /// does: on the CPU, and with all ranks' rows on every rank. Throws an InputError where gather() would, or if there
  /// is no batch. A hook may call it.
  template <detail::BatchesLike PredictBatches, class Function>
  at::Tensor predict(PredictBatches&& batches, Function&& function) {
    detail::BatchSourceOf<PredictBatches&, Function&, /*SavesPlace=*/false> source{batches, function};
    return run_prediction(source);
  }

  /// The figures of the current or the last train(), also after an exception. They are empty before the first train().
  /// This copies every record so far, so a hook that reads at each step should call figures().
  [[nodiscard]] TrainOutput output() const { return last_output(); }

  /// As output(), but without log_history and warnings, so its cost does not grow with the run. On an accelerator, this
  /// waits for the device.
  [[nodiscard]] TrainOutput figures() const { return last_figures(); }

  /// The arguments that the Trainer was made with.
  [[nodiscard]] const TrainingArguments& args() const { return kept_args(); }
};

/// Deduces the template's arguments, so that an lvalue is borrowed and an rvalue is owned.
template <class Model, class Optimizer, class Batches, class Step>
Trainer(Model&&, Optimizer&&, Batches&&, Step&&, const TrainingArguments& = {}, const Environment& = {})
    -> Trainer<Model, Optimizer, Batches, Step>;

/// @cond
// What follows is chosen only for a call that cannot compile, and makes its first error say why.
template <class Mistake>
class Trainer<Mistake, void, void, void> {
 public:
  Trainer(detail::AnyArgument, detail::AnyArgument, detail::AnyArgument, detail::AnyArgument,
          const detail::MistakenArguments&, const Environment& = {}) {
    static_assert(std::is_void_v<Mistake>, "the Trainer's fifth argument must be a torchtally::TrainingArguments");
  }
};
template <>
class Trainer<detail::UnknownField, void, void, void> {
 public:
  // An aggregate's initializers are checked one by one, so the compiler names the field that it does not know.
  detail::AnyArgument model, optimizer, batches, step;
  TrainingArguments args{};
  Environment environment{};
  detail::NeverMade never_made;
};
Trainer(detail::AnyArgument, detail::AnyArgument, detail::AnyArgument, detail::AnyArgument,
        const detail::MistakenArguments&, const Environment& = {}) -> Trainer<detail::WrongField, void, void, void>;
Trainer(detail::AnyArgument, detail::AnyArgument, detail::AnyArgument, detail::AnyArgument, ...)
    -> Trainer<detail::UnknownField, void, void, void>;
/// @endcond

}  // namespace torchtally
