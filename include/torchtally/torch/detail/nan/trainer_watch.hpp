#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/torch/detail/nan/inquiry.hpp"
#include "torchtally/torch/detail/nan/late_signs.hpp"
#include "torchtally/torch/detail/nan/replayer.hpp"
#include "torchtally/torch/detail/update/updater.hpp"

namespace torchtally::detail::nan_trace {

/// NanTrace's part in the Trainer's loop, which calls it directly, as hooks would cost a small model too much. For
/// that reason too, all that a healthy step on a CPU does not run is kept out of line.
///
/// Every decision rests on what all ranks have: the averaged gradients, and the flag that is summed with them. So they
/// all replay the same step, or none does.
class TrainerWatch {
 public:
  /// Null unless some rank has a NanTrace with something left to find. Every rank must call it.
  static std::unique_ptr<TrainerWatch> if_wanted(const Training& training, Updater& updater) {
    std::shared_ptr<Inquiry> inquiry = services_of(*training.ctx).insight().inquiry;
    if (inquiry && !inquiry->is_open()) inquiry = nullptr;
    std::array wanted{inquiry ? 1.0 : 0.0};
    if (training.ctx->group.size() > 1) training.ctx->group.sum(wanted);
    if (wanted[0] == 0) return nullptr;
    return std::make_unique<TrainerWatch>(training, updater, inquiry ? inquiry : std::make_shared<Inquiry>());
  }

  TrainerWatch(const Training& training, Updater& updater, std::shared_ptr<Inquiry> inquiry)
      : ctx_(training.ctx),
        optimizer_(&training.trainee->optimizer()),
        updater_(&updater),
        inquiry_(std::move(inquiry)),
        replayer_(training, inquiry_->model),
        device_(training.device),
        has_ranks_(ctx_->group.size() > 1),
        reads_losses_(device_.is_cpu() && !has_ranks_) {
    updater.check().wants_the_loss_flag = !reads_losses_;
  }
  TrainerWatch(const TrainerWatch&) = delete;
  TrainerWatch& operator=(const TrainerWatch&) = delete;
  ~TrainerWatch() { updater_->check().wants_the_loss_flag = false; }

  [[nodiscard]] bool is_done() const { return !inquiry_->is_open(); }

  void begin_step(std::size_t micro_batches) {
    replayer_.begin_step(micro_batches);
    has_a_bad_loss_ = false;
    is_checking_ = inquiry_->checks_the_next_step();
    if (is_checking_) aside([this] { trace_ = replayer_.make_trace(); });
  }

  void before_forward(std::size_t position) {
    replayer_.mark(position);
    if (trace_) aside([&] { replayer_.look_at_batch(position, *trace_); });
  }

  void after_backward(const StepResult& result) {
    const bool counts = loss_weight(result.counts) > 0;
    if (reads_losses_ && counts && !is_all_finite(result.loss)) has_a_bad_loss_ = true;
    if (!trace_) return;
    aside([&] {
      if (counts) trace_->tracker().look_at_loss(result.loss);
      trace_->end_micro_batch();
    });
  }

  /// When the gradients are finished, and no weight has changed.
  void before_update() {
    if (is_checking_) {
      end_checked_step();
    } else if (is_bad()) {
      replay();
    }
  }

  /// After the last step.
  void finish() {
    if (const auto late = late_.take(/*waits=*/true)) report_late(late->step);
  }

 private:
  /// After a step that the host heard of too late, it asks in each of so many steps.
  static constexpr std::int64_t steps_to_wait = 1000;

  [[nodiscard]] std::int64_t step() const { return ctx_->state.global_step + 1; }

  /// The work of a checked step. A failure drops its trace, and leaves this rank in step with the others.
  template <class Work>
  [[gnu::cold, gnu::noinline]] void aside(const Work& work) {
    const TimeScope scope = services_of(*ctx_).time_callback(account);
    try {
      work();
    } catch (...) {
      trace_.reset();
      ctx_->warn("[NanTrace] a step could not be checked: " + first_line_of_the_error());
    }
  }

  [[gnu::cold, gnu::noinline]] void replay() {
    const TimeScope scope = services_of(*ctx_).time_sealed(account);
    conclude(replayer_.replay());
  }

