#pragma once

#include <string>
#include <vector>

namespace tool {

struct TableArguments {
  std::vector<std::string> folders{};
  std::vector<std::string> keys{};
  std::string sort{};
  bool is_ascending = false;
  bool as_csv = false;
  bool as_json = false;
};

/// Gives the program's exit code.
int table(const TableArguments& arguments);

}  // namespace tool
