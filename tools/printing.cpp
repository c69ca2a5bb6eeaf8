#include "printing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>

namespace tool {
namespace {

using torchtally::detail::printable;

/// In columns of a terminal, as fmt estimates them.
std::size_t width_of(const std::string& text) {
  const std::size_t ample = 2 * text.size();
  return ample - (fmt::formatted_size("{:<{}}", text, ample) - text.size());
}

}  // namespace

void print_notes(const torchtally::detail::StoredRun& run) {
  for (const std::string& note : run.notes) fmt::print(stderr, "{}: {}\n", printable(run.name), printable(note));
}

void print_ascii_json(const nlohmann::json& json) {
  fmt::print("{}\n", json.dump(2, ' ', true, nlohmann::json::error_handler_t::replace));
}

std::string table_text(std::vector<std::vector<std::string>> rows) {
  std::vector<std::size_t> widths;
  for (auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      constexpr std::size_t widest = 48;  // A longer cell pushes its own row aside, and no other.
      widths[i] = std::max(widths[i], std::min(width_of(row[i]), widest));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      text += i + 1 < row.size() ? fmt::format("{:<{}}   ", row[i], widths[i]) : row[i];
    text += '\n';
  }
  return text;
}

}  // namespace tool
