#pragma once

#include <algorithm>
#include <cstddef>
#include <istream>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/trackers/detail/text.hpp"

namespace torchtally::detail::csv {

/// Users' text as a cell. What a spreadsheet would take for a formula gets an apostrophe before it. So does text
/// that already looks like that, so that two keys never share a column.
inline std::string cell(std::string_view text) {
  const auto first = text.find_first_not_of(" '\t\r\n");
  const bool is_formula =
      text.starts_with('\t') || text.starts_with('\r') ||
      (first != std::string_view::npos && std::string_view{"=+-@"}.find(text[first]) != std::string_view::npos);
  return (is_formula ? "'" : "") + valid_utf8(text);
}

/// Some locales split at semicolons, tabs or spaces, so those are quoted too.
inline std::string line(std::span<const std::string> cells) {
  std::string text;
  for (const std::string& content : cells) {
    if (content.find_first_of(",;\" \t\r\n") == std::string::npos) {
      text += content;
    } else {
      text += '"';
      for (const char letter : content) text.append(letter == '"' ? 2 : 1, letter);
      text += '"';
    }
    text += &content == &cells.back() ? '\n' : ',';
  }
  return text;
}

struct Row {
  std::vector<std::string> cells{""};
  /// False for a last row that has no line end.
  bool is_ended = false;
};

/// The row that begins with the line `text`, which was the last to be read. Nothing if the file ends inside quotes.
inline std::optional<Row> row_from(std::string text, std::istream& file) {
  Row row;
  for (bool quoted = false;; row.cells.back() += '\n') {
    for (std::size_t i = 0; i < text.size(); ++i) {
      if (quoted && text.compare(i, 2, "\"\"") == 0) {
        row.cells.back() += text[i++];
      } else if (text[i] == '"') {
        quoted = !quoted;
      } else if (!quoted && text[i] == ',') {
        row.cells.emplace_back();
      } else if (quoted || text[i] != '\r') {
        row.cells.back() += text[i];
      }
    }
    row.is_ended = !file.eof();
    if (!quoted) return row;
    if (!std::getline(file, text)) return std::nullopt;
  }
}

/// The next row, or nothing at the end of the file.
inline std::optional<Row> read_row(std::istream& file) {
  std::string text;
  return std::getline(file, text) ? row_from(std::move(text), file) : std::nullopt;
}

/// Whether a line is a whole row of `width` cells that can be copied as it stands, which is ten times as quick.
inline bool is_plain_row(std::string_view text, std::size_t width) {
  return text.find('"') == std::string_view::npos && text.find('\r') == std::string_view::npos &&
         std::cmp_equal(std::ranges::count(text, ',') + 1, width);
}

/// Of a plain row: the kind, the step and the time.
inline std::string first_three_cells(const std::string& text) {
  return text.substr(0, text.find(',', text.find(',', text.find(',') + 1) + 1));
}

}  // namespace torchtally::detail::csv
