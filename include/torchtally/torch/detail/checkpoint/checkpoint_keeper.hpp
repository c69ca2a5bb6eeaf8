#pragma once

#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/version.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/callbacks/detail/best_checkpoint.hpp"
#include "torchtally/core/output_folder.hpp"
#include "torchtally/detail/face/run_access.hpp"
#include "torchtally/detail/face/step_watch.hpp"
#include "torchtally/detail/folder/contents.hpp"
#include "torchtally/detail/folder/loaded_files.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/run/resume_settings.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_parts.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_ranks.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_writer.hpp"
#include "torchtally/torch/detail/checkpoint/save_watcher.hpp"

namespace torchtally::detail {

/// What stands behind Checkpoints, which documents the calls: when a checkpoint is found, loaded, written and checked.
class CheckpointKeeper final : public RunCompanion {
 public:
  explicit CheckpointKeeper(Run& run) : parts(run), run_(&run) {
    const TrainingArguments& args = run.args();
    const bool needs_a_folder = keeps_the_best(args) || saves_regularly(args) || args.resume_from_checkpoint.newest;
    if (args.output_dir.empty() && needs_a_folder) {
      fail("Checkpoints", "the arguments ask for checkpoints, which need an output_dir");
    }
    services_of(run).expect_checkpoints();
    loop_sets_the_rate =
        args.warmup_steps > 0 || warms_up_by_ratio(args) || args.lr_scheduler_type != SchedulerType::constant;
    if (!keeps_the_best(args)) return;
    best_ = std::make_shared<BestCheckpoint>();
    add_own_callback(run, best_);
    services_of(run).find_best_checkpoint_by([best = best_, &services = services_of(run)] {
      const std::optional<std::filesystem::path> found = best->find(services);
      return found && checkpoints::seems_good(*found) ? found : std::nullopt;
    });
  }

  CheckpointParts parts;
  CheckpointWriter writer;
  /// The loop sets the rate from the step, as the arguments say, so a change of the rate is no sign of a scheduler.
  bool loop_sets_the_rate = false;
  /// The loop will wait for the last write anyway, so a failed run's output may as well name that checkpoint.
  bool waits_on_failure = false;

  std::optional<std::filesystem::path> resume() {
    was_asked_to_resume_ = true;
    std::optional<std::filesystem::path> folder = of_first_rank([this] { return find_the_one_to_resume(); });
    if (!folder) return std::nullopt;
    last_ = std::filesystem::absolute(*folder);
    refusing_with_its_name([&] {
      saved_.emplace(*folder, group().rank());
      compare_settings(*saved_);
      parts.load(*saved_);
    });
    warn_of_what_is_not_exact();
    return folder;
  }

  void before_begin() override {
    first_step_ = run_->state().global_step;
    warn_of_a_forgotten_resume();
    if (!run_->args().output_dir.empty() || saved_) parts.note_ready();
    if (run_->args().save_total_limit && group().rank() == 0) note_the_steps_read();
    if (!saved_) return;
    refusing_with_its_name([this] { callback_tensors::load(*run_, *saved_); });
    if (best_) reconsider_the_best();
  }

  void after_begin() override {
    if (saved_) {
      refusing_with_its_name([this] { parts.note_begun(&*saved_); });
    } else if (!run_->args().output_dir.empty()) {
      parts.note_begun(nullptr);
    }
    saved_.reset();
    parts.warn_of_parameters_listed_twice();
    warn_of_a_missing_scheduler();
  }

  void before_end() override {
    warn_of_a_forgotten_save();
    if (!writer.is_writing()) return;
    const TimeScope scope = run_->time(Phase::checkpoint);
    writer.let_it_end();
  }

  void after_failure() override {
    if (waits_on_failure) writer.let_it_end();
  }

