#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace finetune {

/// Opens the errors about data.
inline constexpr std::string_view data_component = "Dataset";

/// A row with one of these keys needs a tokenizer.
inline constexpr auto text_keys = std::to_array<const char*>({"text", "prompt", "messages"});

enum class DataForm : std::uint8_t { plain_text, json_lines, json_list };

/// Goes by the name, and then by the first characters, so that rows in a train.jsonl.txt are not learnt as prose.
DataForm form_of(const std::filesystem::path& file, bool may_hold_text_rows);

/// `place` follows the file's name in a message: ":3" for a line, and ": row 3" in a list.
void for_each_row(const std::filesystem::path& file, DataForm form,
                  const std::function<void(const nlohmann::ordered_json& row, const std::string& place)>& visit);

/// Plain text as UTF-8. Editors differ in the blanks that they leave at the end of a file, so those become one newline.
void for_each_piece(const std::filesystem::path& file, const std::function<void(const std::string& text)>& visit);

}  // namespace finetune
