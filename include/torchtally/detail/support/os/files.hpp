#pragma once

// The calls on files that standard C++ lacks. Each reports a failure as an error code. Without POSIX a file can
// still be written, but not read, and syncing does nothing.

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <system_error>
#include <utility>

#include "torchtally/detail/support/os/standard_descriptors.hpp"

#if defined(__unix__) || defined(__APPLE__)
#include <fcntl.h>
#include <sys/types.h>
#include <unistd.h>
#endif

namespace torchtally::detail::platform {

inline std::error_code last_error() { return {errno, std::generic_category()}; }

enum class Access : std::uint8_t { read, create_new, overwrite, append };

#if defined(__unix__) || defined(__APPLE__)

/// Whether this errno is one of those by which a file system says that it lacks a call.
inline bool means_unsupported(int reason) {
  constexpr int kernel_enotsupp = 524;  // No header has it, but some mounts, such as Cray's, let it through.
  constexpr std::array reasons{ENOSYS, ENOTSUP, EOPNOTSUPP, EINVAL, ENOTTY, kernel_enotsupp};
  return std::find(reasons.begin(), reasons.end(), reason) != reasons.end();
}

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
    plug_standard_descriptors();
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
    const bool done = ::fsync(number_) == 0 || means_unsupported(errno);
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

}  // namespace torchtally::detail
