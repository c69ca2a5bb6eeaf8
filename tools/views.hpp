#pragma once

// The commands that show one run. Each gives the program's exit code.

#include <string>

namespace tool {

/// `file` may be empty.
int report(const std::string& folder, const std::string& file);

int summary(const std::string& folder, bool as_json);

int watch(const std::string& folder, double interval);

}  // namespace tool
