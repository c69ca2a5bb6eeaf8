#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/report/detail/assets.hpp"
#include "torchtally/report/detail/curves_json.hpp"
#include "torchtally/report/detail/profile_page.hpp"
#include "torchtally/report/detail/run_page.hpp"

namespace torchtally::detail {

/// Cut to what anyone would read, and with control characters spelt out, but for the ends of lines.
inline std::string readable(std::string_view text) {
  std::size_t size = std::min<std::size_t>(text.size(), 4000);
  const bool is_cut = size < text.size();
  while (is_cut && size > 0 && (static_cast<unsigned char>(text[size]) & 0xC0U) == 0x80) --size;
  text = text.substr(0, size);
  std::string result;
  for (auto end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    (result += printable(text.substr(0, end))) += '\n';
    text.remove_prefix(end + 1);
  }
  return result + printable(text) + (is_cut ? "..." : "");
}

inline void make_readable(nlohmann::json& json) {
  if (json.is_string()) json = readable(json.get_ref<const std::string&>());
  if (!json.is_structured()) return;
  for (auto member = json.begin(); member != json.end(); ++member) {
    const bool is_picture = json.is_object() && member.key() == "png";
    if (!is_picture) make_readable(*member);
  }
}

/// For an element's content. Going through JSON mends bytes that are not UTF-8.
inline std::string html_text(std::string_view text) {
  std::string result;
  for (const char letter : nlohmann::json::parse(dump(readable(text))).get<std::string>()) {
    result += letter == '<' ? "&lt;" : letter == '>' ? "&gt;" : letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return result;
}

/// With no "<" in it, nothing can end the script element or open a comment.
inline std::string script_json(const nlohmann::json& json) {
  std::string result;
  for (const char letter : dump(json)) {
    if (letter == '<') {
      result += "\\u003c";
    } else {
      result += letter;
    }
  }
  return result;
}

/// Writes one run's page, or a comparison's. `data` has the "title", and what else assets/page.js wants beside
/// the runs. `plain_text` is for a viewer that runs no scripts. `media` is the first run's.
inline void write_page(const std::filesystem::path& path, std::span<const StoredRun> runs, nlohmann::json data,
                       std::string_view plain_text, nlohmann::json media = {}) {
  for (const StoredRun& run : runs) data["runs"].push_back(run_to_page(run));
  if (runs.size() == 1) data["runs"][0]["profile"] = profile_to_page(runs.front());
  make_readable(data);
  // The curves get what the rest leaves of 2 MB.
  constexpr std::size_t most_bytes = 1'800'000;
  const std::size_t room = most_bytes - std::min(dump(data).size(), most_bytes / 2);
  for (std::size_t i = 0; i < runs.size(); ++i) {
    nlohmann::json curves = curves_to_json(runs[i].curves.all(), room / runs.size());
    make_readable(curves);
    data["runs"][i].update(curves);
  }
  make_readable(media);
  data["runs"][0]["media"] = std::move(media);

  replace_file(path, [&](File& file) {
    namespace assets = report_assets;
    file.write(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
)");
    const std::string title = html_text(data.at("title").get<std::string>());
    file.write(
        fmt::format("<title>{} - torchtally</title>\n<style>{}</style>\n</head>\n<body>\n", title, assets::style));
    file.write(fmt::format("<noscript><h1>{}</h1><pre>{}</pre><p>The charts need JavaScript.</p></noscript>\n", title,
                           html_text(plain_text)));
    file.write(R"(<script id="data" type="application/json">)" + script_json(data) +
               "</script>\n<script>\n'use strict';");
    file.write(assets::script);
    file.write("</script>\n</body>\n</html>\n");
  });
}

}  // namespace torchtally::detail
