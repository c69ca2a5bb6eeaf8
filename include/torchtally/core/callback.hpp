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
  Callback(const Callback&) = default;             ///< Copies. add_callback() keeps a copy of what it is given.
  Callback(Callback&&) = default;                  ///< Moves, as add_callback() does with a temporary.
  Callback& operator=(const Callback&) = default;  ///< Lets a derived class be assigned.
  Callback& operator=(Callback&&) = default;       ///< Lets a derived class be assigned by a move.
  virtual ~Callback() = default;

  /// Fires before the first step. A callback may serve many runs in turn, so start afresh unless ctx.state.resumed.
  virtual void on_train_begin(Context& /*ctx*/) {}
  /// Fires before each epoch. It does not fire again for the epoch in which a run resumes.
  virtual void on_epoch_begin(Context& /*ctx*/) {}
  /// Fires before the first micro-batch of each step.
  virtual void on_step_begin(Context& /*ctx*/) {}
  /// Fires after each micro-batch of a step but the last.
  virtual void on_substep_end(Context& /*ctx*/) {}
  /// Fires after the gradients are clipped, and before the weights change.
  virtual void on_pre_optimizer_step(Context& /*ctx*/) {}
  /// Fires after the weights have changed. The gradients are still there.
  virtual void on_optimizer_step(Context& /*ctx*/) {}
  /// Fires after each step. ctx.state already counts the step.
  virtual void on_step_end(Context& /*ctx*/) {}
  /// Fires before on_log, with several ranks only. It is the last chance to add to the sums that the ranks combine.
  virtual void on_gather(Context& /*ctx*/) {}
  /// Fires while a train record or the summary is made. ctx.record_kind tells which.
  virtual void on_log(Context& /*ctx*/) {}
  /// Fires while an eval record is made.
  virtual void on_evaluate(Context& /*ctx*/) {}
  /// Fires after a checkpoint is taken. ctx.checkpoint() gives the checkpoint's folder.
  virtual void on_save(Context& /*ctx*/) {}
  /// Fires after the last step of each epoch.
  virtual void on_epoch_end(Context& /*ctx*/) {}
  /// Fires last, after on_log for the summary. What is written here still joins the summary.
  virtual void on_train_end(Context& /*ctx*/) {}
  /// Fires when the run fails. No other hook fires afterwards.
  virtual void on_exception(Context& /*ctx*/, std::exception_ptr /*error*/) {}  // NOLINT(performance-*)

  /// Return true to fire after the other callbacks, as a callback must that judges what they write.
  [[nodiscard]] virtual bool fires_last() const { return false; }

  /// The class's name by default. A checkpoint finds its callback by this name, so keep it if you rename the class.
  [[nodiscard]] virtual std::string name() const;
  /// Gives what a resumed run needs, or null for nothing. The state may hold NaN and infinities.
  [[nodiscard]] virtual nlohmann::json save_state() const;
  /// Gets what save_state() gave, before on_train_begin. It is not called for a null state.
  virtual void load_state(const nlohmann::json& /*state*/) {}
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/callback.ipp"
#endif
