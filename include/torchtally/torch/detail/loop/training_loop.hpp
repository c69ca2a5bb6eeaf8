#pragma once

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/utils.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "torchtally/core/run.hpp"
#include "torchtally/core/schedule.hpp"
#include "torchtally/detail/face/run_access.hpp"
#include "torchtally/detail/run/epoch_plan.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/scheduler_options.hpp"
#include "torchtally/torch/checkpoints.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_keeper.hpp"
#include "torchtally/torch/detail/evaluation/evaluator.hpp"
#include "torchtally/torch/detail/face/batch_source.hpp"
#include "torchtally/torch/detail/face/trainee.hpp"
#include "torchtally/torch/detail/layers/layer_watch.hpp"
#include "torchtally/torch/detail/loop/forward.hpp"
#include "torchtally/torch/detail/loop/job_windows.hpp"
#include "torchtally/torch/detail/loop/out_of_memory.hpp"
#include "torchtally/torch/detail/nan/trainer_watch.hpp"
#include "torchtally/torch/detail/ranks/replica.hpp"
#include "torchtally/torch/detail/update/updater.hpp"
#include "torchtally/torch/footprint.hpp"

namespace torchtally::detail {

/// One call of Trainer::train(): the order in which things happen, from the resume to the end of the run.
class TrainingLoop {
 public:
  /// Adds one thing of the user's to the checkpoints.
  using AddPart = std::function<void(Checkpoints&)>;

  /// Make the loop before the user's callbacks are added to the run, so that their on_log sees the loop's figures.
  TrainingLoop(Run& run, Trainee& trainee, BatchSource& data, Evaluator& evaluator, const EpochPlan& plan)
      : run_(run),
        trainee_(trainee),
        optimizer_(trainee.optimizer()),
        data_(data),
        evaluator_(evaluator),
        plan_(plan),
        updater_(run, optimizer_, schedule()),
        windows_(run, data) {
    add_own_hook(run, Hook::log, [this](Context& ctx) { updater_.on_log(ctx); });
    services_of(run).insight().is_the_trainers = true;
  }

  TrainOutput train(const std::vector<AddPart>& parts) {
    try {
      prepare();
      Checkpoints checkpoints{run_};
      for (const AddPart& add : parts) add(checkpoints);
      begin(checkpoints);
      nan_watch_ = nan_trace::TrainerWatch::if_wanted(
          {&run_.context(), &trainee_, &data_, &checkpoints.keeper_->parts, device_}, updater_);
      const auto stop_watching = c10::make_scope_exit([this] { nan_watch_.reset(); });
      run_epochs(checkpoints);
      if (nan_watch_) nan_watch_->finish();
      serve_the_last_step(checkpoints);
      share_buffers(group(), model());
      updater_.rates().with_own_rates([&] { checkpoints.finish(); });
      return run_.end();
    } catch (...) {
      fail_run();
      std::rethrow_exception(failure_);
    }
  }

  /// Fails the run with the exception that is being handled, also inside a hook. train() throws the first such error.
  void fail_run() {
    if (!failure_) failure_ = explain_current_exception(run_.context(), run_.state().global_step + 1, open_step_);
    run_.fail(failure_);
  }

 private:
  /// Returns to the place in the data inside Run::begin(), where data that does not fit still leaves the folder alone.
  struct WayBack final : RunCompanion {
    WayBack(Run& resumed, JobWindows& data) : run(&resumed), windows(&data) {}
    void after_begin() override {
      const TimeScope scope = run->time(Phase::checkpoint);
      windows->return_to_place();
    }
    Run* run;
    JobWindows* windows;
  };

  void prepare() {
    if (plan_.total_steps()) run_.plan_steps(*plan_.total_steps());
    if (run_.args().save_strategy == IntervalStrategy::best &&
        evaluation_strategy(run_.args()) == IntervalStrategy::no) {
      run_.context().warn(
          "[Trainer] save_strategy best saves only after an evaluation; set eval_strategy or eval_steps");
    }
    // Not otherwise, as that would wake the parts that were put in eval mode on purpose.
    if (!model().is_training()) model().train();
    if (const auto seed = run_.args().seed) torch::manual_seed(*seed + static_cast<std::uint64_t>(group().rank()));
    share_weights(group(), model(), optimizer_);
  }

