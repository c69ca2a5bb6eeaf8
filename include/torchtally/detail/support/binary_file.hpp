#pragma once

#include <fcntl.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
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

namespace torchtally::detail {

/// An unbuffered file. Every failure is an IoError with the path and the system's reason.
class BinaryFile {
 public:
  static BinaryFile open(const std::filesystem::path& path) { return {path, O_RDONLY, "open"}; }
  /// Fails if the file exists.
  static BinaryFile create(const std::filesystem::path& path) { return {path, O_WRONLY | O_CREAT | O_EXCL, "create"}; }

  BinaryFile(BinaryFile&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  BinaryFile& operator=(BinaryFile&& other) noexcept {
    std::swap(path_, other.path_);
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  BinaryFile(const BinaryFile&) = delete;
  BinaryFile& operator=(const BinaryFile&) = delete;
  ~BinaryFile() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  [[nodiscard]] std::int64_t size() const {
    const auto end = ::lseek(descriptor_, 0, SEEK_END);
    if (end < 0) refuse("measure");
    return end;
  }

  /// Fills the whole buffer.
  void read(std::int64_t offset, std::span<std::byte> buffer) const {
    while (!buffer.empty()) {
      const auto count = ::pread(descriptor_, buffer.data(), std::min(buffer.size(), largest_transfer), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) refuse("read");
      if (count == 0)
        fail<IoError>("file", "{} shrank to {} bytes while it was read", printable(path_.string()), size());
      buffer = buffer.subspan(static_cast<std::size_t>(count));
      offset += count;
    }
  }

  [[nodiscard]] std::string read_text(std::int64_t offset, std::int64_t bytes) const {
    std::string text(static_cast<std::size_t>(bytes), '\0');
    read(offset, std::as_writable_bytes(std::span{text}));
    return text;
  }

  void write(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const auto count = ::write(descriptor_, bytes.data(), std::min(bytes.size(), largest_transfer));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) refuse("write");
      bytes = bytes.subspan(static_cast<std::size_t>(count));
    }
  }
  void write(std::string_view text) { write(std::as_bytes(std::span{text})); }

  /// Returns once the content is on the disk: a file's bytes, or a folder's names.
  void sync() {
    // Some network and FUSE file systems cannot sync, which is no reason to lose the file.
    if (::fsync(descriptor_) != 0 && errno != EINVAL && errno != ENOTSUP && errno != ENOSYS) refuse("sync");
  }

 private:
  static constexpr std::size_t largest_transfer = std::size_t{1} << 30U;

  BinaryFile(std::filesystem::path path, int flags, std::string_view action)
      : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) refuse(action);
  }

  [[noreturn]] void refuse(std::string_view action) const {
    const auto reason = std::generic_category().message(errno);
    fail<IoError>("file", "cannot {} {}: {}", action, printable(path_.string()), reason);
  }

  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace torchtally::detail
