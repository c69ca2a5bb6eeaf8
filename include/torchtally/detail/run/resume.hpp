#pragma once

// Takes a run's state from its parts, and puts it back. saved_run.hpp has the format.

#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "torchtally/detail/figures/summary.hpp"
#include "torchtally/detail/run/parts.hpp"
#include "torchtally/detail/run/saved_run.hpp"

namespace torchtally::detail {

inline nlohmann::json state_of(RunParts& run) {
  run.timeline->settle();
  run.window.tallies.read_losses();
  const Window& window = run.window;
  return saved_run::write({.epoch = run.epochs.position(),
                           .epoch_fraction = run.epochs.value(),
                           .checkpoints = run.state.checkpoints,
                           .run = window.tallies.run,
                           .window = window.tallies.window,
                           .window_start = window.start,
                           .window_logs = run.context.record_kind == RecordKind::train ? window.logs : Logs{},
                           .time = run.timeline->ledger(),
                           .step_parts = run.timeline->step_parts(),
                           .callback_times = run.timeline->callback_times(),
                           .callbacks = run.hooks.save_states(),
                           .requests = run.requests.to_save(),
                           .records = window.records,
                           .lost_time = run.folder.lost_time().value_or(0),
                           .run_id = run.folder.run_id(),
                           .loss_share = run.peers->loss_share(),
                           .branch = run.folder.branch(),
                           .earlier_logs = window.earlier});
}

inline void restore(RunParts& run, const nlohmann::json& json, const std::filesystem::path& checkpoint) {
  const Group& group = *run.environment.group;
  SavedRun saved = json.is_array() && !json.empty()
                       ? saved_run::read_for_rank(json, static_cast<std::size_t>(group.rank()),
                                                  static_cast<std::size_t>(group.size()))
                       : saved_run::read(json);
  const std::int64_t step = saved.run.steps;

  Window& window = run.window;
  window.tallies.run = saved.run;
  window.tallies.window = saved.window;
  window.start = saved.window_start;
  window.evaluation_start = saved.time.evaluate;
  window.records = saved.records;
  window.earlier = std::move(saved.earlier_logs);
  add_missing(window.logs, saved.window_logs);
  run.peers->restore(saved.loss_share);

  run.timeline->accounts().restore(saved.time, saved.step_parts, saved.callback_times);
  run.epochs.restore(saved.epoch, saved.epoch_fraction);
  run.requests.restore(saved.requests, step);
  run.hooks.keep_states(std::move(saved.callbacks));
  run.folder.resume({step, saved.records, std::move(saved.run_id), checkpoint, std::move(saved.branch)},
                    saved.lost_time);
  run.current_checkpoint.folder = checkpoint;
  run.checkpoint_paths.add(checkpoint, step);

  State& state = run.state;
  state.global_step = step;
  state.epoch = saved.epoch_fraction;
  state.num_input_tokens_seen = saved.run.counts.tokens;
  state.checkpoints = saved.checkpoints + (checkpoint.empty() ? 0 : 1);
  state.resumed = true;
  state.last_checkpoint_step = step;
}

}  // namespace torchtally::detail
