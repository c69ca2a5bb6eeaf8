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

namespace detail {

template <class Json>
Json all_as_json(TextReader& reader) {
  return parse_json<Json>(reader.component(), reader.name(), reader.read_all(), {.lenient = true});
}

template <class Json>
void for_each_line_as_json(TextReader& reader, const std::function<void(const Json&, std::int64_t)>& visit) {
  for_each_line(reader, [&](std::string_view text, std::int64_t line) {
    const std::string_view content = without_blanks(text);
    if (content.empty() || content.starts_with('#') || content.starts_with("//")) return;
    visit(parse_json<Json>(reader.component(), reader.name(), text, {.lenient = true, .first_line = line}), line);
  });
}

}  // namespace detail

TORCHTALLY_INLINE nlohmann::json TextFile::read_json() { return detail::all_as_json<nlohmann::json>(*reader_); }

TORCHTALLY_INLINE nlohmann::ordered_json TextFile::read_ordered_json() {
  return detail::all_as_json<nlohmann::ordered_json>(*reader_);
}

TORCHTALLY_INLINE void TextFile::for_each_json_line(
    const std::function<void(const nlohmann::json& value, std::int64_t line)>& visit) {
  detail::for_each_line_as_json(*reader_, visit);
}

TORCHTALLY_INLINE void TextFile::for_each_ordered_json_line(
    const std::function<void(const nlohmann::ordered_json& value, std::int64_t line)>& visit) {
  detail::for_each_line_as_json(*reader_, visit);
}

}  // namespace torchtally
