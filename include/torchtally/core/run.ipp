#pragma once

#include <utility>

#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/run/engine.hpp"
#include "torchtally/detail/support/os/standard_descriptors.hpp"

namespace torchtally {

TORCHTALLY_INLINE Run::Run(TrainingArguments args, const Environment& environment)
    : engine_(std::make_unique<detail::Engine>(std::move(args), environment, registered_)) {
  detail::platform::plug_standard_descriptors();
}

TORCHTALLY_INLINE Run::~Run() { engine_->abandon(); }

TORCHTALLY_INLINE void Run::begin() { engine_->begin(); }

TORCHTALLY_INLINE TrainOutput Run::end() {
  engine_->end();
  return output();
}

TORCHTALLY_INLINE void Run::fail(const std::exception_ptr& error) noexcept { engine_->fail(error); }

TORCHTALLY_INLINE void Run::epoch_begin() { engine_->epoch_begin(); }

TORCHTALLY_INLINE void Run::epoch_end() { engine_->epoch_end(); }

TORCHTALLY_INLINE void Run::step_begin() { engine_->step_begin(); }

TORCHTALLY_INLINE void Run::substep_end(const Counts& counts) { end_substep(std::nullopt, counts); }

TORCHTALLY_INLINE void Run::end_substep(std::optional<detail::Scalar> loss, const Counts& counts) {
  engine_->substep_end(std::move(loss), counts);
}

TORCHTALLY_INLINE void Run::pre_optimizer_step() {
  engine_->fire_in_step(detail::Hook::pre_optimizer_step, "pre_optimizer_step");
}

TORCHTALLY_INLINE bool Run::has_pre_optimizer_hooks() const {
  return engine_->parts.hooks.has_listeners(detail::Hook::pre_optimizer_step);
}

TORCHTALLY_INLINE void Run::optimizer_step() { engine_->fire_in_step(detail::Hook::optimizer_step, "optimizer_step"); }

TORCHTALLY_INLINE void Run::step_end(const Counts& counts) { end_step(std::nullopt, counts); }

TORCHTALLY_INLINE void Run::end_step(std::optional<detail::Scalar> loss, const Counts& counts) {
  engine_->step_end(std::move(loss), counts);
}

TORCHTALLY_INLINE Logs& Run::logs() { return engine_->parts.window.logs; }

TORCHTALLY_INLINE void Run::log() { engine_->log(); }

TORCHTALLY_INLINE void Run::log_evaluation(Logs logs) { engine_->log_evaluation(std::move(logs)); }

TORCHTALLY_INLINE void Run::combine(Logs& logs) { engine_->parts.peers->combine(logs); }

TORCHTALLY_INLINE void Run::saved(const std::filesystem::path& checkpoint, std::function<void()> wait_until_complete) {
  engine_->saved(checkpoint, std::move(wait_until_complete));
}

TORCHTALLY_INLINE const TrainingArguments& Run::args() const { return engine_->parts.args; }

TORCHTALLY_INLINE const State& Run::state() const { return engine_->parts.state; }

TORCHTALLY_INLINE bool Run::should_stop() const {
  return engine_->parts.hooks.has_failed() || engine_->parts.requests.should_stop(state().global_step);
}

TORCHTALLY_INLINE bool Run::should_evaluate() const {
  return !engine_->parts.hooks.has_failed() && engine_->parts.requests.look_at_evaluation();
}

TORCHTALLY_INLINE bool Run::should_save() const {
  return !engine_->parts.hooks.has_failed() && engine_->parts.requests.look_at_save();
}

TORCHTALLY_INLINE bool Run::is_killed() const { return engine_->parts.requests.is_killed(); }

TORCHTALLY_INLINE void Run::plan_steps(std::int64_t total) {
  if (total < 0) detail::fail("Run", "plan_steps() needs a number of at least 0, got {}", total);
  engine_->parts.plan_steps(total);
}

TORCHTALLY_INLINE void Run::set_epoch(double epoch) { engine_->parts.epochs.announce(epoch); }

TORCHTALLY_INLINE TimeScope Run::time(Phase phase) { return engine_->parts.time(phase); }

TORCHTALLY_INLINE TimeScope Run::time(StepPart part) { return engine_->parts.time(part); }

TORCHTALLY_INLINE TimeScope Run::time(std::string_view work) { return engine_->parts.time(work); }

TORCHTALLY_INLINE Context& Run::context() { return engine_->parts.context; }

TORCHTALLY_INLINE Context Run::evaluation_context(Logs& logs) {
  return engine_->parts.make_context(logs, RecordKind::eval);
}

TORCHTALLY_INLINE TrainOutput Run::output() const { return engine_->outcome.output(); }

TORCHTALLY_INLINE TrainOutput Run::figures() const { return engine_->outcome.figures(); }

TORCHTALLY_INLINE nlohmann::json Run::save_state() const { return engine_->save_state(); }

TORCHTALLY_INLINE void Run::load_state(const nlohmann::json& state, const std::filesystem::path& checkpoint) {
  engine_->load_state(state, checkpoint);
}

TORCHTALLY_INLINE bool Run::is_inside_epoch() const { return engine_->parts.epochs.position().open; }

TORCHTALLY_INLINE std::function<void()> Run::records_barrier() const {
  return [wait = engine_->parts.feed->publisher().barrier(), sync = engine_->parts.folder.syncer()] {
    wait();
    sync();
  };
}

TORCHTALLY_INLINE void Run::lock_output_dir() { engine_->lock_output_dir(); }

}  // namespace torchtally
