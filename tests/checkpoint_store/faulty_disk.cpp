// The functions at the end take the place of the C library's in this program, also for the C++ library's calls.
#include "faulty_disk.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio_ext.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <mutex>

namespace support {
namespace {

std::mutex mutex;
std::vector<FaultyDisk*> disks;
std::atomic<int> disk_count = 0;

bool mount_refuses(Fault fault, const std::string& call, const std::string& path) {
  std::error_code ignored;
  const bool is_refused = fault == Fault::no_removes ? call == "remove" && std::filesystem::exists(path, ignored)
                                                     : call == "rename" && std::filesystem::is_directory(path, ignored);
  if (is_refused) errno = fault == Fault::no_removes ? EBUSY : ENOTSUP;
  return is_refused;
}

}  // namespace

FaultyDisk::FaultyDisk(const std::filesystem::path& folder, Fault fault, std::size_t at)
    : folder_(std::filesystem::canonical(folder).string() + '/'), fault_(fault), at_(at) {
  const std::scoped_lock lock{mutex};
  disks.push_back(this);
  ++disk_count;
}

FaultyDisk::~FaultyDisk() {
  const std::scoped_lock lock{mutex};
  std::erase(disks, this);
  --disk_count;
}

std::vector<std::string> FaultyDisk::calls() const {
  const std::scoped_lock lock{mutex};
  return calls_;
}

std::string FaultyDisk::struck() const {
  const std::scoped_lock lock{mutex};
  return at_ > 0 && at_ <= calls_.size() ? calls_[at_ - 1] : "";
}

bool FaultyDisk::any_exists() { return disk_count > 0; }

bool FaultyDisk::refuses(const std::string& call, const std::string& path, bool* kills) {
  const std::scoped_lock lock{mutex};
  for (FaultyDisk* disk : disks) {
    const Fault fault = disk->fault_;
    if (!(path + '/').starts_with(disk->folder_) || (call == "read") != (fault == Fault::read)) continue;
    if (fault == Fault::no_removes || fault == Fault::no_folder_renames) return mount_refuses(fault, call, path);
    disk->calls_.push_back(call + ' ' + (path.size() > disk->folder_.size() ? path.substr(disk->folder_.size()) : "."));
    const bool lasts = fault == Fault::dead || (fault == Fault::full && call != "remove");
    if (disk->calls_.size() < disk->at_ || (disk->calls_.size() > disk->at_ && !lasts)) return false;
    if (kills != nullptr) *kills = fault == Fault::kill;
    if (kills == nullptr && fault == Fault::kill) std::raise(SIGKILL);
    errno = fault == Fault::full ? ENOSPC : EIO;
    return true;
  }
  return false;
}

}  // namespace support

namespace {

using support::FaultyDisk;

template <class Signature>
Signature* real(const char* name) {
  return reinterpret_cast<Signature*>(::dlsym(RTLD_NEXT, name));
}

std::string path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored).string();
}

bool refused(const char* call, const char* path, int folder = AT_FDCWD) {
  if (!FaultyDisk::any_exists()) return false;
  const std::filesystem::path whole = std::filesystem::path{folder == AT_FDCWD ? "" : path_of(folder)} / path;
  std::error_code ignored;
  return FaultyDisk::refuses(call, std::filesystem::weakly_canonical(whole, ignored).string());
}

bool refused(const char* call, int descriptor) {
  return FaultyDisk::any_exists() && FaultyDisk::refuses(call, path_of(descriptor));
}

template <class WriteHalf>
bool write_refused(int descriptor, const WriteHalf& write_half) {
  bool kills = false;
  if (!FaultyDisk::any_exists() || !FaultyDisk::refuses("write", path_of(descriptor), &kills)) return false;
  const int reason = errno;
  write_half();
  if (kills) std::raise(SIGKILL);
  errno = reason;
  return true;
}

