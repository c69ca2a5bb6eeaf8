#pragma once

// The things that the core needs of files and that standard C++ lacks. Without POSIX, each does nothing.

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#if defined(__unix__) || defined(__APPLE__)
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace torchtally::detail {

#if defined(__unix__) || defined(__APPLE__)

/// Returns once what was written to the file is on the disk.
inline std::error_code sync_to_disk(const std::filesystem::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool done = file >= 0 && (::fsync(file) == 0 || errno == EINVAL || errno == ENOTSUP || errno == ENOSYS);
  const std::error_code error{done ? 0 : errno, std::generic_category()};
  if (file >= 0) ::close(file);
  return error;
}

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
      if (file < 0) return {errno, std::generic_category()};
      if (::flock(file, LOCK_EX | LOCK_NB) != 0) {
        const std::error_code error{errno, std::generic_category()};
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
    ::close(std::exchange(file_, -1));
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

inline std::error_code sync_to_disk(const std::filesystem::path& /*path*/) { return {}; }

class FileLock {
 public:
  std::error_code acquire(const std::filesystem::path& /*path*/) { return {}; }
  static bool may_be_held(const std::filesystem::path& /*path*/) { return true; }
  void release() noexcept {}
};

#endif

}  // namespace torchtally::detail
