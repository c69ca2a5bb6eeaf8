#include "table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <nlohmann/json.hpp>

#include "printing.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/report/detail/run_table.hpp"
#include "torchtally/report/detail/steady_from_records.hpp"
#include "torchtally/trackers/detail/csv_text.hpp"

namespace tool {
namespace {

namespace detail = torchtally::detail;
using detail::printable;
using detail::RunTable;

/// What a column is headed, and where its cells are.
struct Column {
  std::string heading;
  std::string key;
};

/// A folder that cannot be read is named, and left out.
RunTable read_table(const std::vector<std::string>& folders) {
  RunTable table;
  for (const std::string& folder : folders) {
    try {
      const detail::StoredRun run = detail::read_run_to_compare(folder);
      print_notes(run);
      table.add(run, folder);
    } catch (const std::exception& error) {
      fmt::print(stderr, "{} is left out: {}\n", printable(folder), printable(detail::cause_of(error)));
    }
  }
  if (table.rows().empty()) detail::fail("torchtally", "there is no run to list");
  table.tell_names_apart();
  return table;
}

std::vector<Column> columns_of(const RunTable& table, const TableArguments& arguments) {
  const bool is_for_a_program = arguments.as_csv || arguments.as_json;
  std::vector<Column> columns;
  const auto add = [&](const std::string& heading, const std::string& key) {
    const auto shown = std::ranges::find(columns, key, &Column::key);
    if (shown == columns.end()) {
      columns.push_back({heading, key});
    } else if (heading != key) {
      shown->heading = heading;
    }
  };
  for (const std::string& key : table.main_columns()) add(key, key);
  for (const std::string& key : arguments.keys) {
    if (!table.column_for(key)) fmt::print(stderr, "No run has the key '{}'.\n", printable(key));
    add(key, table.column_for(key).value_or(key));
  }
  if (const auto sorted = table.column_for(arguments.sort)) add(*sorted, *sorted);
  for (const std::string& key : table.all_columns()) {
    if (is_for_a_program || key == "failure") add(key, key);
  }
  return columns;
}

void print_text(const RunTable& table, const std::vector<Column>& columns) {
  std::vector<std::vector<std::string>> lines(1);
  for (const Column& column : columns) lines.back().push_back(column.heading);
  for (const RunTable::Row& row : table.rows()) {
    lines.emplace_back();
    for (const Column& column : columns) lines.back().push_back(RunTable::readable_cell(row, column.key));
  }
  fmt::print("{}", table_text(lines));
}

void print_csv(const RunTable& table, const std::vector<Column>& columns) {
  // Through printable(), as the table may go to a terminal.
  const auto text_cell = [](const std::string& text) { return detail::csv::cell(printable(text)); };
  std::vector<std::string> cells;
  cells.reserve(columns.size());
  for (const Column& column : columns) cells.push_back(text_cell(column.heading));
  fmt::print("{}", detail::csv::line(cells));
  for (const RunTable::Row& row : table.rows()) {
    cells.clear();
    for (const Column& column : columns) {
      const nlohmann::json& value = detail::member_of(row, column.key);
      const std::string text = value.is_null() ? "" : detail::plain_text(value);
      cells.push_back(value.is_number() || detail::non_finite_named(text) ? text : text_cell(text));
    }
    fmt::print("{}", detail::csv::line(cells));
  }
}

void print_json(const RunTable& table, const std::vector<Column>& columns) {
  nlohmann::json rows = nlohmann::json::array();
  for (const RunTable::Row& row : table.rows()) {
    nlohmann::json& object = rows.emplace_back(nlohmann::json::object());
    for (const Column& column : columns) {
      if (row.contains(column.key)) object[column.heading] = row.at(column.key);
    }
  }
  print_ascii_json(rows);
}

}  // namespace

int table(const TableArguments& arguments) {
  RunTable runs = read_table(arguments.folders);
  if (!arguments.sort.empty()) {
    const auto column = runs.column_for(arguments.sort);
    if (!column) {
      detail::fail("torchtally", "--sort: no run has the key '{}'; --json shows every key", printable(arguments.sort));
    }
    runs.sort_by(*column, arguments.is_ascending);
  }
  const auto print = arguments.as_csv ? print_csv : arguments.as_json ? print_json : print_text;
  print(runs, columns_of(runs, arguments));
  return 0;
}

}  // namespace tool
