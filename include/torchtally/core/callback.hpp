#pragma once

#include <exception>
#include <nlohmann/json.hpp>
#include <string>

#include "torchtally/core/context.hpp"

namespace torchtally {

/// Watches or steers a run. Override the hooks that you need, and mark them `override`, so that a misspelt hook does
/// not compile. Hooks run on the training thread, and are listed here in the order in which they fire. If a hook
/// throws, the run fails and the exception goes on to the loop.
class Callback {
 public:
  Callback() = default;
  Callback(const Callback&) = default;
  Callback(Callback&&) = default;
  Callback& operator=(const Callback&) = default;
  Callback& operator=(Callback&&) = default;
  virtual ~Callback() = default;

  /// Before the first step. One callback may serve many runs in turn, so start afresh here unless ctx.state.resumed.
  virtual void on_train_begin(Context& /*ctx*/) {}
  /// Before each epoch, but not again for an epoch that a run resumes in.
  virtual void on_epoch_begin(Context& /*ctx*/) {}
  /// Before the first micro-batch of each step.
  virtual void on_step_begin(Context& /*ctx*/) {}
  /// After each micro-batch of a step but the last.
  virtual void on_substep_end(Context& /*ctx*/) {}
  /// After the gradients are clipped, and before the weights change.
  virtual void on_pre_optimizer_step(Context& /*ctx*/) {}
  /// After the weights have changed. The gradients are still there.
  virtual void on_optimizer_step(Context& /*ctx*/) {}
  /// After each step, which ctx.state already counts.
  virtual void on_step_end(Context& /*ctx*/) {}
  /// Only with several ranks, before on_log: the last chance to add to the means and sums that the ranks combine.
  virtual void on_gather(Context& /*ctx*/) {}
  /// While a train record or the summary is made; ctx.record_kind tells which.
  virtual void on_log(Context& /*ctx*/) {}
  /// While an eval record is made.
  virtual void on_evaluate(Context& /*ctx*/) {}
  /// After a checkpoint is taken. ctx.checkpoint() gives its folder.
  virtual void on_save(Context& /*ctx*/) {}
  /// After the last step of each epoch.
  virtual void on_epoch_end(Context& /*ctx*/) {}
  /// Last, after on_log for the summary. What is written here still joins the summary.
  virtual void on_train_end(Context& /*ctx*/) {}
  /// When the run fails. No other hook fires after this one.
  virtual void on_exception(Context& /*ctx*/, std::exception_ptr /*error*/) {}  // NOLINT(performance-*)

  /// Return true if this callback judges what others write. It then fires after them, wherever it was added.
  [[nodiscard]] virtual bool fires_last() const { return false; }

  /// The class's name by default. A saved state is matched to its callback by this, so override it before a renaming.
  [[nodiscard]] virtual std::string name() const;
  /// What a resumed run needs, or null for nothing. Numbers that are not finite survive.
  [[nodiscard]] virtual nlohmann::json save_state() const;
  /// Gets what save_state() gave, before on_train_begin. It is not called for a null state.
  virtual void load_state(const nlohmann::json& /*state*/) {}
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/callback.ipp"
#endif
