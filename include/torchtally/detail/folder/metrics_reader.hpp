#pragma once

// Reads a metrics.jsonl for `torchtally sync` and the report, which name the line of each fault.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/core/error.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/text_file.hpp"

namespace torchtally::detail {

inline constexpr std::size_t most_values_in_a_line = 1'000'000;

/// A line that a person or Python wrote, as a run would have written it: strict JSON, with each nested value as a text.
/// A line that is not even lenient JSON, repeats a key or passes a limit is an InputError.
inline std::string as_plain_line(std::string_view component, const std::string& file, std::string_view line,
                                 std::int64_t number) {
  auto json = parse_json<nlohmann::ordered_json>(
      component, file, line, {.max_values = most_values_in_a_line, .lenient = true, .first_line = number});
  for (nlohmann::ordered_json& value : json) {
    if (value.is_structured()) value = value.dump();
  }
  return json.dump();
}

/// Reads line `number` of `file`, counted from 1, into `record`, whose memory is used again. A line that holds no
/// record is an InputError.
inline void read_record(std::string_view component, const std::string& file, std::string_view line, std::int64_t number,
                        Record& record) {
  std::optional<LineParser::Found> found = LineParser::parse(line, record, most_values_in_a_line - 1);
  // The parser stops at a zero byte. Any key that did not reach the record was repeated, nested or empty.
  const bool is_plain =
      found && found->is_record() && found->keys == record.logs.size() + 3 && line.find('\0') == std::string_view::npos;
  if (!is_plain) found = LineParser::parse(as_plain_line(component, file, line, number), record);
  const auto require = [&](bool holds, std::string_view expected) {
    if (!holds) fail(component, "{}:{}: expected {}", printable(file), number, expected);
  };
  require(found && found->is_object, "a JSON object");
  require(found->has_kind, "\"kind\" to be train, eval, system or summary");
  require(found->step && *found->step == std::floor(*found->step), "\"step\" to be a whole number, at least 0");
  require(found->has_time, "\"time\" to be a number");
}

inline Record parse_record(std::string_view component, const std::string& file, std::string_view line,
                           std::int64_t number) {
  Record record;
  read_record(component, file, line, number, record);
  return record;
}

/// Calls visit(line, number) for each line of a metrics.jsonl that is not blank, counted from 1. A last line that was
/// cut off is left out, and then the result is true.
template <class Visitor>
bool for_each_metrics_line(std::string_view component, const std::filesystem::path& path, const Visitor& visit) {
  std::ifstream file = open_to_read(component, path);
  const bool begins_with_record = file.peek() == '{';
  std::string line;
  for (std::int64_t number = 1; std::getline(file, line); ++number) {
    if (line.starts_with(encodings::utf8.mark)) line.erase(0, encodings::utf8.mark.size());
    // Records with only a CR between them are no torn line, and must not be dropped as one.
    const bool may_be_torn = file.eof() && begins_with_record && line.find("\r{") == std::string::npos;
    if (may_be_torn && !nlohmann::json::accept(line)) return true;
    if (line.find_first_not_of(" \t\r") != std::string::npos) visit(std::string_view{line}, number);
  }
  if (file.bad()) fail<IoError>(component, "{}: cannot read it", printable(path.string()));
  return false;
}

/// Calls visit(record, line) for each record, with lines counted from 0, and gives what for_each_metrics_line() does.
/// A line that holds no record is an InputError that names it.
template <class Visitor>
bool for_each_record(std::string_view component, const std::filesystem::path& path, const Visitor& visit) {
  const std::string file = path.string();
  Record record;
  return for_each_metrics_line(component, path, [&](std::string_view line, std::int64_t number) {
    read_record(component, file, line, number, record);
    visit(record, number - 1);
  });
}

}  // namespace torchtally::detail
