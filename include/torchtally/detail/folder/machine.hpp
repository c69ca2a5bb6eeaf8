#pragma once

#include <fmt/format.h>

#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <thread>

namespace torchtally::detail {

/// What follows `key` and its colon on the first line of a file that opens with it. Empty if there is none.
inline std::string entry_in(const char* path, std::string_view key = "") {
  std::ifstream file{path};
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    const auto start = line.find_first_not_of(" \t:", key.size());
    return start == std::string::npos ? "" : line.substr(start);
  }
  return "";
}

inline std::string host_name() { return entry_in("/proc/sys/kernel/hostname"); }

/// Where a run takes place, for people to read. What this system does not tell is left out.
inline nlohmann::json describe_machine(const std::string& device, int ranks) {
  nlohmann::json machine{{"device", device}, {"ranks", ranks}};
  const auto add = [&](const char* name, const std::string& text) {
    if (!text.empty()) machine[name] = text;
  };
  add("host", host_name());
  add("kernel", entry_in("/proc/sys/kernel/osrelease"));
  add("cpu", entry_in("/proc/cpuinfo", "model name"));
  add("cpus_allowed", entry_in("/proc/self/status", "Cpus_allowed_list"));
  if (const unsigned count = std::thread::hardware_concurrency(); count > 0) machine["cpus"] = count;
  if (const double kib = std::strtod(entry_in("/proc/meminfo", "MemTotal").c_str(), nullptr); kib > 0) {
    add("memory", fmt::format("{:.1f} GiB", kib / (1024 * 1024)));
  }
#ifdef __clang__
  add("compiler", "clang " __clang_version__);
#elif defined(__GNUC__)
  add("compiler", "g++ " __VERSION__);
#endif
  return machine;
}

}  // namespace torchtally::detail
