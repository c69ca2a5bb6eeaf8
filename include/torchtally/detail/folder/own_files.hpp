#pragma once

// Tells the files that torchtally wrote from others of the same name, by what is in them.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

#include "torchtally/detail/folder/names.hpp"

namespace torchtally::detail {

/// A file of ours has both texts in its first bytes.
struct Signature {
  std::string_view name;
  std::string_view start;
  std::string_view further_on{};
};

inline constexpr auto signatures = std::to_array<Signature>({
    {report_file_name, "<!DOCTYPE html>", " - torchtally</title>"},
    {trace_file_name, R"({"traceEvents":[)", R"("name":"process_name","args":{"name":"rank )"},
    {csv_file_name, "kind,step,time"},
    {csv_file_name, R"("kind",)", "step"},  // As a spreadsheet may have saved it since.
    {prometheus_file_name, "# HELP torchtally_"},
    {progress_file_name, R"({"figures":)"},
    {train_output_file_name, "{", R"("stop_reason":)"},
    {metrics_file_name, R"({"kind":")", R"(","step":)"},
    {media_file_name, R"({"kind":")", R"(,"data":{)"},
    {manifest_file_name, "{", R"("creation_time":)"},
});

inline bool is_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

/// Whether `file` holds what torchtally writes under `name`. A link is not ours, whatever it leads to.
inline bool is_ours(const std::filesystem::path& file, std::string_view name) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(std::filesystem::symlink_status(file, ignored))) return false;
  std::string head(std::size_t{1} << 18U, '\0');
  std::ifstream stream{file, std::ios::binary};
  stream.read(head.data(), std::ssize(head));
  head.resize(static_cast<std::size_t>(stream.gcount()));
  if (head.starts_with("\xEF\xBB\xBF")) head.erase(0, 3);  // From an editor.
  return std::ranges::any_of(signatures, [&](const Signature& signature) {
    return signature.name == name && head.starts_with(signature.start) &&
           head.find(signature.further_on) != std::string::npos;
  });
}

/// metrics.csv, metrics.1.csv, metrics.2.csv and so on.
inline std::filesystem::path numbered(const std::filesystem::path& file, int number) {
  if (number == 0) return file;
  return file.parent_path() / fmt::format("{}.{}{}", file.stem().string(), number, file.extension().string());
}

/// Where a report, a trace, the media or a tracker's file goes: under its usual name, unless someone else's file has
/// that.
inline std::filesystem::path place_for(const std::filesystem::path& folder, std::string_view name) {
  for (int number = 0;; ++number) {
    std::filesystem::path file = numbered(folder / name, number);
    if (!is_there(file) || is_ours(file, name)) return file;
  }
}

}  // namespace torchtally::detail
