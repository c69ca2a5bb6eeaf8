#include "input/data_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <system_error>

#include "input/text.hpp"
#include "torchtally/formats/text_file.hpp"

namespace finetune {

namespace fs = std::filesystem;
using torchtally::TextFile;

DataForm form_of(const fs::path& file, bool may_hold_text_rows) {
  const std::string extension = in_lower_case(file.extension().string());
  if (extension == ".csv" || extension == ".tsv") {
    fail(data_component, "{}: expected JSONL or plain text, got a table", printable(file.string()));
  }
  // A pipe cannot be looked at first and read afterwards.
  if (std::error_code ignored; !fs::is_regular_file(file, ignored)) {
    return extension == ".txt" ? DataForm::plain_text : DataForm::json_lines;
  }
  std::string text;
  TextFile{file, data_component}.read_some(text);
  const std::string_view head = without_blanks(text);
  const auto has_key = [&](const char* key) { return head.find(fmt::format("\"{}\"", key)) != std::string_view::npos; };
  const bool named_json = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  const bool is_list = head.starts_with('[') && without_blanks(head.substr(1)).find_first_of("{]") == 0;
  const bool has_known_key = has_key("input_ids") || (may_hold_text_rows && std::ranges::any_of(text_keys, has_key));
  const bool opens_a_row = may_hold_text_rows && head.starts_with("{\"");
  const bool has_rows = opens_a_row || ((is_list || head.starts_with('{')) && has_known_key);
  if (!named_json && !has_rows) return DataForm::plain_text;
  return is_list ? DataForm::json_list : DataForm::json_lines;
}

void for_each_row(const fs::path& file, DataForm form,
                  const std::function<void(const nlohmann::ordered_json& row, const std::string& place)>& visit) {
  TextFile reader{file, data_component};
  if (form == DataForm::json_lines) {
    reader.for_each_ordered_json_line(
        [&](const nlohmann::ordered_json& row, std::int64_t line) { visit(row, fmt::format(":{}", line)); });
    return;
  }
  std::int64_t number = 0;
  for (const nlohmann::ordered_json& row : reader.read_ordered_json()) visit(row, fmt::format(": row {}", ++number));
}

void for_each_piece(const fs::path& file, const std::function<void(const std::string& text)>& visit) {
  TextFile reader{file, data_component};
  std::string blanks;
  for (std::string text; reader.read_some(text); text.clear()) {
    const std::size_t end = text.find_last_not_of(" \t\n") + 1;
    if (end > 0) {
      visit(blanks + text.substr(0, end));
      blanks.clear();
    }
    blanks += text.substr(end);
  }
  visit("\n");
}

}  // namespace finetune
