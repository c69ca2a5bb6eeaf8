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
    nlohmann::json fields = to_json_without_history(output);
    // By this, a reader finds the checkpoints of a folder that was moved.
    if (output.best_checkpoint || output.last_checkpoint) fields["output_dir"] = path.parent_path().string();
    const std::string head = dump(fields, 2);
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
