#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/callbacks/detail/best_checkpoint.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"
#include "torchtally/detail/run/resume_settings.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_ranks.hpp"
#include "torchtally/torch/detail/checkpoint/optimizer_state.hpp"
#include "torchtally/torch/detail/checkpoint/random_state.hpp"

namespace torchtally {

/// Something that a checkpoint can carry as JSON, such as a GradScaler or a stream of data.
template <class T>
concept Stateful = requires(T& object, const nlohmann::json& state) {
  { object.save_state() } -> std::convertible_to<nlohmann::json>;
  object.load_state(state);
};

/// Saves and resumes a Run together with its models, optimizers and the random generators, as the Run's arguments ask.
/// The Trainer has one built in. In your own loop:
///
///     tt::Checkpoints checkpoints{run, model, optimizer};
///     checkpoints.resume();
///     run.begin();
///     ... if (run.should_save()) checkpoints.save(); ...
///     checkpoints.finish();
///     run.end();
///
/// All that it is given is borrowed. With several ranks, each makes these calls. Models and optimizers are the first
/// rank's; the generators and the states are each rank's own.
class Checkpoints {
 public:
  explicit Checkpoints(Run& run) : run_(&run) {
    const TrainingArguments& args = run.args();
    const bool keeps_best = args.load_best_model_at_end || !args.metric_for_best_model.empty();
    if (args.output_dir.empty() && (keeps_best || args.save_seconds || args.resume_from_checkpoint.newest ||
                                    detail::save_strategy(args) != IntervalStrategy::no)) {
      detail::fail("Checkpoints", "the arguments ask for checkpoints, which need an output_dir");
    }
    if (keeps_best) best_ = &run.add_callback(detail::BestCheckpoint{});
  }

  template <detail::ModelLike Model>
  Checkpoints(Run& run, Model& model, torch::optim::Optimizer& optimizer) : Checkpoints(run) {
    add_model("model", model);
    add_optimizer("optimizer", optimizer);
  }

  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;

  /// A checkpoint that is still being written is completed, even as an exception unwinds.
  ~Checkpoints() {
    try {
      wait();
    } catch (...) {
      warn(detail::message_of(std::current_exception()));
    }
  }

  /// Its weights go to NAME.safetensors.
  template <detail::ModelLike Model>
  void add_model(const std::string& name, Model& model) {
    models_[free_name(name)] = [&module = detail::module_of(model)] {
      detail::TensorsByName tensors;
      for (auto& named : detail::safetensors::collect(module).tensors) {
        if (named.tensor.defined()) tensors[named.name] = std::move(named.tensor);
      }
      return tensors;
    };
  }

  void add_optimizer(const std::string& name, torch::optim::Optimizer& optimizer) {
    optimizers_[free_name(name)] = &optimizer;
  }

  /// After a change in the number of ranks, a new rank gets the first one's state. An object that can do better has
  /// load_states_of_ranks(json), which then gets an array of them all.
  template <Stateful T>
  void add_state(const std::string& name, T& object) {
    states_[free_name(name)] = {[&object] { return nlohmann::json(object.save_state()); },
                                [&object, &group = group()](const nlohmann::json& of_ranks) {
                                  if constexpr (requires { object.load_states_of_ranks(of_ranks); }) {
                                    if (std::ssize(of_ranks) != group.size())
                                      return object.load_states_of_ranks(of_ranks);
                                  }
                                  const auto rank = static_cast<std::size_t>(group.rank());
                                  object.load_state(of_ranks[rank < of_ranks.size() ? rank : 0]);
                                }};
  }

  /// Before Run::begin(): loads what resume_from_checkpoint names, and gives its folder. Absent for a fresh start.
  std::optional<std::filesystem::path> resume() {
    std::optional<std::filesystem::path> folder = find_checkpoint();
    if (!folder) return std::nullopt;
    const auto refuse = [&](std::string_view why) {
      detail::fail("Checkpoints", "cannot resume from '{}': {}", detail::printable(folder->string()), why);
    };
    try {
      load(*folder);
    } catch (const InputError& error) {
      refuse(error.what());
    } catch (const nlohmann::json::exception& error) {
      refuse(fmt::format("{} lacks something or is damaged: {}", detail::checkpoint_state_file, error.what()));
    } catch (const std::out_of_range&) {
      refuse("its files do not belong together");
    }
    return folder;
  }

  /// resume() does this last. Call it again if you then draw numbers, as by skipping through a shuffled loader.
  void restore_random_state() const {
    if (random_state_) random_state_->restore();
  }

