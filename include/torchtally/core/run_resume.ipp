// Part of run.hpp: saving a run's state, and continuing from it.
#pragma once

namespace torchtally {

inline nlohmann::json Run::save_state() const {
  if (stage_ == Stage::in_step) require(Stage::between_steps, "save_state");
  if (making_record_ && context_.record_kind != RecordKind::summary) {
    detail::fail<std::logic_error>("Run",
                                   "save_state() cannot be called while a record is made: set should_save instead");
  }
  timeline().settle();
  tallies_.read_losses();
  detail::SavedRun saved{.epoch = epoch_,
                         .epoch_fraction = state_.epoch,
                         .checkpoints = state_.checkpoints,
                         .run = tallies_.run,
                         .window = tallies_.window,
                         .window_start = window_start_,
                         .window_logs = context_.record_kind == RecordKind::train ? logs_ : Logs{},
                         .time = timeline().ledger(),
                         .step_parts = timeline().step_parts(),
                         .callback_times = timeline().callback_times(),
                         .requests = control_,
                         .records = records_of_step_,
                         .lost_time = lost_time_.value_or(0),
                         .run_id = services_.publisher->run_id(),
                         .loss_share = ranks_ ? ranks_->loss_share() : detail::LossShare{}};
  if (!control_.should_stop || control_.killed) {
    saved.requests.should_stop = false;
    saved.requests.stop_reason.clear();
  }
  state_saved_at_ = state_.global_step;
  for (const Registered& registered : callbacks()) {
    saved.callbacks.emplace_back(registered.callback->name(), registered.callback->save_state());
  }
  return detail::saved_run::write(saved);
}

inline void Run::load_state(const nlohmann::json& state, const std::filesystem::path& checkpoint) {
  require(Stage::unbegun, "load_state");
  const Group& group = context_.group;
  detail::SavedRun saved = state.is_array() && !state.empty()
                               ? detail::saved_run::read_for_rank(state, static_cast<std::size_t>(group.rank()),
                                                                  static_cast<std::size_t>(group.size()))
                               : detail::saved_run::read(state);
  if (ranks_) {
    ranks_->restore(saved.loss_share);
  } else {
    for (detail::Tally* tally : {&saved.run, &saved.window}) saved.loss_share.add_to(*tally);
  }
  warned_of_empty_step_ = saved.run.empty_steps > 0;
  timeline().accounts().restore(saved.time, saved.step_parts, saved.callback_times);
  epoch_ = saved.epoch;
  epoch_.resumed_inside = epoch_.open || epoch_.steps_into > 0;
  tallies_.run = saved.run;
  tallies_.window = saved.window;
  window_start_ = saved.window_start;
  evaluation_start_ = saved.time.evaluate;
  detail::add_missing(logs_, saved.window_logs);
  callback_states_ = std::move(saved.callbacks);
  state_.global_step = saved.run.steps;
  state_.epoch = saved.epoch_fraction;
  state_.num_input_tokens_seen = saved.run.counts.tokens;
  state_.checkpoints = saved.checkpoints + (checkpoint.empty() ? 0 : 1);
  context_.checkpoint_ = checkpoint;
  state_.resumed = true;
  state_.last_checkpoint_step = state_saved_at_ = state_.global_step;
  control_ = agreed_ = std::move(saved.requests);
  lost_time_ = saved.lost_time > 0 ? std::optional{saved.lost_time} : std::nullopt;
  info_.resumed_step = state_.global_step;
  info_.resume_point = records_of_step_ = saved.records;
  info_.id = std::move(saved.run_id);
}

/// Makes the locked folder this run's. It keeps the records of an earlier attempt, and of no other run.
inline void Run::claim_output_dir() {
  const std::filesystem::path& folder = args_.output_dir;
  if (state_.resumed ? detail::belongs_in_output_dir(args_, context_.checkpoint_, info_.id)
                     : detail::restarts_an_attempt(args_)) {
    detail::remove_each({folder / detail::train_output_file_name});
    continue_earlier_attempt();
  } else {
    const bool resumes = state_.resumed || args_.resume_from_checkpoint;
    if (state_.resumed || !resumes) detail::require_free(args_, resumes);
    detail::remove_each(resumes ? detail::records_of_a_run(folder) : detail::files_of_a_run(folder));
  }
  info_.id.clear();  // A run in a folder of its own is a new one to trackers.
  detail::File::append_to(folder / detail::metrics_file_name).close();
}

inline void Run::continue_earlier_attempt() {
  if (!state_.resumed) {
    info_.resumed_step = 0;
    info_.resume_point = {.time = -std::numeric_limits<double>::infinity(), .train_records = 0, .eval_records = 0};
  }
  const auto since_the_save =
      detail::read_earlier_attempt(args_.output_dir, state_.global_step, info_.resume_point,
                                   [this](Record record) { services_.publisher->restore(std::move(record)); });
  if (!since_the_save) return;
  const auto manifest = detail::usable_manifest(args_.output_dir);
  lost_time_ = std::max(lost_time_.value_or(0), manifest ? manifest->lost_time : 0) + *since_the_save;
}

/// Callbacks of one name take the states of that name in order.
inline void Run::load_callback_states() {
  auto states = callback_states_;
  for (const Registered& registered : callbacks()) {
    const auto found = std::find_if(states.begin(), states.end(),
                                    [&](const auto& state) { return state.first == registered.callback->name(); });
    if (found == states.end()) continue;
    try {
      if (!found->second.is_null()) registered.callback->load_state(found->second);
    } catch (const nlohmann::json::exception& error) {
      detail::fail("Run", "{} cannot use its saved state: {}", detail::printable(found->first),
                   detail::printable(error.what()));
    }
    states.erase(found);
  }
  for (const auto& [name, state] : states) {
    if (!state.is_null())
      context_.warn(fmt::format("[Run] the saved state of {} is unused: it is not registered", name));
  }
}

}  // namespace torchtally
