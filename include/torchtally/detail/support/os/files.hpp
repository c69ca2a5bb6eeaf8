#pragma once

// The calls on files that standard C++ lacks. Each reports a failure as an error code. Without POSIX a file can
// still be written, but not read, and syncing and locking do nothing.

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <system_error>
#include <utility>

#if defined(__unix__) || defined(__APPLE__)
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>
#endif

namespace torchtally::detail::platform {

inline std::error_code last_error() { return {errno, std::generic_category()}; }

enum class Access : std::uint8_t { read, create_new, overwrite, append };

#if defined(__unix__) || defined(__APPLE__)

/// Owns an open file, which programs that this process starts do not inherit.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(Descriptor&& other) noexcept { std::swap(number_, other.number_); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] std::error_code open(const std::filesystem::path& path, Access access) {
    int flags = access == Access::read ? O_RDONLY : O_WRONLY | O_CREAT;
    if (access == Access::create_new) flags |= O_EXCL;
    if (access == Access::overwrite) flags |= O_TRUNC;
    if (access == Access::append) flags |= O_APPEND;
    number_ = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
    return number_ < 0 ? last_error() : std::error_code{};
  }

  [[nodiscard]] std::error_code measure(std::int64_t& bytes) const {
    bytes = ::lseek(number_, 0, SEEK_END);
    return bytes < 0 ? last_error() : std::error_code{};
  }

  /// Leaves in `unfilled` the part of the buffer that lies beyond the end of the file.
  [[nodiscard]] std::error_code read(std::int64_t offset, std::span<std::byte>& unfilled) const {
    while (!unfilled.empty()) {
      const auto count = ::pread(number_, unfilled.data(), std::min(unfilled.size(), largest_transfer), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return last_error();
      if (count == 0) break;
      unfilled = unfilled.subspan(static_cast<std::size_t>(count));
      offset += count;
    }
    return {};
  }

  [[nodiscard]] std::error_code write(std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      const auto count = ::write(number_, bytes.data(), std::min(bytes.size(), largest_transfer));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return last_error();
      bytes = bytes.subspan(static_cast<std::size_t>(count));
    }
    return {};
  }

  [[nodiscard]] std::error_code sync() const {
    // Some network and FUSE file systems cannot sync, which is no reason to lose the file.
    const bool done = ::fsync(number_) == 0 || errno == EINVAL || errno == ENOTSUP || errno == ENOSYS;
    return done ? std::error_code{} : last_error();
  }

  /// A network file system may report a failed write only here.
  [[nodiscard]] std::error_code close() {
    const int result = ::close(number_);
    number_ = -1;
    return result != 0 ? last_error() : std::error_code{};
  }

 private:
  static constexpr std::size_t largest_transfer = std::size_t{1} << 30U;

  int number_ = -1;
};

#else

class Descriptor {
 public:
  std::error_code open(const std::filesystem::path& path, Access access) {
    const char* write_mode = access == Access::append ? "ab" : access == Access::overwrite ? "wb" : "wbx";
    file_.reset(std::fopen(path.string().c_str(), access == Access::read ? "rb" : write_mode));
    return outcome(file_ != nullptr);
  }
  static std::error_code measure(std::int64_t& /*bytes*/) { return make_error_code(std::errc::not_supported); }
  static std::error_code read(std::int64_t /*offset*/, std::span<std::byte>& /*unfilled*/) {
    return make_error_code(std::errc::not_supported);
  }
  std::error_code write(std::span<const std::byte> bytes) {
    return outcome(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
  }
  static std::error_code sync() { return {}; }
  std::error_code close() { return outcome(std::fclose(file_.release()) == 0); }

 private:
  static std::error_code outcome(bool succeeded) { return succeeded ? std::error_code{} : last_error(); }

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, [](std::FILE* file) { return std::fclose(file); }};
};

#endif

}  // namespace torchtally::detail::platform

namespace torchtally::detail {

/// Returns once what was written to the file is on the disk.
inline std::error_code sync_to_disk(const std::filesystem::path& path) {
  platform::Descriptor file;
  const std::error_code error = file.open(path, platform::Access::read);
  return error ? error : file.sync();
}

#if defined(__unix__) || defined(__APPLE__)

/// An exclusive lock on a file of its own, which the system releases when the process dies. A lock on the folder itself
/// would not reach other machines over NFS.
class FileLock {
 public:
  FileLock() = default;
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { release(); }

  /// Gives operation_would_block if another holds it.
  std::error_code acquire(const std::filesystem::path& path) {
    while (file_ < 0) {
      const int file = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
      if (file < 0) return platform::last_error();
      if (::flock(file, LOCK_EX | LOCK_NB) != 0) {
        const std::error_code error = platform::last_error();
        ::close(file);
        return error;
      }
      if (is_named(file, path)) {
        path_ = path;
        file_ = file;
        owner_ = ::getpid();
      } else {  // Its holder removed it in between.
        ::close(file);
      }
    }
    return {};
  }

  /// False only where it is certain that nobody holds it. It may hold the lock for a moment, and creates nothing.
  static bool may_be_held(const std::filesystem::path& path) {
    const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return errno != ENOENT;
    const bool is_free = ::flock(file, LOCK_SH | LOCK_NB) == 0;
    ::close(file);
    return !is_free;
  }

  void release() noexcept {
    if (file_ < 0) return;
    if (owner_ == ::getpid() && is_named(file_, path_)) ::unlink(path_.c_str());
    ::close(file_);
    file_ = -1;
  }

 private:
  static bool is_named(int file, const std::filesystem::path& path) {
    struct ::stat opened{};
    struct ::stat named{};
    return ::fstat(file, &opened) == 0 && ::stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
  }

  std::filesystem::path path_;
  int file_ = -1;
  ::pid_t owner_ = 0;  // A forked child must leave the lock alone.
};

#else

class FileLock {
 public:
  std::error_code acquire(const std::filesystem::path& /*path*/) { return {}; }
  static bool may_be_held(const std::filesystem::path& /*path*/) { return true; }
  void release() noexcept {}
};

#endif

}  // namespace torchtally::detail
