#pragma once

// The project's C++ files as text, with the includes of each.

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "support/files.hpp"
#include "support/paths.hpp"

namespace architecture_tests {

struct Include {
  /// For a header of ours, the path below torchtally/.
  std::string path;
  /// The include directly follows `#ifndef TORCHTALLY_COMPILED`.
  bool is_header_only = false;
};

struct File {
  /// Without indentation and `//` comments.
  std::vector<std::string> code;
  std::vector<Include> ours;
  std::vector<std::string> others;
};

using Tree = std::map<std::string, File>;

inline File read_source(const std::filesystem::path& path) {
  const std::string prefix = "torchtally/";
  File file;
  for (std::string line : support::read_lines(path)) {
    // The comment after a namespace's brace stays, as it tells that brace from a function's.
    if (!line.starts_with("}  // namespace")) line = line.substr(0, line.find("//"));
    line.erase(0, line.find_first_not_of(' '));
    line.erase(line.find_last_not_of(' ') + 1);
    if (line.starts_with("#include ")) {
      const std::size_t start = line.find_first_of("<\"") + 1;
      const std::string included = line.substr(start, line.size() - start - 1);
      const bool is_header_only = !file.code.empty() && file.code.back() == "#ifndef TORCHTALLY_COMPILED";
      if (included.starts_with(prefix)) {
        file.ours.push_back({included.substr(prefix.size()), is_header_only});
      } else {
        file.others.push_back(included);
      }
    }
    file.code.push_back(line);
  }
  return file;
}

/// The files below one of the project's folders, by their paths from there.
inline Tree read_tree(const std::string& folder) {
  const std::filesystem::path root = support::source_dir() / folder;
  Tree tree;
  for (const auto& entry : std::filesystem::recursive_directory_iterator{root}) {
    const std::filesystem::path extension = entry.path().extension();
    if (extension != ".hpp" && extension != ".ipp" && extension != ".cpp") continue;
    tree[entry.path().lexically_relative(root).generic_string()] = read_source(entry.path());
  }
  return tree;
}

inline const Tree& library() {
  static const Tree tree = read_tree("include/torchtally");
  return tree;
}

}  // namespace architecture_tests