  [[gnu::cold, gnu::noinline]] void end_checked_step() {
    NonFiniteOrigin found;
    // An overflow that the loss scale causes in one micro-batch must not hide the loss of a later one.
    const auto priority = ctx_->args.fp16 ? StepTrace::Priority::loss : StepTrace::Priority::earlier_micro_batch;
    if (trace_) aside([&] { found = trace_->finish(priority); });
    trace_.reset();
    if (is_bad()) conclude(std::move(found));
    inquiry_->end_checked_step();
  }

  /// A norm may overflow though every gradient is finite, so a suspicion is checked.
  bool is_bad() {
    if (!updater_->has_weight() || !is_suspect()) return false;
    return has_a_bad_loss_ || !is_all_finite(updater_->check().loss_flag()) || !gradients_are_finite();
  }

  bool is_suspect() {
    UpdateCheck& check = updater_->check();
    if (check.unread_fault().defined()) return is_suspect_on_the_device(check.unread_fault());
    if (check.is_on()) return check.has_found_a_fault();
    const at::Tensor& norm = updater_->norm();
    if (!device_.is_cpu()) return is_suspect_after_a_wait(norm, check.loss_flag());
    if (has_a_bad_loss_ || (has_ranks_ && !is_all_finite(check.loss_flag()))) return true;
    return norm.defined() ? !is_all_finite(norm) : !gradients_are_finite();
  }

  [[gnu::noinline]] bool is_suspect_after_a_wait(const at::Tensor& norm, const at::Tensor& loss_flag) const {
    const at::Tensor size = norm.defined() ? norm.to(device_) : largest_gradient(parameters(), device_);
    return !is_finite((size + loss_flag.to(device_)).item<double>());
  }

  /// The device leaves a bad update out by itself, so the host need not wait. Ranks must, to agree on the step.
  [[gnu::noinline]] bool is_suspect_on_the_device(const at::Tensor& fault) {
    if (has_ranks_ || is_checking_ || step() <= waits_until_) return fault.item<bool>();
    Aggregate sign;
    sign.add(to_scalar(fault.to(at::kFloat).neg_().log1p_(), account));  // Minus infinity for a fault, and else 0.
    late_.add(step(), Aggregate{}, std::move(sign));
    const std::optional<LateSigns::BadStep> bad = late_.take(/*waits=*/false);
    if (!bad || bad->step == step()) return bad.has_value();
    report_late(bad->step);
    waits_until_ = step() + steps_to_wait;
    return fault.item<bool>();
  }

  void report_late(std::int64_t bad_step) {
    inquiry_->report(*ctx_, {.note = "The device left that update out by itself, and told of it too late for a replay.",
                             .step = bad_step});
  }

  [[nodiscard]] bool gradients_are_finite() const {
    return std::ranges::all_of(optimizer_->param_groups(),
                               [](const auto& group) { return has_finite_gradients(group.params()); });
  }

  [[nodiscard]] std::vector<at::Tensor> parameters() const {
    std::vector<at::Tensor> all;
    for (const auto& group : optimizer_->param_groups())
      all.insert(all.end(), group.params().begin(), group.params().end());
    return all;
  }

  void conclude(NonFiniteOrigin found) {
    found.step = step();
    if (has_ranks_) found = best_of_all_ranks(std::move(found));
    inquiry_->report(*ctx_, std::move(found));
    inquiry_->check_the_next_steps();
  }

  [[nodiscard]] NonFiniteOrigin best_of_all_ranks(NonFiniteOrigin own) const {
    if (own.source != nonfinite_source::unknown) own.rank = ctx_->group.rank();
    std::vector<NonFiniteOrigin> all;
    for (const nlohmann::json& logs : Gatherer{ctx_->group}(logs_to_json(own.to_logs()))) {
      all.push_back(NonFiniteOrigin::from_logs(logs_from_json(logs)).value_or(NonFiniteOrigin{}));
    }
    return *std::ranges::min_element(all, {}, vagueness);
  }

  Context* ctx_;
  torch::optim::Optimizer* optimizer_;
  Updater* updater_;
  std::shared_ptr<Inquiry> inquiry_;
  Replayer replayer_;
  c10::Device device_;
  bool has_ranks_;
  bool reads_losses_;  // Otherwise they go into the updater's flag.
  bool has_a_bad_loss_ = false;
  bool is_checking_ = false;
  std::unique_ptr<StepTrace> trace_;
  LateSigns late_;
  std::int64_t waits_until_ = 0;
};

}  // namespace torchtally::detail::nan_trace
