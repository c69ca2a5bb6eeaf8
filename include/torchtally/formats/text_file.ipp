#pragma once

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/text_file.hpp"
#include "torchtally/detail/support/words.hpp"
#include "torchtally/formats/text_file.hpp"

namespace torchtally {

TORCHTALLY_INLINE TextFile::TextFile(const std::filesystem::path& path, std::string_view component)
    : reader_(std::make_unique<detail::TextReader>(component, path)) {}

TORCHTALLY_INLINE TextFile::~TextFile() = default;

TORCHTALLY_INLINE bool TextFile::read_some(std::string& text) { return reader_->read_some(text); }

TORCHTALLY_INLINE nlohmann::json TextFile::read_json() {
  return detail::parse_json(reader_->component(), reader_->name(), reader_->read_all(), {.lenient = true});
}

TORCHTALLY_INLINE void TextFile::for_each_json_line(
    const std::function<void(const nlohmann::json& value, std::int64_t line)>& visit) {
  detail::for_each_line(*reader_, [&](std::string_view text, std::int64_t line) {
    const std::string_view content = detail::without_blanks(text);
    if (content.empty() || content.starts_with('#') || content.starts_with("//")) return;
    visit(detail::parse_json(reader_->component(), reader_->name(), text, {.lenient = true, .first_line = line}), line);
  });
}

}  // namespace torchtally
