#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace support {

enum class Fault : std::uint8_t {
  none,
  /// One call that changes something fails.
  once,
  /// So do all later ones, but for those that remove.
  full,
  /// So do all later ones.
  dead,
  /// The process gets SIGKILL instead.
  kill,
  /// One call that opens or reads fails.
  read,
  /// Every removal fails, or every rename of a folder. These two take no number.
  no_removes,
  no_folder_renames
};

/// While it lives, counts the C library's calls on files under a folder, and gives the one numbered `at` (from 1) a
/// fault. A write with a fault gets half done. This program only notes syncs, as no test cuts the power.
class FaultyDisk {
 public:
  explicit FaultyDisk(const std::filesystem::path& folder, Fault fault = Fault::none, std::size_t at = 0);
  FaultyDisk(const FaultyDisk&) = delete;
  FaultyDisk& operator=(const FaultyDisk&) = delete;
  ~FaultyDisk();

  /// Such as "rename checkpoint-1.partial", with paths from the folder.
  [[nodiscard]] std::vector<std::string> calls() const;
  /// The first call with a fault; empty if there were too few.
  [[nodiscard]] std::string struck() const;

  /// Whether the disk that has this path, if any does, refuses the call. Sets errno if so.
  static bool refuses(const std::string& call, const std::string& path, bool* kills = nullptr);
  static bool any_exists();

 private:
  std::string folder_;
  Fault fault_;
  std::size_t at_;
  std::vector<std::string> calls_;
};

}  // namespace support
