#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "torchtally/core/run.hpp"
#include "torchtally/torch/checkpoints.hpp"
#include "torchtally/torch/detail/face/batch_source.hpp"
#include "torchtally/torch/detail/face/trainee.hpp"
#include "torchtally/torch/gathered.hpp"

namespace torchtally::detail {

class TrainerEngine;

/// The part of a Trainer that is no template. Trainer documents these calls.
class TrainerBase : public RunSetup {
 public:
  TrainerBase(const TrainerBase&) = delete;
  TrainerBase& operator=(const TrainerBase&) = delete;

 protected:
  TrainerBase(std::unique_ptr<Trainee> trainee, std::unique_ptr<BatchSource> data, const TrainingArguments& arguments,
              const Environment& environment);
  TrainerBase(TrainerBase&& other) noexcept;
  TrainerBase& operator=(TrainerBase&& other) noexcept;
  ~TrainerBase();

  void evaluate_on(std::unique_ptr<BatchSource> data);
  void keep_metrics(std::function<void(const Gathered&, Logs&)> metrics);
  void keep_part(const std::string& name, std::function<void(Checkpoints&)> add);
  void keep_model(const std::string& name, std::function<ModelHandle()> model);
  TrainOutput run_training(const std::vector<std::shared_ptr<Callback>>& callbacks);
  Logs run_evaluation();
  at::Tensor run_prediction(BatchSource& data);
  [[nodiscard]] TrainOutput last_output() const;
  [[nodiscard]] TrainOutput last_figures() const;
  [[nodiscard]] const TrainingArguments& kept_args() const { return args_; }

 private:
  [[nodiscard]] std::shared_ptr<TrainerEngine> engine_for(const char* call) const;

  TrainingArguments args_;
  // Null after a move. A call in progress holds a copy, so that a hook which moves the Trainer does the call no harm.
  std::shared_ptr<TrainerEngine> engine_;
};

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/detail/face/trainer_base.ipp"
#endif
