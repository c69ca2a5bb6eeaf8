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

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/os/standard_descriptors.hpp"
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

/// Opens a file or a pipe. A file that is not there is an InputError, and any other failure an IoError.
inline std::ifstream open_to_read(std::string_view component, const std::filesystem::path& path) {
  const std::string name = printable(path.string());
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) fail(component, "{}: expected a file, got a folder", name);
  platform::plug_standard_descriptors();
  std::ifstream file{path, std::ios::binary};
  if (file) return file;
  const int reason = errno;
  if (reason == ENOENT || reason == ENOTDIR) fail(component, "{}: no such file", name);
  fail<IoError>(component, "{}: cannot open it: {}", name, std::generic_category().message(reason));
}

inline constexpr std::size_t largest_stored_text = std::size_t{2} << 30U;

/// The bytes of a file that the library wrote, which is UTF-8 and needs no decoding. More than `most_bytes` is an
/// InputError.
inline std::string read_stored_text(std::string_view component, const std::filesystem::path& path,
                                    std::size_t most_bytes = largest_stored_text) {
  const std::string name = printable(path.string());
  std::ifstream file = open_to_read(component, path);
  std::string text;
  for (std::string piece(std::size_t{1} << 16U, '\0'); file;) {
    file.read(piece.data(), std::ssize(piece));
    if (file.bad()) fail<IoError>(component, "{}: cannot read it: {}", name, std::generic_category().message(errno));
    text.append(piece, 0, static_cast<std::size_t>(file.gcount()));
    if (text.size() > most_bytes) fail(component, "{}: larger than the limit of {} bytes", name, most_bytes);
  }
  return text;
}

/// Reads a user's text file or pipe, of any size, as UTF-8 with no byte-order mark and with \n for LF, CRLF and CR. The
/// file may also be UTF-16, UTF-32 or, with a warning, Windows-1252.
class TextReader {
 public:
  /// `component` opens the messages of errors.
  TextReader(std::string_view component, const std::filesystem::path& path)
      : component_(component), name_(printable(path.string())), file_(open_to_read(component, path)) {
    read_bytes();
    if (const auto kind = known_non_text(bytes_); !kind.empty()) {
      fail(component_, "{}: expected text, got {}", name_, kind);
    }
    encoding_ = detect_encoding(bytes_);
    may_be_windows1252_ = encoding_ == encodings::utf8;
  }

  [[nodiscard]] const std::string& component() const { return component_; }
  /// The path, safe to print.
  [[nodiscard]] const std::string& name() const { return name_; }

  /// Appends the next piece, of whole characters, to `text`. False once the file is used up.
  bool read_some(std::string& text) {
    read_bytes();
    if (bytes_.empty()) return false;
    decode_into(text);
    if (is_stuck() && may_be_windows1252_ && to_utf8(bytes_.substr(0, 1), encodings::windows1252).bytes_used > 0) {
      encoding_ = encodings::windows1252;
      print_warning(fmt::format("[{}] {}:{}: not UTF-8, so read as Windows-1252; if that is wrong, save it as UTF-8",
                                component_, name_, line_));
      decode_into(text);
    }
    if (is_stuck()) {
      fail(component_, "{}:{}: expected {} text, got a broken character at byte 0x{:02X}; save the file as UTF-8",
           name_, line_, encoding_.name, static_cast<unsigned char>(bytes_.front()));
    }
    return true;
  }

  /// The rest of the file. Reading stops, with an error, once the text passes `max_bytes`.
  std::string read_all(std::size_t max_bytes = default_max_text_bytes) {
    std::string text;
    while (read_some(text)) {
      if (text.size() > max_bytes) fail(component_, "{}: larger than the limit of {} bytes", name_, max_bytes);
    }
    return text;
  }

 private:
  void read_bytes() {
    constexpr std::streamsize piece = 1U << 16U;
    if (file_.eof()) return;
    const std::size_t held = bytes_.size();
    bytes_.resize(held + piece);
    file_.read(&bytes_[held], piece);
    if (file_.bad()) fail<IoError>(component_, "{}: cannot read it: {}", name_, std::generic_category().message(errno));
    bytes_.resize(held + static_cast<std::size_t>(file_.gcount()));
  }

  void decode_into(std::string& text) {
    const ConvertedText piece = to_utf8(bytes_, encoding_);
    bytes_.erase(0, piece.bytes_used);
    // The first character beyond ASCII decides between UTF-8 and Windows-1252.
    may_be_windows1252_ = may_be_windows1252_ && is_ascii(piece.text);
    append_lines(text, piece.text);
  }

  /// Whether more is left undecoded than a character that the next read may complete.
  [[nodiscard]] bool is_stuck() const { return bytes_.size() > (file_.eof() ? 0U : 3U); }

  void append_lines(std::string& text, std::string_view piece) {
    const auto is_break = [](char byte) { return byte == '\n' || byte == '\r' || byte == '\0'; };
    while (!piece.empty()) {
      std::size_t size = 1;
      if (piece.front() == '\0') fail(component_, "{}:{}: expected text, got a zero byte", name_, line_);
      if (is_break(piece.front())) {
        if (piece.front() == '\r' || !after_carriage_return_) end_line(text);
      } else if (at_line_start_ && piece.starts_with(encodings::utf8.mark)) {
        size = encodings::utf8.mark.size();  // Joining files leaves their marks in the middle too.
      } else {
        size = static_cast<std::size_t>(std::ranges::find_if(piece, is_break) - piece.begin());
        text += piece.substr(0, size);
        at_line_start_ = false;
      }
      after_carriage_return_ = piece.front() == '\r';
      piece.remove_prefix(size);
    }
  }

  void end_line(std::string& text) {
    text += '\n';
    ++line_;
    at_line_start_ = true;
  }

  std::string component_;
  std::string name_;
  std::ifstream file_;
  std::string bytes_;
  Encoding encoding_ = encodings::utf8;
  bool may_be_windows1252_ = false;
  bool at_line_start_ = true;
  bool after_carriage_return_ = false;
  std::int64_t line_ = 1;
};

/// The whole of a user's file.
inline std::string read_text(std::string_view component, const std::filesystem::path& path,
                             std::size_t max_bytes = default_max_text_bytes) {
  return TextReader{component, path}.read_all(max_bytes);
}

/// Calls visit(line, number) for each line, without its end and counted from 1. Memory is that of the longest line.
template <class Visitor>
void for_each_line(TextReader& reader, const Visitor& visit, std::size_t max_line_bytes = default_max_text_bytes) {
  std::string text;
  std::int64_t number = 1;
  const auto check_length = [&](std::size_t bytes) {
    if (bytes <= max_line_bytes) return;
    fail(reader.component(), "{}:{}: the line is longer than the limit of {} bytes", reader.name(), number,
         max_line_bytes);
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
