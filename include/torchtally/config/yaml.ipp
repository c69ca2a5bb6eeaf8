#pragma once

#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <sstream>
#include <string>
#include <string_view>

#include "torchtally/config/detail/components.hpp"
#include "torchtally/config/detail/yaml_builder.hpp"
#include "torchtally/config/yaml.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/json_text.hpp"

namespace torchtally::detail {

/// Refuses what cannot be seen in an editor, or was pasted in by accident, on the line of an error.
inline void refuse_known_slips(std::string_view source, std::string_view text, int last_line) {
  for (int number = 1; number <= last_line && !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (number + 1 < last_line) continue;  // The parser may notice only on the next line.
    std::string_view slip;
    if (line.starts_with("```")) slip = "remove the Markdown fence";
    if (line.find(no_break_space) != std::string_view::npos) slip = "expected ordinary spaces, got a no-break space";
    if (line.find('\t') < line.find_first_not_of(" \t")) slip = "YAML is indented with spaces, got a tab";
    if (!slip.empty()) fail("Config", "{}:{}: {}", printable(source), number, slip);
  }
}

inline ConfigTree parse_yaml(std::string_view source, const std::string& text) {
  // Without an end marker, yaml-cpp lets a quote that is never closed swallow the rest of the file.
  std::istringstream stream{text + (text.ends_with('\n') ? "" : "\n") + "...\n"};
  YamlBuilder builder;
  try {
    YAML::Parser parser{stream};
    // Empty documents may surround the real one. yaml-cpp finds no end of them after a stray comma.
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      if (documents == 8) fail("Config", "{}: not valid YAML: something stands after the end", printable(source));
    }
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::DOC_IN_SCALAR) {
      fail("Config", "{}:{}: a quote on or after this line is never closed", printable(source), builder.line());
    }
    refuse_known_slips(source, text, error.mark.line + 1);
    // After a colon, yaml-cpp quotes the text at fault, which may be a password.
    const std::string_view problem = std::string_view{error.msg}.substr(0, error.msg.find(": "));
    fail("Config", "{}:{}:{}: {}", printable(source), error.mark.line + 1, error.mark.column + 1, printable(problem));
  }
  return builder.take_root();
}

inline const bool yaml_is_registered = (yaml_parser = &parse_yaml) != nullptr;

}  // namespace torchtally::detail
