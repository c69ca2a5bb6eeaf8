#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/os/files.hpp"

namespace torchtally::detail {

[[noreturn]] inline void fail_on_file(std::string_view action, const std::filesystem::path& path,
                                      std::error_code error) {
  fail<IoError>("torchtally", "cannot {} '{}': {}", action, printable(path.string()), error.message());
}

/// An open file. Every failure is an IoError with the path and the system's reason.
class File {
 public:
  /// Opens a file to read, or a file or folder to sync.
  static File open(const std::filesystem::path& path) { return {path, Access::read}; }
  /// Creates a file that must not exist yet. Each write goes straight to the system.
  static File create(const std::filesystem::path& path) { return {path, Access::create_new}; }
  /// Creates or empties a file. Small writes are buffered, and are lost without close().
  static File overwrite(const std::filesystem::path& path) { return {path, Access::overwrite}; }
  /// Creates a file or writes at its end. Each write goes straight to the system.
  static File append_to(const std::filesystem::path& path) { return {path, Access::append}; }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  [[nodiscard]] std::int64_t size() const {
    std::int64_t bytes = 0;
    check("measure", descriptor_.measure(bytes));
    return bytes;
  }

  /// Fills the whole buffer.
  void read(std::int64_t offset, std::span<std::byte> buffer) const {
    check("read", descriptor_.read(offset, buffer));
    if (buffer.empty()) return;
    fail<IoError>("file", "{} shrank to {} bytes while it was read", printable(path_.string()), size());
  }

  [[nodiscard]] std::string read_text(std::int64_t offset, std::int64_t bytes) const {
    std::string text(static_cast<std::size_t>(bytes), '\0');
    read(offset, std::as_writable_bytes(std::span{text}));
    return text;
  }

  void write(std::span<const std::byte> bytes) {
    flush();
    check("write", descriptor_.write(bytes));
  }

  void write(std::string_view text) {
    if (access_ == Access::overwrite && buffer_.size() + text.size() <= buffer_bytes) {
      buffer_ += text;
    } else {
      write(std::as_bytes(std::span{text}));
    }
  }

  /// Returns once the content is on the disk: a file's bytes, or a folder's names.
  void sync() {
    flush();
    check("sync", descriptor_.sync());
  }

  void close() {
    flush();
    check("write", descriptor_.close());
  }

 private:
  using Access = platform::Access;
  static constexpr std::size_t buffer_bytes = std::size_t{1} << 16U;

  File(std::filesystem::path path, Access access) : path_(std::move(path)), access_(access) {
    check(access == Access::read ? "open" : "create", descriptor_.open(path_, access));
  }

  void flush() {
    check("write", descriptor_.write(std::as_bytes(std::span{buffer_})));
    buffer_.clear();
  }

  /// Messages about a run's text files and about tensor files differ in form, and programs may match either.
  void check(std::string_view action, std::error_code error) const {
    if (!error) return;
    if (access_ == Access::overwrite || access_ == Access::append) fail_on_file(action, path_, error);
    fail<IoError>("file", "cannot {} {}: {}", action, printable(path_.string()), error.message());
  }

  std::filesystem::path path_;
  Access access_;
  platform::Descriptor descriptor_;
  std::string buffer_;
};

enum class Survives : std::uint8_t { a_crash, a_power_cut };

/// Has `fill` write a File that then takes the place of `path`, so that readers see the old file or the new.
template <class Fill>
void replace_file(const std::filesystem::path& path, const Fill& fill, Survives survives = Survives::a_crash) {
  const std::filesystem::path draft = std::filesystem::path{path} += ".tmp";
  std::error_code error;
  try {
    File file = File::overwrite(draft);
    fill(file);
    if (survives == Survives::a_power_cut) file.sync();
    file.close();
    std::filesystem::rename(draft, path, error);
    if (error) fail_on_file("replace", path, error);
  } catch (...) {
    std::filesystem::remove(draft, error);
    throw;
  }
}

}  // namespace torchtally::detail