  void save() {
    was_asked_to_save_ = true;
    const TimeScope scope = run_->time(Phase::checkpoint);
    writer.wait();
    warn_of_a_missing_scheduler();
    const std::int64_t step = run_->state().global_step;
    const std::optional<std::int64_t> best_step = best_ ? best_->step() : std::nullopt;
    CheckpointContent content = parts.gather(last_);
    content.state["arithmetic"] = arithmetic();
    if (SaveWatcher* watcher = SaveWatcher::current()) {
      if (group().size() > 1) fail("check_resume", "it checks one process, and this run has {} ranks", group().size());
      if (!watcher->look_at(step, content) && step != best_step) return;
    }
    // A collective that is aborted leaves garbage in the weights. The next one then throws, so none is ever saved.
    if (group().size() > 1) run_->context().device.synchronize();
    add_other_ranks(group(), content);
    last_ = checkpoints::folder_for(output_dir(), step);
    std::set<std::int64_t> needed = steps_read_;
    if (best_step) needed.insert(*best_step);
    if (group().rank() == 0) writer.start(*run_, std::move(content), last_, std::move(needed));
    const auto random_state = RandomState::now(parts.device());
    run_->saved(last_, [this] {
      const TimeScope waiting = run_->time(Phase::checkpoint);
      writer.wait();
    });
    random_state.restore();                                  // A resumed run does not repeat what on_save draws.
    if (writer.is_writing() || group().rank() != 0) return;  // While it is written, on_save cannot have added to it.
    try {
      checkpoints::adopt_added_files(last_);
    } catch (const IoError& error) {  // The checkpoint is whole all the same.
      warn(error.what());
    }
  }

  void finish() {
    const TimeScope scope = run_->time(Phase::checkpoint);
    writer.wait();
    warn_of_a_missing_scheduler();
    if (!run_->args().load_best_model_at_end || run_->is_killed()) return;
    const std::optional<std::filesystem::path> best = of_first_rank([this] {
      std::optional<std::filesystem::path> found = best_->find(services_of(*run_));
      if (found) checkpoints::verify(*found);
      return found;
    });
    if (best) {
      parts.load_weights(SavedCheckpoint{*best, group().rank()});
    } else {
      best_->forget();
      warn("[Checkpoints] load_best_model_at_end found no best checkpoint, so the last weights stay");
    }
  }

 private:
  [[nodiscard]] Group& group() const { return run_->context().group; }
  [[nodiscard]] const std::filesystem::path& output_dir() const { return services_of(*run_).output_dir(); }
  void warn(const std::string& message) const { run_->context().warn(message); }

  /// A collective. Only the first rank calls `find`, and every rank gets the folder that it found.
  template <class Find>
  std::optional<std::filesystem::path> of_first_rank(const Find& find) const {
    std::filesystem::path folder = text_of_first_rank(group(), group().rank() == 0 ? find().value_or("").string() : "");
    if (folder.empty()) return std::nullopt;
    if (std::error_code ignored; !std::filesystem::exists(folder, ignored)) {
      fail("Checkpoints", "rank {} cannot see '{}'; checkpoints need a file system that all ranks share",
           group().rank(), printable(folder.string()));
    }
    return folder;
  }

  [[nodiscard]] std::optional<std::filesystem::path> find_the_one_to_resume() const {
    const TrainingArguments& args = run_->args();
    check_output_dir(args);
    // Locking would make a folder that is not there, and the resume may yet be refused.
    if (is_there(args.output_dir)) run_->lock_output_dir();
    if (args.resume_from_checkpoint.newest) {
      const auto warner = [this](const std::string& message) { warn(message); };
      return checkpoints::newest_good(args.output_dir, warner, branch_to_resume(args.output_dir));
    }
    checkpoints::verify(args.resume_from_checkpoint.path);
    return args.resume_from_checkpoint.path;
  }

  /// Without these checkpoints, the program could not be started again as it was.
  void note_the_steps_read() {
    if (output_dir().empty()) return;
    for (const std::int64_t step : checkpoints::steps_in(output_dir())) {
      const std::filesystem::path folder = checkpoints::folder_for(output_dir(), step);
      std::error_code ignored;
      const bool is_named = std::filesystem::equivalent(folder, run_->args().resume_from_checkpoint.path, ignored);
      if (is_named || LoadedFiles::has_any_in(folder)) steps_read_.insert(step);
    }
  }

  template <class Load>
  void refusing_with_its_name(const Load& load) const {
    const auto refuse = [this](std::string_view why) {
      fail("Checkpoints", "cannot resume from '{}': {}", printable(last_.string()), why);
    };
    try {
      load();
    } catch (const InputError& error) {
      refuse(error.what());
    } catch (const nlohmann::json::exception& error) {
      refuse(fmt::format("{} lacks something or is damaged: {}", checkpoints::state_name, error.what()));
    } catch (const std::out_of_range&) {
      refuse("its files do not belong together");
    } catch (const c10::Error& error) {
      refuse(printable(error.what_without_backtrace()));
    }
  }