  /// Says what a checkpoint holds, loads one if the arguments ask for that, and begins the run.
  void begin(Checkpoints& checkpoints) {
    checkpoints.keeper_->loop_sets_the_rate = false;  // A checkpoint gets the rates without the schedule's factor.
    checkpoints.keeper_->waits_on_failure = true;
    updater_.rates().user_steers = checkpoints.keeper_->parts.has_a_scheduler();
    checkpoints.follow_model("model", [this] { return model(); });
    checkpoints.add_optimizer("optimizer", optimizer_);
    checkpoints.add_state("data", windows_);
    checkpoints.add_state("updates", updater_);
    checkpoints.keeper_->parts.states_of_the_loop = 2;
    const bool resumed = checkpoints.resume().has_value();
    if (group().size() > 1) updater_.share_gradients(model().parameters());
    const auto way_back = std::make_shared<WayBack>(run_, windows_);
    if (resumed) services_of(run_).add_companion(way_back);
    run_.begin();
    device_ = training_device(model().parameters());
    if (!resumed) return;

    checkpoints.restore_random_state();
    plan_.add_steps(windows_.extra_steps());
    if (plan_.total_steps()) run_.plan_steps(*plan_.total_steps());
    updater_.resume_with(schedule());
  }

  void run_epochs(Checkpoints& checkpoints) {
    if ((run_.state().resumed || run_.args().eval_on_start) && run_.should_evaluate()) serve_requests(checkpoints);
    while (run_.is_inside_epoch() || goes_on()) {
      run_.epoch_begin();
      while (goes_on() && windows_.next()) {
        run_.set_epoch(windows_.epochs());
        open_step_.emplace();
        run_step();
        open_step_.reset();
        serve_requests(checkpoints);
      }
      if (run_.is_killed()) break;  // The resumed run ends this epoch.
      if (windows_.epoch_is_empty() && goes_on()) stop_for_lack_of_data();
      warn_of_a_wrong_length();
      run_.set_epoch(windows_.epochs());
      windows_.end_epoch();
      run_.epoch_end();
      serve_requests(checkpoints);
    }
    serve_requests(checkpoints);
  }

  void run_step() {
    const std::size_t size = windows_.size();
    if (run_.args().move_batches_to_device) {  // Before the step, so that it counts as waiting for data.
      for (std::size_t position = 0; position < size; ++position) data_.move_to(position, device_);
    }
    run_.step_begin();
    updater_.begin_window(size);
    if (nan_watch_) nan_watch_->begin_step(size);
    if (size == 0) {  // Only other ranks have batches left.
      update();
      run_.step_end();
      return;
    }
    for (std::size_t position = 0; position + 1 < size; ++position) {
      const StepResult result = run_micro_batch(position);
      run_.substep_end(result.loss, result.counts);
    }
    const StepResult result = run_micro_batch(size - 1);
    update();
    run_.step_end(result.loss, result.counts);
  }

  StepResult run_micro_batch(std::size_t position) {
    if (failure_) std::rethrow_exception(failure_);
    StepResult result = forward(position);
    if (result.counts.samples) open_step_ = OpenStep{result.counts.samples};
    updater_.backward(result, position + 1 == windows_.size());
    if (nan_watch_) nan_watch_->after_backward(result);
    return result;
  }

  StepResult forward(std::size_t position) {
    const TimeScope scope = updater_.time_pass(StepPart::forward);
    open_step_ = OpenStep{data_.batch_size()};
    if (nan_watch_) nan_watch_->before_forward(position);
    return run_forward(data_, position, run_.context(), device_);
  }

