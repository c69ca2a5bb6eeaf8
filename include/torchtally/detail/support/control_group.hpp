#pragma once

// Linux's control groups, through which containers and job schedulers limit memory and CPU time.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"

namespace torchtally::detail {

/// This process's group for one controller, such as "memory", and the groups above it.
class Cgroup {
 public:
  /// `root` is put before every path. Without a group that this process can see, there are no levels.
  Cgroup(const std::string& root, std::string_view controller) {
    const auto groups = platform::read_kernel_file((root + "/proc/self/cgroup").c_str());
    const auto mounts =
        root.empty() ? own_mounts() : platform::read_kernel_file((root + "/proc/self/mountinfo").c_str());
    if (!groups || !mounts) return;
    find_path(*groups, controller);
    if (!path_.empty()) find_folders(root, *mounts, controller);
  }

  [[nodiscard]] bool is_v2() const { return v2_; }
  [[nodiscard]] const std::string& path() const { return path_; }

  /// Level 0 is the process's own group, and the last is the highest that is mounted.
  [[nodiscard]] std::size_t levels() const { return folders_.size(); }

  /// Empty if there is no such file.
  [[nodiscard]] std::string read(std::size_t level, const char* file) const {
    if (level >= levels()) return {};
    return platform::read_kernel_file((folders_[level] + '/' + file).c_str()).value_or("");
  }

  /// Absent also for the word "max".
  [[nodiscard]] std::optional<std::int64_t> number(std::size_t level, const char* file) const {
    return kernel_text::leading_number(read(level, file));
  }

 private:
  /// Read once, as the kernel is slow to list them, and control groups stay where they are mounted.
  static std::optional<std::string> own_mounts() {
    static const auto* const mounts =
        new auto(platform::read_kernel_file("/proc/self/mountinfo"));  // Outlives any thread.
    return *mounts;
  }

  static bool lists(std::string_view names, std::string_view name) {
    return std::ranges::count(kernel_text::split(names, ','), name) > 0;
  }

  /// mountinfo spells a space as \040.
  static std::string unescape(std::string_view text) {
    std::string plain;
    for (std::size_t i = 0; i < text.size(); ++i) {
      if (text[i] == '\\' && i + 3 < text.size()) {
        plain += static_cast<char>((text[i + 1] - '0') * 64 + (text[i + 2] - '0') * 8 + (text[i + 3] - '0'));
        i += 3;
      } else {
        plain += text[i];
      }
    }
    return plain;
  }

  /// Lines are `id:controllers:path`. On a hybrid system, a v1 line that names the controller beats the v2 line.
  void find_path(std::string_view groups, std::string_view controller) {
    for (std::string_view line : kernel_text::split(groups, '\n')) {
      line.remove_prefix(line.find(':') + 1);
      const std::size_t colon = line.find(':');
      if (colon == std::string_view::npos) continue;
      const bool v1 = lists(line.substr(0, colon), controller);
      if (!v1 && colon != 0) continue;
      v2_ = !v1;
      path_ = line.substr(colon + 1);
      if (v1) return;
    }
  }

  /// Lines are `id parent device top folder ... - type source options`, where `top` is the group mounted there.
  void find_folders(const std::string& root, std::string_view mounts, std::string_view controller) {
    for (const std::string_view line : kernel_text::split(mounts, '\n')) {
      const auto words = kernel_text::split(line, ' ');
      const auto dash = std::ranges::find(words, "-");
      if (dash - words.begin() < 5 || words.end() - dash < 3) continue;
      if (v2_ ? dash[1] != "cgroup2" : dash[1] != "cgroup" || !lists(words.back(), controller)) continue;

      const std::string top_path = unescape(words[3]);
      const auto top = kernel_text::split(top_path, '/');
      const auto own = kernel_text::split(path_, '/');
      const auto [top_rest, below] = std::ranges::mismatch(top, own);
      if (top_rest != top.end() || std::ranges::count(below, own.end(), "..") > 0) continue;

      std::vector<std::string> folders{root + unescape(words[4])};
      for (auto name = below; name != own.end(); ++name) folders.push_back(folders.back() + '/' + std::string{*name});
      std::ranges::reverse(folders);
      if (folders.size() >= folders_.size()) folders_ = std::move(folders);  // The mount that shows the most.
    }
  }

  bool v2_ = false;
  std::string path_;
  std::vector<std::string> folders_;
};

/// The tightest limit on a group, and the level that sets it. It applies to all that runs under that level.
struct CgroupLimit {
  double amount = 0;
  std::size_t level = 0;
};

template <class LimitAt>
std::optional<CgroupLimit> tightest_limit(const Cgroup& group, const LimitAt& limit_at) {
  std::optional<CgroupLimit> tightest;
  for (std::size_t level = 0; level < group.levels(); ++level) {
    const std::optional<double> amount = limit_at(level);
    if (amount && (!tightest || *amount <= tightest->amount)) tightest = {.amount = *amount, .level = level};
  }
  return tightest;
}

/// In cores.
inline std::optional<CgroupLimit> cpu_limit(const Cgroup& group) {
  return tightest_limit(group, [&](std::size_t level) -> std::optional<double> {
    const std::string text = group.read(level, group.is_v2() ? "cpu.max" : "cpu.cfs_quota_us");
    const auto quota = kernel_text::leading_number(text);
    if (!quota || *quota <= 0) return std::nullopt;
    const auto period = group.is_v2() ? kernel_text::leading_number(kernel_text::split(text, ' ').back())
                                      : group.number(level, "cpu.cfs_period_us");
    if (!period || *period <= 0) return std::nullopt;
    return static_cast<double>(*quota) / static_cast<double>(*period);
  });
}

}  // namespace torchtally::detail
