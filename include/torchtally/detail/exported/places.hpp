#pragma once

// Where in Python the nodes of a graph came from.

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/detail/support/words.hpp"

namespace torchtally::detail::exported {

/// Empty pieces too, so there is at least one.
inline std::vector<std::string_view> pieces_of(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  pieces.push_back(text);
  return pieces;
}

struct ModuleCall {
  /// Differs between two calls of one module.
  std::string key{};
  std::string path{};
  /// Such as "Linear".
  std::string type{};
};

/// Reads "key,path,class;key,path,class", with the outermost call first.
inline std::vector<ModuleCall> module_calls_in(std::string_view stack) {
  std::vector<ModuleCall> calls;
  for (const std::string_view entry : pieces_of(stack, ';')) {
    const std::size_t first = entry.find(',');
    const std::size_t last = entry.rfind(',');
    if (first == last) continue;
    const std::string_view path = entry.substr(first + 1, last - first - 1);
    const std::string_view type = entry.substr(last + 1);
    calls.push_back({.key = std::string{entry.substr(0, first)},
                     .path = std::string{path.substr(0, path.find('@'))},
                     .type = std::string{type.substr(type.rfind('.') + 1)}});
  }
  return calls;
}

/// "model.py:42: x = self.fc(x)", for the innermost frame of a traceback that is not PyTorch's own, if there is one.
inline std::string source_line_in(std::string_view traceback) {
  constexpr std::string_view before_file = "File \"";
  constexpr std::string_view before_line = "\", line ";
  const std::vector<std::string_view> lines = pieces_of(traceback, '\n');
  std::string found;
  bool found_the_users = false;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::string_view frame = without_blanks(lines[i]);
    const std::size_t file_end = frame.rfind(before_line);
    if (!frame.starts_with(before_file) || file_end == std::string_view::npos || file_end < before_file.size())
      continue;
    std::string file{frame.substr(before_file.size(), file_end - before_file.size())};
    if (file.starts_with("<eval_with_key>")) continue;  // Code that export has generated.
    std::ranges::replace(file, '\\', '/');
    const bool is_the_users = file.find("torch/nn/") == std::string::npos && file.find("/torch/_") == std::string::npos;
    if (found_the_users && !is_the_users) continue;
    found_the_users = is_the_users;
    const std::string_view rest = frame.substr(file_end + before_line.size());
    found = fmt::format("{}:{}", file.substr(file.rfind('/') + 1), rest.substr(0, rest.find(',')));
    const std::string_view code = i + 1 < lines.size() ? without_blanks(lines[i + 1]) : "";
    if (!code.empty() && !code.starts_with(before_file)) found += fmt::format(": {}", code);
  }
  return found;
}

/// Keeps each distinct module stack and source line once.
class Places {
 public:
  std::vector<std::vector<ModuleCall>> stacks;
  /// Empty for a node without a traceback.
  std::vector<std::string> lines;

  std::size_t add_stack(const std::string& text) {
    const auto [entry, is_new] = stack_numbers_.try_emplace(text, stacks.size());
    if (is_new) stacks.push_back(module_calls_in(text));
    return entry->second;
  }

  std::size_t add_traceback(std::string_view text) {
    const auto [entry, is_new] = line_numbers_.try_emplace(source_line_in(text), lines.size());
    if (is_new) lines.push_back(entry->first);
    return entry->second;
  }

 private:
  std::map<std::string, std::size_t> stack_numbers_;
  std::map<std::string, std::size_t> line_numbers_;
};

}  // namespace torchtally::detail::exported
