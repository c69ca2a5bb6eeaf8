#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <system_error>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/formats/checkpoint_owner.hpp"

namespace torchtally::detail {

/// Remembers where a run's checkpoints went, and tells at its end which of them are there.
class CheckpointPaths {
 public:
  /// Null unless the run keeps its best checkpoint.
  std::function<std::optional<std::filesystem::path>()> find_the_best;
  /// The output folder, if torchtally's own checkpoints go there.
  std::filesystem::path own_folder;

  /// One that was saved, or resumed from. Its write may yet fail, so some earlier ones are kept too.
  void add(const std::filesystem::path& path, std::int64_t step) {
    constexpr std::size_t most = 16;
    if (path.empty()) return;
    if (recent_.size() == most) recent_.pop_back();
    std::error_code ignored;
    recent_.push_front({checkpoints::without_last_slash(std::filesystem::absolute(path, ignored)), step});
  }

  void name_in(TrainOutput& output, const Branch& branch) const {
    output.last_checkpoint = unless_unreadable([&] { return newest(branch); });
    if (find_the_best) output.best_checkpoint = unless_unreadable(find_the_best);
  }

 private:
  struct Saved {
    std::filesystem::path path;
    std::int64_t step;
  };

  template <class Find>
  static std::optional<std::filesystem::path> unless_unreadable(const Find& find) {
    try {
      return find();
    } catch (const IoError&) {
      return std::nullopt;
    }
  }

  [[nodiscard]] std::optional<std::filesystem::path> newest(const Branch& branch) const {
    for (const auto& [path, step] : recent_) {
      if (std::error_code ignored; !std::filesystem::exists(path, ignored)) continue;
      const bool is_ours = path == checkpoints::folder_for(own_folder, step) || checkpoints::manifest_if_ours(path);
      if (!is_ours) return path;  // Of a program's own format, no more can be told.
      if (checkpoints::is_on(branch, path, step) && checkpoints::seems_good(path)) return path;
    }
    return std::nullopt;
  }

  std::deque<Saved> recent_;  // The newest first.
};

}  // namespace torchtally::detail
