#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string_view>
#include <system_error>

#include "torchtally/callbacks/detail/best_checkpoint.hpp"
#include "torchtally/core/output_folder.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/run_access.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/torch/checkpoints.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_parts.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_ranks.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_writer.hpp"
#include "torchtally/torch/detail/checkpoint/random_state.hpp"

namespace torchtally {
namespace detail {

/// A collective. Only the first rank calls `find`, and every rank gets the folder that it found.
template <class Find>
std::optional<std::filesystem::path> checkpoint_of_first_rank(Group& group, const Find& find) {
  std::filesystem::path folder = text_of_first_rank(group, group.rank() == 0 ? find().value_or("").string() : "");
  if (folder.empty()) return std::nullopt;
  if (std::error_code ignored; !std::filesystem::exists(folder, ignored)) {
    fail("Checkpoints", "rank {} cannot see '{}'; checkpoints need a file system that all ranks share", group.rank(),
         printable(folder.string()));
  }
  return folder;
}

inline std::optional<std::filesystem::path> find_checkpoint_to_resume(Run& run) {
  const TrainingArguments& args = run.args();
  check_output_dir(args);
  run.lock_output_dir();
  if (args.resume_from_checkpoint.newest) {
    return checkpoints::newest_good(args.output_dir, [&](const std::string& message) { run.context().warn(message); });
  }
  checkpoints::verify(args.resume_from_checkpoint.path);
  return args.resume_from_checkpoint.path;
}

inline std::optional<std::filesystem::path> find_best_checkpoint(const Run& run, std::optional<std::int64_t> step) {
  if (!step) return std::nullopt;
  std::filesystem::path folder = checkpoints::folder_for(run.args().output_dir, *step);
  if (!std::filesystem::exists(folder)) return std::nullopt;
  checkpoints::verify(folder);
  return folder;
}

}  // namespace detail

TORCHTALLY_INLINE Checkpoints::Checkpoints(Run& run)
    : run_(&run),
      parts_(std::make_unique<detail::CheckpointParts>(run)),
      writer_(std::make_unique<detail::CheckpointWriter>()) {
  const TrainingArguments& args = run.args();
  const bool keeps_best = args.load_best_model_at_end || !args.metric_for_best_model.empty();
  if (args.output_dir.empty() && (keeps_best || args.save_seconds || args.resume_from_checkpoint.newest ||
                                  detail::save_strategy(args) != IntervalStrategy::no)) {
    detail::fail("Checkpoints", "the arguments ask for checkpoints, which need an output_dir");
  }
  if (!keeps_best) return;
  best_ = std::make_shared<detail::BestCheckpoint>();
  detail::add_own_callback(run, best_);
}

TORCHTALLY_INLINE Checkpoints::~Checkpoints() {
  try {
    writer_->wait();
  } catch (...) {
    run_->context().warn(detail::message_of(std::current_exception()));
  }
}

TORCHTALLY_INLINE void Checkpoints::add_weights(const std::string& name, detail::WeightsOfModel weights) {
  parts_->add_model(name, weights);
}

TORCHTALLY_INLINE void Checkpoints::add_optimizer(const std::string& name, torch::optim::Optimizer& optimizer) {
  parts_->add_optimizer(name, optimizer);
}

TORCHTALLY_INLINE void Checkpoints::add_state_functions(const std::string& name,
                                                        std::function<nlohmann::json()> save_state,
                                                        LoadState load_state, LoadState load_of_ranks) {
  parts_->add_state(name, {std::move(save_state), std::move(load_state), std::move(load_of_ranks)});
}

TORCHTALLY_INLINE std::optional<std::filesystem::path> Checkpoints::resume() {
  if (!run_->args().resume_from_checkpoint) return std::nullopt;
  try {
    return find_and_load();
  } catch (...) {
    run_->context().group.abandon(detail::message_of(std::current_exception()));  // Or the others would wait.
    throw;
  }
}

TORCHTALLY_INLINE std::optional<std::filesystem::path> Checkpoints::find_and_load() {
  std::optional<std::filesystem::path> folder = detail::checkpoint_of_first_rank(
      run_->context().group, [this] { return detail::find_checkpoint_to_resume(*run_); });
  if (!folder) return std::nullopt;
  const auto refuse = [&](std::string_view why) {
    detail::fail("Checkpoints", "cannot resume from '{}': {}", detail::printable(folder->string()), why);
  };
  try {
    parts_->load(*folder);
  } catch (const InputError& error) {
    refuse(error.what());
  } catch (const nlohmann::json::exception& error) {
    refuse(fmt::format("{} lacks something or is damaged: {}", detail::checkpoint_state_file, error.what()));
  } catch (const std::out_of_range&) {
    refuse("its files do not belong together");
  }
  return folder;
}

TORCHTALLY_INLINE void Checkpoints::restore_random_state() const { parts_->restore_random_state(); }

TORCHTALLY_INLINE void Checkpoints::save() {
  const TrainingArguments& args = run_->args();
  if (args.output_dir.empty()) {
    run_->context().warn("[Checkpoints] a save was asked for, but there is no output_dir");
    return;
  }
  const TimeScope scope = run_->time(Phase::checkpoint);
  writer_->wait();
  Group& group = run_->context().group;
  detail::CheckpointContent content = parts_->gather();
  detail::add_other_ranks(group, content);
  const std::filesystem::path folder = detail::checkpoints::folder_for(args.output_dir, run_->state().global_step);
  if (group.rank() == 0) writer_->start(*run_, std::move(content), folder, best_ ? best_->step() : std::nullopt);
  const auto random_state = detail::RandomState::now(parts_->device());
  run_->saved(folder, [this] {
    const TimeScope waiting = run_->time(Phase::checkpoint);
    writer_->wait();
  });
  random_state.restore();  // A resumed run does not repeat what on_save draws.
}

TORCHTALLY_INLINE void Checkpoints::poll() { writer_->poll(); }

TORCHTALLY_INLINE void Checkpoints::finish() {
  const TimeScope scope = run_->time(Phase::checkpoint);
  writer_->wait();
  if (!run_->args().load_best_model_at_end || run_->is_killed()) return;
  const std::optional<std::filesystem::path> best = detail::checkpoint_of_first_rank(
      run_->context().group, [this] { return detail::find_best_checkpoint(*run_, best_->step()); });
  if (best) {
    parts_->load_models(*best);
  } else {
    run_->context().warn("[Checkpoints] load_best_model_at_end found no best checkpoint, so the last weights stay");
  }
}

}  // namespace torchtally