/// The C library flushes a stream by calls that cannot be replaced, so half of what it wrote is cut off again.
bool flush_refused(std::FILE* file) {
  const auto pending = static_cast<off_t>(FaultyDisk::any_exists() && file != nullptr ? ::__fpending(file) : 0);
  return pending > 0 && write_refused(::fileno(file), [&] {
           real<int(std::FILE*)>("fflush")(file);
           if (::ftruncate(::fileno(file), ::lseek(::fileno(file), 0, SEEK_END) - ((pending + 1) / 2)) != 0)
             std::abort();
         });
}

}  // namespace

// Named only for the linker, as the C library's own declarations differ from one version and setting to the next.
// NOLINTBEGIN(misc-use-internal-linkage, modernize-avoid-variadic-functions)
int faulty_open(const char* path, int flags, ...) __asm__("open");
int faulty_open(const char* path, int flags, ...) {
  std::va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (refused((flags & O_CREAT) != 0 ? "create" : "read", path)) return -1;
  return real<int(const char*, int, ...)>("open")(path, flags, mode);
}

ssize_t faulty_pread(int file, void* bytes, size_t size, off_t offset) __asm__("pread");
ssize_t faulty_pread(int file, void* bytes, size_t size, off_t offset) {
  return refused("read", file) ? -1 : real<decltype(faulty_pread)>("pread")(file, bytes, size, offset);
}

ssize_t faulty_write(int file, const void* bytes, size_t size) __asm__("write");
ssize_t faulty_write(int file, const void* bytes, size_t size) {
  const auto write = real<decltype(faulty_write)>("write");
  return write_refused(file, [&] { write(file, bytes, size / 2); }) ? -1 : write(file, bytes, size);
}

int faulty_fsync(int file) __asm__("fsync");
int faulty_fsync(int file) { return refused("sync", file) ? -1 : 0; }

int faulty_rename(const char* from, const char* to) __asm__("rename");
int faulty_rename(const char* from, const char* to) {
  return refused("rename", from) ? -1 : real<decltype(faulty_rename)>("rename")(from, to);
}

int faulty_mkdir(const char* path, mode_t mode) __asm__("mkdir");
int faulty_mkdir(const char* path, mode_t mode) {
  return refused("create", path) ? -1 : real<decltype(faulty_mkdir)>("mkdir")(path, mode);
}

int faulty_remove(const char* path) __asm__("remove");
int faulty_remove(const char* path) {
  return refused("remove", path) ? -1 : real<decltype(faulty_remove)>("remove")(path);
}

int faulty_unlinkat(int folder, const char* name, int flags) __asm__("unlinkat");
int faulty_unlinkat(int folder, const char* name, int flags) {
  return refused("remove", name, folder) ? -1 : real<decltype(faulty_unlinkat)>("unlinkat")(folder, name, flags);
}

int faulty_truncate(const char* path, off_t size) __asm__("truncate");
int faulty_truncate(const char* path, off_t size) {
  return refused("remove", path) ? -1 : real<decltype(faulty_truncate)>("truncate")(path, size);
}

std::FILE* faulty_fopen(const char* path, const char* mode) __asm__("fopen");
std::FILE* faulty_fopen(const char* path, const char* mode) {
  return refused(*mode == 'r' ? "read" : "create", path) ? nullptr : real<decltype(faulty_fopen)>("fopen")(path, mode);
}

int faulty_fflush(std::FILE* file) __asm__("fflush");
int faulty_fflush(std::FILE* file) { return flush_refused(file) ? EOF : real<decltype(faulty_fflush)>("fflush")(file); }

int faulty_fclose(std::FILE* file) __asm__("fclose");
int faulty_fclose(std::FILE* file) {
  const bool failed = flush_refused(file);
  const int reason = errno;
  const int result = real<decltype(faulty_fclose)>("fclose")(file);
  if (failed) errno = reason;
  return failed ? EOF : result;
}
// NOLINTEND(misc-use-internal-linkage, modernize-avoid-variadic-functions)
