#pragma once

#include <string_view>

namespace torchtally::detail {

inline constexpr std::string_view metrics_file_name = "metrics.jsonl";
inline constexpr std::string_view media_file_name = "media.jsonl";
inline constexpr std::string_view train_output_file_name = "train_output.json";
inline constexpr std::string_view manifest_file_name = "run_manifest.json";
inline constexpr std::string_view progress_file_name = "run_progress.json";
inline constexpr std::string_view report_file_name = "report.html";
inline constexpr std::string_view trace_file_name = "trace.json";
inline constexpr std::string_view csv_file_name = "metrics.csv";
inline constexpr std::string_view prometheus_file_name = "metrics.prom";
inline constexpr std::string_view tensorboard_folder_name = "tensorboard";
inline constexpr std::string_view wandb_folder_name = "wandb";
inline constexpr std::string_view lock_file_name = ".torchtally.lock";

}  // namespace torchtally::detail
