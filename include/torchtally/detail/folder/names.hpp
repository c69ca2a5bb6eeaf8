#pragma once

#include <array>
#include <string_view>

namespace torchtally::detail {

inline constexpr std::string_view metrics_file_name = "metrics.jsonl";
inline constexpr std::string_view train_output_file_name = "train_output.json";
inline constexpr std::string_view manifest_file_name = "run_manifest.json";
inline constexpr std::string_view progress_file_name = "run_progress.json";
inline constexpr std::string_view report_file_name = "report.html";
inline constexpr std::string_view trace_file_name = "trace.json";
inline constexpr std::string_view lock_file_name = ".torchtally.lock";

/// What a run leaves in its folder, beside checkpoints. Nothing else there is ever touched.
inline constexpr auto run_file_names =
    std::to_array<std::string_view>({metrics_file_name, train_output_file_name, manifest_file_name, progress_file_name,
                                     report_file_name, trace_file_name, "metrics.csv", "metrics.prom", "tensorboard"});

/// checkpoint-STEP, or what an interrupted save left.
inline bool is_checkpoint_name(std::string_view name) {
  constexpr std::string_view prefix = "checkpoint-";
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return name.ends_with(".partial") || name.ends_with(".previous") || name.ends_with(".removed") ||
         (!name.empty() && name.find_first_not_of("0123456789") == std::string_view::npos);
}

}  // namespace torchtally::detail
