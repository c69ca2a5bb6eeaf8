#pragma once

#include <c10/util/ScopeExit.h>

#include <stdexcept>
#include <utility>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/face/trainer_base.hpp"
#include "torchtally/torch/detail/loop/trainer_engine.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE TrainerBase::TrainerBase(std::unique_ptr<Trainee> trainee, std::unique_ptr<BatchSource> data,
                                           const TrainingArguments& arguments, const Environment& environment) {
  validate(arguments);
  if (arguments.move_batches_to_device) data->require_movable();
  args_ = arguments;
  engine_ = std::make_shared<TrainerEngine>(std::move(trainee), std::move(data), environment);
}

TORCHTALLY_INLINE TrainerBase::TrainerBase(TrainerBase&& other) noexcept
    : RunSetup(static_cast<RunSetup&&>(other)), args_(std::move(other.args_)), engine_(std::move(other.engine_)) {
  seal(false);  // A train() in progress unseals only the object that it was called on.
}

TORCHTALLY_INLINE TrainerBase& TrainerBase::operator=(TrainerBase&& other) noexcept {
  args_ = std::move(other.args_);
  engine_ = std::move(other.engine_);
  RunSetup::operator=(std::move(other));
  seal(false);
  return *this;
}

TORCHTALLY_INLINE TrainerBase::~TrainerBase() = default;

TORCHTALLY_INLINE std::shared_ptr<TrainerEngine> TrainerBase::engine_for(const char* call) const {
  if (!engine_) {
    fail<std::logic_error>(
        "Trainer", "{}() cannot be called on a Trainer that was moved from; use the Trainer that it was moved to",
        call);
  }
  return engine_;
}

TORCHTALLY_INLINE void TrainerBase::evaluate_on(std::unique_ptr<BatchSource> data) {
  if (args_.move_batches_to_device) data->require_movable();
  engine_for("set_evaluation")->set_evaluation(std::move(data));
}

TORCHTALLY_INLINE void TrainerBase::keep_metrics(std::function<void(const Gathered&, Logs&)> metrics) {
  engine_for("set_metrics")->set_metrics(std::move(metrics));
}

TORCHTALLY_INLINE void TrainerBase::keep_part(const std::string& name, std::function<void(Checkpoints&)> add) {
  engine_for("add_state")->add_part(name, std::move(add));
}

TORCHTALLY_INLINE void TrainerBase::keep_model(const std::string& name, std::function<ModelHandle()> model) {
  keep_part(name,
            [name, model = std::move(model)](Checkpoints& checkpoints) { checkpoints.follow_model(name, model); });
}

TORCHTALLY_INLINE TrainOutput TrainerBase::run_training(const std::vector<std::shared_ptr<Callback>>& callbacks) {
  const std::shared_ptr<TrainerEngine> engine = engine_for("train");
  if (engine->is_training()) fail<std::logic_error>("Trainer", "train() cannot be called while it is running");
  seal(true);
  const auto unseal = c10::make_scope_exit([this] { seal(false); });
  return engine->train(args_, *this, callbacks);
}

TORCHTALLY_INLINE Logs TrainerBase::run_evaluation() { return engine_for("evaluate")->evaluate(args_, *this); }

TORCHTALLY_INLINE at::Tensor TrainerBase::run_prediction(BatchSource& data) {
  return engine_for("predict")->predict(args_, *this, data);
}

TORCHTALLY_INLINE TrainOutput TrainerBase::last_output() const {
  return engine_ && engine_->last_run() ? engine_->last_run()->output() : TrainOutput{};
}

TORCHTALLY_INLINE TrainOutput TrainerBase::last_figures() const {
  return engine_ && engine_->last_run() ? engine_->last_run()->figures() : TrainOutput{};
}

}  // namespace torchtally::detail