  /// Between steps: writes checkpoint-STEP, in the background where the arguments and memory allow, and fires on_save.
  void save() {
    const TrainingArguments& args = run_->args();
    if (args.output_dir.empty()) {
      warn("[Checkpoints] a save was asked for, but there is no output_dir");
      return;
    }
    const TimeScope scope = run_->time(Phase::checkpoint);
    wait();
    detail::CheckpointContent content = gather();
    detail::add_other_ranks(group(), content);
    const std::filesystem::path folder = detail::checkpoints::folder_for(args.output_dir, run_->state().global_step);
    if (group().rank() == 0) start_writing(std::move(content), folder);
    const auto random_state = detail::RandomState::now(device());
    run_->saved(folder, [this] {
      const TimeScope waiting = run_->time(Phase::checkpoint);
      wait();
    });
    random_state.restore();  // A resumed run does not repeat what on_save draws.
  }

  /// Throws the error of a background write that has failed. It does not wait, so it may be called each step.
  void poll() {
    if (writing_.valid() && writing_.wait_for(std::chrono::seconds{0}) == std::future_status::ready) wait();
  }

  /// Before Run::end(): waits for the last write, and loads the best weights if load_best_model_at_end asks for them.
  void finish() {
    const TimeScope scope = run_->time(Phase::checkpoint);
    wait();
    if (!run_->args().load_best_model_at_end || run_->is_killed()) return;
    const auto best = found_by_first_rank([this]() -> std::optional<std::filesystem::path> {
      auto folder = detail::checkpoints::folder_for(run_->args().output_dir, best_step().value_or(-1));
      if (!best_step() || !std::filesystem::exists(folder)) return std::nullopt;
      detail::checkpoints::verify(folder);
      return folder;
    });
    if (best) {
      load_models(*best);
    } else {
      warn("[Checkpoints] load_best_model_at_end found no best checkpoint, so the last weights stay");
    }
  }

 private:
  struct State {
    std::function<nlohmann::json()> save;
    std::function<void(const nlohmann::json& of_ranks)> load;
  };

  [[nodiscard]] Group& group() const { return run_->context().group; }
  void warn(const std::string& message) const { run_->context().warn(message); }
  [[nodiscard]] auto warner() const {
    return [this](const std::string& message) { warn(message); };
  }
  [[nodiscard]] std::optional<std::int64_t> best_step() const {
    return best_ != nullptr ? best_->step() : std::nullopt;
  }

  void start_writing(detail::CheckpointContent content, const std::filesystem::path& folder) {
    const TrainingArguments& args = run_->args();
    const bool in_background = args.save_in_background && content.snapshot();
    const std::int64_t step = run_->state().global_step;
    auto write = [content = std::move(content), records_are_safe = run_->records_barrier(), folder, step,
                  limit = args.save_total_limit, best = best_step()]() mutable {
      detail::checkpoints::write(folder, [&](const std::filesystem::path& draft) {
        std::exchange(content, {}).write_to(draft);
        records_are_safe();
      });
      if (limit) detail::checkpoints::prune(folder.parent_path(), step, *limit, best);
    };
    writing_ = std::async(in_background ? std::launch::async : std::launch::deferred, std::move(write));
    if (!in_background) wait();
  }

  void wait() {
    if (writing_.valid()) writing_.get();
  }

  [[nodiscard]] std::string free_name(const std::string& name) const {
    if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
      detail::fail("Checkpoints", "a name is made of a-z, 0-9 and _, got '{}'", detail::printable(name));
    }
    if (name == detail::random_file_of(0) || models_.contains(name) || optimizers_.contains(name) ||
        states_.contains(name)) {
      detail::fail("Checkpoints", "the name '{}' is taken", name);
    }
    return name;
  }

  [[nodiscard]] c10::Device device() const {
    std::vector<at::Tensor> all;
    for (const auto& [model, tensors] : models_) {
      for (const auto& [name, tensor] : tensors()) all.push_back(tensor);
    }
    return detail::training_device(all);
  }

  [[nodiscard]] detail::OptimizerState state_of(torch::optim::Optimizer& optimizer) const {
    detail::OptimizerState::Names names;
    for (const auto& [model, tensors] : models_) {
      for (const auto& [name, tensor] : tensors()) {
        names.emplace(tensor.unsafeGetTensorImpl(), fmt::format("{}.{}", model, name));
      }
    }
    return {optimizer, names, warner()};
  }