  void update() {
    const auto show_the_gradients = [this](double factor) {
      const auto watch = services_of(run_).insight().layer_watch.lock();
      if (!watch) return;
      const bool ends_an_epoch = windows_.epochs() >= static_cast<double>(windows_.whole_epochs() + 1);
      watch->look_at({model(), &optimizer_, factor, updater_.check().scaler(), ends_an_epoch}, run_.context());
    };
    updater_.update(show_the_gradients, [this] {
      if (nan_watch_) nan_watch_->before_update();
    });
    if (nan_watch_ && nan_watch_->is_done()) nan_watch_.reset();
  }

  void serve_requests(Checkpoints& checkpoints) {
    if (failure_) std::rethrow_exception(failure_);
    if (run_.should_evaluate()) {
      if (evaluator_.has_data()) {
        run_.log_evaluation(evaluator_.evaluate(run_, model()));
      } else {
        run_.context().warn("[Trainer] a callback asked for an evaluation, but set_evaluation() was not called");
      }
    }
    // With or without a save, so that saving has no bearing on how a change of the rate is taken.
    updater_.rates().with_own_rates([&] {
      if (run_.should_save()) save(checkpoints);
    });
    checkpoints.poll();
  }

  void save(Checkpoints& checkpoints) {
    const TimeScope scope = run_.time(Phase::checkpoint);
    share_buffers(group(), model());
    checkpoints.save();
  }

  /// Not after an early stop, whose checkpoint would hold that request, so that no resume could get past it.
  void serve_the_last_step(Checkpoints& checkpoints) {
    const TrainingArguments& args = run_.args();
    const std::int64_t step = run_.state().global_step;
    const bool is_at_the_end = args.max_steps ? step >= *args.max_steps : plan_.is_done(windows_.whole_epochs(), step);
    if (!is_at_the_end || run_.is_killed() || step == 0) return;
    if (evaluation_strategy(args) != IntervalStrategy::no && !services_of(run_).has_evaluated_this_step()) {
      run_.log_evaluation(evaluator_.evaluate(run_, model()));
      serve_requests(checkpoints);
    }
    if (!saves_regularly(args) || run_.state().last_checkpoint_step == step) return;
    updater_.rates().with_own_rates([&] { save(checkpoints); });
  }

  void warn_of_a_wrong_length() {
    const TrainingArguments& args = run_.args();
    const std::optional<BatchWindows::Miscount> miscount = windows_.miscount();
    if (!miscount || args.max_steps || !decays_to_the_end(args)) return;
    run_.context().warn(
        fmt::format("[Trainer] the decay was planned for {} batches an epoch, but the data gave {}, so the learning "
                    "rate does not reach 0 at the last step; correct the data's size(), or set max_steps",
                    miscount->said, miscount->given));
  }

  void stop_for_lack_of_data() {
    const std::int64_t epoch = windows_.whole_epochs();
    if (epoch == 0) fail_on_empty_training_data();
    Context& ctx = run_.context();
    ctx.warn(fmt::format("[Trainer] the data gave no batch in epoch {}, so training stops", epoch + 1));
    ctx.control.should_stop = true;
    ctx.control.stop_reason = "out of data";
  }

  [[nodiscard]] bool goes_on() const {
    return !run_.should_stop() && !plan_.is_done(windows_.whole_epochs(), run_.state().global_step);
  }
  [[nodiscard]] Schedule schedule() const {
    std::optional<double> peak_rate;
    if (final_rate(run_.args())) peak_rate = optimizer_.defaults().get_lr();
    return Schedule{run_.args(), plan_.total_steps(), peak_rate};
  }
  /// Asked for each time, as a hook may put another module into the holder.
  [[nodiscard]] ModelHandle model() const { return trainee_.model(); }
  [[nodiscard]] Group& group() const { return run_.context().group; }

  Run& run_;
  Trainee& trainee_;
  torch::optim::Optimizer& optimizer_;
  BatchSource& data_;
  Evaluator& evaluator_;
  EpochPlan plan_;
  Updater updater_;
  JobWindows windows_;
  c10::Device device_ = at::kCPU;
  std::optional<OpenStep> open_step_;
  std::unique_ptr<nan_trace::TrainerWatch> nan_watch_;  // Null without a NanTrace, and once that is done.
  std::exception_ptr failure_;
};

}  // namespace torchtally::detail
