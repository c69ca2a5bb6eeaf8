#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/core/json.hpp"
#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

/// The history goes last and a line at a time: a person reads the top, and a tree of it would be large.
inline void write_train_output(const TrainOutput& output, const std::filesystem::path& path) {
  replace_file(path, [&](File& file) {
    const std::string head = dump(to_json_without_history(output), 2);
    file.write(std::string_view{head}.substr(0, head.rfind('\n')));
    file.write(",\n  \"log_history\": [");
    std::string_view separator = "\n    ";
    for (const Record& record : output.log_history) {
      file.write(std::exchange(separator, ",\n    "));
      file.write(to_json_line(record));
    }
    file.write("\n  ]\n}\n");
  });
}

}  // namespace torchtally::detail
