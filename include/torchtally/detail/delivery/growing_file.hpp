#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/support/file.hpp"

namespace torchtally::detail {

inline constexpr Delivery file_delivery{.local = true, .buffered = true, .batch_values = 20'000};

/// A disk that is full now may have room later.
template <class Write>
void retried_on_failure(const Write& write) {
  try {
    write();
  } catch (const IoError& error) {
    throw TrackerUnavailable{error.what()};
  }
}

/// A file that grows by whole pieces: what a failed append left is cut off.
class GrowingFile {
 public:
  explicit GrowingFile(std::filesystem::path path = {}) : path_(std::move(path)) {}

  void append(std::string_view bytes) {
    if (bytes.empty()) return;
    mend();
    std::error_code missing;
    const std::uintmax_t size = std::filesystem::file_size(path_, missing);
    try {
      OutputFile file{path_, "ab"};
      file.write(bytes);
      file.close();
    } catch (const IoError& error) {
      whole_size_ = missing ? 0 : size;
      std::filesystem::resize_file(path_, *whole_size_, missing);
      throw TrackerUnavailable{error.what()};
    }
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  /// For a failure so bad that the file could not be cut either.
  void mend() {
    if (!whole_size_) return;
    std::error_code error;
    if (const std::uintmax_t size = std::filesystem::file_size(path_, error); !error && size > *whole_size_) {
      std::filesystem::resize_file(path_, *whole_size_, error);
      if (error) retried_on_failure([&] { fail_on_file("mend", path_, error); });
    }
    whole_size_.reset();
  }

  std::filesystem::path path_;
  std::optional<std::uintmax_t> whole_size_;
};

}  // namespace torchtally::detail
