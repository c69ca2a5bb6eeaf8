#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "torchtally/core/error.hpp"

namespace torchtally {
namespace detail {
class TextReader;
}  // namespace detail

/// Reads a user's text file or pipe once, from start to end, in one of three ways: as plain text, as one JSON value, or
/// as JSON Lines.
///
///     const nlohmann::json model = tt::TextFile{"model/config.json"}.read_json();
///
/// It takes the encodings and line ends that Config takes. Content that is not text, or not JSON, is an InputError that
/// names the file and the line. A read that the system refuses is an IoError.
class TextFile {
 public:
  /// Opens the file. Throws an InputError if the file is missing, a folder, an archive or a Git LFS pointer. Every
  /// error's message opens with `component` in brackets.
  explicit TextFile(const std::filesystem::path& path, std::string_view component = "TextFile");
  TextFile(const TextFile&) = delete;
  TextFile& operator=(const TextFile&) = delete;
  /// Closes the file.
  ~TextFile();

  /// Appends the next piece of the file to `text`, and returns false once the file is used up. A piece is whole
  /// characters of UTF-8, with `\n` at each line's end and no byte-order mark. The file may be of any size.
  bool read_some(std::string& text);

  /// Parses a file of up to 64 MiB as one JSON value. Comments and trailing commas are allowed, and Python's NaN and
  /// Infinity become strings. A key that is given twice, more than 64 levels and more than 4 million values are
  /// refused.
  [[nodiscard]] nlohmann::json read_json();

  /// Parses each line as read_json() parses a file, and calls `visit` with the value and the line's number, counted
  /// from 1. Blank lines, and lines that begin with # or //, are skipped. The file may be of any size.
  void for_each_json_line(const std::function<void(const nlohmann::json& value, std::int64_t line)>& visit);

  /// As read_json(), but each object keeps its keys in the file's order.
  [[nodiscard]] nlohmann::ordered_json read_ordered_json();
  /// As for_each_json_line(), but each object keeps its keys in the file's order.
  void for_each_ordered_json_line(
      const std::function<void(const nlohmann::ordered_json& value, std::int64_t line)>& visit);

 private:
  std::unique_ptr<detail::TextReader> reader_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/formats/text_file.ipp"
#endif
