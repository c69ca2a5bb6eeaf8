#pragma once

#include <exception>
#include <memory>
#include <utility>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/checkpoints.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_keeper.hpp"
#include "torchtally/torch/detail/checkpoint/scheduler_state.hpp"

namespace torchtally {

TORCHTALLY_INLINE Checkpoints::Checkpoints(Run& run)
    : run_(&run), keeper_(std::make_shared<detail::CheckpointKeeper>(run)) {
  detail::services_of(run).add_companion(keeper_);
}

TORCHTALLY_INLINE Checkpoints::~Checkpoints() {
  try {
    keeper_->writer.wait();
  } catch (...) {
    run_->context().warn(detail::message_of(std::current_exception()));
  }
}

TORCHTALLY_INLINE void Checkpoints::add_module(const std::string& name, const detail::ModelHandle& model) {
  auto borrowed = [run = run_, name, model, owner = model.owner()] {
    if (owner.use_count() == 1) {
      run->context().warn(fmt::format(
          "[Checkpoints] the program has replaced the module that was added as '{}', so the old module is saved; "
          "copy new weights into the module instead",
          name));
    }
    return model;
  };
  keeper_->parts.add_model(name, std::move(borrowed), /*is_in_own_loop=*/true);
}

TORCHTALLY_INLINE void Checkpoints::follow_model(const std::string& name, std::function<detail::ModelHandle()> model) {
  keeper_->parts.add_model(name, std::move(model), /*is_in_own_loop=*/false);
}

TORCHTALLY_INLINE void Checkpoints::add_optimizer(const std::string& name, torch::optim::Optimizer& optimizer) {
  follow_optimizer(name, [&optimizer]() -> torch::optim::Optimizer& { return optimizer; });
}

TORCHTALLY_INLINE void Checkpoints::follow_optimizer(const std::string& name,
                                                     std::function<torch::optim::Optimizer&()> optimizer) {
  keeper_->parts.add_optimizer(name, std::move(optimizer));
}

TORCHTALLY_INLINE void Checkpoints::add_tensor(const std::string& name, at::Tensor& variable) {
  keeper_->parts.add_tensor(name, variable);
}

TORCHTALLY_INLINE void Checkpoints::add_scheduler(const std::string& name, torch::optim::LRScheduler& scheduler) {
  add_state_functions(
      name, [&] { return detail::save_scheduler(scheduler); },
      [&](const nlohmann::json& state) { detail::load_scheduler(scheduler, state); }, {}, /*is_a_scheduler=*/true);
}

TORCHTALLY_INLINE void Checkpoints::add_scheduler(const std::string& name,
                                                  torch::optim::ReduceLROnPlateauScheduler& scheduler) {
  add_state_functions(
      name, [&] { return detail::save_scheduler(scheduler); },
      [&](const nlohmann::json& state) { detail::load_scheduler(scheduler, state); }, {}, /*is_a_scheduler=*/true);
}

TORCHTALLY_INLINE void Checkpoints::add_state_functions(const std::string& name,
                                                        std::function<nlohmann::json()> save_state,
                                                        LoadState load_state, LoadState load_of_ranks,
                                                        bool is_a_scheduler) {
  keeper_->parts.add_state(name,
                           {std::move(save_state), std::move(load_state), std::move(load_of_ranks), is_a_scheduler});
}

TORCHTALLY_INLINE std::optional<std::filesystem::path> Checkpoints::resume() {
  if (!run_->args().resume_from_checkpoint) return std::nullopt;
  try {
    return keeper_->resume();
  } catch (...) {
    run_->context().group.abandon(detail::message_of(std::current_exception()));  // Or the others would wait.
    throw;
  }
}

TORCHTALLY_INLINE void Checkpoints::restore_random_state() const { keeper_->parts.restore_random_state(); }

TORCHTALLY_INLINE void Checkpoints::save() {
  if (run_->args().output_dir.empty()) {
    run_->context().warn("[Checkpoints] a save was asked for, but there is no output_dir");
    return;
  }
  keeper_->save();
}

TORCHTALLY_INLINE void Checkpoints::poll() { keeper_->writer.poll(); }

TORCHTALLY_INLINE void Checkpoints::finish() { keeper_->finish(); }

}  // namespace torchtally