  void compare_settings(const SavedCheckpoint& saved) const {
    const nlohmann::json& arguments = saved.state().at("arguments");
    const auto ranks = static_cast<std::int64_t>(saved.ranks());
    const auto warner = [this](const std::string& message) { warn(message); };
    compare_arguments(arguments, run_->args(), ranks != group().size(), warner);
    if (ranks != group().size() && group().rank() == 0) {
      warn(change_of_ranks(ranks, count_from_json(arguments.at("gradient_accumulation_steps")), group().size(),
                           run_->args().gradient_accumulation_steps));
    }
    compare_metadata(saved.state(), run_->metadata(), warner);
    if (ranks != group().size() || group().rank() != 0 || !saved.state().contains("arithmetic")) return;
    for_each_change(saved.state().at("arithmetic"), arithmetic(),
                    [this](const auto& key, const auto& was, const auto& is) { warn(inexact_resume(key, was, is)); });
  }

  /// What decides how sums are rounded.
  [[nodiscard]] nlohmann::json arithmetic() const {
    const c10::Device device = parts.device();
    nlohmann::json facts{{"LibTorch", TORCH_VERSION},
                         {"the device", c10::DeviceTypeName(device.type(), /*lower_case=*/true)}};
    if (device.is_cpu()) facts["the number of threads"] = at::get_num_threads();
    return facts;
  }

  void warn_of_what_is_not_exact() const {
    if (parts.has_a_script() && torch::jit::getGraphExecutorOptimize()) {
      warn(
          "[Checkpoints] TorchScript optimizes its graph anew in each process, so this resume may not be exact; call "
          "torch::jit::setGraphExecutorOptimize(false) before training to make it so");
    }
    if (const auto manifest = checkpoints::manifest_if_ours(last_); manifest && !manifest->label.is_finite) {
      warn(
          fmt::format("[Checkpoints] '{}' has weights that are not finite; to go back, give resume_from_checkpoint "
                      "the path of an earlier checkpoint",
                      printable(last_.string())));
    }
  }

  /// Also where there is nothing to resume yet, so that the mistake shows before the first kill.
  void warn_of_a_forgotten_resume() const {
    if (!run_->args().resume_from_checkpoint || was_asked_to_resume_ || run_->state().resumed) return;
    warn(
        "[Checkpoints] resume_from_checkpoint is set, but resume() was not called before Run::begin(), so the run "
        "starts at step 0");
  }

  /// A request lapses once the loop has seen it, so a loop that declines to save gets no warning.
  void warn_of_a_forgotten_save() const {
    if (was_asked_to_save_ || services_of(*run_).insight().is_the_trainers || output_dir().empty()) return;
    const auto& state = run_->state();
    const bool has_unsaved_steps = state.global_step > first_step_ && state.last_checkpoint_step <= first_step_;
    if (!has_unsaved_steps || !run_->context().control.should_save) return;
    warn(
        "[Checkpoints] a save was due, but the loop saved nothing; after each step, call save() if Run::should_save()");
  }

  /// A scheduler may first show itself after the resume.
  void warn_of_a_missing_scheduler() const {
    if (!run_->state().resumed || loop_sets_the_rate || !parts.lacks_a_scheduler()) return;
    warn(
        "[Checkpoints] the program changes its learning rate, and no scheduler is in the checkpoint; if one counts "
        "steps, it starts over at a resume, so give it to add_scheduler()");
  }

  void reconsider_the_best() {
    best_->note_resume(run_->state().global_step, last_);
    const std::filesystem::path beside = checkpoints::without_last_slash(last_).parent_path();
    if (std::error_code ignored; !std::filesystem::equivalent(beside, output_dir(), ignored)) {
      best_->add_earlier_folder(beside);
    }
    std::vector<std::int64_t> steps = best_->steps_in_question();
    std::erase_if(steps, [this](std::int64_t step) {
      return group().rank() != 0 || !best_->find_step(step, services_of(*run_));
    });
    best_->reconsider(run_->context(), saved_->state().at("arguments"), json_of_first_rank(group(), steps));
  }

  Run* run_;
  std::shared_ptr<BestCheckpoint> best_;  // Null unless the arguments ask for the best checkpoint.
  std::optional<SavedCheckpoint> saved_;  // From resume() until the run begins.
  std::filesystem::path last_;            // The checkpoint that was last loaded or saved.
  std::set<std::int64_t> steps_read_;
  std::int64_t first_step_ = 0;  // The steps that were done when this process began.
  bool was_asked_to_resume_ = false;
  bool was_asked_to_save_ = false;
};

}  // namespace torchtally::detail
