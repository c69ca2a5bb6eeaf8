#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/run_access.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"
#include "torchtally/detail/formats/checkpoint_pruning.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_content.hpp"

namespace torchtally::detail {

/// Writes one checkpoint at a time, and then deletes the checkpoints beyond save_total_limit.
class CheckpointWriter {
 public:
  /// Call wait() first. The write goes on in the background, if the arguments and the free memory allow. The
  /// checkpoints of the `needed` steps are not pruned.
  void start(Run& run, CheckpointContent content, const std::filesystem::path& folder, std::set<std::int64_t> needed) {
    const bool in_background = run.args().save_in_background && take_snapshot(run, content);
    checkpoints::Placement placement{services_of(run).branch(), run.state().global_step, content.is_finite};
    auto write = [content = std::move(content), placement = std::move(placement), folder, needed = std::move(needed),
                  guards = services_of(run).guards_of_a_save(), records_are_safe = run.records_barrier(),
                  feed = run.context().system_feed(), limit = run.args().save_total_limit]() mutable {
      // The future keeps the captures until wait(), but the folder is to be free as soon as the write ends.
      const auto held = std::move(guards);
      const auto warn = [&](const std::string& message) { feed->warn(message); };
      const auto fill = [&](const std::filesystem::path& draft) {
        std::exchange(content, {}).write_to(draft);
        records_are_safe();
      };
      checkpoints::write(folder, fill, warn, placement);
      if (limit) checkpoints::prune(folder.parent_path(), placement.step, *limit, needed, warn, placement.branch);
    };
    writing_ = std::async(in_background ? std::launch::async : std::launch::deferred, std::move(write));
    if (!in_background) wait();
  }

  /// True from a start() in the background until wait().
  [[nodiscard]] bool is_writing() const { return writing_.valid(); }

  /// Throws the write's error, once.
  void wait() {
    if (writing_.valid()) writing_.get();
  }

  /// As wait(), but the error is left for that call.
  void let_it_end() const {
    if (writing_.valid()) writing_.wait();
  }

  /// As wait(), but only for a write that has ended.
  void poll() {
    if (writing_.valid() && writing_.wait_for(std::chrono::seconds{0}) == std::future_status::ready) wait();
  }

 private:
  bool take_snapshot(Run& run, CheckpointContent& content) {
    const std::optional<std::string> obstacle = content.snapshot();
    if (!obstacle) return true;
    if (has_warned_) return false;  // The figures change, so each would be a new warning.
    has_warned_ = true;
    run.context().warn(
        fmt::format("[Checkpoints] training waits for the save of step {}, and for any other that finds too little "
                    "memory: {}; free some memory, or set save_in_background to false",
                    run.state().global_step, *obstacle));
    return false;
  }

  std::future<void> writing_;
  bool has_warned_ = false;
};

}  // namespace torchtally::detail
