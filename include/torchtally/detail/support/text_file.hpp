#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "torchtally/core/environment.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/terminal.hpp"
#include "torchtally/detail/support/text_encoding.hpp"

namespace torchtally::detail {

inline constexpr std::size_t default_max_text_bytes = std::size_t{64} << 20U;

/// What a file is that begins with `head`, where that is a common stand-in for the text that was meant; else empty.
inline std::string_view known_non_text(std::string_view head) {
  using namespace std::string_view_literals;
  constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kinds{{
      {"version https://git-lfs.", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
      {"\x1F\x8B", "gzip data; unpack it first"},
      {"\x28\xB5\x2F\xFD", "Zstandard data; unpack it first"},
      {"\xFD\x37zXZ\0"sv, "xz data; unpack it first"},
      {"PK\x03\x04", "a zip archive; unpack it first"},
      {"PAR1\x15", "a Parquet file; export it as text"},
  }};
  for (const auto& [magic, kind] : kinds) {
    if (head.starts_with(magic)) return kind;
  }
  return {};
}

/// Reads a text file or a pipe of any size as UTF-8 with \n for each line's end, however it was saved: UTF-8, UTF-16 or
/// UTF-32, with or without a byte-order mark, or Windows-1252 (with a warning); LF, CRLF or CR.
class TextReader {
 public:
  /// `component` opens the messages of errors.
  TextReader(std::string_view component, const std::filesystem::path& path)
      : component_(component), name_(printable(path.string())) {
    std::error_code ignored;
    if (std::filesystem::is_directory(path, ignored)) fail(component_, "{}: expected a file, got a folder", name_);
    file_.open(path, std::ios::binary);
    if (!file_) {
      const int reason = errno;
      if (reason == ENOENT || reason == ENOTDIR) fail(component_, "{}: no such file", name_);
      fail<IoError>(component_, "{}: cannot open it: {}", name_, std::generic_category().message(reason));
    }
    read_bytes();
    if (const auto kind = known_non_text(bytes_); !kind.empty()) {
      fail(component_, "{}: expected text, got {}", name_, kind);
    }
    const auto [encoding, mark_bytes] = detect_encoding(bytes_);
    encoding_ = encoding;
    may_be_windows1252_ = encoding == Encoding::utf8 && mark_bytes == 0;
    bytes_.erase(0, mark_bytes);
  }

  /// The path, safe to print.
  [[nodiscard]] const std::string& name() const { return name_; }

  /// Appends the next piece, of whole characters, to `text`. False once the file is used up.
  bool read_some(std::string& text) {
    read_bytes();
    if (bytes_.empty()) return false;
    std::string_view rest = bytes_;
    const std::size_t maybe_cut_off = file_.eof() ? 0 : 3;
    while (rest.size() > maybe_cut_off) {
      const std::size_t plain = encoding_ == Encoding::utf8 ? count_plain_ascii(rest) : 0;
      if (plain > 0) {
        text += rest.substr(0, plain);
        after_carriage_return_ = false;
        rest.remove_prefix(plain);
      } else {
        const Character character = decode(rest);
        append(text, character.code);
        rest.remove_prefix(character.bytes);
      }
    }
    bytes_.erase(0, bytes_.size() - rest.size());
    return true;
  }

 private:
  static std::size_t count_plain_ascii(std::string_view bytes) {
    const auto is_plain = [](char byte) { return static_cast<signed char>(byte) >= ' '; };
    return static_cast<std::size_t>(std::ranges::find_if_not(bytes, is_plain) - bytes.begin());
  }

  void read_bytes() {
    constexpr std::streamsize piece = 1U << 16U;
    if (file_.eof()) return;
    const std::size_t held = bytes_.size();
    bytes_.resize(held + piece);
    file_.read(&bytes_[held], piece);
    if (file_.bad()) fail<IoError>(component_, "{}: cannot read it: {}", name_, std::generic_category().message(errno));
    bytes_.resize(held + static_cast<std::size_t>(file_.gcount()));
  }

  /// The first character beyond ASCII decides between UTF-8 and Windows-1252.
  Character decode(std::string_view bytes) {
    Character character = decode_character(bytes, encoding_);
    if (character.bytes == 0 && may_be_windows1252_) {
      character = decode_windows1252(bytes);
      if (character.bytes > 0) {
        encoding_ = Encoding::windows1252;
        print_warning(fmt::format("[{}] {}:{}: not UTF-8, so read as Windows-1252; if that is wrong, save it as UTF-8",
                                  component_, name_, line_));
      }
    }
    if (character.bytes == 0) {
      fail(component_, "{}:{}: expected {} text, got a broken character at byte 0x{:02X}; save the file as UTF-8",
           name_, line_, encoding_name(encoding_), static_cast<unsigned char>(bytes.front()));
    }
    if (character.code == 0) fail(component_, "{}:{}: expected text, got a zero byte", name_, line_);
    if (character.code >= 0x80) may_be_windows1252_ = false;
    return character;
  }

  void append(std::string& text, char32_t code) {
    const bool ends_crlf = code == '\n' && after_carriage_return_;
    after_carriage_return_ = code == '\r';
    // Joining files leaves their byte-order marks in the middle.
    if (ends_crlf || (code == 0xFEFF && (text.empty() || text.back() == '\n'))) return;
    if (code == '\r') code = '\n';
    if (code == '\n') ++line_;
    append_utf8(text, code);
  }

  std::string component_;
  std::string name_;
  std::ifstream file_;
  std::string bytes_;
  Encoding encoding_ = Encoding::utf8;
  bool may_be_windows1252_ = false;
  bool after_carriage_return_ = false;
  std::int64_t line_ = 1;
};

/// The whole file, decoded as by TextReader. Reading stops, with an error, once the text passes `max_bytes`.
inline std::string read_text(std::string_view component, const std::filesystem::path& path,
                             std::size_t max_bytes = default_max_text_bytes) {
  TextReader reader{component, path};
  std::string text;
  while (reader.read_some(text)) {
    if (text.size() > max_bytes) fail(component, "{}: larger than the limit of {} bytes", reader.name(), max_bytes);
  }
  return text;
}

/// Calls visit(line, number) for each line, without its end and counted from 1. Memory is that of the longest line.
template <class Visitor>
void for_each_line(std::string_view component, const std::filesystem::path& path, const Visitor& visit,
                   std::size_t max_line_bytes = default_max_text_bytes) {
  TextReader reader{component, path};
  std::string text;
  std::int64_t number = 1;
  const auto check_length = [&](std::size_t bytes) {
    if (bytes <= max_line_bytes) return;
    fail(component, "{}:{}: the line is longer than the limit of {} bytes", reader.name(), number, max_line_bytes);
  };
  for (std::size_t searched = 0; reader.read_some(text); searched = text.size()) {
    std::size_t begin = 0;
    for (auto end = text.find('\n', searched); end != std::string::npos; end = text.find('\n', begin)) {
      check_length(end - begin);
      visit(std::string_view{text}.substr(begin, end - begin), number++);
      begin = end + 1;
    }
    text.erase(0, begin);
    check_length(text.size());
  }
  if (!text.empty()) visit(std::string_view{text}, number);
}

}  // namespace torchtally::detail