  [[nodiscard]] detail::CheckpointContent gather() const {
    detail::CheckpointContent content;
    content.state = {{"run", run_->save_state()},
                     {"arguments", run_->args()},
                     {"metadata", run_->metadata()},
                     {"states", nlohmann::json::object()}};
    if (group().rank() == 0) {
      for (const auto& [name, tensors] : models_) content.files[name] = tensors();
      for (const auto& [name, optimizer] : optimizers_) {
        content.state["optimizers"][name] = state_of(*optimizer).save(content.files[name]);
      }
    }
    for (const auto& [name, state] : states_) content.state["states"][name] = state.save();
    detail::change_leaves(content.state["states"], detail::wrap_non_finite);
    content.files[detail::random_file_of(0)] = detail::RandomState::now(device()).states();
    return content;
  }

  std::optional<std::filesystem::path> find_checkpoint() {
    const TrainingArguments& args = run_->args();
    if (!args.resume_from_checkpoint) return std::nullopt;
    return found_by_first_rank([&]() -> std::optional<std::filesystem::path> {
      check_output_dir(args);
      run_->lock_output_dir();
      if (args.resume_from_checkpoint.newest) return detail::checkpoints::newest_good(args.output_dir, warner());
      detail::checkpoints::verify(args.resume_from_checkpoint.path);
      return args.resume_from_checkpoint.path;
    });
  }

  template <class Find>
  std::optional<std::filesystem::path> found_by_first_rank(const Find& find) const {
    std::filesystem::path folder =
        detail::text_of_first_rank(group(), group().rank() == 0 ? find().value_or("").string() : "");
    if (folder.empty()) return std::nullopt;
    if (std::error_code ignored; !std::filesystem::exists(folder, ignored)) {
      detail::fail("Checkpoints", "rank {} cannot see '{}'; checkpoints need a file system that all ranks share",
                   group().rank(), detail::printable(folder.string()));
    }
    return folder;
  }

  void load_models(const std::filesystem::path& folder) const {
    for (const auto& [name, collect] : models_) {
      if (const auto tensors = collect(); !tensors.empty())
        load_safetensors(tensors, detail::tensor_file(folder, name));
    }
  }

  /// What can refuse the checkpoint comes first, so that a refusal changes as little as it can.
  void load(const std::filesystem::path& folder) {
    nlohmann::json saved = detail::read_json("Checkpoints", folder / detail::checkpoint_state_file);
    const nlohmann::json runs = detail::of_each_rank(saved, "/run");
    const bool ranks_changed = std::ssize(runs) != group().size();
    detail::compare_arguments(saved.at("arguments"), run_->args(), ranks_changed, warner());
    if (ranks_changed && group().rank() == 0) {
      warn(detail::change_of_ranks(std::ssize(runs),
                                   detail::count_from_json(saved.at("arguments").at("gradient_accumulation_steps")),
                                   group().size(), run_->args().gradient_accumulation_steps));
    }
    detail::for_each_change(
        saved.at("metadata"), run_->metadata(),
        [this](const auto& key, const auto& was, const auto& is) { warn(detail::inexact_resume(key, was, is)); });
    for (const auto& [name, optimizer] : optimizers_) state_of(*optimizer).check(saved.at("optimizers").at(name));
    for (const auto& [name, state] : states_) {
      nlohmann::json of_ranks = detail::of_each_rank(saved, "/states/" + name);
      detail::change_leaves(of_ranks, detail::unwrap_non_finite);
      state.load(of_ranks);
    }
    load_models(folder);
    for (const auto& [name, optimizer] : optimizers_) {
      const std::filesystem::path file = detail::tensor_file(folder, name);
      state_of(*optimizer)
          .load(saved.at("optimizers").at(name),
                std::filesystem::exists(file) ? read_safetensors(file).tensors : detail::TensorsByName{});
    }
    run_->load_state(runs, folder);
    const auto rank = static_cast<std::size_t>(group().rank());
    random_state_ =
        rank < runs.size()
            ? detail::RandomState{device(),
                                  read_safetensors(detail::tensor_file(folder, detail::random_file_of(rank))).tensors}
            : detail::RandomState::now(device());
    restore_random_state();
  }

  Run* run_;
  const detail::BestCheckpoint* best_ = nullptr;
  std::map<std::string, std::function<detail::TensorsByName()>> models_;
  std::map<std::string, torch::optim::Optimizer*> optimizers_;
  std::map<std::string, State> states_;
  std::optional<detail::RandomState> random_state_;
  std::future<void> writing_;
};

}  // namespace torchtally
