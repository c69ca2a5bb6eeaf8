#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/text_file.hpp"

namespace torchtally::detail {

/// One line of metrics.jsonl. `number` counts from 1.
inline Record parse_record(std::string_view component, const std::string& file, std::string_view line,
                           std::int64_t number) {
  auto json = parse_json<nlohmann::ordered_json>(component, file, line,
                                                 {.max_values = 1'000'000, .lenient = true, .first_line = number});
  const auto require = [&](bool holds, std::string_view expected) {
    if (!holds) fail(component, "{}:{}: expected {}", printable(file), number, expected);
  };
  require(json.is_object(), "a JSON object");
  const auto* kind =
      std::ranges::find(record_kind_names, json["kind"].is_string() ? json["kind"].get<std::string>() : "");
  require(kind != record_kind_names.end(), "\"kind\" to be train, eval, system or summary");
  const double step = json["step"].is_number() ? json["step"].get<double>() : -1;
  require(step >= 0 && step <= 0x1p53 && step == std::floor(step), "\"step\" to be a whole number, at least 0");
  require(json["time"].is_number(), "\"time\" to be a number");

  Record record{static_cast<RecordKind>(kind - record_kind_names.begin()), static_cast<std::int64_t>(step),
                json["time"].get<double>()};
  for (const auto& [key, value] : json.items()) read_logged_value(record.logs, key, value);
  return record;
}

/// Calls visit(line, number) for each line of a metrics.jsonl that is not blank, counted from 1. A last line that was
/// cut off is left out, and then the result is true.
template <class Visitor>
bool for_each_metrics_line(std::string_view component, const std::filesystem::path& path, const Visitor& visit) {
  const auto take = [&](std::string_view line, std::int64_t number) {
    if (line.find_first_not_of(" \t\r") != std::string_view::npos) visit(line, number);
  };
  std::ifstream file{path, std::ios::binary};
  std::string line(1U << 16U, '\0');
  line.resize(static_cast<std::size_t>(file.read(line.data(), std::ssize(line)).gcount()));
  // The general reader takes a file that was saved again, but would refuse one cut off inside a character.
  const bool ends_lines_with_cr = line.find("\r{") != std::string::npos;
  if (!line.starts_with('{') || detect_encoding(line).encoding != Encoding::utf8 || ends_lines_with_cr) {
    for_each_line(component, path, take);
    return false;
  }
  file.clear();
  file.seekg(0);
  for (std::int64_t number = 1; std::getline(file, line); ++number) {
    if (file.eof() && !nlohmann::json::accept(line)) return true;
    take(line, number);
  }
  if (file.bad()) fail<IoError>(component, "{}: cannot read it", printable(path.string()));
  return false;
}

/// Calls visit(record, line) for each record, with lines counted from 0, and gives what for_each_metrics_line() does.
/// A line that holds no record is an InputError that names it.
template <class Visitor>
bool for_each_record(std::string_view component, const std::filesystem::path& path, const Visitor& visit) {
  return for_each_metrics_line(component, path, [&](std::string_view line, std::int64_t number) {
    visit(parse_record(component, path.string(), line, number), number - 1);
  });
}

}  // namespace torchtally::detail
