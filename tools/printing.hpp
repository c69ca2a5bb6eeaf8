#pragma once

// What several commands print alike.

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "torchtally/report/detail/stored_run.hpp"

namespace tool {

/// To stderr: what was damaged, or is not up to date.
void print_notes(const torchtally::detail::StoredRun& run);

/// In ASCII, so that no character of a user's is a control code to a terminal.
void print_ascii_json(const nlohmann::json& json);

/// In aligned columns, with control characters spelt out.
std::string table_text(std::vector<std::vector<std::string>> rows);

}  // namespace tool
