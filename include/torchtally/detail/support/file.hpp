#pragma once

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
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

/// A file to write, whose every failure is an IoError that names it.
class OutputFile {
 public:
  /// `mode` is fopen's.
  OutputFile(std::filesystem::path path, const char* mode)
      : path_(std::move(path)), file_(std::fopen(path_.string().c_str(), mode)) {
    check(file_ != nullptr, "create");
  }

  void write(std::string_view bytes) { check(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size()); }
  void flush() { check(std::fflush(file_.get()) == 0); }
  void close() { check(std::fclose(file_.release()) == 0); }

 private:
  struct Closer {
    void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
  };

  void check(bool succeeded, std::string_view action = "write") const {
    if (!succeeded) fail_on_file(action, path_, {errno, std::generic_category()});
  }

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, Closer> file_;
};

enum class Survives : std::uint8_t { a_crash, a_power_cut };

/// Has `fill` write an OutputFile that then takes the place of `path`, so that readers see the old file or the new.
template <class Fill>
void replace_file(const std::filesystem::path& path, const Fill& fill, Survives survives = Survives::a_crash) {
  const std::filesystem::path draft = std::filesystem::path{path} += ".tmp";
  std::error_code error;
  try {
    OutputFile file{draft, "wb"};
    fill(file);
    file.close();
    if (survives == Survives::a_power_cut) error = sync_to_disk(draft);
    if (error) fail_on_file("sync", draft, error);
    std::filesystem::rename(draft, path, error);
    if (error) fail_on_file("replace", path, error);
  } catch (...) {
    std::filesystem::remove(draft, error);
    throw;
  }
}

}  // namespace torchtally::detail
