#pragma once

// Without POSIX, locking does nothing.

#include <cerrno>
#include <filesystem>
#include <mutex>
#include <system_error>
#include <vector>

#include "torchtally/detail/support/os/files.hpp"
#include "torchtally/detail/support/os/standard_descriptors.hpp"

#if defined(__unix__) || defined(__APPLE__)
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace torchtally::detail {

#if defined(__unix__) || defined(__APPLE__)

/// An exclusive lock on a file of its own, which the system releases when the process dies. A forked child has no share
/// in it. A lock on the folder itself would not reach other machines over NFS.
class FileLock {
 public:
  FileLock() = default;
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { release(); }

  /// Gives operation_would_block if another holds it. Gives no_lock_available if the file system cannot lock; the file
  /// then only marks the folder until release().
  std::error_code acquire(const std::filesystem::path& path) {
    platform::plug_standard_descriptors();
    const std::scoped_lock no_fork{holders().mutex};
    if (file_ >= 0) return {};
    path_ = path;
    holders().locks.reserve(holders().locks.size() + 1);  // So that nothing throws once the file is open.
    for (;;) {
      const int file = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
      if (file < 0) return platform::last_error();
      const std::error_code error = try_to_lock(file, LOCK_EX);
      // Without its name, the file was removed in between by its holder.
      const bool is_ours = error ? error == std::errc::no_lock_available : is_named(file, path);
      if (is_ours) {
        file_ = file;
        holders().locks.push_back(this);
      } else {
        ::close(file);
      }
      if (is_ours || error) return error;
    }
  }

  /// False only where it is certain that nobody holds it, as where nobody can.
  static bool may_be_held(const std::filesystem::path& path) {
    const std::error_code error = probe(path);
    return error && error != std::errc::no_such_file_or_directory && error != std::errc::no_lock_available;
  }

  /// Whether the file is there, on a file system that cannot lock it.
  static bool cannot_be_held(const std::filesystem::path& path) { return probe(path) == std::errc::no_lock_available; }

  void release() noexcept {
    const std::scoped_lock no_fork{holders().mutex};
    if (file_ < 0) return;
    if (is_named(file_, path_)) ::unlink(path_.c_str());
    close();
    std::erase(holders().locks, this);
  }

 private:
  /// The locks that this process holds. Each fork() waits for the mutex.
  struct Holders {
    Holders() {
      ::pthread_atfork([] { holders().mutex.lock(); }, [] { holders().mutex.unlock(); }, let_go_in_child);
    }
    std::mutex mutex;
    std::vector<FileLock*> locks;
  };

  static Holders& holders() {
    static auto* const all = new Holders;  // Never destroyed, as a static Run may be destroyed later.
    return *all;
  }

  /// A lock lasts until each copy of its descriptor is closed, so a worker would keep it after its parent's death.
  static void let_go_in_child() {
    for (FileLock* lock : holders().locks) lock->close();
    holders().locks.clear();
    holders().mutex.unlock();
  }

  static std::error_code try_to_lock(int file, int kind) {
    while (::flock(file, kind | LOCK_NB) != 0) {
      if (errno == EINTR) continue;
      const bool has_no_locks = platform::means_unsupported(errno) || errno == ENOLCK || errno == EPERM;
      return has_no_locks ? make_error_code(std::errc::no_lock_available) : platform::last_error();
    }
    return {};
  }

  /// It may hold the lock for a moment, and creates nothing.
  static std::error_code probe(const std::filesystem::path& path) {
    platform::plug_standard_descriptors();
    const std::scoped_lock no_fork{holders().mutex};
    const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return platform::last_error();
    const std::error_code error = try_to_lock(file, LOCK_SH);
    ::close(file);
    return error;
  }

  static bool is_named(int file, const std::filesystem::path& path) {
    struct ::stat opened{};
    struct ::stat named{};
    return ::fstat(file, &opened) == 0 && ::stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
  }

  void close() {
    ::close(file_);
    file_ = -1;
  }

  std::filesystem::path path_;
  int file_ = -1;
};

#else

class FileLock {
 public:
  std::error_code acquire(const std::filesystem::path& /*path*/) { return {}; }
  static bool may_be_held(const std::filesystem::path& /*path*/) { return true; }
  static bool cannot_be_held(const std::filesystem::path& /*path*/) { return false; }
  void release() noexcept {}
};

#endif

}  // namespace torchtally::detail
