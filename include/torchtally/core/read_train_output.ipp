#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/read_train_output.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/folder/metrics_reader.hpp"
#include "torchtally/detail/folder/stored_output.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/stored_json.hpp"

namespace torchtally {
namespace detail {

/// `folder` holds the file, and is empty for a text alone.
inline TrainOutput train_output_in(std::string_view text, const std::string& source, WithHistory history,
                                   const std::filesystem::path& folder) {
  const std::vector<std::string_view> lines = cut_off_history(text);
  const std::string head = lines.empty() ? "" : std::string{text} + "}";
  const auto json = parse_json<nlohmann::ordered_json>("TrainOutput", source, lines.empty() ? text : head,
                                                       {.max_values = 32'000'000, .lenient = true});
  TrainOutput output;
  try {
    output = train_output_from(Stored{json}, source, folder);
  } catch (const DamagedField& error) {
    fail("TrainOutput", "{}: {}", printable(source), error.what());
  }
  if (history == WithHistory::no) {
    output.log_history = {};
    return output;
  }
  std::int64_t number = std::ranges::count(text, '\n') + 3;  // The line of the first record.
  for (const std::string_view line : lines) {
    output.log_history.push_back(parse_record("TrainOutput", source, line, number));
    ++number;
  }
  return output;
}

}  // namespace detail

TORCHTALLY_INLINE TrainOutput read_train_output(const std::filesystem::path& path, WithHistory history) {
  const std::string text = detail::read_stored_text("TrainOutput", path);
  return detail::train_output_in(text, path.string(), history, std::filesystem::absolute(path).parent_path());
}

TORCHTALLY_INLINE TrainOutput parse_train_output(std::string_view text, const std::string& source,
                                                 WithHistory history) {
  return detail::train_output_in(text, source, history, {});
}

}  // namespace torchtally
