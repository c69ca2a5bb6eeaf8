#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>

#include "torchtally/detail/face/step_survey.hpp"

namespace torchtally::detail {

/// Judges whether the products on threads that no counter covers are part of one run's steps.
///
/// A thread that helps a step works only during that step. A thread that makes data, or trains another model, sooner or
/// later works between two steps, or across the end of one. That clears all products of its kind.
class OtherThreads {
 public:
  enum class Kind : std::uint8_t {
    backward,  // In a backward pass.
    parallel,  // In a share of at::parallel_for, which LibTorch's own kernels use too.
    plain
  };

  struct Product {
    Kind kind = Kind::plain;
    double flops = 0;
    std::uint64_t thread = 0;
    /// What moment() gave before the product ran.
    std::uint64_t began = 0;
    /// The run was counting before the product and after it.
    bool while_counting = false;
    /// The training thread was asleep when the product ended.
    bool awaited = false;
    /// For a backward pass: its forward pass ran on the same thread.
    bool forward_ran_here = false;
  };

  /// Changes whenever a step begins or ends.
  [[nodiscard]] std::uint64_t moment() const { return moment_.load(std::memory_order_relaxed); }

  /// Whether Product::awaited matters. It is slow to find out.
  [[nodiscard]] bool needs_to_know_of_waiting(const Product& product) const {
    const std::scoped_lock lock{mutex_};
    return product.kind == Kind::plain && product.while_counting && !plain_.is_cleared;
  }

  /// On the other thread, after its product.
  void add(const Product& product) {
    const std::scoped_lock lock{mutex_};
    any_ = true;
    const bool within_a_step = product.began == moment() && product.began % 2 == 1;
    if (product.kind == Kind::backward) {
      add_backward(product, within_a_step);
    } else {
      add_forward(product, within_a_step);
    }
  }

  /// Whether another thread has run a product yet.
  [[nodiscard]] bool any() const { return any_.load(std::memory_order_relaxed); }

  /// The step's backward pass has come to a product whose forward ran on that thread.
  void add_backward_of(std::uint64_t thread) {
    const std::scoped_lock lock{mutex_};
    const auto found = step_flops_by_thread_.find(thread);
    if (found == step_flops_by_thread_.end()) return;
    proven_flops_ += found->second;
    found->second = 0;
  }

  /// The step's own code runs products in at::parallel_for, so the other shares of that loop are the step's too.
  void add_parallel_loop() { step_has_parallel_loop_.store(true, std::memory_order_relaxed); }

  void begin_step() { moment_.store(moment() + 1, std::memory_order_relaxed); }

  /// `counted` is the run's FLOPs so far.
  Doubt end_step(double counted) {
    moment_.store(moment() + 1, std::memory_order_relaxed);
    const bool had_parallel_loop = step_has_parallel_loop_.load(std::memory_order_relaxed);
    step_has_parallel_loop_.store(false, std::memory_order_relaxed);
    if (!any()) return {};

    const std::scoped_lock lock{mutex_};
    if (had_parallel_loop) proven_flops_ += step_parallel_flops_;
    if (step_was_waiting_) ++steps_waited_;
    step_flops_by_thread_.clear();
    step_parallel_flops_ = 0;
    step_was_waiting_ = false;

    const Doubt::Level level = judge(negligible_share * counted);
    steps_in_doubt_ = level == Doubt::Level::likely ? steps_in_doubt_ + 1 : 0;
    return {steps_in_doubt_ >= patience ? Doubt::Level::certain : level,
            "some of the step's products ran on other threads, where they are not counted; take an "
            "at::ThreadLocalState inside the step and hold an at::ThreadLocalStateGuard of it on each thread, or "
            "report Counts::flops"};
  }

 private:
  static constexpr double negligible_share = 0.01;
  static constexpr double least_awaited_share = 0.25;
  /// The steps that a thread gets to show that it is independent.
  static constexpr std::int64_t patience = 32;

  struct Suspect {
    double flops = 0;
    bool is_cleared = false;

    [[nodiscard]] bool exceeds(double least) const { return !is_cleared && flops > least; }
  };

  void add_forward(const Product& product, bool within_a_step) {
    const bool may_be_the_steps = within_a_step && product.while_counting;
    if (within_a_step) step_flops_by_thread_[product.thread] += may_be_the_steps ? product.flops : 0;
    if (product.kind == Kind::parallel) {
      if (may_be_the_steps) step_parallel_flops_ += product.flops;
    } else if (may_be_the_steps) {
      plain_.flops += product.flops;
      if (product.awaited) awaited_flops_ += product.flops;
      if (product.awaited) step_was_waiting_ = true;
    } else {
      plain_.is_cleared = true;
    }
  }

  void add_backward(const Product& product, bool within_a_step) {
    const bool is_in_the_first_step = product.began == 1;
    const bool began_earlier = product.forward_ran_here && !step_flops_by_thread_.contains(product.thread);
    if (within_a_step && (!began_earlier || is_in_the_first_step)) {
      backward_.flops += product.flops;
    } else if (product.began > 0) {  // Before the first step, the step's own helpers may be warming up.
      backward_.is_cleared = true;
    }
  }

  [[nodiscard]] Doubt::Level judge(double negligible) const {
    if (proven_flops_ > negligible) return Doubt::Level::certain;
    if (backward_.exceeds(negligible)) return Doubt::Level::likely;
    // Work without gradients is the step's only if the step waits for it.
    if (!plain_.exceeds(negligible) || awaited_flops_ < least_awaited_share * plain_.flops) return Doubt::Level::none;
    if (steps_waited_ >= 2) return Doubt::Level::likely;
    const bool after_first_step = moment() == 2;
    return after_first_step ? Doubt::Level::possible : Doubt::Level::none;
  }

  std::atomic<std::uint64_t> moment_ = 0;  // Odd during a step. Only the training thread changes it.
  std::atomic<bool> any_ = false;
  std::atomic<bool> step_has_parallel_loop_ = false;

  mutable std::mutex mutex_;  // For all that follows.
  std::map<std::uint64_t, double> step_flops_by_thread_;
  double step_parallel_flops_ = 0;
  bool step_was_waiting_ = false;
  double proven_flops_ = 0;
  Suspect backward_;
  Suspect plain_;
  double awaited_flops_ = 0;  // Of the plain products.
  std::int64_t steps_waited_ = 0;
  std::int64_t steps_in_doubt_ = 0;
};

}  // namespace torchtally::detail
